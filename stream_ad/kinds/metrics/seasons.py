"""The forecast of a series, from its seasons: a day, a week, and one other period found by autocorrelation.

Each season has a profile, with the mean and the spread at each phase. It is used while it beats the forecast
without it.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Floats, Record, as_int64, kernel
from stream_ad.kinds.metrics.baseline import noise_ratio_at
from stream_ad.kinds.metrics.state import DAILY, FIRST_BIN, MOST_BINS, OTHER, SEARCH_CELLS, WEEKLY
from stream_ad.stats.calendar import DAY, HOUR, MINUTE, SECOND, WEEK

_VISITS_REMEMBERED = 8
_FEWEST_COMPARED = 12
_ADOPTED, _DROPPED = 0.75, 0.95  # a profile's squared error, over its rival's

_LONGEST_CELL = 4096  # readings
_LONGEST_SPAN = 128 * DAY
_LEAST_CORRELATION = 0.3


class Forecast(NamedTuple):
    value: float
    shape: float  # the spread at this phase, as a multiple of the typical one
    calendar: float  # the value, without the other period
    seasonal: bool  # whether the calendar is part of it
    places: tuple[float, float, float]  # in each season, in bins
    profiles: tuple[float, float, float]  # what each season expects, or NaN


@kernel(allocates=False)
def begin_seasons(seasons: Record, time: float, cadence: float) -> None:
    seasons.calendar, seasons.uses_other, seasons.mean, seasons.period[OTHER] = -1, 0, 0, 0
    _begin_profile(seasons, as_int64(DAILY), float(DAY), time, cadence)
    _begin_profile(seasons, as_int64(WEEKLY), float(WEEK), time, cadence)
    _start_search(seasons, time, cadence)


@kernel(allocates=False)
def forecast(series: Record, seasons: Record, time: float) -> Forecast:
    daily, weekly, other = as_int64(DAILY), as_int64(WEEKLY), as_int64(OTHER)
    has_other = seasons.period[other] > 0
    places = (
        _place_of(seasons, daily, time),
        _place_of(seasons, weekly, time),
        _place_of(seasons, other, time) if has_other else 0.0,
    )
    profiles = (
        _expected_at(seasons, daily, places[daily]),
        _expected_at(seasons, weekly, places[weekly]),
        _expected_at(seasons, other, places[other]) if has_other else math.nan,
    )
    season = (
        daily if seasons.calendar == weekly and math.isnan(profiles[weekly]) else as_int64(seasons.calendar)
    )
    calendar, shape, seasonal = series.normal.bias, 1.0, season >= 0 and not math.isnan(profiles[season])
    if seasonal:
        calendar = profiles[season] + seasons.offset[season]
        shape = _shape_at(seasons, season, places[season], noise_ratio_at(series, calendar))
    value = calendar
    if seasons.uses_other and not math.isnan(profiles[other]):
        value, shape = calendar + profiles[other], max(shape, _shape_at(seasons, other, places[other], 1.0))
    return Forecast(value, shape, calendar, seasonal, places, profiles)


@kernel(allocates=False)
def nearest_error(seasons: Record, expected: Forecast, value: float, slack: float) -> float:
    """How far the value is from the nearest that a season has had about now, plus that season's usual error.

    So a season that is not in use yet still excuses the second morning, or the second weekend.
    The first `slack` usual errors are free.
    """
    nearest, residual = math.inf, abs(value - expected.value)
    for season in range(3):
        if not math.isnan(expected.profiles[season]):
            base = expected.calendar if season == OTHER else seasons.offset[season]
            typical = seasons.typical_error[season]
            # A job may start a little early or late, but the week's wide bins must not excuse a missing one.
            reach = int(
                season != WEEKLY or abs(expected.profiles[season] + base - expected.value) > residual / 4
            )
            for step in range(-reach, reach + 1):
                error = abs(value - base - _mean_at(seasons, season, int(expected.places[season]) + step))
                error = max(error - slack * typical, 0.0) + typical if error >= 0 else math.inf
                nearest = min(nearest, error)
    return float(nearest)


@kernel
def learn_seasons(
    series: Record, seasons: Record, expected: Forecast, value: float, time: float, gap: float, floor: float
) -> bool:
    """Returns whether other seasons are in use from now on."""
    scale = max(series.normal.scale, floor)
    limit, rate = 12 * scale, max(1 / (series.since_accepted + 1), min(1 / 512, gap / DAY))
    rival, least, in_fault = value - seasons.mean, max(scale / 16, floor), series.fault_length > 0
    if not in_fault:
        seasons.mean += rate * min(max(rival, -limit), limit)
    for season in range(2):
        error = value - expected.profiles[season] - seasons.offset[season]
        place, profile = expected.places[season], expected.profiles[season]
        _learn_profile(seasons, season, place, value - seasons.offset[season], profile, least, in_fault)
        if not math.isnan(error) and (not in_fault or seasons.calendar < 0):
            _compare(seasons, season, error, rival, limit, gap)
            if seasons.loss[season] < seasons.rival_loss[season]:
                rival = error
            if not in_fault:
                reach = 3 * max(seasons.typical_error[season], floor)
                seasons.offset[season] += min(rate, 1 / 64) * min(max(error, -reach), reach)

    other, rest = as_int64(OTHER), value - expected.calendar
    if seasons.period[other] > 0:
        place, profile = expected.places[other], expected.profiles[other]
        _learn_profile(seasons, other, place, rest, profile, least, in_fault)
        if not math.isnan(expected.profiles[other]):
            _compare(seasons, other, rest - expected.profiles[other], rest, limit, gap)
    on_trial = seasons.compared_for[other] < 3 * seasons.period[other]
    unexplained = rest if expected.seasonal else value - seasons.mean
    found, margin = _search_period(seasons, min(max(unexplained, -limit), limit), time, series.cadence)
    if found and abs(found / DAY - 1) > 0.03 and abs(found / DAY - 7) > 0.2:
        change = abs(found - seasons.period[other]) / found
        if change < 0.05 and margin < seasons.period_margin:  # the same one, measured over more cycles
            seasons.period_margin = margin
            if change < 0.003:
                phase = _place_of(seasons, other, time) / seasons.bins[other]
                seasons.period[other], seasons.anchor[other] = found, time - phase * found
            else:
                _begin_profile(seasons, other, found, time, series.cadence)
                return _choose_seasons(seasons)
        elif not (seasons.uses_other or on_trial):
            seasons.period_margin = margin
            _begin_profile(seasons, other, found, time, series.cadence)
    return not in_fault and series.count % 16 == 0 and _choose_seasons(seasons)


@kernel(allocates=False)
def _begin_profile(seasons: Record, season: int, period: float, time: float, cadence: float) -> None:
    bins = int(min(max(period / cadence + 0.5, 1), MOST_BINS[season]))
    seasons.period[season], seasons.bins[season] = period, bins
    # Regular readings fall in the middle of a bin, so that jitter does not move them to the next.
    width = period / bins
    seasons.anchor[season] = time - width / 2 if cadence > width / 2 else time - time % width - cadence / 2
    seasons.visit_count[season] = seasons.visits[season] = 0
    seasons.visit_sum[season] = seasons.visit_error[season] = seasons.offset[season] = 0
    seasons.compared[season] = seasons.compared_for[season] = seasons.typical_error[season] = 0
    for at in range(MOST_BINS[season]):
        seasons.seen[FIRST_BIN[season] + at] = 0


@kernel(allocates=False)
def _place_of(seasons: Record, season: int, time: float) -> float:
    """In bins from the start of the period."""
    cycles = (time - seasons.anchor[season]) / seasons.period[season]
    return float(min(cycles - math.floor(cycles), 0.999999) * seasons.bins[season])


@kernel(allocates=False)
def _mean_at(seasons: Record, season: int, bin_: int) -> float:
    bins = seasons.bins[season]
    at = FIRST_BIN[season] + (bin_ + bins if bin_ < 0 else bin_ - bins if bin_ >= bins else bin_)
    return float(seasons.means[at]) if seasons.seen[at] else math.nan


@kernel(allocates=False)
def _expected_at(seasons: Record, season: int, place: float) -> float:
    """NaN at a phase never seen. It follows a ramp through the bin, and keeps a step sharp."""
    bin_ = int(place)
    here = _mean_at(seasons, season, bin_)
    before, after = here - _mean_at(seasons, season, bin_ - 1), _mean_at(seasons, season, bin_ + 1) - here
    if before * after > 0:
        return here + (place - bin_ - 0.5) * (before if abs(before) < abs(after) else after)
    return here


@kernel(allocates=False)
def _shape_at(seasons: Record, season: int, place: float, guess: float) -> float:
    """The spread at this phase, as a multiple of the typical one. The guess gives way to visits."""
    at, typical = FIRST_BIN[season] + int(place), seasons.typical_error[season]
    earlier = min(seasons.seen[at] - 1, 2 * _VISITS_REMEMBERED)
    if earlier <= 0 or typical <= 0:
        return guess
    weight = 0.75 * earlier / (earlier + 3)
    return float(weight * seasons.errors[at] / typical + (1 - weight) * guess)


@kernel(allocates=False)
def _learn_profile(
    seasons: Record, season: int, place: float, value: float, expected: float, floor: float, in_fault: bool
) -> None:
    """A bin changes only when its visit ends, so no reading is expected because of the ones just before."""
    if seasons.visit_count[season] and seasons.bin[season] != int(place):
        _end_visit(seasons, season, floor)
    seasons.bin[season] = int(place)
    if in_fault and seasons.seen[FIRST_BIN[season] + int(place)] > 1:
        return
    seasons.visit_count[season] += 1
    seasons.visit_sum[season] += value
    if not math.isnan(expected):
        seasons.visit_error[season] += abs(value - expected)


@kernel(allocates=False)
def _end_visit(seasons: Record, season: int, floor: float) -> None:
    at, count = FIRST_BIN[season] + seasons.bin[season], seasons.visit_count[season]
    mean, error, seen = (
        seasons.visit_sum[season] / count,
        seasons.visit_error[season] / count,
        seasons.seen[at],
    )
    seasons.visit_count[season], seasons.visit_sum[season], seasons.visit_error[season] = 0, 0, 0
    seasons.seen[at] = min(seen + 1, 255)
    if not seen:
        seasons.means[at], seasons.errors[at] = mean, 0
        return
    typical, change = seasons.typical_error[season], mean - seasons.means[at]
    limit = max(2 * (typical + (seasons.errors[at] if seen > 1 else 2 * typical)), 4 * floor)
    if abs(mean - seasons.mean) > abs(seasons.means[at] - seasons.mean) or seen > 1:
        change = min(max(change, -limit), limit)
    error = min(error, limit)
    seasons.means[at] += change / min(seen + 1, _VISITS_REMEMBERED)
    seasons.errors[at] += (error - seasons.errors[at]) / min(seen, 2 * _VISITS_REMEMBERED)
    seasons.visits[season] = min(seasons.visits[season] + 1, 4 * seasons.bins[season] + 64)
    seasons.typical_error[season] += (error - typical) / seasons.visits[season]


@kernel(allocates=False)
def _compare(
    seasons: Record, season: int, error: float, rival_error: float, limit: float, gap: float
) -> None:
    seasons.compared[season] += 1
    seasons.compared_for[season] += gap
    rate = max(1 / seasons.compared[season], min(1 / 512, gap / (2 * seasons.period[season])))
    seasons.loss[season] += rate * (min(abs(error), limit) ** 2 - seasons.loss[season])
    seasons.rival_loss[season] += rate * (min(abs(rival_error), limit) ** 2 - seasons.rival_loss[season])


@kernel(allocates=False)
def _is_better(seasons: Record, season: int, in_use: bool) -> bool:
    cycles = seasons.compared_for[season] / seasons.period[season]
    if seasons.compared[season] < _FEWEST_COMPARED or cycles < (2 if season == OTHER else 0.5):
        return False
    return bool(seasons.loss[season] < (_DROPPED if in_use else _ADOPTED) * seasons.rival_loss[season])


@kernel(allocates=False)
def _choose_seasons(seasons: Record) -> bool:
    """Takes up the profiles that have predicted better than their rivals. Returns whether any changed."""
    before = seasons.calendar, seasons.uses_other
    if _is_better(seasons, WEEKLY, seasons.calendar == WEEKLY):
        seasons.calendar = WEEKLY
    else:
        seasons.calendar = DAILY if _is_better(seasons, DAILY, seasons.calendar >= 0) else -1
    seasons.uses_other = seasons.period[OTHER] > 0 and _is_better(seasons, OTHER, seasons.uses_other > 0)
    return bool(before[0] != seasons.calendar or before[1] != seasons.uses_other)


@kernel(allocates=False)
def _start_search(seasons: Record, time: float, cadence: float) -> None:
    seasons.search_start, seasons.search_width = time - cadence / 2, cadence
    seasons.search_at = seasons.search_count = 0
    seasons.search_sum = 0


@kernel
def _search_period(seasons: Record, value: float, time: float, cadence: float) -> tuple[float, float]:
    """Takes a reading, and now and then returns a period with its margin of error. Otherwise zeros.

    Readings are averaged into cells of time. When those are full they are searched by autocorrelation, and
    merged in pairs. So ever longer periods are tried in a fixed amount of memory, and then it begins again.
    """
    cell = (time - seasons.search_start) / seasons.search_width
    if not seasons.search_at - SEARCH_CELLS / 8 < cell < seasons.search_at + SEARCH_CELLS / 2:
        _start_search(seasons, time, cadence)
        cell = 0.0
    while seasons.search_at < min(int(cell), SEARCH_CELLS):
        count = seasons.search_count
        seasons.search[seasons.search_at] = seasons.search_sum / count if count else math.nan
        seasons.search_at, seasons.search_sum, seasons.search_count = seasons.search_at + 1, 0, 0
    seasons.search_sum += value
    seasons.search_count += 1
    if seasons.search_at < SEARCH_CELLS:
        return 0.0, 0.0
    found = _period_in(seasons, cadence)
    for at in range(SEARCH_CELLS // 2):
        one, other = seasons.search[2 * at], seasons.search[2 * at + 1]
        seasons.search[at] = other if math.isnan(one) else one if math.isnan(other) else (one + other) / 2
    seasons.search_at, seasons.search_width = SEARCH_CELLS // 2, 2 * seasons.search_width
    if seasons.search_width > min(_LONGEST_CELL * cadence, _LONGEST_SPAN / SEARCH_CELLS):
        _start_search(seasons, time, cadence)
    return found


@kernel
def _period_in(seasons: Record, cadence: float) -> tuple[float, float]:
    correlations = _autocorrelations(seasons)
    # A period's correlation comes back, after a dip, at each of its multiples. A random walk's does not.
    best, lag, dip = 0.0, 0, 1.0
    for at in range(1, SEARCH_CELLS // 3):
        here, dip = correlations[at], min(dip, correlations[at])
        strength = min(here, correlations[_peak_near(correlations, 2 * at)], here - dip)
        if at == _peak_near(correlations, at) and strength > max(1.25 * best, _LEAST_CORRELATION):
            best, lag = strength, at
    if not lag:
        return 0.0, 0.0
    cells, multiples = _between_cells(correlations, lag), 1
    while (multiples + 1) * max(cells, lag) < len(correlations) - 3:
        multiples += 1
        cells = (
            _between_cells(correlations, _peak_near(correlations, int(multiples * cells + 0.5))) / multiples
        )
    period, margin = cells * seasons.search_width, seasons.search_width * (0.3 + 0.05 * cells) / multiples
    # People schedule by round numbers.
    for unit in (float(HOUR), 10.0 * MINUTE, float(MINUTE), cadence, float(SECOND)):
        if unit > 3 * margin and abs(period - unit * round(period / unit)) < margin:
            return float(unit * round(period / unit)), margin
    return float(period), margin


@kernel
def _autocorrelations(seasons: Record) -> Floats:
    values, total, count = np.zeros(SEARCH_CELLS), 0.0, 0
    for value in seasons.search:
        if not math.isnan(value):
            total, count = total + value, count + 1
    for at in range(SEARCH_CELLS):
        if not math.isnan(seasons.search[at]):
            values[at] = seasons.search[at] - total / count
    sums = np.zeros(SEARCH_CELLS * 3 // 4)
    for at in range(SEARCH_CELLS):
        later = values[at:]
        for lag in range(min(len(sums), len(later))):
            sums[lag] += later[0] * later[lag]
    power = sums[0] / SEARCH_CELLS + 1e-30
    for lag in range(len(sums)):
        sums[lag] /= power * (SEARCH_CELLS - lag)
    return sums


@kernel(allocates=False)
def _peak_near(correlations: Floats, lag: int) -> int:
    peak = lag
    for other in (lag - 1, lag + 1):
        if 0 <= other < len(correlations) - 1 and correlations[other] > correlations[peak]:
            peak = other
    return peak


@kernel(allocates=False)
def _between_cells(correlations: Floats, lag: int) -> float:
    before, here, after = correlations[lag - 1], correlations[lag], correlations[lag + 1]
    bend = before - 2 * here + after
    return float(lag + (min(max((before - after) / (2 * bend), -0.5), 0.5) if bend < 0 else 0.0))
