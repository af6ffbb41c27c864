"""Finds a period other than the day and the week, in a fixed amount of memory.

Readings are averaged into 256 cells of time. When those are full they are searched by autocorrelation, and
merged in pairs. So ever longer periods are tried, and then the search begins again.
"""

import math

import numpy as np

from stream_ad.kernels import Floats, kernel
from stream_ad.kinds.metrics.layout import RECENT, Seasons

_LONGEST_CELL = 4096  # readings
_LONGEST_SPAN = 128 * 86_400_000
_LEAST_CORRELATION = 0.3


@kernel(allocates=False)
def start_search(seasons: Seasons, time: float, cadence: float) -> None:
    seasons.search_start, seasons.search_width = time - cadence / 2, cadence
    seasons.search_at = seasons.search_count = 0
    seasons.search_sum = 0


@kernel
def search(seasons: Seasons, value: float, time: float, cadence: float) -> tuple[float, float]:
    """Takes a reading, and now and then returns a period with its margin of error. Otherwise zeros."""
    cell = (time - seasons.search_start) / seasons.search_width
    if not seasons.search_at - RECENT / 8 < cell < seasons.search_at + RECENT / 2:
        start_search(seasons, time, cadence)
        cell = 0.0
    while seasons.search_at < min(int(cell), RECENT):
        count = seasons.search_count
        seasons.search[seasons.search_at] = seasons.search_sum / count if count else math.nan
        seasons.search_at, seasons.search_sum, seasons.search_count = seasons.search_at + 1, 0, 0
    seasons.search_sum += value
    seasons.search_count += 1
    if seasons.search_at < RECENT:
        return 0.0, 0.0
    found = _period_in(seasons, cadence)
    for at in range(RECENT // 2):
        one, other = seasons.search[2 * at], seasons.search[2 * at + 1]
        seasons.search[at] = other if math.isnan(one) else one if math.isnan(other) else (one + other) / 2
    seasons.search_at, seasons.search_width = RECENT // 2, 2 * seasons.search_width
    if seasons.search_width > min(_LONGEST_CELL * cadence, _LONGEST_SPAN / RECENT):
        start_search(seasons, time, cadence)
    return found


@kernel
def _period_in(seasons: Seasons, cadence: float) -> tuple[float, float]:
    correlations = _autocorrelations(seasons)
    # A period's correlation comes back, after a dip, at each of its multiples. A random walk's does not.
    best, lag, dip = 0.0, 0, 1.0
    for at in range(1, RECENT // 3):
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
    period, doubt = cells * seasons.search_width, seasons.search_width * (0.3 + 0.05 * cells) / multiples
    for unit in (3_600_000.0, 600_000.0, 60_000.0, cadence, 1000.0):  # people schedule by round numbers
        if unit > 3 * doubt and abs(period - unit * round(period / unit)) < doubt:
            return float(unit * round(period / unit)), doubt
    return float(period), doubt


@kernel
def _autocorrelations(seasons: Seasons) -> Floats:
    values, total, count = np.zeros(RECENT), 0.0, 0
    for value in seasons.search:
        if not math.isnan(value):
            total, count = total + value, count + 1
    for at in range(RECENT):
        if not math.isnan(seasons.search[at]):
            values[at] = seasons.search[at] - total / count
    sums = np.zeros(RECENT * 3 // 4)
    for at in range(RECENT):
        later = values[at:]
        for lag in range(min(len(sums), len(later))):
            sums[lag] += later[0] * later[lag]
    power = sums[0] / RECENT + 1e-30
    for lag in range(len(sums)):
        sums[lag] /= power * (RECENT - lag)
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
