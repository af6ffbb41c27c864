"""Tells a counter from a gauge, and turns a counter's totals into rates."""

import math

from stream_ad.kernels import Ints, Record, kernel
from stream_ad.kinds.metrics.state import FIRST_READINGS

UNDECIDED, COUNTER, GAUGE = range(3)  # a series' role
NAMED_GAUGE = 3  # a column's, if only its name says so

_RISES_OF_A_COUNTER = 8  # for each reset, and once more
_AFTER_A_PAUSE = 2  # a rise counts as so many, since a rare event's counter would take too long
_STILL_FOR = 64  # readings
_SLIGHT_FALL = 0.015  # of the total, as when replicas are scraped in turn
_FALLS_OF_A_GAUGE, _SURE = 3, 32  # or one fall, before so many rises
_AGREEING, _OUTWEIGHED = 2, 4  # keys, and so many more for each that has a gauge there
_RISES_PER_FALL = 1024  # rises make up for a fall


@kernel(allocates=False)
def role_after(series: Record, total: float, time: int, declared: int, votes: Ints) -> int:
    """`votes` counts, by column and role, the keys that have shown what a field is. Others follow them."""
    if declared == NAMED_GAUGE and series.role != COUNTER:
        return GAUGE
    if declared in (COUNTER, GAUGE):
        return declared
    role, column = _role_shown(series, total, time), series.column
    votes[column, role] += role != series.role
    agreed = votes[column, COUNTER] >= _AGREEING + _OUTWEIGHED * votes[column, GAUGE]
    return COUNTER if agreed and role == UNDECIDED and not series.resets else role


@kernel(allocates=False)
def _role_shown(series: Record, total: float, time: int) -> int:
    """A counter rises or stays, and falls only by a reset. A late reading says nothing."""
    if not series.has_total or time < series.total_time:
        return int(series.role)
    if series.role == GAUGE:
        return _gauge_after(series, total)
    change, series.highest_total = total - series.total, max(series.highest_total, series.total)
    if change > 0:
        weight = 1
        if series.role == UNDECIDED:
            # What has stood still and then climbs without a pause is more likely a leak or a backlog.
            weight = _AFTER_A_PAUSE if series.repeated else int(series.count < _STILL_FOR)
        series.rises = min(series.rises + weight, 2**20)
        series.usual_rise += (change - series.usual_rise) / 16 if series.usual_rise else change
        if series.falls and series.rises % _RISES_PER_FALL == 0:
            series.falls -= 1
    elif change < 0 and _is_reset(series, total):
        series.resets += 1
    elif change < 0:
        series.falls += 1
    series.repeated = change == 0
    young = series.role == UNDECIDED or series.rises < _SURE
    too_many_resets = series.resets > 2 + series.rises / _RISES_OF_A_COUNTER
    if series.falls >= (1 if young else _FALLS_OF_A_GAUGE) or too_many_resets:
        series.rises = series.falls = series.resets = 0
        return GAUGE
    return COUNTER if series.rises >= _RISES_OF_A_COUNTER * (series.resets + 1) else int(series.role)


@kernel(allocates=False)
def _is_reset(series: Record, total: float) -> bool:
    """To about nothing. A heap falls to what is still in use, and that is not a reset."""
    return bool(0 <= total < max(series.highest_total / 10, min(3 * series.usual_rise, series.total / 2)))


@kernel(allocates=False)
def _gauge_after(series: Record, total: float) -> int:
    """So that a bad reading or two do not make a gauge of a counter for good."""
    series.rises = 0 if total < series.total else series.rises + (total > series.total)
    fault = series.fault
    leaks = fault.readings > 0 and fault.onset - series.first_at > (fault.latest - fault.onset) / 8
    return COUNTER if series.rises >= _RISES_PER_FALL and not leaks else GAUGE


@kernel(allocates=False)
def rate_of(series: Record, total: float, time: int) -> float:
    """The rate a second. NaN across a reset, and where too little time has passed to tell.

    Any other fall gives a negative rate, which is a fault: the series may be a gauge that had only grown.
    """
    known, passed = series.has_total > 0, time - series.total_time
    if known and passed == 0:
        return math.nan
    if known and passed < 0 and total <= series.total:
        return math.nan  # late, and the totals since then cover it
    rate, fell = math.nan, total < (1 - _SLIGHT_FALL) * series.total and not _is_reset(series, total)
    if known and passed > 0 and (total >= series.total or fell):
        if series.role == COUNTER and series.count >= FIRST_READINGS and passed < series.cadence / 2:
            return math.nan  # the next rate covers it
        rate = (total - series.total) * 1000 / passed
    if series.role == COUNTER and total > series.total:  # a declared one, too, must know its resets
        series.highest_total = max(series.highest_total, total)
    series.fractional_totals |= total != math.floor(total)
    series.total, series.total_time, series.has_total = total, time, 1
    return rate
