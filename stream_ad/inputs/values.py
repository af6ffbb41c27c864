"""What a JSON value or a cell of CSV means: a number, a truth value, text, or nothing.

A table in a file reads its cells with the same functions as a Kafka message does, but a column at a time.
"""

import math
import re
import struct
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, starmap
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from stream_ad.inputs.flat_records import FlatRecords
from stream_ad.inputs.paths import Path
from stream_ad.kernels import Floats

# All in lower case. The second line is what spreadsheets leave of a formula that failed.
_MISSING = frozenset(
    {"", "-", "--", "---", "?", "n/a", "n.a.", "na", "nan", "-nan", "null", "\\n"}
    | {"#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
)
_NULLS = frozenset({"None", "NaT"})  # of Python and pandas; in another case they are ordinary categories
# These could be a category, but not among numbers. Spreadsheets translate their errors.
_MISSING_AMONG_NUMBERS = re.compile(r"none|nil|nat|-+|#[a-z/0]+[!?]?", re.IGNORECASE)

BOOLEANS = {"true": True, "false": False}
_LABEL_WORDS = (
    BOOLEANS | dict.fromkeys(("t", "yes", "y", "1"), True) | dict.fromkeys(("f", "no", "n", "0"), False)
)
_LITERALS = BOOLEANS | dict.fromkeys(_MISSING)

DecimalMark = Literal["point", "comma"]

JSON_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+"
# With more digits it is an id, and would not survive as a number.
_PLAIN_NUMBER = re.compile(r"[+-]?(?:0|[1-9]\d{0,18}|(?=\.\d))(\.\d*)?([eE][+-]?\d{1,3})?", re.ASCII)
_ZERO_PADDED = re.compile(r"0[0-9]+")
_MAX_NUMBER_CHARACTERS = 64
_CURRENCY = "[$€£¥₹₩₽]"
_NUMBER_SIGN = re.compile(rf"[,(%°\N{{MINUS SIGN}}]|{_CURRENCY}")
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
        return len(value) < 16 and (value.strip().lower() in _MISSING or value in _NULLS)
    return value is None or value != value


def is_missing_number(cell: str) -> bool:
    """Whether the cell is missing, given that its column holds numbers, times or truth values."""
    return cell.lower() in _MISSING or bool(_MISSING_AMONG_NUMBERS.fullmatch(cell))


def is_zero_padded(text: str) -> bool:
    """Such as a postal code, which is no number."""
    return bool(_ZERO_PADDED.fullmatch(text))


def as_number(value: Any) -> float:
    """NaN for what is none."""
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
    except (TypeError, ValueError):
        return math.nan


def unscaled(digits: bytes, scale: int) -> float:
    """A decimal as Java sends it: a big-endian integer, and how many of its digits follow the point."""
    return float(f"{int.from_bytes(digits, signed=True)}e{-scale}")


def as_numbers(values: Sequence[Any]) -> Floats:
    try:
        return np.fromiter(values, np.float64, len(values))
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(as_number, values), np.float64, len(values))


def number_table(parents: Sequence[Any], names: Sequence[str]) -> Floats:
    """A row for each parent, of its named children as `as_number` gives them."""
    if len(names) > 1:
        with suppress(KeyError, TypeError, struct.error):  # twice as quick, but takes nothing except numbers
            rows, places = _rows(parents, names)
            packed = b"".join(starmap(struct.Struct(f"{len(names)}d").pack, rows))
            return np.frombuffer(packed).reshape(-1, len(names))[:, places]
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            rows, places = _rows(parents, names)
            values = np.fromiter(chain.from_iterable(rows), np.float64, len(parents) * len(names))
            return values.reshape(-1, len(names))[:, places]
    return np.column_stack([as_numbers(column(parents, (name,))) for name in names])


def _rows(parents: Sequence[Any], names: Sequence[str]) -> tuple[Iterator[Any], list[int] | slice]:
    if isinstance(parents, FlatRecords):
        return parents.rows(names)
    return map(itemgetter(*names), parents), slice(None)


def as_text(value: Any) -> str:
    """The same for 7, 7.0 and "7", since producers and files differ in how they write a code."""
    if type(value) is str:
        return value
    if type(value) is float and value.is_integer():
        value = int(value)
    return msgspec.json.encode(value, order="sorted").decode()


def column(documents: Sequence[Any], path: Path) -> Sequence[Any]:
    """The value at exactly this path in each document, or None."""
    if path and isinstance(documents, FlatRecords):
        documents, path = documents.column(path[0]), path[1:]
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
    """A label's yes or no, as people, spreadsheets and databases write it. None for anything else."""
    return _LABEL_WORDS.get(as_word(value))


class ParsedNumber(NamedTuple):
    """The JSON for each decimal mark, or None where the text rules that mark out."""

    point: str | None
    comma: str | None
    unit: str


def parse_number(text: str) -> ParsedNumber | None:
    """As spreadsheets and people write one: 1,234.5 or 1.234,5 or (12) or $5 or 3 kg."""
    if len(text) > _MAX_NUMBER_CHARACTERS:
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


def parse_cell(cell: str) -> bool | float | str | None:
    """A cell with no column to compare it with, as in a message.

    So a number stays text if it has two readings, as 1,234 has, or a word after it: 5 s may follow 5 ms.
    Groups that only spaces or points divide stay text too: they may be a phone number or an IP address.
    """
    if plain := _PLAIN_NUMBER.fullmatch(cell):
        return float(cell) if plain.lastindex else int(cell)
    if (lowered := cell.lower()) in _LITERALS or cell in _NULLS:
        return _LITERALS.get(lowered)
    if _NUMBER_SIGN.search(cell) and (number := parse_number(cell)) and not number.unit[:1].isalpha():
        readings = {number.point, number.comma if "," in cell else None} - {None}
        if len(readings) == 1 and _PLAIN_NUMBER.fullmatch(reading := str(readings.pop())):
            return parse_cell(reading)
    return unicodedata.normalize("NFC", cell)
