"""What scoring says of one reading besides its surprise: its expected range, and how grave a fault is."""

import numpy as np

from stream_ad.kernels import Record, kernel, record_dtype
from stream_ad.kinds.metrics.expectation import Expectation, size_of
from stream_ad.kinds.metrics.faults import former_forecast
from stream_ad.kinds.metrics.state import DRIFT, DRIFT_RATE, FLAT, LEVEL, SHIFT, SHIFT_RATE, STATISTICS
from stream_ad.kinds.metrics.statistics import lowest_within
from stream_ad.stats.calendar import MINUTE

# In place of a statistic: a scheduled jump has not come, or a new key is unlike its family.
MISSED, UNLIKE = len(STATISTICS), len(STATISTICS) + 1

_RANGE = 3.75  # scales, which is three standard deviations
_LONG = 30 * MINUTE

DETAILS = record_dtype(
    surprise="f8",
    value="f8",  # as scored: of a counter, its rate
    low="f8",  # the expected range
    high="f8",
    scale="f8",
    mean="f8",  # of the latest readings
    accepted_at="f8",  # when the change in force was accepted, or zero
    fall="f8",  # of a counter's total
    partner="i4",  # the column of the field that it correlates with, or -1
    statistic="i4",  # that gave the surprise
    waiting="i4",  # readings until it is scored
    is_rate="?",
    seasonal="?",  # whether the range depends on the time
    wandered="?",  # whether the range is far from where the series usually is
    averaged="?",  # whether the range is that of `mean`
    in_fault="?",
    critical="?",
)
NOT_SCORED = np.zeros(1, DETAILS)
NOT_SCORED[["surprise", "value", "low", "high", "scale", "mean"]] = np.nan
NOT_SCORED["partner"] = -1


@kernel(allocates=False)
def describe(series: Record, expected: Expectation, time: float, details: Record) -> None:
    """Fills in the rest, once `details` has the value, the statistic and whether it is a fault."""
    seasons, recent, level = series.seasons, series.recent, details.value - series.origin
    profile, spread = expected.profiles[seasons.calendar], series.spread * expected.band_factor
    usual, scale = expected.level, recent.scale * expected.hourly_factor
    details.mean = series.origin + expected.profiles[FLAT] + recent.levels[FLAT, 1]
    if details.in_fault and LEVEL <= details.statistic <= DRIFT:
        usual, scale = profile, spread
        if details.statistic >= SHIFT and abs(level - usual) <= _RANGE * scale:
            # Only the readings' mean is unusual, so the range is that of such a mean.
            shift = recent.levels[seasons.calendar, DRIFT_RATE if details.statistic == DRIFT else SHIFT_RATE]
            level, scale, details.averaged = profile + shift, min(scale, abs(shift) / (2 * _RANGE)), True
            details.mean = series.origin + level
    elif details.in_fault and series.fault.readings > 1 and series.fault.peak:
        usual, scale = former_forecast(series, level, time), series.former.scale * expected.hourly_factor
    details.low, details.high = _range(series, usual, _RANGE * scale)
    details.scale, details.accepted_at = max(scale, expected.floor), series.accepted_at
    details.seasonal = seasons.calendar != FLAT or seasons.uses_other
    details.wandered = abs(usual - profile) > _RANGE * scale + spread / 2
    if details.in_fault:
        details.critical = _is_critical(series, series.origin + usual, level - usual, details.scale, time)


@kernel(allocates=False)
def describe_newcomer(family: Record, surprise: float, details: Record) -> None:
    details.surprise, details.statistic, details.in_fault = surprise, UNLIKE, True
    details.low, details.high, details.scale = family.lowest, family.highest, np.sqrt(family.variance)
    details.seasonal = details.averaged = False
    change, details.mean = details.value - family.mean, details.value
    details.critical = abs(change) >= abs(family.mean) / (1 if change * family.mean > 0 else 2)


@kernel(allocates=False)
def _range(series: Record, level: float, reach: float) -> tuple[float, float]:
    """Not much further than the series has ever been, and not to zero or past 100% if it has not."""
    usual = series.origin + level
    low = max(lowest_within(series, reach, level), min(series.lowest, usual - reach / 2))
    high = min(usual + reach, max(series.highest, usual + reach / 2))
    low = max(low, min(series.lowest, usual) / 2, 0.0) if series.lowest >= 0 else low
    high = min(high, 100.0) if series.highest == 100 else max(high, low)
    if not series.fractional and np.ceil(low) <= high:
        return float(np.ceil(low) + 0.0), float(np.floor(high))
    return float(min(low, high)), float(high)


@kernel(allocates=False)
def _is_critical(series: Record, usual: float, change: float, scale: float, time: float) -> bool:
    """The level has doubled or halved, or has been a quarter of that away for half an hour."""
    large = size_of(series, usual) / (1 if change * usual > 0 else 2)
    if not (series.resolution or series.origin):  # it was always zero, so nothing gives it a size
        large = 10.0
    if abs(time - series.fault.onset) >= _LONG and series.fault.readings >= 3:
        return bool(abs(change) >= max(large / 4, _RANGE * scale))
    return bool(abs(change) >= max(large, 2 * _RANGE * scale))
