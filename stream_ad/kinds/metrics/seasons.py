"""What a series usually is at a time: its mean, its daily and weekly profiles, and one of another period."""

import math

import numpy as np

from stream_ad.kernels import Record, kernel
from stream_ad.kinds.metrics.periods import search_period, start_search
from stream_ad.kinds.metrics.state import DAILY, DRIFT_RATE, FIRST_BIN, FLAT, MOST_BINS, OTHER, RATES, WEEKLY
from stream_ad.stats.calendar import DAY, WEEK

Profiles = tuple[float, float, float, float]  # what each expects. One that cannot tell repeats the simpler

_YOUNG = 256  # readings, or else three days
_ADOPTED, _DROPPED = 0.8, 0.95  # a profile's loss, over that of the simpler one


@kernel(allocates=False)
def begin_seasons(series: Record, time: float, scale: float) -> None:
    for profile in range(len(MOST_BINS)):
        series.seasons.loss[profile] = scale
    _begin_profile(series.seasons, DAILY, float(DAY), time, series.cadence)
    _begin_profile(series.seasons, WEEKLY, float(WEEK), time, series.cadence)
    start_search(series.search, time, series.cadence)


@kernel(allocates=False)
def profiles_at(series: Record, recent: Record, level: float, time: float) -> Profiles:
    seasons = series.seasons
    flat = mean_of(seasons, recent.adjustment)
    daily = _expected_by(series, recent, DAILY, flat, level, time)
    weekly = _expected_by(series, recent, WEEKLY, daily, level, time)
    calendar = (flat, daily, weekly)[seasons.calendar]
    return flat, daily, weekly, _expected_by(series, recent, OTHER, calendar, level, time)


@kernel(allocates=False)
def _expected_by(
    series: Record, recent: Record, profile: int, simpler: float, level: float, time: float
) -> float:
    """A tentative bin can explain a reading, but not make it unusual. Nor can one that was never visited."""
    seasons = series.seasons
    if not seasons.period[profile]:
        return simpler
    place = _place_of(seasons, profile, time)
    mean = _mean_at(seasons, profile, place)
    own = simpler + mean if profile == OTHER else _adjusted(mean, recent.adjustment, profile)
    if not (math.isnan(own) or _is_tentative(seasons, FIRST_BIN[profile] + int(place))):
        error = level - own - recent.levels[profile, 1]
        return float(own + _slip(seasons, profile, int(place), mean, error, series.spread))
    if profile <= seasons.calendar:  # the simpler one is known to be far off, so go by the latest readings
        simpler += recent.levels[profile - 1, 1]
    return float(own if abs(level - own) < abs(level - simpler) else simpler)


@kernel(allocates=False)
def _slip(seasons: Record, profile: int, bin_: int, mean: float, error: float, spread: float) -> float:
    """A step may come anywhere within a bin. So a reading far from its bin may belong to the next."""
    if abs(error) > 4 * spread:
        for step in (-1, 1):
            difference = seasons.means[FIRST_BIN[profile] + (bin_ + step) % seasons.bins[profile]] - mean
            if 4 * abs(error - difference) < abs(error):
                return float(difference)
    return 0.0


@kernel(allocates=False)
def _is_tentative(seasons: Record, at: int) -> bool:
    return bool(seasons.tentative[at // 8] >> at % 8 & 1)


@kernel(allocates=False)
def mean_of(seasons: Record, adjustment: Record) -> float:
    return _adjusted(np.float64(seasons.means[FLAT]), adjustment, FLAT)


@kernel(allocates=False)
def profile_under(seasons: Record, adjustment: Record, time: float) -> float:
    """What the calendar in use would expect with another adjustment, or NaN."""
    profile = seasons.calendar + 0
    if profile == FLAT:
        return mean_of(seasons, adjustment)
    return _adjusted(_mean_at(seasons, profile, _place_of(seasons, profile, time)), adjustment, profile)


@kernel(allocates=False)
def _adjusted(mean: float, adjustment: Record, profile: int) -> float:
    return float(mean * (1 - adjustment.shrinks[profile]) + adjustment.offsets[profile])


@kernel(allocates=False)
def learn_profiles(
    series: Record, profiles: Profiles, level: float, time: float, rate: float, is_fault: bool
) -> None:
    """A fault goes only into bins never visited, and tentatively: it may be the first morning or weekend."""
    seasons, recent = series.seasons, series.recent
    for profile in range(DAILY, OTHER + (seasons.period[OTHER] > 0)):
        bin_ = int(_place_of(seasons, profile, time))
        # A bin changes only when its visit ends, so no reading is expected because of the ones just before.
        if seasons.visit_count[profile] and seasons.bin[profile] != bin_:
            _end_visit(seasons, profile, rate)
        seasons.bin[profile], mean = bin_, seasons.means[FIRST_BIN[profile] + bin_]
        if is_fault and not math.isnan(mean):
            continue
        if profile == OTHER:  # a short period is learned so quickly that it would follow a drift
            added = profiles[seasons.calendar] + recent.levels[seasons.calendar, DRIFT_RATE]
        else:
            # Undoing a large shrink exactly would magnify the noise, so then it learns more slowly.
            factor = max(1 - recent.adjustment.shrinks[profile], 0.25)
            mean = 0.0 if math.isnan(mean) else mean
            added = level - mean - (level - _adjusted(mean, recent.adjustment, profile)) / factor
        seasons.visit_count[profile] += 1
        seasons.visit_sum[profile] += level - added
        seasons.visit_has_fault[profile] |= is_fault


@kernel(allocates=False)
def choose_profile(series: Record, profiles: Profiles, level: float, rate: float) -> bool:
    """Learns the mean and each profile's loss. Returns whether a young series has turned out seasonal."""
    seasons = series.seasons
    seasons.means[FLAT] += rate * (level - profiles[FLAT])
    for profile in range(len(MOST_BINS)):
        seasons.loss[profile] += rate * (abs(level - profiles[profile]) - seasons.loss[profile])
    calendar = FLAT
    for profile in (DAILY, WEEKLY):
        if (
            seasons.loss[profile]
            < (_DROPPED if profile <= seasons.calendar else _ADOPTED) * seasons.loss[calendar]
        ):
            calendar = profile
    first_season = calendar > seasons.calendar == FLAT
    changed, seasons.calendar = calendar != seasons.calendar, calendar
    if changed and seasons.period[OTHER]:  # it was of what the former calendar left
        _begin_other(series, seasons.period[OTHER], series.learned_at)
    seasons.uses_other = (
        seasons.loss[OTHER] < (_DROPPED if seasons.uses_other else _ADOPTED) * seasons.loss[calendar]
    )
    return bool(first_season and (series.learned_at - series.first_at < 3 * DAY or series.count < _YOUNG))


@kernel
def look_for_period(series: Record, rest: float, time: float) -> None:
    """`rest` is what the calendar leaves unexplained."""
    seasons, search, other = series.seasons, series.search, OTHER
    found, margin = search_period(search, rest, time, series.cadence)
    if not found or abs(found / DAY - 1) < 0.03 or abs(found / DAY - 7) < 0.2:
        return
    change = abs(found - seasons.period[other]) / found
    on_trial = seasons.visits[other] < 3 * seasons.bins[other]
    if change < 0.05 and margin >= search.margin:
        return
    if change < 0.003:  # the same one, measured over more cycles
        phase = _place_of(seasons, other, time) / seasons.bins[other]
        seasons.period[other], seasons.anchor[other], search.margin = found, time - phase * found, margin
    elif change < 0.05 or not (seasons.uses_other or on_trial):
        search.margin = margin
        _begin_other(series, found, time)


@kernel(allocates=False)
def _begin_other(series: Record, period: float, time: float) -> None:
    seasons, recent = series.seasons, series.recent
    _begin_profile(seasons, OTHER, period, time, series.cadence)
    for rate in range(len(RATES)):  # its forecasts are the calendar's again
        recent.levels[OTHER, rate] = recent.levels[seasons.calendar, rate]
        recent.errors[OTHER, rate] = recent.errors[seasons.calendar, rate]


@kernel(allocates=False)
def _begin_profile(seasons: Record, profile: int, period: float, time: float, cadence: float) -> None:
    bins = int(min(max(period / cadence + 0.5, 1), MOST_BINS[profile]))
    seasons.period[profile], seasons.bins[profile] = period, bins
    # Regular readings fall in the middle of a bin, so that jitter does not move them to the next.
    width = period / bins
    seasons.anchor[profile] = time - width / 2 if cadence > width / 2 else time - time % width - cadence / 2
    seasons.visit_count[profile] = seasons.visits[profile] = seasons.visit_sum[profile] = 0
    for at in range(MOST_BINS[profile]):
        seasons.means[FIRST_BIN[profile] + at] = math.nan


@kernel(allocates=False)
def _place_of(seasons: Record, profile: int, time: float) -> float:
    """In bins from the start of the period."""
    cycles = (time - seasons.anchor[profile]) / seasons.period[profile]
    return float(min(cycles - math.floor(cycles), 0.999999) * seasons.bins[profile])


@kernel(allocates=False)
def _mean_at(seasons: Record, profile: int, place: float) -> float:
    """NaN at a phase never seen. It follows a ramp through the bin, and keeps a step sharp."""
    bin_, first, bins = int(place), FIRST_BIN[profile], seasons.bins[profile]
    here = np.float64(seasons.means[first + bin_])
    before = here - seasons.means[first + (bin_ or bins) - 1]
    after = seasons.means[first + (bin_ + 1 if bin_ + 1 < bins else 0)] - here
    if before * after > 0:
        return float(here + (place - bin_ - 0.5) * (before if abs(before) < abs(after) else after))
    return here


@kernel(allocates=False)
def _end_visit(seasons: Record, profile: int, rate: float) -> None:
    at = FIRST_BIN[profile] + seasons.bin[profile]
    mean = seasons.visit_sum[profile] / seasons.visit_count[profile]
    rate = max(rate, 1 / max(seasons.visits[profile] // seasons.bins[profile] + 1, 2))
    if not (math.isnan(seasons.means[at]) or _is_tentative(seasons, at)):
        mean = seasons.means[at] + rate * (mean - seasons.means[at])
    bit = 1 << at % 8
    seasons.tentative[at // 8] = seasons.tentative[at // 8] & ~bit | bit * seasons.visit_has_fault[profile]
    seasons.means[at], seasons.visits[profile] = mean, min(seasons.visits[profile] + 1, 2**30)
    seasons.visit_count[profile], seasons.visit_sum[profile], seasons.visit_has_fault[profile] = 0, 0, False
