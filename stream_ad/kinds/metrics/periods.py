"""Finds a period other than the day and the week, by autocorrelation."""

import math

import numpy as np

from stream_ad.kernels import Floats, Record, kernel
from stream_ad.kinds.metrics.state import SEARCH_CELLS
from stream_ad.stats.calendar import DAY, HOUR, MINUTE, SECOND

_LONGEST_CELL = 4096  # readings
_LONGEST_SPAN = 128 * DAY
_LEAST_CORRELATION = 0.3


@kernel(allocates=False)
def start_search(search: Record, time: float, cadence: float) -> None:
    search.start, search.width = time - cadence / 2, cadence
    search.at = search.count = 0
    search.sum = 0


@kernel
def search_period(search: Record, value: float, time: float, cadence: float) -> tuple[float, float]:
    """Takes a reading, and now and then returns a period with its margin of error. Otherwise zeros.

    Readings are averaged into cells of time. When those are full they are searched by autocorrelation, and
    merged in pairs. So ever longer periods are tried in a fixed amount of memory, and then it begins again.
    """
    cell = (time - search.start) / search.width
    if not search.at - SEARCH_CELLS / 8 < cell < search.at + SEARCH_CELLS / 2:
        start_search(search, time, cadence)
        cell = 0.0
    while search.at < min(int(cell), SEARCH_CELLS):
        count = search.count
        search.cells[search.at] = search.sum / count if count else math.nan
        search.at, search.sum, search.count = search.at + 1, 0, 0
    search.sum += value
    search.count += 1
    if search.at < SEARCH_CELLS:
        return 0.0, 0.0
    found = _period_in(search, cadence)
    for at in range(SEARCH_CELLS // 2):
        one, other = search.cells[2 * at], search.cells[2 * at + 1]
        search.cells[at] = other if math.isnan(one) else one if math.isnan(other) else (one + other) / 2
    search.at, search.width = SEARCH_CELLS // 2, 2 * search.width
    if search.width > min(_LONGEST_CELL * cadence, _LONGEST_SPAN / SEARCH_CELLS):
        start_search(search, time, cadence)
    return found


@kernel
def _period_in(search: Record, cadence: float) -> tuple[float, float]:
    correlations = _autocorrelations(search)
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
    period, margin = cells * search.width, search.width * (0.3 + 0.05 * cells) / multiples
    # People schedule by round numbers.
    for unit in (float(HOUR), 10.0 * MINUTE, float(MINUTE), cadence, float(SECOND)):
        if unit > 3 * margin and abs(period - unit * round(period / unit)) < margin:
            return float(unit * round(period / unit)), margin
    return float(period), margin


@kernel
def _autocorrelations(search: Record) -> Floats:
    values, total, count = np.zeros(SEARCH_CELLS), 0.0, 0
    for value in search.cells:
        if not math.isnan(value):
            total, count = total + value, count + 1
    for at in range(SEARCH_CELLS):
        if not math.isnan(search.cells[at]):
            values[at] = search.cells[at] - total / count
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
