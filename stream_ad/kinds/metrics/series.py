"""One reading's way through the `series` method. docs/guides/metrics.md says what it promises.

Its profiles (`seasons.py`) and its forecast (`forecast.py`) say what to expect (`expectation.py`), and it is
measured against that by a few statistics (`statistics.py`). Each has a p-value from its own noise
(`stats/calibrator.py`), and the least one counts. An unusual reading is a fault (`faults.py`), and teaches
nothing, unless it keeps a schedule (`schedule.py`).
"""

import math
from typing import NamedTuple

from stream_ad.kernels import Record, Records, kernel
from stream_ad.kinds.metrics import faults, forecast, peers, schedule, seasons, statistics
from stream_ad.kinds.metrics.correlation import learn_correlations
from stream_ad.kinds.metrics.details import MISSED, describe
from stream_ad.kinds.metrics.expectation import Expectation, Reading, expect, learn_factors
from stream_ad.kinds.metrics.state import (
    BANDS,
    DRIFT,
    DRIFT_RATE,
    FLAT,
    LEVEL,
    RUN,
    SHIFT,
    SPIKE,
    STUCK,
)
from stream_ad.stats import calibrator
from stream_ad.stats.calendar import DAY, WEEK
from stream_ad.stats.calibrator import TailPrior

WARM_UP = 32  # readings

_FAULT = math.log(10_000)  # a surprise. It does not follow the budget, so that no score does
_LONGEST_GAP = 10  # cadences, as far as learning goes


class Method(NamedTuple):
    tuned: Records  # one record of `Parameters`
    prior: TailPrior
    accept_after: float
    tolerance: float  # as a share of the level
    found: Records  # room for a reading's statistics


class Others(NamedTuple):
    """What the partition's keys share about one field."""

    noise: Records  # for each statistic
    spikes: Record
    keys: int


@kernel
def score_reading(fields: Records, others: Others, reading: Reading, method: Method, details: Record) -> None:
    series, tuned, found, time = fields[reading.row], method.tuned[0], method.found, reading.time
    level = reading.value - series.origin
    profiles = seasons.profiles_at(series, series.recent, level, time)
    if faults.restore_if_returned(series, profiles, level, time):
        profiles = seasons.profiles_at(series, series.recent, level, time)
    expected = expect(series, profiles, reading, method.tolerance, tuned)
    statistics.measure(fields, reading.row, expected, level, tuned, found)

    surprise, statistic = _most_surprising(series, found)
    odd = surprise > (tuned.still_odd if series.fault.readings else _FAULT) or faults.persists(
        series, expected
    )
    kept, missed = _check_schedules(series, expected, reading, odd, tuned)
    is_noise = _is_usual_among_peers(series, others, expected, reading, odd, tuned)
    faults.track_fault(series, expected, level, time, odd, statistic)
    if found[DRIFT].size <= series.noise[DRIFT].bulk:
        series.ordinary_at = time
    if series.count >= WARM_UP:
        details.surprise = 0.0 if kept or is_noise else min(surprise, _most_surprise(series))
        details.statistic = statistic
        if missed > details.surprise:
            details.surprise, details.statistic = missed, MISSED
        details.in_fault = odd and not (kept or is_noise)
        describe(series, expected, time, details)

    common = schedule.is_common(series, level, odd, kept > schedule.FREQUENT, tuned)
    if not (odd and statistic == STUCK):  # or the scales would shrink, and its end be another fault
        _follow(series, expected, level, tuned)
    if reading.learns:
        _learn_seasons(series, expected, reading, odd and kept != schedule.CYCLIC, tuned)
        if not odd or common:
            _learn_normal(series, expected, reading, tuned)
            _learn_noise(series, others.noise, found, time, method.prior)
            if len(fields) > 1:
                learn_correlations(fields, reading.row)
        elif (
            kept != schedule.CYCLIC and not is_noise and faults.has_settled(series, time, method.accept_after)
        ):
            faults.accept(series, time, expected.floor)
        series.first_at, series.learned_at = min(series.first_at, time), time
    series.last = level


@kernel(allocates=False)
def _most_surprising(series: Record, found: Records) -> tuple[float, int]:
    """With Bonferroni's correction."""
    most, which = -math.inf, 0
    for at, statistic in enumerate(found):
        surprise = statistic.share
        if statistic.unexplained > statistic.tolerated:
            # Of one reading only the excess counts. An average that passes the tolerance counts in full.
            size = statistic.unexplained - (statistic.tolerated if at < SHIFT else 0.0)
            surprise += calibrator.surprise_of(series.noise[at], size, statistic.least_scale)
        if surprise > most:
            most, which = surprise, at
    return max(most, 0.0), which


@kernel(allocates=False)
def _most_surprise(series: Record) -> float:
    """Nothing says how large a move from a constant zero is. So it counts by how long each has lasted."""
    if series.origin or series.resolution:
        return math.inf
    return float((2 + series.odd_readings) * math.log(series.count))


@kernel(allocates=False)
def _check_schedules(
    series: Record, expected: Expectation, reading: Reading, odd: bool, tuned: Record
) -> tuple[int, float]:
    """The schedule that an odd reading keeps, and the surprise of a scheduled jump that has not come."""
    level, time, floor = reading.value - series.origin, reading.time, expected.floor
    residual = level - expected.profiles[series.seasons.calendar]
    least = tuned.jump * max(series.recent.usual_change, floor)
    jumped = abs(level - series.last) > max(least, expected.tolerance)
    if jumped:
        series.jumped_at = time
    if reading.learns:
        schedule.note_reading(series, level, residual, time, odd or jumped)
    is_new = odd and not series.was_fault  # no schedule excuses the rest of a fault
    kept = schedule.schedule_of(series, level, residual, time, tuned) if is_new else schedule.NONE
    series.was_fault = odd and not kept
    if series.was_fault and reading.learns and series.count >= WARM_UP:
        series.episodes[series.episode - 1].was_fault = True
    # The schedule forecast a jump, so its absence is an error of that size.
    missing = schedule.missed_jump(series, time, reading.gap, 1.5 * least) - expected.tolerance
    size = missing / max(series.recent.scale, floor)
    return kept, calibrator.surprise_of(series.noise[SPIKE], size, 1.0) if size > 0 else 0.0


@kernel(allocates=False)
def _is_usual_among_peers(
    series: Record, others: Others, expected: Expectation, reading: Reading, odd: bool, tuned: Record
) -> bool:
    if others.keys < 2:
        return False
    level = reading.value - series.origin
    size = abs(level - expected.profiles[series.seasons.calendar]) / max(series.spread, expected.floor)
    run = series.odd_readings + 1 if odd and not schedule.is_outage(series, level) else 0
    is_usual = run > 0 and peers.is_usual_spike(
        others.spikes, run, size, tuned.frequent / schedule.FREQUENT_DAYS
    )
    if reading.learns:
        gap = min(reading.gap, _LONGEST_GAP * series.cadence)
        peers.learn_spikes(others.spikes, run, size, reading.time, gap, others.keys)
    return is_usual


@kernel(allocates=False)
def _follow(series: Record, expected: Expectation, level: float, tuned: Record) -> None:
    forecast.follow(series, expected.profiles, level, expected.floor, tuned)
    error = min(abs(level - expected.level), tuned.clip * expected.scale) / expected.hourly_factor
    series.recent.scale += forecast.rate_for(series, tuned.scale_memory) * (error - series.recent.scale)


@kernel(allocates=False)
def _level_to_learn(series: Record, expected: Expectation, value: float) -> float:
    """In the warm-up it is clipped, since nothing is known for a fault yet."""
    limit = math.inf if series.count >= WARM_UP else 16 * expected.scale
    return float(min(max(value - series.origin, expected.level - limit), expected.level + limit))


@kernel
def _learn_seasons(
    series: Record, expected: Expectation, reading: Reading, is_fault: bool, tuned: Record
) -> None:
    level, profiles = _level_to_learn(series, expected, reading.value), expected.profiles
    seasons.learn_profiles(series, profiles, level, reading.time, tuned.profile_rate, is_fault)
    rest = level - profiles[series.seasons.calendar]
    limit = 12 * max(series.seasons.loss[FLAT], expected.floor)
    seasons.look_for_period(series, min(max(rest, -limit), limit), reading.time)


@kernel(allocates=False)
def _learn_normal(series: Record, expected: Expectation, reading: Reading, tuned: Record) -> None:
    """What only ordinary readings teach. It has the memory of a week, and of at least 64 readings."""
    recent, level, floor = series.recent, _level_to_learn(series, expected, reading.value), expected.floor
    if series.odd_readings:  # a common spike is noise, but says nothing of the level
        usual, limit = expected.profiles[series.seasons.calendar], 16 * max(series.spread, floor)
        level = min(max(level, usual - limit), usual + limit)
    gap = min(reading.gap, _LONGEST_GAP * series.cadence)
    rate = forecast.rate_for(series, max(WEEK / max(gap, 1.0), 64.0))
    learn_factors(series, expected, level, gap, tuned)
    if seasons.choose_profile(series, expected.profiles, level, rate):
        _restart_residuals(series)

    change = abs(reading.value - series.origin - series.last)
    limit = tuned.clip * max(recent.usual_change, expected.scale)
    recent.usual_change += rate * (min(change, limit) - recent.usual_change)
    is_smooth = recent.errors[FLAT, DRIFT_RATE] > 2 * max(recent.errors[FLAT, 0], floor)
    series.smoothness += rate * (is_smooth - series.smoothness)
    if not series.fault.readings or series.odd_readings:  # but not the return from a fault
        forecast.refine_resolution(series, change)
    value = series.origin + level if series.count < WARM_UP else reading.value
    series.lowest, series.highest = min(series.lowest, value), max(series.highest, value)
    series.fractional |= reading.value % 1 != 0


@kernel(allocates=False)
def _restart_residuals(series: Record) -> None:
    """For when a season is found: what they had learned was the season, and not its noise."""
    for statistic in range(LEVEL, DRIFT + 1):
        calibrator.restart(series.noise[statistic])
    for band in range(BANDS):
        series.band_excess[band], series.band_counts[band] = 0, 0


@kernel(allocates=False)
def _learn_noise(series: Record, pooled: Records, found: Records, time: float, prior: TailPrior) -> None:
    for at, statistic in enumerate(found):
        noise = series.noise[at]
        if calibrator.observe(noise, statistic.size):
            least_index = _least_tail_index(series, at, time - series.first_at, prior.heaviest)
            own_prior = _prior_of_run(prior) if at == RUN else prior
            calibrator.fit(noise, pooled[at], statistic.least_scale, least_index, statistic.span, own_prior)


@kernel(allocates=False)
def _prior_of_run(prior: TailPrior) -> TailPrior:
    """The least of three errors has a third of their tail index, and so a third of the doubt about it."""
    doubt, scale_doubt = prior.doubt / 3, prior.scale_doubt / 3
    return TailPrior(
        prior.upper_share, prior.tail_index, prior.prior_weight, doubt, scale_doubt, prior.heaviest
    )


@kernel(allocates=False)
def _least_tail_index(series: Record, statistic: int, age: float, heaviest: float) -> float:
    """What is known of a tail that its bulk may not show."""
    if statistic == RUN:
        return calibrator.tail_index_of(series.noise[SPIKE]) / 3
    # A slow move may yet turn out to be the daily cycle.
    if LEVEL <= statistic <= DRIFT and age < (DAY if series.seasons.calendar == FLAT else 2 * DAY):
        return heaviest * min(age / (DAY / 4), 1.0)
    return 0.0
