"""The time stamp at the head of a log line."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.times import to_millis

_WITHIN = 100  # characters
_PLACEHOLDER_YEAR = 1972  # for a file whose stamps have no year: plainly not real, and it has a 29 February

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SECOND = r"(?P<second>\d\d?)(?:[.,:](?P<fraction>\d{1,9}))?"
_DATES = (
    r"\d{4}[-/.]\d\d[-/.]\d\d[T _-]",
    r"\d{8}[T -]",
    r"\d\d[-/.]\d\d[-/.](?:\d{4}|\d\d),? ",
    rf"\d\d?[-/ ]{_MONTH}[-/ ]\d{{4}}[: ]",
    rf"(?:[A-Z][a-z][a-z] )?{_MONTH}  ?\d\d?,? (?:\d{{4}} )?",
    r"[IWEF]\d{4} ",  # glog and Kubernetes
)
_STAMP = re.compile(
    r"(?<![\w.])(?:"
    rf"(?P<date>{'|'.join(_DATES)})(?P<hour>\d\d?)[:.](?P<minute>\d\d?)[:.]{_SECOND}"
    r"(?: (?P<half>[AP]M)\b)?(?P<zone>Z| ?[+-]\d\d:?\d\d\b| UTC\b| GMT\b)?(?: (?P<year>20\d\d)(?=\]))?"
    r"|^\[?(?:(?P<day>\d{6}) (?P<clock>\d{6})|(?P<epoch>1\d{9}(?:\d{3}|\.\d{1,9})?))\b)",
    re.ASCII,
)
_TWO_WORDS = "[A-Za-z][a-z]{1,40} [a-z]{2,40} "
_FIRST_WORDS, _LATER_WORDS = re.compile(_TWO_WORDS), re.compile(f" {_TWO_WORDS}")


def has_words(line: str, start: int, end: int) -> bool:
    """Words before a time or a level show that it belongs to the message."""
    return end - start > 5 and bool(
        _LATER_WORDS.search(line, start, end) or (not start and _FIRST_WORDS.match(line, 0, end))
    )


@lru_cache(maxsize=4096)  # a batch of lines is asked for its times, and then for its messages
def find_stamp(line: str) -> re.Match[str] | None:
    stamp = _STAMP.search(line, 0, _WITHIN)
    return None if stamp and stamp.start() and has_words(line, 0, stamp.start()) else stamp


def time_in(line: str, sent: int) -> int:
    """Milliseconds since 1970. Kafka's time, `sent`, stands in when the line does not tell its whole date."""
    if (stamp := find_stamp(line)) is None:
        return sent
    date, hour, minute, second, fraction, half, zone, year, day, clock, epoch = stamp.groups("")
    if epoch:
        return int(epoch) if len(epoch) == 13 and "." not in epoch else round(float(epoch) * 1000)
    if day:
        date, hour, minute, second = day, clock[:2], clock[2:4], clock[4:]
    start, whole = _minute(date, year, hour, minute, half, zone)
    if start == NO_TIME or (not whole and sent != NO_TIME):
        return sent
    return start + int(second + (fraction + "000")[:3])


@lru_cache(maxsize=256)
def _minute(date: str, year: str, hour: str, minute: str, half: str, zone: str) -> tuple[int, bool]:
    midnight, whole = _midnight(date, year, zone)
    hours = int(hour) % 12 + 12 * (half == "PM") if half else int(hour)
    return midnight if midnight == NO_TIME else midnight + (hours * 60 + int(minute)) * 60_000, whole


@lru_cache(maxsize=256)
def _midnight(date: str, year: str, zone: str) -> tuple[int, bool]:
    """The start of the day or NO_TIME, and whether the date is beyond doubt."""
    date = " ".join(date.rstrip("T _-:,").split())
    try:
        if date[0] in "IWEF" and date[1].isdigit():
            date, whole = f"{_PLACEHOLDER_YEAR}-{date[1:3]}-{date[3:]}", False
        elif date.isdigit() and len(date) == 8:
            date, whole = f"{date[:4]}-{date[4:6]}-{date[6:]}", True
        elif re.fullmatch(r"\d{6}|\d\d/\d\d/\d\d", date):  # Hadoop and Spark put the year first
            day = datetime.strptime(date.replace("/", ""), "%y%m%d").replace(tzinfo=UTC)
            date, whole = day.date().isoformat(), False
        elif not (whole := bool(year or re.search(r"\d{4}", date))) and date[0].isalpha():
            year = str(_PLACEHOLDER_YEAR)
        return to_millis(f"{date} {year} 00:00:00{zone}" if year else f"{date} 00:00:00{zone}"), whole
    except ValueError:
        return NO_TIME, False
