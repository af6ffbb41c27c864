"""Exact nearest-neighbour search over a window that is stored field by field."""

import numpy as np

from stream_ad.features.vectors import is_missing
from stream_ad.kernels import Singles, kernel

_LANES = 64


@kernel
def nearest_in_window(
    block: Singles, end: int, row: Singles, k: int, distances: Singles, scratch: Singles
) -> Singles:
    """The squared distances to the k nearest events before `end`, rising. `distances` is a window long."""
    start = max(0, end - len(distances))
    squared_distances(block, start, end, row, distances)
    kth_smallest(distances, end - start, k, scratch)  # leaves the k smallest at the front
    return scratch[: min(k, end - start)]


@kernel
def squared_distances(block: Singles, start: int, end: int, row: Singles, out: Singles) -> None:
    """From `row` to the block's columns start to end, over the fields that the row has."""
    count, fields, field = end - start, min(len(block), len(row)), 0
    for at in range(count):
        out[at] = 0
    while field < fields:
        # Four fields a pass: the loop is bound by its loads and stores of `out`.
        if field + 4 <= fields and not _any_missing(row, field, field + 4):
            a, b = block[field, start:end], block[field + 1, start:end]
            c, d = block[field + 2, start:end], block[field + 3, start:end]
            ra, rb, rc, rd = row[field], row[field + 1], row[field + 2], row[field + 3]
            for at in range(count):
                da, db, dc, dd = a[at] - ra, b[at] - rb, c[at] - rc, d[at] - rd
                out[at] += (da * da + db * db) + (dc * dc + dd * dd)
            field += 4
        else:
            if not is_missing(row[field]):
                a, ra = block[field, start:end], row[field]
                for at in range(count):
                    out[at] += (a[at] - ra) * (a[at] - ra)
            field += 1


@kernel
def _any_missing(row: Singles, start: int, end: int) -> bool:
    found = False
    for field in range(start, end):
        found |= is_missing(row[field])
    return found


@kernel
def kth_smallest(values: Singles, count: int, k: int, scratch: Singles) -> float:
    """Of the first `count` values, or their largest when there are fewer than k. See `scratch_for`."""
    k = min(k, count)
    best, minima = scratch[:k], scratch[k : k + _LANES]
    for rank in range(k):
        best[rank] = np.inf
    if count < 3 * _LANES or 2 * k > _LANES:
        for at in range(count):
            if values[at] < best[k - 1]:
                _insert(best, values[at])
        return float(best[k - 1])

    # Deal the values into lanes, whose minima vector code finds. Only the k best lanes can hold the answer.
    for lane in range(_LANES):
        minima[lane] = values[lane]
    for first in range(_LANES, count, _LANES):
        dealt = values[first : min(first + _LANES, count)]
        for lane in range(len(dealt)):
            minima[lane] = dealt[lane] if dealt[lane] < minima[lane] else minima[lane]
    for lane in range(_LANES):
        _insert(best, minima[lane])
    for lane in range(_LANES):
        if minima[lane] < best[k - 1]:
            counted = False
            for at in range(lane, count, _LANES):
                if values[at] < best[k - 1]:
                    if counted or values[at] != minima[lane]:
                        _insert(best, values[at])
                    else:
                        counted = True
    return float(best[k - 1])


@kernel
def scratch_for(k: int) -> Singles:
    return np.empty(k + _LANES, np.float32)


@kernel
def _insert(best: Singles, value: np.float32) -> None:
    """A sorted insert without branches, which the processor could not predict."""
    for rank in range(len(best)):
        held = best[rank]
        best[rank] = value if value < held else held
        value = value if value > held else held
