"""Numbers as spreadsheets and people write them: 1,234.5 or 1.234,5 or (12) or $5 or 3 kg."""

import re
import unicodedata
from typing import Literal, NamedTuple

Mark = Literal["point", "comma"]

JSON_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?+(?:[eE][+-]?[0-9]++)?+"
_LONGEST = 64
_CURRENCY = "[$€£¥₹₩₽]"
_UNIT = r"[^\W\d_]{1,5}(?:/[a-z]{1,3})?"
_WRITTEN = re.compile(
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


class Number(NamedTuple):
    """The JSON for each decimal mark, or None where the text rules that mark out."""

    point: str | None
    comma: str | None
    unit: str


def read_number(text: str) -> Number | None:
    if len(text) > _LONGEST:
        return None
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_PLAIN_CHARACTERS)
    parts = _WRITTEN.fullmatch(text)
    if not parts or (parts["sign"] == "(") != bool(parts["close"]):
        return None
    sign = "-" if parts["sign"] in ("-", "(") or parts["late_sign"] or parts["minus"] else ""

    def as_json(mark: Mark) -> str | None:
        digits = _DIGITS[mark].fullmatch(parts["digits"])
        if digits is None:
            return None
        whole = digits[1].translate(_NO_GROUPING).lstrip("0") or "0"
        return f"{sign}{whole}{'.' + digits[2] if digits[2] else ''}{parts['exponent']}"

    point, comma = as_json("point"), as_json("comma")
    return Number(point, comma, parts["before"] + parts["after"].strip()) if point or comma else None
