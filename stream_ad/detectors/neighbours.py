"""Exact nearest-neighbour search over a window that is stored field by field.

A tile of four rows shares each load of the window. A distance adds its fields in the same order either way,
so it never shows how the rows were grouped.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ad.detectors.base import Queries
from stream_ad.detectors.simd import (
    WIDTH,
    add_squared_difference,
    broadcast,
    less_mask,
    load,
    minimum,
    popcount,
    reduce_min,
    store,
    trailing_zeros,
)
from stream_ad.kernels import Floats, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.scaling import is_missing

Indices = NDArray[np.uint32]

TILE = 4
_APART = 64  # at most, between the windows of rows in one tile
_FIELDS_A_PASS = 16  # more rows of the window at once would defeat the prefetcher


class _Workspace(NamedTuple):
    distances: Singles
    smallest: Singles
    indices: Indices


@kernel
def empty_tile(window: int) -> Singles:
    return np.empty((TILE, window + _APART), np.float32)


@kernel
def scratch_for(k: int) -> Singles:
    return np.empty(3 * k + WIDTH, np.float32)


@kernel(allocates=False)
def tile_size(queries: Queries, first: int) -> int:
    """How many rows from `first` on can be taken together: TILE, or one."""
    rows, slots, ends = queries.rows, queries.slots, queries.ends
    if first + TILE > len(rows):
        return 1
    apart = False
    for event in range(first, first + TILE):
        apart |= (slots[event] != slots[first]) | (not ends[first] <= ends[event] <= ends[first] + _APART)
        for field in range(rows.shape[1]):
            apart |= is_missing(rows[event, field])
    return 1 if apart or ends[first + TILE - 1] < max(ends[first + 1], ends[first + 2]) else TILE


@kernel(allocates=False)
def tile_distances(block: Singles, start: int, end: int, rows: Singles, out: Singles) -> None:
    """`squared_distances` for a run of rows that `tile_size` allows, each into its row of `out`."""
    count, fields, stride = end - start, min(len(block), rows.shape[1]), out.shape[1]
    done = count - count % WIDTH if len(rows) == TILE and fields else 0
    for first in range(0, fields, _FIELDS_A_PASS):
        for at in range(0, done, WIDTH):
            a = b = c = d = broadcast(0)
            if first:
                a, b = load(out, at), load(out, stride + at)
                c, d = load(out, 2 * stride + at), load(out, 3 * stride + at)
            for field in range(np.uint64(first), np.uint64(min(first + _FIELDS_A_PASS, fields))):
                values = load(block, np.int64(field) * block.shape[1] + start + at)
                a = add_squared_difference(a, values, broadcast(rows[0, field]))
                b = add_squared_difference(b, values, broadcast(rows[1, field]))
                c = add_squared_difference(c, values, broadcast(rows[2, field]))
                d = add_squared_difference(d, values, broadcast(rows[3, field]))
            store(out, at, a)
            store(out, stride + at, b)
            store(out, 2 * stride + at, c)
            store(out, 3 * stride + at, d)
    rest = max(min(done, count - WIDTH), 0)  # a whole vector, even if some of it is done
    for row in range(len(rows) if done < count else 0):
        squared_distances(block, start + rest, end, rows[row], out[row, rest:])


@kernel(allocates=False)
def squared_distances(block: Singles, start: int, end: int, row: Singles, out: Singles) -> None:
    """From `row` to the block's columns start to end, over the fields that the row has."""
    count, fields = end - start, min(len(block), len(row))
    done = count - count % (2 * WIDTH) if fields else 0
    gaps = False
    for value in row:
        gaps |= is_missing(value)
    for first in range(0, fields, _FIELDS_A_PASS):
        for at in range(0, done, 2 * WIDTH):
            a, b = (load(out, at), load(out, at + WIDTH)) if first else (broadcast(0), broadcast(0))
            for field in range(np.uint64(first), np.uint64(min(first + _FIELDS_A_PASS, fields))):
                if not (gaps and is_missing(row[field])):
                    place, own = np.int64(field) * block.shape[1] + start + at, broadcast(row[field])
                    a = add_squared_difference(a, load(block, place), own)
                    b = add_squared_difference(b, load(block, place + WIDTH), own)
            store(out, at, a)
            store(out, at + WIDTH, b)
    for next_at in range(done, count, WIDTH if count >= WIDTH else 1):
        at, a = min(next_at, count - WIDTH), broadcast(0)
        for field in range(fields):
            if not (gaps and is_missing(row[field])):
                place = field * block.shape[1] + start + at
                values = load(block, place) if count >= WIDTH else broadcast(block[field, start + next_at])
                a = add_squared_difference(a, values, broadcast(row[field]))
        if count >= WIDTH:
            store(out, at, a)
        else:
            out[next_at] = reduce_min(a)


@kernel(allocates=False)
def kth_smallest(values: Singles, count: int, k: int, scratch: Singles, indices: Indices) -> float:
    """Of the first `count` values, or their largest when there are fewer than k.

    Leaves the k smallest at the front of `scratch`, which comes from `scratch_for`.
    """
    k = min(k, count)
    bound = bound_on_kth(values, count, k, scratch)
    for rank in range(k):
        scratch[rank] = bound
    for found in range(indices_below(values, count, bound, indices)):
        # A sorted insert without branches, which the processor could not predict.
        value = values[indices[found]]
        for rank in range(k):
            held = scratch[rank]
            scratch[rank] = value if value < held else held
            value = value if value > held else held
    return float(scratch[k - 1])


@kernel(allocates=False)
def bound_on_kth(values: Singles, count: int, k: int, minima: Singles) -> np.float32:
    """A value that at least k of the values do not exceed, and few more.

    The values are dealt into about 2k buckets, and this is the k-th smallest of the buckets' minima.
    """
    buckets = min(-(-2 * k // WIDTH), count // WIDTH) * WIDTH
    if buckets < k:
        return np.float32(np.inf)
    for bucket in range(0, buckets, WIDTH):
        one = other = load(values, bucket)
        for at in range(bucket + buckets, count - WIDTH + 1 - buckets, 2 * buckets):
            one, other = minimum(one, load(values, at)), minimum(other, load(values, at + buckets))
        store(minima, bucket, minimum(one, other))
    finite = 0
    for first in range(0, buckets, WIDTH):
        finite += popcount(less_mask(load(minima, first), broadcast(np.inf)))
    if finite < k:
        return np.float32(np.inf)
    low, high = np.float32(-np.inf), np.float32(np.inf)  # it is at least `low`, and below `high`
    for first in range(0, buckets, WIDTH):
        here = load(minima, first)
        between = less_mask(broadcast(low), here) & less_mask(here, broadcast(high))
        while between:
            value, smaller = minima[first + trailing_zeros(between)], 0
            for other in range(0, buckets, WIDTH):
                smaller += popcount(less_mask(load(minima, other), broadcast(value)))
            low, high = (value, high) if smaller < k else (low, value)
            between &= less_mask(broadcast(low), here) & less_mask(here, broadcast(high))
    return low


@kernel(allocates=False)
def indices_below(values: Singles, count: int, limit: np.float32, indices: Indices) -> int:
    """Lists where the first `count` values are below the limit, and returns how many are."""
    found, whole = 0, count - count % WIDTH
    for first in range(0, whole, 64 * WIDTH):
        vectors = 0  # a bit for each that holds any: a branch on each would mostly be mispredicted
        for vector in range(min(64, (whole - first) // WIDTH)):
            vectors |= int(less_mask(load(values, first + vector * WIDTH), broadcast(limit)) != 0) << vector
        while vectors:
            at = first + trailing_zeros(vectors) * WIDTH
            vectors ^= 1 << trailing_zeros(vectors)
            bits = less_mask(load(values, at), broadcast(limit))
            # The first two without a branch. Seldom are there more.
            indices[found], found, bits = at + trailing_zeros(bits), found + 1, bits & (bits - 1)
            indices[found], found = at + trailing_zeros(bits | 1 << WIDTH), found + int(bits != 0)
            bits &= bits - 1
            while bits:
                indices[found], found, bits = at + trailing_zeros(bits), found + 1, bits & (bits - 1)
    for at in range(whole, count):
        indices[found] = at
        found += values[at] < limit
    return found


def kth_distances(queries: Queries, window: int, k: int) -> Floats:
    """From each row to the k-th nearest of the `window` events before it."""
    return _distances(queries, window, k, False)


def mean_distances(queries: Queries, window: int, k: int) -> Floats:
    """Likewise, to the k nearest."""
    return _distances(queries, window, k, True)


@kernel
def _distances(queries: Queries, window: int, k: int, is_mean: bool) -> Floats:
    scores = np.empty(len(queries.rows))
    workspace = _Workspace(empty_tile(window), scratch_for(k), np.empty(window, np.uint32))
    _search(queries, window, k, is_mean, workspace, scores)
    return scores


def kth_distances_to_models(queries: Queries, models: Blocks, widest: int, k: int) -> Floats:
    """For models that are a column for each point, and have at most `widest` of them."""
    sizes = models.sizes(queries.slots, axis=1)
    return kth_distances(Queries(queries.rows, queries.slots, sizes, models), widest, k)


@kernel(allocates=False)
def _search(
    queries: Queries, window: int, k: int, is_mean: bool, workspace: _Workspace, scores: Floats
) -> None:
    first, ends, (distances, smallest, indices) = 0, queries.ends, workspace
    while first < len(scores):
        after, start = first + tile_size(queries, first), max(0, ends[first] - window)
        block = queries.windows[queries.slots[first]]
        tile_distances(block, start, ends[after - 1], queries.rows[first:after], distances)
        for event in range(first, after):
            count = min(ends[event], window)
            own = distances[event - first, ends[event] - count - start :]
            scores[event] = math.sqrt(kth_smallest(own, count, k, smallest, indices))
            if is_mean:
                scores[event] = 0
                for squared in smallest[: min(k, count)]:
                    scores[event] += math.sqrt(squared) / min(k, count)
        first = after
