"""Exact nearest-neighbour search over a window that is stored field by field."""

import numpy as np

from stream_ad.features.vectors import is_missing
from stream_ad.kernels import Singles, kernel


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
def kth_smallest(values: Singles, count: int, k: int, best: Singles) -> float:
    """Of the first `count` values, or their largest when there are fewer than k. `best` is scratch."""
    k = min(k, count)
    for rank in range(k):
        best[rank] = np.inf
    bound = best[0]
    for at in range(count):
        value = values[at]
        if value < bound:
            # A sorted insert without branches, which the processor could not predict.
            for rank in range(k - 1, 0, -1):
                best[rank] = min(best[rank], max(best[rank - 1], value))
            best[0] = min(best[0], value)
            bound = best[k - 1]
    return float(bound)
