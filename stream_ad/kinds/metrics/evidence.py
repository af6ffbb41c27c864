"""How far a series' views are beyond their habits, on the scale of a surprise: -ln p at face value."""

import math

from stream_ad.kernels import as_int64, kernel
from stream_ad.kinds.metrics import views
from stream_ad.kinds.metrics.layout import (
    GAIN,
    RESTLESSNESS,
    ROUGHNESS,
    SCALE,
    SPREAD,
    WANDER,
    Series,
)

ALERTING = math.log(10_000)  # the evidence of a view at its margin
_SLOPE = 6.0  # for each e-fold beyond that
# Margins are doubled on a history of so many readings, or of so many independent ones.
_FEW_READINGS, _FEW_INDEPENDENT = 70, 30
# Jumps under so many times the least habit, over so many readings, show a light tail.
_LIGHT_TAIL, _LONG_HISTORY = 3.5, 2000
_SHIFT_OVER_WANDER = 6.0


@kernel(allocates=False)
def weigh(series: Series, foreseen: bool, floor: float) -> tuple[float, int, bool]:
    """The strongest evidence, its view, and whether any view is beyond its habit."""
    normal = series.normal
    raw = _doubts(series.count, normal[ROUGHNESS], normal[SCALE])
    rest = _doubts(series.modelled, normal[RESTLESSNESS], normal[SPREAD])
    strongest, which, odd = 0.0, views.ABOVE, False
    for view in range(views.STEP_UP if foreseen else 0, views.COUNT):
        history, doubts = (series.count, raw) if view < views.ABOVE else (series.modelled, rest)
        if series.views[view] <= 0 or history < 2 * views.MEMORY[view]:
            continue
        value = series.views[view] / (doubts[1] if views.OF_LEVEL[view] else doubts[0])
        least = _least(series, view, floor)
        habit, record = max(series.habits[view], least), max(series.records[view], least)
        odd |= value > habit
        beyond = value / min(views.MARGIN[view] * habit, views.RECORD[view] * record)
        if beyond > 1 and views.BOUNDED[view]:
            beyond = math.exp(min(2 * (beyond - 1), 30.0))
        elif beyond > 1 and history >= _LONG_HISTORY:
            beyond **= max(_LIGHT_TAIL / max(_tail(series, view, floor), _LIGHT_TAIL / 2), 1.0)
        if beyond > strongest:
            strongest, which = beyond, view
    return ALERTING + _SLOPE * math.log(strongest + 1e-3), which, odd


@kernel(allocates=False)
def _tail(series: Series, view: int, floor: float) -> float:
    """Its habitual jump over the least, or its residual if less: a season's steps are jumps too."""
    jumps = series.habits[views.JUMP] / _least(series, as_int64(views.JUMP), floor)
    residuals = max(series.habits[views.ABOVE], series.habits[views.BELOW]) / views.LEAST[views.ABOVE]
    return float(min(jumps, residuals) if view >= views.ABOVE else jumps)


@kernel(allocates=False)
def _doubts(readings: int, change: float, spread: float) -> tuple[float, float]:
    """What widens the margins of a short history, and those of its level. A history is worth fewer readings
    than it has when each is much like the last."""
    unlikeness = min((change / spread) ** 2 / 2, 1.0) if spread > 0 else 1.0
    independent = max(readings * unlikeness / (2 - unlikeness), 1.0)
    short = 1 + _FEW_READINGS / readings
    return short, short + _FEW_INDEPENDENT / independent


@kernel(allocates=False)
def _least(series: Series, view: int, floor: float) -> float:
    normal, least = series.normal, views.LEAST[view]
    if view <= views.JUMP:  # these keep the series' own units, so that a record stays one
        return float(least * max(normal[ROUGHNESS if view == views.JUMP else SCALE], floor) / normal[GAIN])
    if views.SHIFT_UP <= view <= views.SHIFT_DOWN:
        return float(max(least, _SHIFT_OVER_WANDER * normal[WANDER]))
    return float(least)
