"""Messages to tokens, a batch at a time. A token is known by its code: its number, or else a hash."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ad.kernels import Flags, Floats, Ints, kernel

Bytes = NDArray[np.uint8]

FIRST_HASH = 2.0**52  # codes below it are numbers
_MOST_DIGITS = 12  # longer numbers are ids
_FNV_BASIS, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)

_LETTER, _DIGIT, _SPACE, _EQUALS, _MARK, _WIDE, _IDEOGRAPH, _END = range(8)
_CLASSES = np.full(256, _MARK, np.uint8)
_CLASSES[: ord(" ") + 1] = _CLASSES[ord(",")] = _CLASSES[ord("|")] = _SPACE
_CLASSES[ord("a") : ord("z") + 1] = _CLASSES[ord("A") : ord("Z") + 1] = _LETTER
_CLASSES[ord("0") : ord("9") + 1], _CLASSES[128:] = _DIGIT, _WIDE
_CLASSES[0xE3:0xEA] = _IDEOGRAPH  # the first of three bytes, from U+3000 to U+9FFF: Chinese and Japanese
_CLASSES[ord("=")], _CLASSES[ord("\n")] = _EQUALS, _END
_EXCEPTION_ENDINGS = np.frombuffer(b"Error", np.uint8), np.frombuffer(b"Exception", np.uint8)


class Tokens(NamedTuple):
    text: bytes
    first: Ints  # each message's first token, and then the number of tokens
    spans: Ints  # each token's start and end in `text`
    codes: Floats
    variable: Flags  # whether it is a path or holds a digit, unless as `S3Exception` does
    shapes: Ints  # for each message, a hash of its level and of the tokens that are not variable

    def word(self, token: int) -> str:
        start, end = self.spans[token].tolist()
        return self.text[start:end].decode()


def tokenize(messages: Sequence[str], levels: Ints, most: int) -> Tokens:
    """Each message is one line. Only its `most` first tokens are kept."""
    text = "\n".join([*messages, ""]).encode()
    return Tokens(text, *_tokenize(np.frombuffer(text, np.uint8), levels, most))


@kernel
def mixed(digest: np.uint64, value: np.uint64) -> np.uint64:
    digest = (digest ^ value) * np.uint64(0x9E3779B97F4A7C15)
    return digest ^ (digest >> np.uint64(29))


@kernel
def _tokenize(text: Bytes, levels: Ints, most: int) -> tuple[Ints, Ints, Floats, Flags, Ints]:
    room = min(len(text), most * len(levels))
    spans, codes, variable = np.empty((room, 2), np.int64), np.empty(room), np.empty(room, np.bool_)
    first, shapes = np.zeros(len(levels) + 1, np.int64), np.empty(len(levels), np.int64)
    at = count = 0
    for message in range(len(levels)):
        shape = mixed(_FNV_BASIS, np.uint64(levels[message]))
        while _CLASSES[text[at]] != _END:
            if _CLASSES[text[at]] == _SPACE or count - first[message] == most:
                at += 1
                continue
            end, digest, digits = _read_token(text, at)
            number = _number(text, at, end) if digits else np.nan
            spans[count, 0], spans[count, 1] = at, end
            codes[count] = FIRST_HASH + float(digest >> np.uint64(12)) if np.isnan(number) else number
            variable[count] = (digits and not _names_an_exception(text, at, end)) or (
                text[at] == ord("/") and end - at > 1
            )
            shape = mixed(shape, np.uint64(1) if variable[count] else digest)
            at, count = end, count + 1
        at, first[message + 1], shapes[message] = at + 1, count, np.int64(shape)
    return first, spans[:count], codes[:count], variable[:count], shapes


@kernel
def _read_token(text: Bytes, at: int) -> tuple[int, np.uint64, bool]:
    """A token ends at a space, comma or bar, after `=` outside a path, and where a script meets a number.

    Chinese and Japanese have no spaces, so each of their characters is a token.
    """
    digest, digits, wide, is_path = _FNV_BASIS, False, False, text[at] == ord("/")
    if _CLASSES[text[at]] == _IDEOGRAPH:
        for byte in text[at : at + 3]:
            digest = (digest ^ np.uint64(byte)) * _FNV_PRIME
        return at + 3, mixed(digest, _FNV_PRIME), False
    while True:
        kind = _CLASSES[text[at]]
        if kind in (_SPACE, _END, _IDEOGRAPH) or (kind == _DIGIT and wide) or (kind == _WIDE and digits):
            break
        digest = (digest ^ np.uint64(text[at])) * _FNV_PRIME
        digits, wide, at = digits or kind == _DIGIT, wide or kind == _WIDE, at + 1
        if kind == _EQUALS and not is_path:
            break
    return at, mixed(digest, _FNV_PRIME), digits


@kernel
def _names_an_exception(text: Bytes, at: int, end: int) -> bool:
    end -= text[end - 1] == ord(":")
    for ending in _EXCEPTION_ENDINGS:
        same = 0
        while same < min(len(ending), end - at) and text[end - 1 - same] == ending[-1 - same]:
            same += 1
        if same == len(ending):
            return True
    return False


@kernel
def _number(text: Bytes, at: int, end: int) -> float:
    """The value of such as `500`, `(12.5ms)` or `-3%`, or NaN."""
    while _CLASSES[text[at]] == _MARK and text[at] != ord("/"):
        at += 1
    sign = -1.0 if at and text[at - 1] == ord("-") else 1.0
    value, divisor, digits, fractional = 0.0, 1.0, 0, False
    while at < end:
        if _CLASSES[text[at]] == _DIGIT:
            value, digits = value * 10 + (text[at] - ord("0")), digits + 1
            divisor *= 10 if fractional else 1
        elif text[at] == ord(".") and not fractional:
            fractional = True
        else:
            break
        at += 1
    for unit in range(at, end):
        if _CLASSES[text[unit]] == _DIGIT:
            return np.nan
    is_number = digits > 0 and end - at <= 5 and value / divisor < 10.0**_MOST_DIGITS and digits < 40
    return sign * value / divisor if is_number else np.nan
