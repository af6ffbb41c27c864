"""Brings each of a series' views up to a new reading."""

import math

from stream_ad.kernels import as_int64, kernel
from stream_ad.kinds.metrics import views
from stream_ad.kinds.metrics.layout import (
    CENTRE,
    GAIN,
    LEVEL,
    LOCAL_SPREAD,
    MOVING,
    ROUGHNESS,
    SCALE,
    SMOOTHNESS,
    WANDER,
    Series,
)
from stream_ad.kinds.metrics.scales import loudness_at


@kernel(allocates=False)
def look(
    series: Series, value: float, residual: float, after_gap: bool, foreseen: bool, floor: float
) -> None:
    """`residual` is in spreads."""
    normal, seen = series.normal, series.views
    seen[views.HIGH] = (value - normal[CENTRE]) / normal[GAIN]
    seen[views.LOW], seen[views.JUMP] = -seen[views.HIGH], 0
    if not after_gap:
        _look_at_change(series, value, foreseen, max(floor, normal[SCALE] / 20))
    if value != series.last and seen[views.STUCK] > views.LEAST[views.STUCK]:
        seen[views.SMOOTHER] = 0  # it was only stuck, and that is over
    # A repeat counts in full only where repeats are rare.
    seen[views.STUCK] = seen[views.STUCK] + normal[MOVING] ** 2 if value == series.last else 0

    clipped = min(max(residual, -4.0), 4.0)
    slack = _slack(normal[WANDER])
    seen[views.ABOVE], seen[views.BELOW] = residual, -residual
    seen[views.SHIFT_DOWN] = -_average(series, as_int64(views.SHIFT_UP), _soft(residual))
    seen[views.DRIFT_UP] = _run(seen[views.DRIFT_UP], clipped - slack)
    seen[views.DRIFT_DOWN] = _run(seen[views.DRIFT_DOWN], -clipped - slack)
    _average(series, as_int64(views.BURST), _soft(abs(residual) - 1))
    series.lean += (clipped - series.lean) / 8
    series.sway += (abs(clipped) - series.sway) / 8


@kernel(allocates=False)
def _look_at_change(series: Series, value: float, foreseen: bool, floor: float) -> None:
    normal, change = series.normal, abs(value - series.last)
    if abs(value - normal[LEVEL]) > abs(series.last - normal[LEVEL]) / 2:  # and not back from a spike
        series.views[views.JUMP] = change / normal[GAIN]
    step = (value - normal[LEVEL]) / max(normal[LOCAL_SPREAD], floor)
    jump = change / max(normal[ROUGHNESS] * loudness_at(series, min(value, series.last)), floor)
    if foreseen:
        step, jump = min(max(step, -1.0), 1.0), min(jump, 2.0)
    series.views[views.STEP_DOWN] = -_average(series, as_int64(views.STEP_UP), step)
    _average(series, as_int64(views.ROUGHER), min(jump, 6.0) - 1)
    series.smoothness = -math.log2(min(max(jump, 0.125), 2)) if normal[ROUGHNESS] > floor else 0.0
    _average(series, as_int64(views.SMOOTHER), series.smoothness - normal[SMOOTHNESS])


@kernel(allocates=False)
def _average(series: Series, view: int, value: float) -> float:
    series.views[view] += (value - series.views[view]) / views.MEMORY[view]
    return float(series.views[view])


@kernel(allocates=False)
def _soft(value: float) -> float:
    """Linear near zero, and logarithmic far from it."""
    return math.copysign(math.log(abs(value) + math.sqrt(value * value + 1)), value)


@kernel(allocates=False)
def _slack(wander: float) -> float:
    """The residual that a drift must exceed. It levels off for correlated noise, so that a run still counts,
    and rises again for a random walk, in which none does."""
    return max(1.0, min(6 * wander, 2.8), 10 * wander - 4)


@kernel(allocates=False)
def _run(total: float, excess: float) -> float:
    """Page's cumulative sum, except that a long run fades quickly once it is over."""
    return max(total + excess - (total / 32 if excess < -1 else 0), 0.0)
