"""The forecast of a series' next reading, and the scale of its error.

Exponential averages at four rates follow the residual from each profile. The forecast is the one whose
recent errors are least. They learn clipped errors, so that no one reading moves them far.
"""

import math

import numpy as np

from stream_ad.kernels import Floats, Record, kernel
from stream_ad.kinds.metrics.seasons import Profiles, begin_seasons
from stream_ad.kinds.metrics.state import FIRST_READINGS, RATES


@kernel(allocates=False)
def keep_first_reading(series: Record, value: float, time: float, gap: float) -> None:
    """The first readings are kept whole, so that two of them may be faults and not spoil the scale."""
    kept, count = series.search.cells[: 4 * FIRST_READINGS].view(np.float64), series.count
    if not count:
        series.first_at = time
    series.last, series.fractional = value, series.fractional or value % 1 != 0
    _insert(kept[: count + 1], value)
    _insert(kept[FIRST_READINGS : FIRST_READINGS + count + 1], gap)
    if count == FIRST_READINGS - 1:
        _begin(series, kept[:FIRST_READINGS], kept[FIRST_READINGS:], time)


@kernel(allocates=False)
def _insert(ordered: Floats, value: float) -> None:
    """Takes the place of the last, and keeps them in order."""
    at = len(ordered) - 1
    while at and ordered[at - 1] > value:
        ordered[at], at = ordered[at - 1], at - 1
    ordered[at] = value


@kernel(allocates=False)
def _begin(series: Record, values: Floats, gaps: Floats, time: float) -> None:
    middle, low, high = values[FIRST_READINGS // 2], values[2], values[-3]
    scale, repeated_stamps = 0.0, 0
    for at in range(FIRST_READINGS):
        scale += min(abs(values[at] - middle), high - low) / FIRST_READINGS
        repeated_stamps += gaps[at] == 0
        if 2 < at < FIRST_READINGS - 2:
            refine_resolution(series, values[at] - values[at - 1])
    series.origin, series.lowest, series.highest, series.last = middle, low, high, series.last - middle
    series.cadence = max(gaps[(repeated_stamps + FIRST_READINGS - 1) // 2], 1.0)
    series.ordinary_at = series.learned_at = time
    series.recent.usual_change = series.spread = scale
    restart_forecast(series.recent, scale)
    begin_seasons(series, time, scale)


@kernel(allocates=False)
def refine_resolution(series: Record, change: float) -> None:
    if change and not 0 < series.resolution < change:
        series.resolution = change


@kernel(allocates=False)
def restart_forecast(recent: Record, scale: float) -> None:
    recent.scale = scale
    for profile in range(len(recent.levels)):
        for rate in range(len(RATES)):
            recent.levels[profile, rate], recent.errors[profile, rate] = 0, scale


@kernel(allocates=False)
def forecast(recent: Record, profiles: Profiles, level: float) -> float:
    """That with the least recent errors, unless another profile has plainly foreseen a step, or none."""
    least, best, nearest, rival = math.inf, 0.0, math.inf, 0.0
    for profile in range(len(profiles)):
        expected, usual = forecast_by(recent, profiles, profile)
        if usual < least:
            least, best = usual, expected
        if max(abs(level - expected), usual) < nearest:
            nearest, rival = max(abs(level - expected), usual), expected
    return rival if abs(level - best) > 3 * nearest else best


@kernel(allocates=False)
def forecast_by(recent: Record, profiles: Profiles, profile: int) -> tuple[float, float]:
    """One profile's best forecast, and its recent error."""
    best = 0
    for rate in range(1, len(RATES)):
        best = rate if recent.errors[profile, rate] < recent.errors[profile, best] else best
    return profiles[profile] + recent.levels[profile, best], np.float64(recent.errors[profile, best])


@kernel(allocates=False)
def level_after(recent: Record, profile: int, rate: int, residual: float, floor: float, clip: float) -> float:
    """Where an average would be with one more residual."""
    level, limit = recent.levels[profile, rate], clip * max(recent.errors[profile, rate], floor)
    return float(level + RATES[rate] * min(max(residual - level, -limit), limit))


@kernel(allocates=False)
def follow(series: Record, profiles: Profiles, level: float, floor: float, tuned: Record) -> None:
    recent, weight = series.recent, rate_for(series, tuned.choice_memory)
    for profile in range(len(profiles)):
        residual = level - profiles[profile]
        for rate in range(len(RATES)):
            usual = recent.errors[profile, rate]
            error = min(abs(residual - recent.levels[profile, rate]), tuned.clip * max(usual, floor))
            recent.levels[profile, rate] = level_after(recent, profile, rate, residual, floor, tuned.clip)
            recent.errors[profile, rate] += weight * (error - usual)


@kernel(allocates=False)
def rate_for(series: Record, memory: float) -> float:
    """Of an average that is a plain mean until it has so many readings. The first ones count as half."""
    return float(1 / min(memory, series.count - FIRST_READINGS / 2))
