"""A series' levels and spreads (mean deviations), learned so that faults hardly move them."""

import math

from stream_ad.kernels import Floats, kernel
from stream_ad.kinds.metrics import views
from stream_ad.kinds.metrics.counters import COUNTER
from stream_ad.kinds.metrics.layout import (
    BIAS,
    CENTRE,
    FIRST_READINGS,
    GAIN,
    LEVEL,
    LOCAL_SPREAD,
    MOVING,
    ORIGIN,
    RESTLESSNESS,
    ROUGHNESS,
    SCALE,
    SMOOTHNESS,
    SPREAD,
    STEP,
    WANDER,
    Series,
)

_MEMORY, _SHORT_MEMORY, _LOCAL_SPREAD_MEMORY, _LEVEL_MEMORY = 4096, 256, 64, 16  # readings
_CLIP = 6.0  # spreads
_QUIETEST, _LOUDEST = 0.2, 3.0
_BROAD = 1.7  # variance over squared mean deviation: 1.2 for a sine, and 1.6 for a bell


@kernel(allocates=False)
def floor_of(series: Series) -> float:
    """The least spread that counts. A series that has never moved has only its size to go by."""
    least = max(series.normal[STEP], series.grain) / 10
    if series.role == COUNTER and not series.fractional_totals:  # one event more or less is no news
        least = max(least, 1000 / series.cadence / 3)
    if least > 0:
        return float(least)
    return float(max(0.002 * abs(series.normal[ORIGIN]), 1e-12 if series.fractional else 0.1))


@kernel(allocates=False)
def refine_grain(series: Series, change: float) -> None:
    if change and not 0 < series.grain < change:
        series.grain = change


@kernel(allocates=False)
def loudness_at(series: Series, level: float) -> float:
    """The size of its changes at this level, over their usual size. Most traffic is noisier when busy."""
    normal = series.normal
    # Only a level that swings broadly and slowly shows this. Bursts and spikes would merely seem to.
    swings = 0 < normal[ROUGHNESS] < normal[SCALE] / 2 and series.level_variance < _BROAD * normal[SCALE] ** 2
    if series.level_covariance <= 0 or not swings:
        return 1.0
    slope = series.level_covariance / series.level_variance / normal[ROUGHNESS]
    return float(min(max(1 + slope * (level - normal[CENTRE]), _QUIETEST), _LOUDEST))


@kernel(allocates=False)
def settle(series: Series) -> None:
    """Sets the scales from the first readings, of which two may be faults."""
    normal, first = series.normal, series.first
    normal[ORIGIN], series.last = _median(first, False), first[-1]
    series.last -= normal[ORIGIN]
    for at in range(FIRST_READINGS):
        series.lowest = min(series.lowest, first[at] - normal[ORIGIN])
        series.highest = max(series.highest, first[at] - normal[ORIGIN])
        first[at] = abs(first[at] - normal[ORIGIN])
    spread, most = 0.0, _third_highest(first)
    for distance in first:
        spread += min(distance, most) / FIRST_READINGS
    normal[SCALE] = normal[LOCAL_SPREAD] = normal[SPREAD] = normal[ROUGHNESS] = spread
    normal[STEP] = most / 2
    normal[RESTLESSNESS], normal[GAIN] = spread, 1
    series.cadence = max(_median(series.first_gaps, True), 1.0)
    series.settled = series.modelled = FIRST_READINGS // 2


@kernel(allocates=False)
def _third_highest(values: Floats) -> float:
    first = second = third = 0.0
    for value in values:
        first, second, third = (
            max(first, value),
            max(second, min(first, value)),
            max(third, min(second, value)),
        )
    return third


@kernel(allocates=False)
def _median(values: Floats, positive: bool) -> float:
    count = 0
    for value in values:
        count += value > 0 or not positive
    for value in values:
        lower = equal = 0
        for other in values:
            if other > 0 or not positive:
                lower, equal = lower + (other < value), equal + (other == value)
        if lower <= (count - 1) // 2 < lower + equal:
            return float(value)
    return 0.0


@kernel(allocates=False)
def standardise(series: Series, reading: float, event: int) -> None:
    distance = reading - series.normal[ORIGIN] - series.normal[CENTRE]
    series.standard, series.standard_event = distance / max(series.normal[SCALE], floor_of(series)), event


@kernel(allocates=False)
def _clipped(value: float, spread: float, rate: float) -> float:
    """So that no one reading moves a scale far. A young scale may be far too small, and gives way more."""
    limit = (_CLIP + 1000 * rate * math.sqrt(math.sqrt(rate))) * spread
    return min(max(value, -limit), limit)


@kernel(allocates=False)
def follow(series: Series, value: float, after_gap: bool, floor: float) -> None:
    """Moves the local level, which is where the series is and not what is normal for it."""
    normal, rate = series.normal, 1 / min(series.settled, _LOCAL_SPREAD_MEMORY)
    if after_gap:
        normal[LEVEL] += _clipped(value - normal[LEVEL], max(normal[SCALE], floor), 0.0)
        return
    distance = _clipped(value - normal[LEVEL], max(normal[LOCAL_SPREAD], floor, normal[SCALE] / 20), rate)
    normal[LEVEL] += distance / min(series.settled, _LEVEL_MEMORY)
    normal[LOCAL_SPREAD] += rate * (abs(distance) - normal[LOCAL_SPREAD])


@kernel(allocates=False)
def learn_scales(series: Series, value: float, cycle: float, residual: float, floor: float) -> None:
    """`cycle` is what the other period adds to the value, and `residual` is in the series' own units."""
    normal, jump = series.normal, abs(value - series.last)
    series.settled += 1
    series.modelled += 1
    slow = 1 / min(series.settled, _MEMORY)
    distance = _clipped(value - normal[CENTRE], max(normal[SCALE], floor), slow)
    normal[CENTRE] += slow * distance
    normal[SCALE] += slow * (abs(distance) - normal[SCALE])
    excess = _clipped(jump, max(normal[ROUGHNESS], floor), slow) - normal[ROUGHNESS]
    normal[ROUGHNESS] += slow * excess
    # The lower of the two readings, or spikes would pass for noise at a high level.
    level = _clipped(min(value, series.last) - normal[CENTRE], max(normal[SCALE], floor), 0.0)
    series.level_variance += slow * (level * level - series.level_variance)
    series.level_covariance += slow * (level * excess - series.level_covariance)
    normal[MOVING] += ((jump > 0) - normal[MOVING]) / min(series.settled, _SHORT_MEMORY)
    normal[SMOOTHNESS] += 2 * slow * (series.smoothness - normal[SMOOTHNESS])
    if jump:
        step = normal[STEP] or min(jump, 100 * floor)
        normal[STEP] = step + (min(jump, 4 * step) - step) / min(series.settled, 32)

    rate, spread = max(slow, 1 / series.modelled), max(normal[SPREAD], floor)
    miss = _clipped(value - cycle - normal[BIAS], max(normal[SCALE], floor), 0.0)
    normal[BIAS] += miss / min(series.settled, _MEMORY / 2)
    normal[SPREAD] += rate * (_clipped(abs(residual), spread, slow) - normal[SPREAD])
    change = _clipped(abs(residual - series.last_residual), 2 * spread, 0.0)
    normal[RESTLESSNESS] += rate * (change - normal[RESTLESSNESS])
    shift = min(abs(series.views[views.SHIFT_UP]), 1.2)
    normal[WANDER] += max(rate, 1 / _SHORT_MEMORY) * (shift - normal[WANDER])
    series.last_residual = residual
