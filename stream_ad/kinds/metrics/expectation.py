"""What is expected of a reading: its forecast, the scale of the error, and the tolerance."""

import math
from typing import NamedTuple

from stream_ad.kernels import Record, kernel
from stream_ad.kinds.metrics.counters import COUNTER
from stream_ad.kinds.metrics.forecast import forecast
from stream_ad.kinds.metrics.seasons import Profiles
from stream_ad.kinds.metrics.state import BANDS, FIRST_READINGS, FLAT, LEVEL
from stream_ad.stats.calendar import DAY, HOUR, SECOND

_SPREAD_MEMORY = 2 * DAY
_FACTOR_CLIP, _FACTOR_MEMORY = 8.0, 24  # scales, and the fewest readings


class Reading(NamedTuple):
    row: int  # of its series, among its key's
    value: float
    time: float  # on local clocks
    gap: float  # since the series' last
    learns: bool


class Expectation(NamedTuple):
    """Levels are measured from the series' origin."""

    profiles: Profiles
    level: float  # the forecast
    hour: int
    hourly_factor: float  # on the forecast's scale
    scale: float
    band: int  # by how high the profile is now
    band_factor: float  # on the spread
    floor: float  # the least that a scale can be
    tolerance: float  # the change that does not matter


@kernel(allocates=False)
def expect(
    series: Record, profiles: Profiles, reading: Reading, least_share: float, tuned: Record
) -> Expectation:
    """A change within `least_share` of the level never matters. With zero, every change does."""
    seasons, recent, floor = series.seasons, series.recent, least_scale(series, reading.value)
    level, hour = forecast(recent, profiles, reading.value - series.origin), int(reading.time // HOUR % 24)
    hourly_factor = 1 + tuned.hourly_share * series.hourly_excess[hour]
    scale = max(recent.scale * hourly_factor, tuned.least_scale * recent.usual_change, floor)
    if reading.gap > 2 * series.cadence:  # it may have wandered meanwhile, as far as it does from its profile
        scale = max(scale, min(scale * math.sqrt(reading.gap / series.cadence), series.spread))
    height = (profiles[seasons.calendar] - profiles[FLAT]) / max(seasons.loss[FLAT], floor)
    band = int(min(max(BANDS / 2 + 2 * height, 0.0), BANDS - 1.0))
    band_factor = 1 + tuned.band_share * series.band_excess[band]
    tolerance = _tolerance(series, level, floor, least_share, tuned) if least_share else 0.0
    return Expectation(profiles, level, hour, hourly_factor, scale, band, band_factor, floor, tolerance)


@kernel(allocates=False)
def _tolerance(series: Record, level: float, floor: float, least_share: float, tuned: Record) -> float:
    size, covered = size_of(series, series.origin + level), series.seasons.loss[FLAT]
    least = least_share * size
    if series.recent.usual_change < floor / 10:  # it stands still, so any step would seem a large one
        least *= 3
    elif series.smoothness > 0.5:  # a precise sensor, whose range may be small beside its level
        least = min(least, 3 * covered)
    return float(max(least, min(tuned.most_tolerance * size, tuned.range_share * covered)))


@kernel(allocates=False)
def size_of(series: Record, usual: float) -> float:
    """What a change is a share of: the level, though less for a percentage that is nearly full."""
    ceiling = 1.0 if series.highest <= 1 else 100.0 if series.highest <= 100 else math.inf
    return min(abs(usual), 4 * abs(ceiling - usual))


@kernel(allocates=False)
def resolution_of(series: Record) -> float:
    is_count = series.role == COUNTER and not series.fractional_totals
    return float(max(series.resolution, SECOND / series.cadence if is_count else 0.0))


@kernel(allocates=False)
def least_scale(series: Record, value: float) -> float:
    """One step of a series' resolution, such as one event more or less, is no anomaly."""
    least = resolution_of(series)
    if not least:  # it has never moved, and has only its size to go by
        least = 0.005 * abs(series.origin) or (1e-12 if series.fractional or value % 1 else 1.0)
    return float(max(least / 3, 1e-30))


@kernel(allocates=False)
def learn_factors(series: Record, expected: Expectation, level: float, gap: float, tuned: Record) -> None:
    """How much noisier than usual the series is at this hour, and at this height of its profile."""
    floor, band, days = expected.floor, expected.band, 1 + (series.learned_at - series.first_at) / DAY
    rate = min(max(tuned.hourly_rate, 1 / days) * gap / HOUR, 1 / _FACTOR_MEMORY)
    error = min(max(abs(level - expected.level), floor), _FACTOR_CLIP * expected.scale)
    excess = error / max(series.recent.scale, floor) - 1
    series.hourly_excess[expected.hour] += rate * (excess - series.hourly_excess[expected.hour])

    series.band_counts[band] = min(series.band_counts[band] + 1, 60_000)
    rate = max(1 / (series.band_counts[band] + _FACTOR_MEMORY), min(gap / _SPREAD_MEMORY, 1 / 256))
    residual = abs(level - expected.profiles[series.seasons.calendar])
    excess = min(max(residual, floor) / max(series.spread, floor), _FACTOR_CLIP * expected.band_factor) - 1
    series.band_excess[band] += rate * (excess - series.band_excess[band])

    # That noise counts from when the season was found.
    seen = series.noise[LEVEL].total + series.noise[LEVEL].waiting + FIRST_READINGS
    series.spread += (residual - series.spread) / min(seen, max(_SPREAD_MEMORY / max(gap, 1.0), 64.0))
