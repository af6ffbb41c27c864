"""Times of day, local clocks and the start of the week. All times are milliseconds since 1970."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from stream_ad.kernels import Ints, kernel

SECOND, MINUTE, HOUR, DAY, WEEK = 1000, 60_000, 3_600_000, 86_400_000, 604_800_000
MINUTES_A_DAY = DAY // MINUTE

_QUARTER_HOUR = 15 * MINUTE  # clocks change only on one
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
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
def is_whole_days(span: float, slack: float) -> bool:
    """Whether two times so far apart are at the same time of day, on different days."""
    return span > DAY / 2 and abs((span + DAY / 2) % DAY - DAY / 2) <= slack
