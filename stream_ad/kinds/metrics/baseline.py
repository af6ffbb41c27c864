"""What is normal for a series: its levels and spreads, learned so that faults hardly move them.

A fault is kept out of learning. If it lasts it becomes the new normal, and the old one is kept.
"""

import math

from stream_ad.kernels import Floats, Record, kernel
from stream_ad.kinds.metrics import statistics
from stream_ad.kinds.metrics.counters import COUNTER
from stream_ad.kinds.metrics.state import FIRST_READINGS, STATISTICS
from stream_ad.stats.calendar import SECOND, WEEK

_MEMORY, _SHORT_MEMORY, _LOCAL_SPREAD_MEMORY, _LEVEL_MEMORY = 4096, 256, 64, 16  # readings
_CLIP = 6.0  # spreads
_LEAST_NOISE, _MOST_NOISE = 0.2, 3.0
_BROAD = 1.7  # variance over squared mean deviation: 1.2 for a sine, and 1.6 for a bell

_NEW_NORMAL_WEIGHT = 64  # the new normal weighs as if so many readings had shown it
_SHORTEST_ACCEPTED = 24  # readings, however far apart
_CALM = 8  # ordinary readings end a fault
_GRACE = 16  # readings that cannot begin one, after the normal was replaced
_FORMER_KEPT = WEEK


@kernel(allocates=False)
def floor_of(series: Record) -> float:
    """The least spread that counts. A series that has never moved has only its size to go by."""
    least = max(series.normal.step, series.resolution) / 10
    if series.role == COUNTER and not series.fractional_totals:  # one event more or less is no anomaly
        least = max(least, SECOND / series.cadence / 3)
    if least > 0:
        return float(least)
    return float(max(0.002 * abs(series.normal.origin), 1e-12 if series.fractional else 0.1))


@kernel(allocates=False)
def refine_resolution(series: Record, change: float) -> None:
    if change and not 0 < series.resolution < change:
        series.resolution = change


@kernel(allocates=False)
def noise_ratio_at(series: Record, level: float) -> float:
    """The size of its changes at this level, over their usual size. Most traffic is noisier when busy."""
    normal = series.normal
    # Only a level that swings broadly and slowly shows this. Bursts and spikes would merely seem to.
    swings = 0 < normal.mean_change < normal.scale / 2 and series.level_variance < _BROAD * normal.scale**2
    if series.level_covariance <= 0 or not swings:
        return 1.0
    slope = series.level_covariance / series.level_variance / normal.mean_change
    return float(min(max(1 + slope * (level - normal.centre), _LEAST_NOISE), _MOST_NOISE))


@kernel(allocates=False)
def initialise_normal(series: Record) -> None:
    """Sets the scales from the first readings, of which two may be faults."""
    normal, first = series.normal, series.first
    normal.origin, series.last = _median(first, False), first[-1]
    series.last -= normal.origin
    for at in range(FIRST_READINGS):
        series.lowest = min(series.lowest, first[at] - normal.origin)
        series.highest = max(series.highest, first[at] - normal.origin)
        first[at] = abs(first[at] - normal.origin)
    spread, most = 0.0, _third_highest(first)
    for distance in first:
        spread += min(distance, most) / FIRST_READINGS
    normal.scale = normal.local_spread = normal.spread = normal.mean_change = spread
    normal.step = most / 2
    normal.residual_change, normal.gain = spread, 1
    series.cadence = max(_median(series.first_gaps, True), 1.0)
    series.since_accepted = series.since_new_seasons = FIRST_READINGS // 2


@kernel(allocates=False)
def _third_highest(values: Floats) -> float:
    first = second = third = 0.0
    for value in values:
        first, second, third = (
            max(first, value),
            max(second, min(first, value)),
            max(third, min(second, value)),
        )
    return third


@kernel(allocates=False)
def _median(values: Floats, positive: bool) -> float:
    count = 0
    for value in values:
        count += value > 0 or not positive
    for value in values:
        lower = equal = 0
        for other in values:
            if other > 0 or not positive:
                lower, equal = lower + (other < value), equal + (other == value)
        if lower <= (count - 1) // 2 < lower + equal:
            return float(value)
    return 0.0


@kernel(allocates=False)
def standardise(series: Record, reading: float, event: int) -> None:
    distance = reading - series.normal.origin - series.normal.centre
    series.z_score, series.z_score_event = distance / max(series.normal.scale, floor_of(series)), event


@kernel(allocates=False)
def _clipped(value: float, spread: float, rate: float) -> float:
    """So that no one reading moves a scale far. A young scale may be far too small, and gives way more."""
    limit = (_CLIP + 1000 * rate * math.sqrt(math.sqrt(rate))) * spread
    return min(max(value, -limit), limit)


@kernel(allocates=False)
def follow_level(series: Record, value: float, after_gap: bool, floor: float) -> None:
    """Moves the local level, which is where the series is and not what is normal for it."""
    normal, rate = series.normal, 1 / min(series.since_accepted, _LOCAL_SPREAD_MEMORY)
    if after_gap:
        normal.level += _clipped(value - normal.level, max(normal.scale, floor), 0.0)
        return
    distance = _clipped(value - normal.level, max(normal.local_spread, floor, normal.scale / 20), rate)
    normal.level += distance / min(series.since_accepted, _LEVEL_MEMORY)
    normal.local_spread += rate * (abs(distance) - normal.local_spread)


@kernel(allocates=False)
def learn_scales(series: Record, value: float, cycle: float, residual: float, floor: float) -> None:
    """`cycle` is what the other period adds to the value, and `residual` is in the series' own units."""
    normal, jump = series.normal, abs(value - series.last)
    series.since_accepted += 1
    series.since_new_seasons += 1
    slow = 1 / min(series.since_accepted, _MEMORY)
    distance = _clipped(value - normal.centre, max(normal.scale, floor), slow)
    normal.centre += slow * distance
    normal.scale += slow * (abs(distance) - normal.scale)
    excess = _clipped(jump, max(normal.mean_change, floor), slow) - normal.mean_change
    normal.mean_change += slow * excess
    # The lower of the two readings, or spikes would pass for noise at a high level.
    level = _clipped(min(value, series.last) - normal.centre, max(normal.scale, floor), 0.0)
    series.level_variance += slow * (level * level - series.level_variance)
    series.level_covariance += slow * (level * excess - series.level_covariance)
    normal.moving_share += ((jump > 0) - normal.moving_share) / min(series.since_accepted, _SHORT_MEMORY)
    normal.smoothness += 2 * slow * (series.smoothness - normal.smoothness)
    if jump:
        step = normal.step or min(jump, 100 * floor)
        normal.step = step + (min(jump, 4 * step) - step) / min(series.since_accepted, 32)

    rate, spread = max(slow, 1 / series.since_new_seasons), max(normal.spread, floor)
    error = _clipped(value - cycle - normal.bias, max(normal.scale, floor), 0.0)
    normal.bias += error / min(series.since_accepted, _MEMORY / 2)
    normal.spread += rate * (_clipped(abs(residual), spread, slow) - normal.spread)
    change = _clipped(abs(residual - series.last_residual), 2 * spread, 0.0)
    normal.residual_change += rate * (change - normal.residual_change)
    shift = min(abs(series.statistics[statistics.SHIFT_UP]), 1.2)
    normal.usual_shift += max(rate, 1 / _SHORT_MEMORY) * (shift - normal.usual_shift)
    series.last_residual = residual


@kernel(allocates=False)
def track_fault(
    series: Record, faulty: bool, exceeds: bool, statistic: int, value: float, residual: float, gap: float
) -> bool:
    """Begins, continues or ends a fault. Returns whether one has just ended."""
    size = abs(series.statistics[statistics.ABOVE])
    if faulty and not series.fault_length:
        series.fault_duration, series.fault_mean, series.fault_spread = 0, residual, 0
        series.fault_peak, series.recovered_readings, series.fault_mean_change = size, 0, 0
    elif not series.fault_length:
        return False
    else:
        excess = abs(value - series.last) - series.fault_mean_change
        series.fault_mean_change += excess / min(series.fault_length, 16)
    series.fault_length, series.fault_duration = series.fault_length + 1, series.fault_duration + gap
    rate, change = 1 / min(series.fault_length, 16), residual - series.fault_mean
    series.fault_mean += rate * change
    series.fault_spread += rate * (abs(change) - series.fault_spread)

    # A statistic with a long memory would stay high long after the readings are back.
    series.fault_peak = max(series.fault_peak, size)
    small = size < min(series.fault_peak / 10, 3.0)
    series.recovered_readings = series.recovered_readings + 1 if small else 0
    stuck = 2 * series.statistics[statistics.STUCK] >= min(series.fault_length, _CALM) > 2
    in_readings = not (stuck or statistics.LESS_VOLATILE <= statistic <= statistics.DECORRELATED)
    ordinary = (
        in_readings
        and abs(series.residual_ewma) < 0.6
        and series.abs_residual_ewma < 1.25
        and series.fault_length > 1
    )
    series.calm_readings = 0 if (faulty or exceeds or stuck) and not ordinary else series.calm_readings + 1
    recovered = in_readings and series.recovered_readings >= (3 if series.fault_peak > 24 else 6)
    if series.calm_readings < _CALM and not recovered:
        return False
    series.fault_length = 0
    if series.recovered_readings:
        series.recent_residual = residual
    for other in range(STATISTICS):
        if other != statistics.STUCK:
            series.statistics[other] = min(series.statistics[other], series.thresholds[other] / 2)
    series.statistics[statistics.SHIFT_UP] = series.statistics[statistics.STEP_UP] = series.residual_ewma = 0
    return True


@kernel(allocates=False)
def has_lasted(series: Record, accept_after: float) -> bool:
    """For the stated time, or for longer than all that came before it."""
    long_enough = series.fault_duration >= accept_after or 2 * series.fault_length > series.count
    return bool(long_enough and series.fault_length >= _SHORTEST_ACCEPTED and not series.calm_readings)


@kernel(allocates=False)
def accept_change(series: Record, seasons: Record, shape: float, floor: float, time: float) -> None:
    """Makes the fault the new normal, and keeps the old one."""
    normal, shift = series.normal, series.fault_mean
    if not series.accepted or time - series.accepted_at > _FORMER_KEPT:
        series.former_normal = normal
        for season in range(2):
            seasons.former_offset[season] = seasons.offset[season]
    series.accepted, series.accepted_at = 1, time
    normal.centre += shift
    normal.bias += shift
    normal.accepted_shift += shift
    seasons.mean += shift
    for season in range(2):
        # To a profile that has not proved itself, the change may be the first morning or the first weekend.
        if season <= seasons.calendar or seasons.compared_for[season] > seasons.period[season]:
            seasons.offset[season] += shift
    spread = max(series.fault_spread, floor)
    gain = spread / max(normal.spread * shape, floor)
    normal.level, normal.spread, normal.local_spread = series.last, spread / shape, spread
    normal.residual_change *= gain
    if not 0.5 < gain < 2 and seasons.calendar < 0:
        # A random walk strays little in a short time, without being any smoother.
        normal.mean_change = max(gain * normal.mean_change, min(series.fault_mean_change, normal.mean_change))
        normal.scale *= gain
        normal.gain *= gain
    series.since_accepted = min(series.since_accepted, _NEW_NORMAL_WEIGHT)
    stuck = series.statistics[statistics.STUCK] > 0
    _reset_statistics(series)
    if stuck:
        series.statistics[statistics.STUCK] = -math.inf  # until it moves


@kernel(allocates=False)
def restore_former_normal(
    series: Record, seasons: Record, residual: float, shape: float, time: float
) -> bool:
    """Takes the former normal back, if the reading fits that better. The end of a fault is not another."""
    if not series.accepted or time - series.accepted_at > _FORMER_KEPT:
        return False
    former = series.former_normal
    shift = series.normal.accepted_shift - former.accepted_shift
    wider, error = former.spread > 4 * series.normal.spread, abs(residual + shift)
    if error > max(4 * former.spread * shape, abs(shift) / 4) or not (wider or error < abs(residual)):
        return False
    series.normal = former
    for season in range(2):
        seasons.offset[season] = seasons.former_offset[season]
    seasons.mean -= shift
    series.accepted, series.since_accepted = 0, series.count
    _reset_statistics(series)
    return True


@kernel(allocates=False)
def _reset_statistics(series: Record) -> None:
    series.fault_length, series.grace, series.recent_residual = 0, _GRACE, 0
    for statistic in range(STATISTICS):
        series.statistics[statistic] = 0
