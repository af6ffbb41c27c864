"""Time stamps to milliseconds since 1970: in a field, in a table's column, or at the start of a log line.

A time without a zone is UTC. What has two readings, such as 01/02/2026 or the zone CST, is refused.
That rules out a general parser such as dateutil's, which guesses.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.values import as_number

_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
MIN_MILLIS = (datetime.min - _EPOCH) // _MILLISECOND
MAX_MILLIS = (datetime.max - _EPOCH) // _MILLISECOND
_MAX_CHARACTERS = 64

# A number that nobody has declared a time may be one if it falls in late 2004 to 2052. The range starts
# above 10^9 and 2^30, which are common as sizes and rates.
_EPOCH_SECONDS = range(1_100_000_000, 2_600_000_000)
_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)

SERIAL_DATES = range(29_221, 73_051)  # the years 1980 to 2099, in a spreadsheet's days
_SERIAL_EPOCH = datetime(1899, 12, 30)

_OUT_OF_RANGE = "the time is outside the years 1 to 9999"
_NOT_A_TIME = "not a time: expected ISO 8601, such as 2026-03-01T12:00:07Z, or a number since 1970"
_AMBIGUOUS_ORDER = "the date could be day first or month first: write it as year-month-day"

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {"sept": 9} | {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, None)
}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4})"
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?: ?(?P<half>[ap])m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?(?: utc|\[[\w/+-]+\])?"
)
_THEN_CLOCK = rf"(?:(?:[t:_]|,? | at ){_CLOCK})?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FORMATS = [
    re.compile(_WEEKDAY + pattern, re.ASCII)
    for pattern in (
        rf"{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_THEN_CLOCK}",
        rf"{_YEAR}[-/. ]{_MONTH}[-/. ]{_DAY}{_THEN_CLOCK}",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}{_THEN_CLOCK}",  # with dots the day always leads
        rf"{_DAY}[-/ ]?{_MONTH}[-/, ]*{_YEAR}{_THEN_CLOCK}",
        rf"{_MONTH}[-/ ]{_DAY},?[-/ ]{_YEAR}{_THEN_CLOCK}",
        rf"{_MONTH} {_DAY} {_CLOCK} {_YEAR}",
    )
]
_NUMBER = re.compile(r"[+-]?\d+(?P<inexact>(?:\.\d*)?(?:[eE][+-]?\d+)?)", re.ASCII)

# Hours alone must follow a clock, or they could be a date's day.
_UTC_OFFSET = re.compile(
    r"(?:(?<=:\d\d)|(?=\+|-\d\d:?\d\d$))(?P<sign>[+-])(?P<hours>0\d|1[0-4]):?(?P<minutes>00|30|45)?$",
    re.ASCII,
)

_LOCAL_DATE = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)((?:,? |T)\d\d?:\d\d.*)?", re.ASCII)

# Log stamps are searched for in every line, so their pattern is narrower than _FORMATS and minds case.
_STAMP_WITHIN = 100  # characters
_PLACEHOLDER_YEAR = 1972  # for a file whose stamps have no year: plainly not real, and it has a 29 February
_SHORT_MONTH = f"(?:{'|'.join(name[:3].title() for name in _MONTH_NAMES.split())})"
_STAMP_DATES = (
    r"\d{4}[-/.]\d\d[-/.]\d\d[T _-]",
    r"\d{8}[T -]",
    r"\d\d[-/.]\d\d[-/.](?:\d{4}|\d\d),? ",
    rf"\d\d?[-/ ]{_SHORT_MONTH}[-/ ]\d{{4}}[: ]",
    rf"(?:[A-Z][a-z][a-z] )?{_SHORT_MONTH}  ?\d\d?,? (?:\d{{4}} )?",
    r"[IWEF]\d{4} ",  # glog and Kubernetes
)
# Any of _EPOCH_SECONDS, by its first two digits.
_SECONDS = rf"(?:{'|'.join(str(it)[:2] for it in _EPOCH_SECONDS[:: 10**8])})\d{{8}}"
_STAMP = re.compile(
    r"(?<![\w.])(?:"
    rf"(?P<date>{'|'.join(_STAMP_DATES)})(?P<hour>\d\d?)[:.](?P<minute>\d\d?)[:.]"
    r"(?P<second>\d\d?)(?:[.,:](?P<fraction>\d{1,9}))?"
    r"(?: (?P<half>[AP]M)\b)?(?P<zone>Z| ?[+-]\d\d:?\d\d\b| UTC\b| GMT\b)?(?: (?P<year>20\d\d)(?=\]))?"
    rf"|^\[?(?:(?P<day>\d{{6}}) (?P<clock>\d{{6}})|(?P<epoch>{_SECONDS}(?:\d{{3}}|\.\d{{1,9}})?))\b)",
    re.ASCII,
)
_PARTIAL_STAMP_WITHIN = 80  # characters
_PARTIAL_STAMP = re.compile(rf"\d\d?[:.]\d\d?[:.]\d|\d{{4}}-\d\d-\d\d|\b\d{{6}} \d{{6}}\b|\b{_SECONDS}\b")
_TWO_WORDS = "[A-Za-z][a-z]{1,40} [a-z]{2,40} "
_FIRST_WORDS, _LATER_WORDS = re.compile(_TWO_WORDS), re.compile(f" {_TWO_WORDS}")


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
            if MIN_MILLIS <= millis <= MAX_MILLIS:
                return millis
            raise ValueError(_OUT_OF_RANGE)
        return _from_text(value)
    if type(value) is int or type(value) is float:
        return _from_number(value)
    raise ValueError("the time is missing" if value is None else _NOT_A_TIME)


def utc_offsets(stamps: Iterable[object]) -> list[int]:
    """The minutes by which each stamp says that its clocks are ahead of UTC, or zero."""
    return [_utc_offset(stamp[-6:]) if type(stamp) is str else 0 for stamp in stamps]


@lru_cache(maxsize=4096)
def _utc_offset(ending: str) -> int:
    if not (parts := _UTC_OFFSET.search(ending)):
        return 0
    return int(f"{parts['sign']}1") * (60 * int(parts["hours"]) + int(parts["minutes"] or 0))


def looks_like_time(text: str) -> bool:
    """Whether the text spells a date. A bare number never does."""
    if len(text) > _MAX_CHARACTERS or _NUMBER.fullmatch(text.strip()):
        return False
    try:
        to_millis(text)
    except ValueError as error:
        return error.args == (_AMBIGUOUS_ORDER,)
    return True


def epoch_unit(number: float) -> int | None:
    """Units per second, if the number has the size of a time since 1970 in seconds or a finer unit."""
    first, end = _EPOCH_SECONDS.start, _EPOCH_SECONDS.stop
    return next((unit for unit in _UNITS_PER_SECOND if first * unit <= number < end * unit), None)


def from_serial_date(number: str) -> str | None:
    """A spreadsheet's count of days as ISO 8601, if it is among SERIAL_DATES."""
    if not SERIAL_DATES.start <= (days := as_number(number)) < SERIAL_DATES.stop:
        return None
    seconds = round(days * 86_400, 3 if len(number.partition(".")[2]) > 8 else 0)  # fewer digits hold no more
    return (_SERIAL_EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("T00:00:00")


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
    if millis < MIN_MILLIS:
        raise ValueError(_OUT_OF_RANGE)
    return millis


def _from_text(text: str) -> int:
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(_NOT_A_TIME)
    if len(text) not in (8, 14) and text.isdecimal():
        return _from_number(int(text))
    written, text = text, " ".join(text.lower().split())
    if compact := re.fullmatch(r"((?:19|20)\d{6})(?:t?(\d{6})|t(\d{4}[\d.,:z+-]*))?", text, re.ASCII):
        return _from_iso(f"{compact[1]}T{compact[2] or compact[3] or '00'}".upper())
    if number := _NUMBER.fullmatch(text):
        return _from_number(float(text) if number["inexact"] else int(text))
    for pattern in _FORMATS:
        if parts := pattern.fullmatch(text):
            return _from_iso(_as_iso(parts.groupdict("")))
    if (millis := _from_log_stamp(written.strip())) is not None:
        return millis
    local = _LOCAL_DATE.fullmatch(text)
    # 1.2.10 is more often a version than a date.
    raise ValueError(_AMBIGUOUS_ORDER if local and (local[2] != "." or local[5]) else _NOT_A_TIME)


def _from_log_stamp(text: str) -> int | None:
    """For spellings that only logs use, such as 2026-03-01-12.00.07. None without a complete date."""
    if not (stamp := _STAMP.fullmatch(text)) or not stamp["date"]:
        return None
    midnight, is_complete = _midnight(stamp["date"], "", stamp["zone"] or "")
    first_day = {"year": "1970", "month": "1", "day": "1", "sign": "", "zone_hour": "", "zone_minute": ""}
    return midnight + _from_iso(_as_iso(stamp.groupdict("") | first_day)) if is_complete else None


def _as_iso(parts: dict[str, str]) -> str:
    month = _MONTHS.get(parts["month"], parts["month"])
    return (
        "{year}-{0:0>2}-{day:0>2}T{1:02}:{minute:0>2}:{second:0>2}.{fraction:0<3}"
        "{2}{zone_hour:0>2}:{zone_minute:0>2}"
    ).format(month, _hour_of_day(parts["hour"], parts["half"]), parts["sign"] or "+", **parts)


def _hour_of_day(hour: str, half: str) -> int:
    number = int(hour or 0)
    return number % 12 + 12 * (half[0] in "pP") if half and number <= 12 else number


def _from_iso(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("no such date or time of day") from None
    return to_millis(moment.isoformat())


class LocalDate(NamedTuple):
    """Such as 01/02/2026. One value cannot tell the order of day and month, but a whole column may."""

    first: str
    separator: str
    second: str
    year: str
    clock: str

    @classmethod
    def parse(cls, text: str) -> "LocalDate | None":
        parts = _LOCAL_DATE.fullmatch(text)
        return cls._make(parts.groups("")) if parts else None

    def year_first(self, day_first: bool) -> str:
        """As text that `to_millis` reads."""
        first, _, second, year, clock = self
        day, month = (first, second) if day_first else (second, first)
        return f"{_full_year(year)}-{month:0>2}-{day:0>2}{clock.lstrip(',')}"


def shows_day_first(dates: list[LocalDate]) -> bool | None:
    """None where the dates fit both orders, or neither."""
    day_first = any(int(date.first) > 12 for date in dates)
    month_first = any(int(date.second) > 12 for date in dates)
    if day_first != month_first:
        return day_first
    return True if not month_first and dates[0].separator == "." else None


def _full_year(year: str) -> str:
    return year if len(year) == 4 else ("19" if year >= "69" else "20") + year  # as POSIX has it


@lru_cache(maxsize=4096)  # a batch of lines is asked for its times, and then for its messages
def find_stamp(line: str) -> re.Match[str] | None:
    """The time stamp in a log line's header."""
    stamp = _STAMP.search(line, 0, _STAMP_WITHIN)
    return None if stamp and stamp.start() and has_words(line, 0, stamp.start()) else stamp


def has_stamp(line: str) -> bool:
    """Whether a log line is stamped at all, if only with a time of day or a date."""
    return bool(_PARTIAL_STAMP.search(line, 0, _PARTIAL_STAMP_WITHIN) or find_stamp(line))


def has_words(line: str, start: int, end: int) -> bool:
    """Words before a time or a level show that it belongs to the message."""
    return end - start > 5 and bool(
        _LATER_WORDS.search(line, start, end) or (not start and _FIRST_WORDS.match(line, 0, end))
    )


def time_in(line: str, sent: int) -> int:
    """A log line's time. Kafka's time, `sent`, stands in when the line does not tell its whole date."""
    if (stamp := find_stamp(line)) is None:
        return sent
    date, hour, minute, second, fraction, half, zone, year, day, clock, epoch = stamp.groups("")
    if epoch:
        return _from_number(float(epoch))
    if day:
        date, hour, minute, second = day, clock[:2], clock[2:4], clock[4:]
    start, is_complete = _start_of_minute(date, year, hour, minute, half, zone)
    if start == NO_TIME or (not is_complete and sent != NO_TIME):
        return sent
    return start + int(second + (fraction + "000")[:3])


@lru_cache(maxsize=256)
def _start_of_minute(date: str, year: str, hour: str, minute: str, half: str, zone: str) -> tuple[int, bool]:
    midnight, is_complete = _midnight(date, year, zone)
    minutes = _hour_of_day(hour, half) * 60 + int(minute)
    return midnight if midnight == NO_TIME else midnight + minutes * 60_000, is_complete


@lru_cache(maxsize=256)
def _midnight(date: str, year: str, zone: str) -> tuple[int, bool]:
    """The start of a log stamp's day or NO_TIME, and whether the stamp gives all four digits of its year."""
    date = " ".join(date.rstrip("T _-:,").split())
    if date[0] in "IWEF" and date[1].isdigit():
        date, is_complete = f"{_PLACEHOLDER_YEAR}-{date[1:3]}-{date[3:]}", False
    elif date.isdigit() and len(date) == 8:
        date, is_complete = f"{date[:4]}-{date[4:6]}-{date[6:]}", True
    elif short := re.fullmatch(r"(\d\d)/?(\d\d)/?(\d\d)", date):  # Hadoop and Spark put the year first
        date, is_complete = f"{_full_year(short[1])}-{short[2]}-{short[3]}", False
    elif not (is_complete := bool(year or re.search(r"\d{4}", date))) and date[0].isalpha():
        year = str(_PLACEHOLDER_YEAR)
    try:
        return to_millis(f"{date} {year} 00:00{zone}" if year else f"{date} 00:00{zone}"), is_complete
    except ValueError:
        return NO_TIME, False
