"""The 16 statistics of a series, their peak thresholds, and the raw score that they give a reading.

A statistic is high when the series is unusual in one way. Its threshold is the fourth highest of its past
peaks, so three faults do not hide the next, and what has happened four times is normal. The raw score says
how far the strongest is beyond its threshold, as a nominal -ln p.

The constants were chosen together, on NAB, SKAB, clean streams and planted faults: see docs/benchmarks.md.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Record, Records, as_int64, kernel
from stream_ad.kinds.metrics.state import GROUP, PEAKS, STATISTICS
from stream_ad.stats.calendar import DAY
from stream_ad.stats.series_calibration import ALERTING


class _Statistic(NamedTuple):
    least: float  # its threshold never counts as lower, in units of the series' spread
    margin: float  # it alerts under the default budget at so many times its threshold
    record: float  # or at so many times its record high, if that is less
    memory: int  # in readings
    bounded: bool = False  # made of clipped values, so its tail is light whatever the series' is
    of_level: bool = True  # so it says little of a random walk


# Of the readings as they are.
HIGH, LOW, JUMP, STEP_UP, STEP_DOWN, MORE_VOLATILE, LESS_VOLATILE, STUCK, DECORRELATED = range(9)
# Of the residuals from the forecast.
ABOVE, BELOW, SHIFT_UP, SHIFT_DOWN, DRIFT_UP, DRIFT_DOWN, BURST = range(9, STATISTICS)

_EXTREME = _Statistic(2.9, 4.9, 1.37, 1)  # the distance from the centre
_STEP = _Statistic(2.5, 2.2, 2.4, 4, of_level=False)  # an EWMA of the distance from the local level
_RESIDUAL = _Statistic(2.3, 4.3, 1.8, 1)
_SHIFT = _Statistic(0.93, 1.4, 1.3, 16, bounded=True)  # an EWMA of the residual
_DRIFT = _Statistic(8.0, 2.4, 3.4, 32, bounded=True)  # its CUSUM
_TABLE = {
    HIGH: _EXTREME,
    LOW: _EXTREME,
    JUMP: _Statistic(2.9, 4.6, 1.27, 1, of_level=False),
    STEP_UP: _STEP,
    STEP_DOWN: _STEP,
    MORE_VOLATILE: _Statistic(0.29, 2.5, 2.2, 64, of_level=False),
    LESS_VOLATILE: _Statistic(0.55, 3.0, 1.5, 64, bounded=True, of_level=False),
    STUCK: _Statistic(8.0, 4.0, 4.0, 1, bounded=True, of_level=False),
    DECORRELATED: _Statistic(2.0, 2.0, 1.7, 8, bounded=True),
    ABOVE: _RESIDUAL,
    BELOW: _RESIDUAL,
    SHIFT_UP: _SHIFT,
    SHIFT_DOWN: _SHIFT,
    DRIFT_UP: _DRIFT,
    DRIFT_DOWN: _DRIFT,
    BURST: _Statistic(1.0, 1.5, 1.4, 4, bounded=True),  # an EWMA of the absolute residual
}
_ROWS = np.array([_TABLE[which] for which in range(STATISTICS)], np.float64)
_LEAST, _MARGIN, _RECORD, _MEMORY, _BOUNDED, _OF_LEVEL = _ROWS.T.copy()  # as kernels read them

_PAIR_MEMORY, _FEWEST_PAIRS, _CHOSEN_EVERY = 2048, 128, 32
_CLOSE = 0.7  # a correlation
_PAIR_CLIP = 4.0

_SLOPE = 6.0  # of the raw score, for each e-fold beyond a margin
# Margins are doubled on a history of so many readings, or of so many independent ones.
_FEW_READINGS, _FEW_INDEPENDENT = 70, 30
# Jumps under so many times the least threshold, over so many readings, show a light tail.
_LIGHT_TAIL, _LONG_HISTORY = 3.5, 2000
_SHIFT_OVER_USUAL = 6.0

_RANK = 3  # of the peak that is the threshold, from 0
_GROSS = 3.3  # a peak so many times the threshold was a fault, and is no record to beat
_LONGEST_CLUSTER = 128  # readings, so that a slow drift keeps raising the threshold
_FADED = 0.8
_MOST_RAISED = 1.3  # by one fault, in a statistic that a long fault would fill
# A peak is forgotten when both have passed.
_KEPT_READINGS, _KEPT_TIME = 8192, 35 * DAY


class Observation(NamedTuple):
    """A reading, as the statistics take it."""

    value: float  # from the origin
    residual: float  # in spreads
    noise_ratio: float  # the usual change at this level, over that at all levels
    after_gap: bool
    foreseen: bool  # whether a season had this move


@kernel(allocates=False)
def update_statistics(series: Record, seen: Observation, floor: float) -> None:
    value, residual = seen.value, seen.residual
    normal, now = series.normal, series.statistics
    now[HIGH] = (value - normal.centre) / normal.gain
    now[LOW], now[JUMP] = -now[HIGH], 0
    if not seen.after_gap:
        _update_changes(series, seen, max(floor, normal.scale / 20))
    if value != series.last and now[STUCK] > _LEAST[STUCK]:
        now[LESS_VOLATILE] = 0  # it was only stuck, and that is over
    # A repeat counts in full only where repeats are rare.
    now[STUCK] = now[STUCK] + normal.moving_share**2 if value == series.last else 0

    clipped = min(max(residual, -4.0), 4.0)
    slack = _slack(normal.usual_shift)
    now[ABOVE], now[BELOW] = residual, -residual
    now[SHIFT_DOWN] = -_ewma(series, as_int64(SHIFT_UP), _asinh(residual))
    now[DRIFT_UP] = _cusum(now[DRIFT_UP], clipped - slack)
    now[DRIFT_DOWN] = _cusum(now[DRIFT_DOWN], -clipped - slack)
    _ewma(series, as_int64(BURST), _asinh(abs(residual) - 1))
    series.residual_ewma += (clipped - series.residual_ewma) / 8
    series.abs_residual_ewma += (abs(clipped) - series.abs_residual_ewma) / 8


@kernel(allocates=False)
def _update_changes(series: Record, seen: Observation, floor: float) -> None:
    normal, value, change = series.normal, seen.value, abs(seen.value - series.last)
    if abs(value - normal.level) > abs(series.last - normal.level) / 2:  # and not back from a spike
        series.statistics[JUMP] = change / normal.gain
    step = (value - normal.level) / max(normal.local_spread, floor)
    jump = change / max(normal.mean_change * seen.noise_ratio, floor)
    if seen.foreseen:
        step, jump = min(max(step, -1.0), 1.0), min(jump, 2.0)
    series.statistics[STEP_DOWN] = -_ewma(series, as_int64(STEP_UP), step)
    _ewma(series, as_int64(MORE_VOLATILE), min(jump, 6.0) - 1)
    series.smoothness = -math.log2(min(max(jump, 0.125), 2)) if normal.mean_change > floor else 0.0
    _ewma(series, as_int64(LESS_VOLATILE), series.smoothness - normal.smoothness)


@kernel(allocates=False)
def _ewma(series: Record, at: int, value: float) -> float:
    series.statistics[at] += (value - series.statistics[at]) / _MEMORY[at]
    return float(series.statistics[at])


@kernel(allocates=False)
def _asinh(value: float) -> float:
    """Linear near zero, and logarithmic far from it."""
    return math.copysign(math.log(abs(value) + math.sqrt(value * value + 1)), value)


@kernel(allocates=False)
def _slack(usual_shift: float) -> float:
    """The residual that a drift must exceed. It levels off for correlated noise, so that a run still counts,
    and rises again for a random walk, in which none does."""
    return max(1.0, min(6 * usual_shift, 2.8), 10 * usual_shift - 4)


@kernel(allocates=False)
def _cusum(total: float, excess: float) -> float:
    """Page's cumulative sum, except that a long run fades quickly once it is over."""
    return max(total + excess - (total / 32 if excess < -1 else 0), 0.0)


@kernel(allocates=False)
def update_correlation(fields: Records, row: int, event: int, learning: bool) -> None:
    """Measures a field against the one that it correlates with most, once each has its `z_score`."""
    series, first = fields[row], row - row % GROUP
    own = series.products[row - first]
    if series.partner:
        series.statistics[DECORRELATED] *= 7 / 8
        other = fields[series.partner - 1]
        place = series.partner - 1 - first
        power, product = other.products[place], series.products[place]
        if other.z_score_event == event:
            spread = math.sqrt(max(own - product**2 / power, 1e-3 * own))
            gap = abs(series.z_score - other.z_score * product / power) / spread
            series.statistics[DECORRELATED] += min(gap, 12.0) / 8
    if not learning or series.fault_length:
        return
    series.pairs = min(series.pairs + 1, 2**30)
    rate, value = 1 / min(series.pairs, _PAIR_MEMORY), min(max(series.z_score, -_PAIR_CLIP), _PAIR_CLIP)
    for at in range(first, min(first + GROUP, len(fields))):
        if fields[at].z_score_event == event and not fields[at].fault_length:
            product = value * min(max(fields[at].z_score, -_PAIR_CLIP), _PAIR_CLIP)
            series.products[at - first] += rate * (product - series.products[at - first])
    if series.pairs >= _FEWEST_PAIRS and series.pairs % _CHOSEN_EVERY == 0:
        closest, series.partner = _CLOSE**2, 0
        for at in range(first, min(first + GROUP, len(fields))):
            powers = own * fields[at].products[at - first]
            if at != row and powers > 0 and series.products[at - first] ** 2 > closest * powers:
                closest, series.partner = series.products[at - first] ** 2 / powers, at + 1
        if not series.partner:
            series.statistics[DECORRELATED] = 0


@kernel(allocates=False)
def raw_score(series: Record, foreseen: bool, floor: float) -> tuple[float, int, bool]:
    """The raw score, the statistic that gave it, and whether any exceeds its peak threshold."""
    normal = series.normal
    of_readings = _small_sample_factors(series.count, normal.mean_change, normal.scale)
    of_residuals = _small_sample_factors(series.since_new_seasons, normal.residual_change, normal.spread)
    strongest, cause, exceeds = 0.0, ABOVE, False
    for which in range(STEP_UP if foreseen else 0, STATISTICS):
        history, factors = (
            (series.count, of_readings) if which < ABOVE else (series.since_new_seasons, of_residuals)
        )
        if series.statistics[which] <= 0 or history < 2 * _MEMORY[which]:
            continue
        value = series.statistics[which] / (factors[1] if _OF_LEVEL[which] else factors[0])
        least = _least_threshold(series, which, floor)
        threshold, record = max(series.thresholds[which], least), max(series.record_highs[which], least)
        exceeds |= value > threshold
        beyond = value / min(_MARGIN[which] * threshold, _RECORD[which] * record)
        if beyond > 1 and _BOUNDED[which]:
            beyond = math.exp(min(2 * (beyond - 1), 30.0))
        elif beyond > 1 and history >= _LONG_HISTORY:
            beyond **= max(_LIGHT_TAIL / max(_tail_weight(series, which, floor), _LIGHT_TAIL / 2), 1.0)
        if beyond > strongest:
            strongest, cause = beyond, which
    return ALERTING + _SLOPE * math.log(strongest + 1e-3), cause, exceeds


@kernel(allocates=False)
def _tail_weight(series: Record, which: int, floor: float) -> float:
    """Its threshold for jumps over the least, or that for residuals if less: a season's steps are jumps."""
    jumps = series.thresholds[JUMP] / _least_threshold(series, as_int64(JUMP), floor)
    residuals = max(series.thresholds[ABOVE], series.thresholds[BELOW]) / _LEAST[ABOVE]
    return float(min(jumps, residuals) if which >= ABOVE else jumps)


@kernel(allocates=False)
def _small_sample_factors(readings: int, change: float, spread: float) -> tuple[float, float]:
    """What widens the margins of a short history, and those of its level.

    For the level it counts the effective sample size, which is small when each reading is like the last.
    """
    decorrelation = min((change / spread) ** 2 / 2, 1.0) if spread > 0 else 1.0
    independent = max(readings * decorrelation / (2 - decorrelation), 1.0)
    short = 1 + _FEW_READINGS / readings
    return short, short + _FEW_INDEPENDENT / independent


@kernel(allocates=False)
def _least_threshold(series: Record, which: int, floor: float) -> float:
    normal, least = series.normal, _LEAST[which]
    if which <= JUMP:  # these keep the series' own units, so that a record stays one
        unit = normal.mean_change if which == JUMP else normal.scale
        return float(least * max(unit, floor) / normal.gain)
    if SHIFT_UP <= which <= SHIFT_DOWN:
        return float(max(least, _SHIFT_OVER_USUAL * normal.usual_shift))
    return float(least)


@kernel(allocates=False)
def learn_peaks(series: Record, gap: float) -> None:
    """Keeps only the peak of each cluster of exceedances. All of a fault is one cluster."""
    before = series.age
    series.age += min(1 / _KEPT_READINGS, gap / _KEPT_TIME)
    for which in range(STATISTICS):
        value, memory = series.statistics[which], _MEMORY[which]
        if value > max(series.peaks[which, PEAKS - 1], _FADED * series.cluster_peak[which]):
            series.cluster_peak[which], series.cluster_gap[which] = max(series.cluster_peak[which], value), 0
        elif series.cluster_peak[which] > 0:
            series.cluster_gap[which] += 1
        else:
            continue
        if series.fault_length:
            series.cluster_gap[which] = 0
            if _BOUNDED[which]:
                most = _MOST_RAISED * max(series.record_highs[which], _LEAST[which])
                series.cluster_peak[which] = min(series.cluster_peak[which], most)
            continue
        series.cluster_length[which] += 1
        if (
            series.cluster_gap[which] >= 4 + memory / 2
            or series.cluster_length[which] >= _LONGEST_CLUSTER + memory
        ):
            _end_cluster(series, which)
    if int(series.age * 16) > int(before * 16):
        _forget_old(series)


@kernel(allocates=False)
def _end_cluster(series: Record, which: int) -> None:
    peak, at = series.cluster_peak[which], PEAKS - 1
    while at > 0 and series.peaks[which, at - 1] < peak:
        series.peaks[which, at] = series.peaks[which, at - 1]
        series.peak_ages[which, at] = series.peak_ages[which, at - 1]
        at -= 1
    series.peaks[which, at], series.peak_ages[which, at] = peak, series.age
    _update_thresholds(series, which)
    series.cluster_peak[which] = series.cluster_gap[which] = series.cluster_length[which] = 0


@kernel(allocates=False)
def _update_thresholds(series: Record, which: int) -> None:
    series.thresholds[which] = series.peaks[which, _RANK]
    for at in range(_RANK, -1, -1):
        if series.peaks[which, at] <= _GROSS * series.thresholds[which]:
            series.record_highs[which] = series.peaks[which, at]


@kernel(allocates=False)
def _forget_old(series: Record) -> None:
    for which in range(STATISTICS):
        for old in range(PEAKS):
            if series.age - series.peak_ages[which, old] > 1:
                for at in range(old, PEAKS - 1):
                    series.peaks[which, at] = series.peaks[which, at + 1]
                    series.peak_ages[which, at] = series.peak_ages[which, at + 1]
                series.peaks[which, PEAKS - 1] *= _FADED  # stands in for the peaks that were not kept
                _update_thresholds(series, which)
                break


@kernel(allocates=False)
def forget_residuals(series: Record) -> None:
    """For when other seasons are taken out from now on."""
    series.since_new_seasons = 1
    for which in range(ABOVE, STATISTICS):
        series.statistics[which] = series.thresholds[which] = series.record_highs[which] = 0
        series.cluster_peak[which] = series.cluster_gap[which] = series.cluster_length[which] = 0
        for at in range(PEAKS):
            series.peaks[which, at] = 0
