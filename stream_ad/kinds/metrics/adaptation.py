"""A fault is held out of learning. If it lasts it becomes the new normal, and the old one is kept."""

import math

from stream_ad.kernels import kernel
from stream_ad.kinds.metrics import views
from stream_ad.kinds.metrics.layout import (
    BIAS,
    CENTRE,
    GAIN,
    LEVEL,
    LOCAL_SPREAD,
    RESTLESSNESS,
    ROUGHNESS,
    SCALE,
    SHIFTED,
    SPREAD,
    Seasons,
    Series,
)

_RESETTLED = 64  # the new normal is held as firmly as if so many readings had shown it
_FEWEST_HELD = 24  # readings, however far apart
_CALM = 8
_GRACE = 16
_FORMER_KEPT = 7 * 86_400_000


@kernel(allocates=False)
def hold(
    series: Series, faulty: bool, still_odd: bool, view: int, value: float, residual: float, gap: float
) -> bool:
    """Returns whether a fault has just ended."""
    size = abs(series.views[views.ABOVE])
    if faulty and not series.held:
        series.held_for, series.held_mean, series.held_spread = 0, residual, 0
        series.held_worst, series.back, series.held_roughness = size, 0, 0
    elif not series.held:
        return False
    else:
        series.held_roughness += (abs(value - series.last) - series.held_roughness) / min(series.held, 16)
    series.held, series.held_for = series.held + 1, series.held_for + gap
    rate, change = 1 / min(series.held, 16), residual - series.held_mean
    series.held_mean += rate * change
    series.held_spread += rate * (abs(change) - series.held_spread)

    # A view with a long memory would stay high long after the readings are back.
    series.held_worst = max(series.held_worst, size)
    series.back = series.back + 1 if size < min(series.held_worst / 10, 3.0) else 0
    stuck = 2 * series.views[views.STUCK] >= min(series.held, _CALM) > 2
    in_readings = not (stuck or views.SMOOTHER <= view <= views.APART)
    ordinary = in_readings and abs(series.lean) < 0.6 and series.sway < 1.25 and series.held > 1
    series.calm = 0 if (faulty or still_odd or stuck) and not ordinary else series.calm + 1
    if series.calm < _CALM and not (in_readings and series.back >= (3 if series.held_worst > 24 else 6)):
        return False
    series.held = 0
    if series.back:
        series.recent = residual
    for one in range(views.COUNT):
        if one != views.STUCK:
            series.views[one] = min(series.views[one], series.habits[one] / 2)
    series.views[views.SHIFT_UP] = series.views[views.STEP_UP] = series.lean = 0
    return True


@kernel(allocates=False)
def has_lasted(series: Series, accept_after: float) -> bool:
    """For the stated time, or for longer than all that came before it."""
    long_enough = series.held_for >= accept_after or 2 * series.held > series.count
    return bool(long_enough and series.held >= _FEWEST_HELD and not series.calm)


@kernel(allocates=False)
def accept(series: Series, seasons: Seasons, shape: float, floor: float, time: float) -> None:
    normal, shift = series.normal, series.held_mean
    if not series.accepted or time - series.accepted_at > _FORMER_KEPT:
        for at in range(len(normal)):
            series.former[at] = normal[at]
        for layer in range(2):
            seasons.former_offset[layer] = seasons.offset[layer]
    series.accepted, series.accepted_at = 1, time
    for at in (CENTRE, BIAS, SHIFTED):
        normal[at] += shift
    seasons.mean += shift
    for layer in range(2):
        # To a profile that has not proved itself, the change may be the first morning or the first weekend.
        if layer <= seasons.calendar or seasons.judged_for[layer] > seasons.period[layer]:
            seasons.offset[layer] += shift
    spread = max(series.held_spread, floor)
    gain = spread / max(normal[SPREAD] * shape, floor)
    normal[LEVEL], normal[SPREAD], normal[LOCAL_SPREAD] = series.last, spread / shape, spread
    normal[RESTLESSNESS] *= gain
    if not 0.5 < gain < 2 and seasons.calendar < 0:
        # A series that wanders strays little in a short time, without being any smoother.
        normal[ROUGHNESS] = max(gain * normal[ROUGHNESS], min(series.held_roughness, normal[ROUGHNESS]))
        normal[SCALE] *= gain
        normal[GAIN] *= gain
    series.settled = min(series.settled, _RESETTLED)
    stuck = series.views[views.STUCK] > 0
    _start_afresh(series)
    if stuck:
        series.views[views.STUCK] = -math.inf  # until it moves


@kernel(allocates=False)
def returns(series: Series, seasons: Seasons, residual: float, shape: float, time: float) -> bool:
    """Takes the former normal back, if the reading fits that better. The end of a fault is not another."""
    if not series.accepted or time - series.accepted_at > _FORMER_KEPT:
        return False
    shift = series.normal[SHIFTED] - series.former[SHIFTED]
    wider, miss = series.former[SPREAD] > 4 * series.normal[SPREAD], abs(residual + shift)
    if miss > max(4 * series.former[SPREAD] * shape, abs(shift) / 4) or not (wider or miss < abs(residual)):
        return False
    for at in range(len(series.normal)):
        series.normal[at] = series.former[at]
    for layer in range(2):
        seasons.offset[layer] = seasons.former_offset[layer]
    seasons.mean -= shift
    series.accepted, series.settled = 0, series.count
    _start_afresh(series)
    return True


@kernel(allocates=False)
def _start_afresh(series: Series) -> None:
    series.held, series.grace, series.recent = 0, _GRACE, 0
    for view in range(views.COUNT):
        series.views[view] = 0
