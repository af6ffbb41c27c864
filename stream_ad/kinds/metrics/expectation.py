"""What a series' seasons expect of a reading, and how they learn from it."""

import math
from typing import NamedTuple

from stream_ad.kernels import as_int64, kernel
from stream_ad.kinds.metrics.layout import BIAS, DAY, OTHER, SCALE, WEEK, Seasons, Series
from stream_ad.kinds.metrics.periods import search, start_search
from stream_ad.kinds.metrics.profiles import (
    ONE_DAY,
    begin,
    choose,
    compare,
    expected_at,
    learn,
    mean_at,
    place_of,
    shape_at,
)
from stream_ad.kinds.metrics.scales import loudness_at


class Expectation(NamedTuple):
    value: float
    shape: float  # the spread at this phase, as a multiple of the typical one
    calendar: float  # the value, without the other period
    seasonal: bool  # whether the calendar has a say in it
    places: tuple[float, float, float]
    layers: tuple[float, float, float]  # what each expects, or NaN


@kernel(allocates=False)
def begin_seasons(seasons: Seasons, time: float, cadence: float) -> None:
    seasons.calendar, seasons.cycling, seasons.mean, seasons.period[OTHER] = -1, 0, 0, 0
    begin(seasons, as_int64(DAY), ONE_DAY, time, cadence)
    begin(seasons, as_int64(WEEK), 7 * ONE_DAY, time, cadence)
    start_search(seasons, time, cadence)


@kernel(allocates=False)
def expect(series: Series, seasons: Seasons, time: float) -> Expectation:
    day, week, other = as_int64(DAY), as_int64(WEEK), as_int64(OTHER)
    has_other = seasons.period[other] > 0
    places = (
        place_of(seasons, day, time),
        place_of(seasons, week, time),
        place_of(seasons, other, time) if has_other else 0.0,
    )
    layers = (
        expected_at(seasons, day, places[day]),
        expected_at(seasons, week, places[week]),
        expected_at(seasons, other, places[other]) if has_other else math.nan,
    )
    layer = day if seasons.calendar == week and math.isnan(layers[week]) else as_int64(seasons.calendar)
    calendar, shape, seasonal = series.normal[BIAS], 1.0, layer >= 0 and not math.isnan(layers[layer])
    if seasonal:
        calendar = layers[layer] + seasons.offset[layer]
        shape = shape_at(seasons, layer, places[layer], loudness_at(series, calendar))
    value = calendar
    if seasons.cycling and not math.isnan(layers[other]):
        value, shape = calendar + layers[other], max(shape, shape_at(seasons, other, places[other], 1.0))
    return Expectation(value, shape, calendar, seasonal, places, layers)


@kernel(allocates=False)
def miss_of(seasons: Seasons, expected: Expectation, value: float, slack: float) -> float:
    """How far the value is from the nearest that a season has had about now, plus that season's usual miss.

    So a season that is not in use yet still excuses the second morning, or the second weekend.
    The first `slack` usual misses are free.
    """
    nearest, residual = math.inf, abs(value - expected.value)
    for layer in range(3):
        if not math.isnan(expected.layers[layer]):
            base = expected.calendar if layer == OTHER else seasons.offset[layer]
            typical = seasons.typical_miss[layer]
            # A job may start a little early or late, but the week's wide bins must not excuse a missing one.
            reach = int(layer != WEEK or abs(expected.layers[layer] + base - expected.value) > residual / 4)
            for step in range(-reach, reach + 1):
                miss = abs(value - base - mean_at(seasons, layer, int(expected.places[layer]) + step))
                miss = max(miss - slack * typical, 0.0) + typical if miss >= 0 else math.inf
                nearest = min(nearest, miss)
    return float(nearest)


@kernel
def learn_seasons(
    series: Series,
    seasons: Seasons,
    expected: Expectation,
    value: float,
    time: float,
    gap: float,
    floor: float,
) -> bool:
    """Returns whether other seasons are in use from now on."""
    scale = max(series.normal[SCALE], floor)
    limit, rate = 12 * scale, max(1 / (series.settled + 1), min(1 / 512, gap / ONE_DAY))
    rival = value - seasons.mean
    if not series.held:
        seasons.mean += rate * min(max(rival, -limit), limit)
    for layer in range(2):
        miss = value - expected.layers[layer] - seasons.offset[layer]
        learn(
            seasons,
            layer,
            expected.places[layer],
            value - seasons.offset[layer],
            expected.layers[layer],
            max(scale / 16, floor),
            series.held > 0,
        )
        if not math.isnan(miss) and (not series.held or seasons.calendar < 0):
            compare(seasons, layer, miss, rival, limit, gap)
            if seasons.loss[layer] < seasons.rival_loss[layer]:
                rival = miss
            if not series.held:
                reach = 3 * max(seasons.typical_miss[layer], floor)
                seasons.offset[layer] += min(rate, 1 / 64) * min(max(miss, -reach), reach)

    other, rest = as_int64(OTHER), value - expected.calendar
    if seasons.period[other] > 0:
        learn(
            seasons,
            other,
            expected.places[other],
            rest,
            expected.layers[other],
            max(scale / 16, floor),
            series.held > 0,
        )
        if not math.isnan(expected.layers[other]):
            compare(seasons, other, rest - expected.layers[other], rest, limit, gap)
    on_trial = seasons.judged_for[other] < 3 * seasons.period[other]
    unexplained = rest if expected.seasonal else value - seasons.mean
    found, doubt = search(seasons, min(max(unexplained, -limit), limit), time, series.cadence)
    if found and abs(found / ONE_DAY - 1) > 0.03 and abs(found / ONE_DAY - 7) > 0.2:
        error = abs(found - seasons.period[other]) / found
        if error < 0.05 and doubt < seasons.period_doubt:  # the same one, measured over more cycles
            seasons.period_doubt = doubt
            if error < 0.003:
                phase = place_of(seasons, other, time) / seasons.bins[other]
                seasons.period[other], seasons.anchor[other] = found, time - phase * found
            else:
                begin(seasons, other, found, time, series.cadence)
                return choose(seasons)
        elif not (seasons.cycling or on_trial):
            seasons.period_doubt = doubt
            begin(seasons, other, found, time, series.cadence)
    return not series.held and series.count % 16 == 0 and choose(seasons)
