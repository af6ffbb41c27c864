"""Times of day, local clocks and the start of the week. All times are milliseconds since 1970."""

import math
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from stream_ad.kernels import Ints, kernel

SECOND, MINUTE, HOUR, DAY, WEEK = 1000, 60_000, 3_600_000, 86_400_000, 604_800_000
MINUTES_A_DAY = DAY // MINUTE

_QUARTER_HOUR = 15 * MINUTE  # clocks change only on one
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MEAN_MONTH = 365.2425 * DAY / 12
_DAYS_BEFORE_1970 = 719_468  # since 1 March of the year 0
_LATEST = 250_000_000  # quarter hours: in the year 9099


def local_times(times: Ints, zone: str) -> Ints:
    """As the zone's clocks show them, so that a daily pattern stays in place when the clocks change."""
    if zone == "UTC":
        return times
    quarters, places = np.unique(np.clip(times // _QUARTER_HOUR, 0, _LATEST), return_inverse=True)
    return times + np.array([_offset(quarter, zone) for quarter in quarters.tolist()], np.int64)[places]


@lru_cache(maxsize=4096)
def _offset(quarter: int, zone: str) -> int:
    moment = (_EPOCH + timedelta(minutes=15 * quarter)).astimezone(ZoneInfo(zone))
    return (moment.utcoffset() or timedelta()) // timedelta(milliseconds=1)


def minute_of_day(times: Ints) -> Ints:
    return times // MINUTE % MINUTES_A_DAY


def start_of_a_week(zone: str) -> int:
    """Some Monday's midnight, in the zone's standard time."""
    monday = datetime(2024, 1, 1, tzinfo=ZoneInfo(zone))
    return int(monday.timestamp() + (monday.dst() or timedelta()).total_seconds()) * SECOND


@kernel(allocates=False)
def month_of(time: float) -> tuple[int, float, float]:
    """The month's number, counted from any one, and the times at which it begins and ends."""
    month = math.floor(time / _MEAN_MONTH)
    month += int(time >= _start_of_month(month + 1)) - int(time < _start_of_month(month))
    return month, _start_of_month(month), _start_of_month(month + 1)


@kernel(allocates=False)
def _start_of_month(month: int) -> float:
    """Months count from January 1970. In a year that begins in March, the leap day comes last."""
    year, since_march = divmod(1970 * 12 + month - 2, 12)
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * since_march + 2) // 5
    return float(days - _DAYS_BEFORE_1970) * DAY


@kernel(allocates=False)
def is_whole_days(span: float, slack: float) -> bool:
    """Whether two times so far apart are at the same time of day, on different days."""
    return span > DAY / 2 and abs((span + DAY / 2) % DAY - DAY / 2) <= slack
