"""The course of a fault: it begins, and then the readings return, or it holds still and is accepted.

The forecast follows a fault, but what it was before is kept, and is put back when the readings return.
"""

from stream_ad.kernels import Record, kernel
from stream_ad.kinds.metrics.expectation import Expectation
from stream_ad.kinds.metrics.forecast import forecast, forecast_by, restart_forecast
from stream_ad.kinds.metrics.seasons import Profiles, profile_under, profiles_at
from stream_ad.kinds.metrics.state import DRIFT, DRIFT_RATE, FLAT, LEVEL, OTHER, RATES, RUN, SHIFT, SHIFT_RATE
from stream_ad.stats import calibrator
from stream_ad.stats.calendar import WEEK

_CALM = 4  # ordinary readings end a fault
_GROSS = 8  # scales. A smaller fault fades from the forecast by itself
_MEMORY = 16  # readings, of its mean
_MOVING = 1.15  # a fault is still moving if it has grown by this factor
_SHORTEST_ACCEPTED = 24  # readings, however far apart
_FORMER_KEPT = WEEK


@kernel(allocates=False)
def former_forecast(series: Record, level: float, time: float) -> float:
    """It goes by the seasons, since a level alone would soon be stale."""
    profile = OTHER if series.seasons.uses_other else series.seasons.calendar
    return forecast_by(series.former, profiles_at(series, series.former, level, time), profile)[0]


@kernel(allocates=False)
def restore_if_returned(series: Record, profiles: Profiles, level: float, time: float) -> bool:
    """The end of a fault is not another, even if it had been accepted."""
    _forget_residuals(series, profiles, level)
    return _undo_fault(series, profiles, level, time) or _undo_acceptance(series, profiles, level, time)


@kernel(allocates=False)
def _forget_residuals(series: Record, profiles: Profiles, level: float) -> None:
    """After a gross fault, an average would stay high long after the readings are back."""
    calendar, levels = series.seasons.calendar, series.recent.levels
    is_gross = abs(levels[calendar, SHIFT_RATE]) > _GROSS * series.spread
    if is_gross and abs(level - profiles[calendar]) < 3 * series.spread:
        for profile in range(calendar, len(profiles)):
            for rate in range(len(RATES)):
                levels[profile, rate] = 0


@kernel(allocates=False)
def _undo_acceptance(series: Record, profiles: Profiles, level: float, time: float) -> bool:
    """For when a later fault has taken the accepted one's place."""
    calendar, recent = series.seasons.calendar, series.recent
    if not series.accepted_at or abs(time - series.accepted_at) > _FORMER_KEPT:
        return False
    before = profile_under(series.seasons, series.unaccepted, time)
    away = abs(level - profiles[calendar])
    if not (away > 4 * abs(level - before) and away > 4 * series.spread):
        return False
    recent.adjustment, series.accepted_at, series.fault.peak = series.unaccepted, 0, 0
    restart_forecast(recent, max(recent.scale, series.spread))
    return True


@kernel(allocates=False)
def _undo_fault(series: Record, profiles: Profiles, level: float, time: float) -> bool:
    fault = series.fault
    if not fault.peak or abs(time - fault.latest) > _FORMER_KEPT:
        return False
    former, expected = series.former, former_forecast(series, level, time)
    away = abs(level - expected)
    if fault.readings:
        fault.peak = max(fault.peak, away)
    elif 2 * away > abs(level - forecast(series.recent, profiles, level)):
        return False
    if 4 * away > fault.peak or fault.peak <= _GROSS * max(former.scale, former.usual_change):
        return False
    for profile in range(len(profiles)):
        for rate in range(len(RATES)):
            now = series.recent.levels[profile, rate]
            if profile < series.seasons.calendar:  # the season has moved on since
                former.levels[profile, rate] = expected - profiles[profile]
            elif rate >= SHIFT_RATE and abs(now) < abs(former.levels[profile, rate]):
                former.levels[profile, rate] = now  # a slow fault had moved it already
    series.recent = series.former
    if series.accepted_at >= fault.onset:
        series.accepted_at = 0
    fault.peak = away if fault.readings else 0.0
    return True


@kernel(allocates=False)
def track_fault(
    series: Record, expected: Expectation, level: float, time: float, odd: bool, statistic: int
) -> None:
    fault, usual = series.fault, expected.profiles[series.seasons.calendar]
    if not fault.readings:
        if not odd:
            return
        _begin_fault(series, abs(level - expected.level), time, statistic)
    fault.readings, fault.latest = min(fault.readings + 1, 2**30), time
    _compare_fits(fault, series.origin + level, series.origin + usual)
    fault.mean += (level - usual - fault.mean) / min(fault.readings, _MEMORY)
    fault.change += (abs(level - series.last) - fault.change) / min(max(fault.readings - 1, 1), _MEMORY)
    if fault.readings <= _MEMORY:
        fault.farthest = abs(fault.mean)
    elif abs(fault.mean) > _MOVING * fault.farthest + series.former.scale / 2 or time < fault.moved_at - WEEK:
        fault.farthest, fault.moved_at = abs(fault.mean), time
    fault.calm_readings = 0 if odd else fault.calm_readings + 1
    if fault.calm_readings >= _CALM:
        fault.readings = 0


@kernel(allocates=False)
def _begin_fault(series: Record, error: float, time: float, statistic: int) -> None:
    fault, is_gradual = series.fault, LEVEL <= statistic <= DRIFT
    fault.onset, fault.moved_at = min(series.ordinary_at, time) if is_gradual else time, time
    fault.peak, fault.total, fault.expected_total, fault.by_share = error, 0, 0, 0
    fault.base = 0 if statistic >= SHIFT else series.recent.levels[series.seasons.calendar, DRIFT_RATE]
    series.former = series.recent
    for other in range(len(series.noise) if statistic > RUN else 0):
        calibrator.forget_excursion(series.noise[other])


@kernel(allocates=False)
def _compare_fits(fault: Record, value: float, usual: float) -> None:
    """Seasonal traffic changes by a share, and a baseline by a fixed amount."""
    fault.total += value
    fault.expected_total += usual
    if fault.expected_total > 0:
        fault.by_share += abs(value - usual - (fault.total - fault.expected_total) / fault.readings)
        fault.by_share -= abs(value - usual * fault.total / fault.expected_total)


@kernel(allocates=False)
def persists(series: Record, expected: Expectation) -> bool:
    """Whether the readings are still nearer to the fault than to the profile, as through a quiet night."""
    fault, calendar = series.fault, series.seasons.calendar
    if fault.readings < _MEMORY:  # too soon to tell, unless it has stuck at the faulty value
        return bool(
            fault.readings and series.repeats and series.was_fault and series.odd_readings >= series.repeats
        )
    change = (fault.total - fault.expected_total) / fault.readings - fault.base
    if calendar != FLAT and fault.expected_total > 0:  # it may be a share of the level
        change *= min(
            (series.origin + expected.profiles[calendar]) * fault.readings / fault.expected_total, 1.0
        )
    now = series.recent.levels[calendar, SHIFT_RATE] - fault.base
    return bool(abs(change) > expected.tolerance and now / change > 0.5)


@kernel(allocates=False)
def has_settled(series: Record, time: float, accept_after: float) -> bool:
    """Whether it has held still for the stated time, and for as long as it took to get there.

    In a young series half of the time before the fault does as well as the stated time.
    """
    fault = series.fault
    wait = max(fault.moved_at - fault.onset, min(accept_after, abs(fault.onset - series.first_at) / 2))
    return bool(fault.readings >= _SHORTEST_ACCEPTED and time - fault.moved_at >= wait)


@kernel(allocates=False)
def accept(series: Record, time: float, floor: float) -> None:
    fault, seasons, recent, former = series.fault, series.seasons, series.recent, series.former
    if not series.accepted_at or abs(time - series.accepted_at) > _FORMER_KEPT:
        series.unaccepted = recent.adjustment
    by_share = seasons.calendar != FLAT and fault.by_share > 0 and fault.total >= 0 < fault.expected_total
    factor, adjustment = fault.total / fault.expected_total if by_share else 1.0, recent.adjustment
    for profile in range(OTHER):
        # To a profile in its first period, the change may be the first morning or the first weekend.
        if profile <= seasons.calendar or fault.onset - series.first_at > seasons.period[profile]:
            offset = adjustment.offsets[profile]
            adjustment.shrinks[profile] = 1 - factor * (1 - adjustment.shrinks[profile])
            adjustment.offsets[profile] += (factor - 1) * (offset + series.origin) if by_share else fault.mean
    gain = fault.change / max(former.usual_change, floor)
    restart_forecast(recent, gain * max(former.scale, floor))
    for profile in range(len(seasons.loss)):
        seasons.loss[profile] = max(seasons.loss[profile], recent.scale)
    series.spread = max(series.spread, recent.scale)
    for hour in range(len(series.hourly_excess)):
        series.hourly_excess[hour] = 0
    for statistic in range(len(series.noise)):
        if gain > 2:
            calibrator.restart(series.noise[statistic])
    series.resolution = series.resolution or abs(fault.mean)
    recent.usual_change, series.accepted_at = fault.change, time
    fault.readings = series.last_errors[0] = 0
