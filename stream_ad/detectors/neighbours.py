"""Exact nearest-neighbour search over a window that is stored field by field.

Four rows at a time share each load of the window. A distance adds its fields in the same order either way,
so it never shows how the rows were grouped.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stream_ad.detectors.lanes import (
    LANES,
    below,
    bits_set,
    least,
    lesser,
    load,
    lowest_bit,
    plus_squared_gap,
    repeated,
    store,
)
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.scaling import is_missing

Places = NDArray[np.uint32]

ABREAST = 4
_APART = 64  # at most, between the windows of rows that are taken abreast
_FIELDS_A_PASS = 16  # more rows of the window at once would defeat the prefetcher


@kernel
def room_for_distances(window: int) -> Singles:
    return np.empty((ABREAST, window + _APART), np.float32)


@kernel
def scratch_for(k: int) -> Singles:
    return np.empty(3 * k + LANES, np.float32)


@kernel(allocates=False)
def rows_abreast(rows: Singles, slots: Ints, ends: Ints, first: int) -> int:
    """How many rows from `first` on can be taken together: ABREAST, or one."""
    if first + ABREAST > len(rows):
        return 1
    apart = False
    for event in range(first, first + ABREAST):
        apart |= (slots[event] != slots[first]) | (not ends[first] <= ends[event] <= ends[first] + _APART)
        for field in range(rows.shape[1]):
            apart |= is_missing(rows[event, field])
    return 1 if apart or ends[first + ABREAST - 1] < max(ends[first + 1], ends[first + 2]) else ABREAST


@kernel(allocates=False)
def distances_abreast(block: Singles, start: int, end: int, rows: Singles, out: Singles) -> None:
    """`squared_distances` for a run of rows that `rows_abreast` allows, each into its row of `out`."""
    count, fields, stride = end - start, min(len(block), rows.shape[1]), out.shape[1]
    done = count - count % LANES if len(rows) == ABREAST and fields else 0
    for first in range(0, fields, _FIELDS_A_PASS):
        for at in range(0, done, LANES):
            a = b = c = d = repeated(0)
            if first:
                a, b = load(out, at), load(out, stride + at)
                c, d = load(out, 2 * stride + at), load(out, 3 * stride + at)
            for field in range(np.uint64(first), np.uint64(min(first + _FIELDS_A_PASS, fields))):
                values = load(block, np.int64(field) * block.shape[1] + start + at)
                a = plus_squared_gap(a, values, repeated(rows[0, field]))
                b = plus_squared_gap(b, values, repeated(rows[1, field]))
                c = plus_squared_gap(c, values, repeated(rows[2, field]))
                d = plus_squared_gap(d, values, repeated(rows[3, field]))
            store(out, at, a)
            store(out, stride + at, b)
            store(out, 2 * stride + at, c)
            store(out, 3 * stride + at, d)
    rest = max(min(done, count - LANES), 0)  # a whole vector, even if some of it is done
    for row in range(len(rows) if done < count else 0):
        squared_distances(block, start + rest, end, rows[row], out[row, rest:])


@kernel(allocates=False)
def squared_distances(block: Singles, start: int, end: int, row: Singles, out: Singles) -> None:
    """From `row` to the block's columns start to end, over the fields that the row has."""
    count, fields = end - start, min(len(block), len(row))
    done = count - count % (2 * LANES) if fields else 0
    gaps = False
    for value in row:
        gaps |= is_missing(value)
    for first in range(0, fields, _FIELDS_A_PASS):
        for at in range(0, done, 2 * LANES):
            a, b = (load(out, at), load(out, at + LANES)) if first else (repeated(0), repeated(0))
            for field in range(np.uint64(first), np.uint64(min(first + _FIELDS_A_PASS, fields))):
                if not (gaps and is_missing(row[field])):
                    place, own = np.int64(field) * block.shape[1] + start + at, repeated(row[field])
                    a = plus_squared_gap(a, load(block, place), own)
                    b = plus_squared_gap(b, load(block, place + LANES), own)
            store(out, at, a)
            store(out, at + LANES, b)
    for next_at in range(done, count, LANES if count >= LANES else 1):
        at, a = min(next_at, count - LANES), repeated(0)
        for field in range(fields):
            if not (gaps and is_missing(row[field])):
                place = field * block.shape[1] + start + at
                values = load(block, place) if count >= LANES else repeated(block[field, start + next_at])
                a = plus_squared_gap(a, values, repeated(row[field]))
        if count >= LANES:
            store(out, at, a)
        else:
            out[next_at] = least(a)


@kernel
def nearest_in_window(
    block: Singles, end: int, row: Singles, k: int, distances: Singles, scratch: Singles
) -> Singles:
    """The squared distances to the k nearest events before `end`, rising. `distances` is a window long."""
    start = max(0, end - len(distances))
    squared_distances(block, start, end, row, distances)
    kth_smallest(distances, end - start, k, scratch, np.empty(len(distances), np.uint32))
    return scratch[: min(k, end - start)]


@kernel(allocates=False)
def kth_smallest(values: Singles, count: int, k: int, scratch: Singles, places: Places) -> float:
    """Of the first `count` values, or their largest when there are fewer than k.

    Leaves the k smallest at the front of `scratch`, which comes from `scratch_for`.
    """
    k = min(k, count)
    bound = bound_on_kth(values, count, k, scratch)
    for rank in range(k):
        scratch[rank] = bound
    for found in range(places_below(values, count, bound, places)):
        # A sorted insert without branches, which the processor could not predict.
        value = values[places[found]]
        for rank in range(k):
            held = scratch[rank]
            scratch[rank] = value if value < held else held
            value = value if value > held else held
    return float(scratch[k - 1])


@kernel(allocates=False)
def bound_on_kth(values: Singles, count: int, k: int, minima: Singles) -> np.float32:
    """A value that at least k of the values do not exceed, and few more.

    The values are dealt into about 2k piles, and this is the k-th smallest of the piles' minima.
    """
    piles = min(-(-2 * k // LANES), count // LANES) * LANES
    if piles < k:
        return np.float32(np.inf)
    for pile in range(0, piles, LANES):
        one = other = load(values, pile)
        for at in range(pile + piles, count - LANES + 1 - piles, 2 * piles):
            one, other = lesser(one, load(values, at)), lesser(other, load(values, at + piles))
        store(minima, pile, lesser(one, other))
    finite = 0
    for first in range(0, piles, LANES):
        finite += bits_set(below(load(minima, first), repeated(np.inf)))
    if finite < k:
        return np.float32(np.inf)
    low, high = np.float32(-np.inf), np.float32(np.inf)  # it is at least `low`, and below `high`
    for first in range(0, piles, LANES):
        here = load(minima, first)
        between = below(repeated(low), here) & below(here, repeated(high))
        while between:
            value, smaller = minima[first + lowest_bit(between)], 0
            for other in range(0, piles, LANES):
                smaller += bits_set(below(load(minima, other), repeated(value)))
            low, high = (value, high) if smaller < k else (low, value)
            between &= below(repeated(low), here) & below(here, repeated(high))
    return low


@kernel(allocates=False)
def places_below(values: Singles, count: int, limit: np.float32, places: Places) -> int:
    """Lists where the first `count` values are below the limit, and returns how many are."""
    found, whole = 0, count - count % LANES
    for first in range(0, whole, 64 * LANES):
        vectors = 0  # a bit for each that holds any: a branch on each would mostly be mispredicted
        for vector in range(min(64, (whole - first) // LANES)):
            vectors |= int(below(load(values, first + vector * LANES), repeated(limit)) != 0) << vector
        while vectors:
            at = first + lowest_bit(vectors) * LANES
            vectors ^= 1 << lowest_bit(vectors)
            bits = below(load(values, at), repeated(limit))
            # The first two without a branch. Seldom are there more.
            places[found], found, bits = at + lowest_bit(bits), found + 1, bits & (bits - 1)
            places[found], found = at + lowest_bit(bits | 1 << LANES), found + int(bits != 0)
            bits &= bits - 1
            while bits:
                places[found], found, bits = at + lowest_bit(bits), found + 1, bits & (bits - 1)
    for at in range(whole, count):
        places[found] = at
        found += values[at] < limit
    return found


@kernel
def kth_distances(rows: Singles, slots: Ints, ends: Ints, blocks: Blocks, window: int, k: int) -> Floats:
    """From each row to the k-th nearest of the `window` columns before its end, in its slot's block."""
    scores, distances, scratch = np.empty(len(rows)), room_for_distances(window), scratch_for(k)
    _search(rows, slots, ends, blocks, window, k, distances, scratch, np.empty(window, np.uint32), scores)
    return scores


def kth_distances_to(block: Singles, end: int, rows: Singles, k: int) -> Floats:
    """Among the block's first columns."""
    blocks, slots = Blocks(np.float32), np.zeros(len(rows), np.int64)
    blocks[0] = block
    return kth_distances(rows, slots, slots + end, blocks, end, k)


@kernel(allocates=False)
def _search(
    rows: Singles,
    slots: Ints,
    ends: Ints,
    blocks: Blocks,
    window: int,
    k: int,
    distances: Singles,
    scratch: Singles,
    places: Places,
    scores: Floats,
) -> None:
    first = 0
    while first < len(rows):
        after, start = first + rows_abreast(rows, slots, ends, first), max(0, ends[first] - window)
        distances_abreast(blocks[slots[first]], start, ends[after - 1], rows[first:after], distances)
        for event in range(first, after):
            count = min(ends[event], window)
            own = distances[event - first, ends[event] - count - start :]
            scores[event] = math.sqrt(kth_smallest(own, count, k, scratch, places))
        first = after
