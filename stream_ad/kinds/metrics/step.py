"""One reading of one series: it is judged against what was expected, and then learned or held."""

import math

import numpy as np

from stream_ad.kernels import Floats, kernel
from stream_ad.kinds.metrics import details as detail
from stream_ad.kinds.metrics import views
from stream_ad.kinds.metrics.adaptation import accept, has_lasted, hold, returns
from stream_ad.kinds.metrics.evidence import ALERTING, weigh
from stream_ad.kinds.metrics.expectation import Expectation, expect, learn_seasons, miss_of
from stream_ad.kinds.metrics.habits import follow_peaks, forget_residuals
from stream_ad.kinds.metrics.layout import CENTRE, LEVEL, LOCAL_SPREAD, ORIGIN, SPREAD, Seasons, Series
from stream_ad.kinds.metrics.looking import look
from stream_ad.kinds.metrics.scales import floor_of, follow, learn_scales, refine_grain

WARM_UP = 64  # readings
_GAP = 10  # cadences
_NOTABLE = 4.0  # spreads
_GROSS = 24.0  # and so many are a new fault, even just after a change was accepted
_FORESEEN = 8.0  # a move is foreseen if a season had it to within one part in so many
_EXCUSED = ALERTING - 4  # the most evidence just after a fault
_RANGE = 3.75  # mean deviations, which is three standard ones


@kernel
def step(
    series: Series,
    seasons: Seasons,
    reading: float,
    time: float,
    gap: float,
    learns: bool,
    accept_after: float,
    details: Floats,
) -> None:
    value = reading - series.normal[ORIGIN]
    if series.grain:  # the first change of all is no measure of itself
        refine_grain(series, abs(value - series.last))
    floor, after_gap = floor_of(series), gap > _GAP * series.cadence
    if gap:  # towards the median gap
        series.cadence *= 1.01 if gap > 1.1 * series.cadence else 0.99 if gap < 0.9 * series.cadence else 1
    gap = min(gap, _GAP * series.cadence)
    expected = expect(series, seasons, time)
    residual, spread = value - expected.value, max(series.normal[SPREAD] * expected.shape, floor)
    series.recent += (residual - series.recent) / 16

    standard, foreseen = _in_the_light_of_seasons(series, seasons, expected, value, spread)
    look(series, value, standard, after_gap, foreseen, floor)
    evidence, view, odd = weigh(series, foreseen, floor)
    odd = odd or (series.held > 0 and abs(series.lean) > 3)
    scored = series.count >= WARM_UP
    if scored:
        _describe(series, expected, view, odd, spread, details)

    # In the warm-up only a wild value is kept out of learning.
    faulty = evidence > (ALERTING if scored else 5 * ALERTING)
    if abs(standard) > _GROSS:
        series.grace = 0
    if series.grace or (
        faulty and not series.held and returns(series, seasons, residual, expected.shape, time)
    ):
        series.grace -= 1
        evidence, faulty, expected = min(evidence, _EXCUSED), False, expect(series, seasons, time)
        residual = value - expected.value
    if hold(series, faulty, odd, view, value, residual, gap):
        evidence = min(evidence, _EXCUSED)
    if scored:
        details[detail.EVIDENCE], details[detail.HELD] = evidence, series.held > 0 and series.calm == 0

    if not (series.held and odd):
        follow(series, value, after_gap, floor)
        if learns:
            learn_scales(series, value, expected.value - expected.calendar, residual / expected.shape, floor)
    if learns:
        follow_peaks(series, gap)
        if learn_seasons(series, seasons, expected, value, time, gap, floor):
            forget_residuals(series)
    refine_grain(series, abs(value - series.last))
    series.last, series.lowest, series.highest = value, min(series.lowest, value), max(series.highest, value)
    if learns and has_lasted(series, accept_after):
        accept(series, seasons, expected.shape, floor, time)


@kernel(allocates=False)
def _in_the_light_of_seasons(
    series: Series, seasons: Seasons, expected: Expectation, value: float, spread: float
) -> tuple[float, bool]:
    """The residual in spreads, made ordinary if a season explains it, and whether the move was foreseen."""
    normal, residual = series.normal, value - expected.value
    standard, moved = residual / spread, max(abs(value - normal[LEVEL]), abs(value - series.last))
    if max(abs(standard), abs(series.standard)) <= _NOTABLE and moved <= _NOTABLE * normal[LOCAL_SPREAD]:
        return standard, False
    if miss_of(seasons, expected, value, 0.0) < abs(residual) / 3:
        standard = min(max(standard, -1.0), 1.0)
    return standard, miss_of(seasons, expected, value, 4.0) < max(
        moved, abs(value - normal[CENTRE])
    ) / _FORESEEN


@kernel(allocates=False)
def _describe(
    series: Series, expected: Expectation, view: int, odd: bool, spread: float, details: Floats
) -> None:
    normal, origin = series.normal, series.normal[ORIGIN]
    seasonal = expected.seasonal or expected.value != expected.calendar
    usual, reach, local = expected.value, _RANGE * spread, max(normal[LOCAL_SPREAD], floor_of(series))
    sudden = odd and views.JUMP <= view <= views.STEP_DOWN
    if not seasonal and local < spread / 2 and (sudden or not odd):
        usual, reach = normal[LEVEL], _RANGE * local  # a wandering series is expected where it just was
    # No further than it has ever been, so that a count is not expected below zero.
    low = origin + min(max(usual - reach, series.lowest), series.highest)
    high = origin + max(min(usual + reach, series.highest), series.lowest)
    if not series.fractional and np.ceil(low) <= high:
        low, high = np.ceil(low) + 0.0, np.floor(high)
    details[detail.LOWEST], details[detail.HIGHEST] = low, high
    if view == views.SMOOTHER and series.views[views.STUCK] > 4:
        view = views.STUCK
    details[detail.VIEW], details[detail.UNIT], details[detail.SEASONAL] = view, spread, seasonal
    details[detail.USUAL] = origin + expected.value
    details[detail.MEAN] = origin + expected.value + series.recent
    details[detail.ACCEPTED_AT] = series.accepted_at if series.accepted else math.nan
