"""What a JSON value or a cell of CSV means: a number, a truth value, text, or nothing."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from stream_ad.inputs.paths import Path
from stream_ad.kernels import Floats

_MISSING = frozenset({"", "-", "--", "?", "n/a", "#n/a", "na", "nan", "null", "\\n"})

_TRUTH_WORDS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(
    ("false", "f", "no", "n"), False
)

DecimalMark = Literal["point", "comma"]

JSON_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+"
_LONGEST_NUMBER = 64
_CURRENCY = "[$€£¥₹₩₽]"
_UNIT = r"[^\W\d_]{1,5}(?:/[a-z]{1,3})?"
_FORMATTED_NUMBER = re.compile(
    rf"(?P<sign>[-+(]?)(?P<before>{_CURRENCY}?) ?(?P<late_sign>-?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>(?:[eE][+-]?[0-9]+)?)"
    rf"(?P<minus>-?)(?P<after> ?(?:{_CURRENCY}|%|°[CF]?)| {_UNIT}|)(?P<close>\)?)"
)
_DIGITS = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"
        rf"(?:[{decimal}]([0-9]*))?"
    )
    for mark, decimal, group in (("point", ".", ","), ("comma", ",", "."))
}
_NO_GROUPING = str.maketrans("", "", ".,' ")
_PLAIN_CHARACTERS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})


def is_missing(value: Any) -> bool:
    """Whether this is one of the ways in which people write "no value"."""
    if type(value) is str:
        # "none" is a category like any other, but "None" is Python's null.
        return len(value) < 16 and (value.strip().lower() in _MISSING or value == "None")
    return value is None or value != value


def as_number(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except (TypeError, ValueError):
        return math.nan


def unscaled(digits: bytes, scale: int) -> float:
    """A decimal as Java sends it: a big-endian integer, and how many of its digits follow the point."""
    return float(f"{int.from_bytes(digits, signed=True)}e{-scale}")


def _as_numbers(values: Sequence[Any]) -> Floats:
    try:
        return np.fromiter(values, np.float64, len(values))
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(as_number, values), np.float64, len(values))


def number_table(parents: Sequence[Any], names: Sequence[str]) -> Floats:
    """A row for each parent, of its named children as `as_number` gives them."""
    if len(names) > 1:
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            values = chain.from_iterable(map(itemgetter(*names), parents))
            return np.fromiter(values, np.float64, len(parents) * len(names)).reshape(-1, len(names))
    return np.column_stack([_as_numbers(column(parents, (name,))) for name in names])


def as_text(value: Any) -> str:
    """The same for 7, 7.0 and "7", since producers and files differ in how they write a code."""
    if type(value) is str:
        return value
    if type(value) is float and value.is_integer():
        value = int(value)
    return msgspec.json.encode(value, order="sorted").decode()


def column(documents: Sequence[Any], path: Path) -> Sequence[Any]:
    """The value at exactly this path in each document, or None."""
    for name in path:
        try:
            documents = [document[name] for document in documents]
        except (KeyError, TypeError):
            documents = [_child(document, name) for document in documents]
    return documents


def _child(parent: Any, name: str) -> Any:
    if type(parent) is dict:
        return parent.get(name)
    if type(parent) is list and name.isdecimal() and len(name) < 9 and int(name) < len(parent):
        return parent[int(name)]
    return None


def as_word(value: Any) -> str:
    """The same for "Fraud", "fraud." and "FRAUD ", and for 1, "1.0" and "1.00"."""
    word = as_text(value).strip().lower().removesuffix(".")
    return as_text(number) if (number := as_number(word)).is_integer() else word


def as_truth(value: Any) -> bool | None:
    """None for anything else."""
    word = as_word(value)
    return word == "1" if word in ("0", "1") else _TRUTH_WORDS.get(word)


class ParsedNumber(NamedTuple):
    """The JSON for each decimal mark, or None where the text rules that mark out."""

    point: str | None
    comma: str | None
    unit: str


def parse_number(text: str) -> ParsedNumber | None:
    if len(text) > _LONGEST_NUMBER:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_CHARACTERS)
    parts = _FORMATTED_NUMBER.fullmatch(text)
    if not parts or (parts["sign"] == "(") != bool(parts["close"]):
        return None
    sign = "-" if parts["sign"] in ("-", "(") or parts["late_sign"] or parts["minus"] else ""

    def as_json(mark: DecimalMark) -> str | None:
        digits = _DIGITS[mark].fullmatch(parts["digits"])
        if digits is None:
            return None
        whole = digits[1].translate(_NO_GROUPING).lstrip("0") or "0"
        return f"{sign}{whole}{'.' + digits[2] if digits[2] else ''}{parts['exponent']}"

    point, comma = as_json("point"), as_json("comma")
    return ParsedNumber(point, comma, parts["before"] + parts["after"].strip()) if point or comma else None
