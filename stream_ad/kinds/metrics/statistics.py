"""The named statistics of a reading.

spike     the forecast's error, in scales
run       the least of the last three such errors
level     the residual from the profile, which is what was usual long ago
shift     its average over about 10 readings
drift     its average over about 50
stuck     how often the reading has repeated
relation  its recent distance from what the field that it correlates with suggests
"""

import math

from stream_ad.kernels import Record, Records, kernel, record_dtype
from stream_ad.kinds.metrics import state
from stream_ad.kinds.metrics.correlation import mismatch_of
from stream_ad.kinds.metrics.expectation import Expectation, resolution_of
from stream_ad.kinds.metrics.forecast import level_after
from stream_ad.kinds.metrics.state import DRIFT, FLAT, LEVEL, OTHER, RELATION, RUN, SHIFT, SPIKE, STUCK

STATISTIC = record_dtype(
    size="f8",
    unexplained="f8",  # less, if the other period explains it. That may slip, so the noise is of `size`
    tolerated="f8",  # so much of it does not matter
    least_scale="f8",  # of its noise
    span="f8",  # about how many readings in a row it takes to get an independent size
    share="f8",  # the logarithm of its share of the p-value
)
SPANS = 1, 2, 2, 10, 50, 4, 1

_ROUNDING = 1e-4


@kernel(allocates=False)
def measure(
    fields: Records, row: int, expected: Expectation, level: float, tuned: Record, found: Records
) -> None:
    series, tolerance = fields[row], expected.tolerance
    _measure_errors(series, expected, level, found)
    _measure_residuals(series, expected, level, tuned, found)

    series.repeats = min(series.repeats + 1, 2**30) if level == series.last else 0
    is_idle = series.lowest == 0 == series.origin + level  # it has rested at zero before
    moves = 4 * series.recent.usual_change > max(tolerance, expected.floor) and not is_idle
    _set(found[STUCK], float(series.repeats), 0.0 if moves else math.inf, 2.0)

    mismatch, scatter = mismatch_of(fields, row)
    series.mismatch += (mismatch - series.mismatch) / 4
    unit = max(series.seasons.loss[FLAT], expected.floor)
    _set(found[RELATION], float(series.mismatch), tolerance / 2 / unit, max(scatter / 2, 0.05))


@kernel(allocates=False)
def _measure_errors(series: Record, expected: Expectation, level: float, found: Records) -> None:
    scale, calendar, earlier = expected.scale, series.seasons.calendar, series.last_errors
    error = _weighted(series, level - expected.level, expected.level)
    _set(found[SPIKE], error / scale, expected.tolerance / scale, 1.0)
    # A reading that is back at the slow average is no part of a run, though a quick forecast may have left.
    slow = expected.profiles[calendar] + series.recent.levels[calendar, state.DRIFT_RATE]
    error = min(error, 2 * _weighted(series, level - slow, slow))
    # The least of three is mostly near zero, which a t would take for a heavy tail. Half a scale mends that.
    _set(found[RUN], min(error, earlier[0], earlier[1]) / scale + 0.5, expected.tolerance / scale, 0.4)
    earlier[1], earlier[0] = earlier[0], error


@kernel(allocates=False)
def _measure_residuals(
    series: Record, expected: Expectation, level: float, tuned: Record, found: Records
) -> None:
    """From the nearest of the calendar in use and a longer one, so that the second weekend is no fault."""
    recent, floor, tolerance, factor = series.recent, expected.floor, expected.tolerance, expected.band_factor
    residual = shift = drift = math.inf
    for profile in range(series.seasons.calendar, len(expected.profiles)):
        if profile == OTHER:
            spread = max(series.spread, floor)
            _set(found[LEVEL], residual / factor, tolerance / factor, spread)
            _set(found[SHIFT], shift, tolerance, 2 * tuned.drift_floor * spread)
            _set(found[DRIFT], drift, tolerance, tuned.drift_floor * spread)
        usual = expected.profiles[profile]
        shifted = level_after(recent, profile, state.SHIFT_RATE, level - usual, floor, tuned.clip)
        drifted = level_after(recent, profile, state.DRIFT_RATE, level - usual, floor, tuned.clip)
        residual = min(residual, _weighted(series, level - usual, usual))
        shift = min(shift, _weighted(series, shifted, usual))
        drift = min(drift, _weighted(series, drifted, usual))
    found[LEVEL].unexplained = residual / factor
    found[SHIFT].unexplained, found[DRIFT].unexplained = shift, drift


@kernel(allocates=False)
def _set(statistic: Record, size: float, tolerated: float, least_scale: float) -> None:
    statistic.size = statistic.unexplained = size
    statistic.tolerated, statistic.least_scale = tolerated, least_scale


@kernel(allocates=False)
def _weighted(series: Record, change: float, level: float) -> float:
    """The size of a change from a level. A fall counts by its logarithm: threefold, if it is to zero."""
    usual = series.origin + level
    if change >= 0 or series.lowest < 0 or usual <= 0 or change < -(1 + _ROUNDING) * usual:
        return abs(change)  # a rise, or zero is no floor
    top = _padded(series, usual)
    return float(-top * math.log1p(change / top))


@kernel(allocates=False)
def lowest_within(series: Record, reach: float, level: float) -> float:
    """The value that lies so far below a level, as falls are weighted."""
    usual = series.origin + level
    if series.lowest < 0 or usual <= 0:
        return float(usual - reach)
    top = _padded(series, usual)
    return float(usual + top * math.expm1(-reach / top))


@kernel(allocates=False)
def _padded(series: Record, usual: float) -> float:
    """So that the logarithm of zero is finite, and a count of one or two can fall to none."""
    return float(1.05 * usual + 2 * resolution_of(series))
