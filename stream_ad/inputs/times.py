"""Time stamps, as numbers or text, to milliseconds since 1970. A time without a zone is UTC."""

import re
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_FIRST = (datetime.min - _EPOCH) // _MILLISECOND
_LAST = (datetime.max - _EPOCH) // _MILLISECOND
_LONGEST = 64

_OUT_OF_RANGE = "the time is outside the years 1 to 9999"
_NOT_A_TIME = "not a time: expected ISO 8601, such as 2026-03-01T12:00:07Z, or a number since 1970"
_EITHER_ORDER = "the date could be day first or month first: write it as year-month-day"

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {"sept": 9} | {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, None)
}
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4})"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?: ?(?P<half>[ap])m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?(?: utc|\[[\w/+-]+\])?"
)
_THEN_CLOCK = rf"(?:(?:[t:_]|,? | at ){_CLOCK})?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SPELLINGS = [
    re.compile(_WEEKDAY + spelling, re.ASCII)
    for spelling in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_THEN_CLOCK}",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}{_THEN_CLOCK}",  # with dots the day always leads
        rf"{_DAY}[-/ ]{_NAME}[-/, ]+{_YEAR}{_THEN_CLOCK}",
        rf"{_NAME} {_DAY},? {_YEAR}{_THEN_CLOCK}",
        rf"{_NAME} {_DAY} {_CLOCK} {_YEAR}",
    )
]
_NUMBER = re.compile(r"[+-]?\d+(?P<inexact>(?:\.\d*)?(?:[eE][+-]?\d+)?)", re.ASCII)

# Such as 01/02/2026. One value cannot tell the order of day and month, but a whole column may.
LOCAL_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)((?:,? |T)\d\d?:\d\d.*)?", re.ASCII)


def to_millis(value: object) -> int:
    """Raises ValueError with a cause that never quotes the value."""
    if type(value) is str:
        # Without this test, fromisoformat would read some epoch numbers as compact dates.
        if value[4:5] == "-":
            try:
                moment = datetime.fromisoformat(value)
            except ValueError:
                return _from_text(value)
            millis = (moment - (_EPOCH if moment.tzinfo is None else _EPOCH_UTC)) // _MILLISECOND
            if _FIRST <= millis <= _LAST:
                return millis
            raise ValueError(_OUT_OF_RANGE)
        return _from_text(value)
    if type(value) is int or type(value) is float:
        return _from_number(value)
    raise ValueError("the time is missing" if value is None else _NOT_A_TIME)


def looks_like_time(text: str) -> bool:
    """Whether the text spells a date. A bare number never does."""
    if len(text) > _LONGEST or _NUMBER.fullmatch(text.strip()):
        return False
    try:
        to_millis(text)
    except ValueError as error:
        return error.args == (_EITHER_ORDER,)
    return True


def _from_number(number: float) -> int:
    """The unit follows from the size: 1e11 is the year 5138 in seconds, and 1973 in milliseconds."""
    size = abs(number)
    if size < 100_000_000_000:
        millis = round(number * 1000)
    elif size < 100_000_000_000_000:
        millis = round(number)
    elif size < 100_000_000_000_000_000:
        millis = int(number // 1000)
    elif size < 100_000_000_000_000_000_000:
        millis = int(number // 1_000_000)
    else:
        raise ValueError(_OUT_OF_RANGE)
    if millis < _FIRST:
        raise ValueError(_OUT_OF_RANGE)
    return millis


def _from_text(text: str) -> int:
    if len(text) > _LONGEST:
        raise ValueError(_NOT_A_TIME)
    if len(text) not in (8, 14) and text.isdecimal():
        return _from_number(int(text))
    text = " ".join(text.lower().split())
    if compact := re.fullmatch(r"((?:19|20)\d{6})(?:t?(\d{6})|t(\d{4}[\d.,:z+-]*))?", text, re.ASCII):
        return _from_iso(f"{compact[1]}T{compact[2] or compact[3] or '00'}".upper())
    if number := _NUMBER.fullmatch(text):
        return _from_number(float(text) if number["inexact"] else int(text))
    for spelling in _SPELLINGS:
        if parts := spelling.fullmatch(text):
            return _from_iso(_as_iso(parts.groupdict("")))
    local = LOCAL_DATE.fullmatch(text)
    # 1.2.10 is more often a version than a date.
    raise ValueError(_EITHER_ORDER if local and (local[2] != "." or local[5]) else _NOT_A_TIME)


def _as_iso(parts: dict[str, str]) -> str:
    hour = int(parts["hour"] or 0)
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    month = _MONTHS.get(parts["month"], parts["month"])
    return (
        "{year}-{0:0>2}-{day:0>2}T{1:02}:{minute:0>2}:{second:0>2}.{fraction:0<3}"
        "{2}{zone_hour:0>2}:{zone_minute:0>2}"
    ).format(month, hour, parts["sign"] or "+", **parts)


def _from_iso(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("no such date or time of day") from None
    return to_millis(moment.isoformat())
