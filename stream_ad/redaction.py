"""What a pipeline's `redact` hides, and what is masked in any quoted text."""

import re
from collections.abc import Iterable
from typing import Any

from stream_ad import limits
from stream_ad.inputs.paths import Path, covers, format_path, leaves, overlaps, parse_path
from stream_ad.inputs.values import as_text

REDACTED = "[redacted]"

_SHORTEST_SECRET = 3  # characters
# A very long one may have been cut short within its domain.
EMAIL = re.compile(
    r"(?<![\w.+%-])[\w.+%-]{1,64}@(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.[^\W\d_]{2,24}\b|[\w.-]*+…)"
)
_CARD = re.compile(
    r"(?<![\w-])(?<!\d\.)[2-6]\d{3}(?:\d{10,15}|([ -])\d{4,6}\1\d{4,5}(?:\1\d{4})?)(?![\w-]|\.\d)", re.ASCII
)


def is_card_number(text: str) -> bool:
    """Luhn's check."""
    if not _CARD.fullmatch(text):
        return False
    digits = filter(str.isdecimal, reversed(text))
    return not sum(sum(divmod(int(digit) << at % 2, 10)) for at, digit in enumerate(digits)) % 10


class Redaction:
    def __init__(self, fields: Iterable[str], masks: bool = True) -> None:
        self.paths, self._masks = [parse_path(field) for field in fields], masks

    def private_in(self, text: str) -> list[str]:
        """Its e-mail addresses and card numbers, unless `mask` is off."""
        if not self._masks:
            return []
        cards = [found[0] for found in _CARD.finditer(text) if is_card_number(found[0])]
        return cards + (EMAIL.findall(text) if "@" in text else [])

    def masked(self, text: str) -> str:
        for private in sorted(self.private_in(text), key=len, reverse=True):
            text = text.replace(private, REDACTED)
        return text

    def __bool__(self) -> bool:
        return bool(self.paths)

    def hides(self, field: str | Path) -> bool:
        """Whether it is a redacted field, lies within one, or holds one."""
        return any(overlaps(rule, _path(field)) for rule in self.paths)

    def public_name(self, field: str | Path) -> str:
        """Cut at a redacted path, since the names below it may be data too."""
        path = _path(field)
        hidden = (end for end in range(1, len(path)) if any(covers(rule, path[:end]) for rule in self.paths))
        cut = next(hidden, None)
        return field if cut is None and isinstance(field, str) else format_path(path[:cut])

    def scrub(self, text: str, *documents: Any) -> str:
        """The text without the values of the documents' redacted fields, which programs repeat in it."""
        secrets = {
            as_text(value)
            for document in documents
            for path, value in leaves(document)
            if value is not None and any(covers(rule, path) for rule in self.paths)
        }
        for secret in sorted(secrets, key=lambda one: (-len(one), one)):
            if len(secret.strip()) < _SHORTEST_SECRET:
                continue
            text, words = text.replace(secret, REDACTED)[: limits.TEXT_CHARACTERS], secret.split()
            if words[0].lower() in text.replace(REDACTED, "").lower():  # in another case, or spaced otherwise
                pattern = rf"{re.escape(REDACTED)}|" + r"\s+".join(map(re.escape, words))
                text = re.sub(pattern, REDACTED, text, flags=re.IGNORECASE)[: limits.TEXT_CHARACTERS]
        return text


def _path(field: str | Path) -> Path:
    return parse_path(field) if isinstance(field, str) else field
