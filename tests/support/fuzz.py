"""Small random damage to good input."""

_PIECES = [
    *(bytes([byte]) for byte in b"\n\r\t \"',;|.:-+()[]{}&*!#%$\\/09eTZ\0\xff"),
    *(text.encode() for text in ("${", "<<", "é", "\ufeff", "\N{ARABIC-INDIC DIGIT THREE}", "²", "1e999")),
]


def mutate(generator, content):
    content = bytearray(content)
    for _ in range(generator.randint(1, 4)):
        start = generator.randrange(len(content) + 1)
        removed = generator.choice([0, 0, 1, 1, 5, 40])
        content[start : start + removed] = generator.choice([b"", *_PIECES])
    return bytes(content)
