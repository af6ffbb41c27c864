"""Local outlier factor (Breunig et al., 2000): how much sparser it is here than around the neighbours.

Each event has a list of its nearest neighbours, which is kept exact while the window slides. A list holds
squared distances in rising order, then the neighbours' positions. Of equally near events the later comes
first. It has spare neighbours, so that one leaving the window seldom forces a new search. Empty places hold
infinity. A SIMD vector may reach back before a list's start, and leaves what is there as it was.
"""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.neighbours import (
    TILE,
    Indices,
    bound_on_kth,
    empty_tile,
    squared_distances,
    tile_distances,
    tile_size,
)
from stream_ad.detectors.simd import (
    WIDTH,
    blend,
    broadcast,
    count_less,
    less_mask,
    load,
    minimum,
    popcount,
    prefetch,
    reduce_min,
    store,
    trailing_zeros,
    where_less,
)
from stream_ad.kernels import Floats, Records, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.scaling import is_missing

# Added to every mean reachability, in units of a field's spread. Among repeated rows that mean is
# zero, and a token amount would rank their near neighbours above events that are far from everything.
SMALLEST_REACH = 0.02

# The lists are for the window that ends at `end`, whose last event began with `last`. `mark` is _BUILT once
# there are any. No array from an earlier release has that mark, so those are built anew.
_HEADER = np.dtype([("mark", np.float32), ("end", np.float32), ("last", np.float32)])
_BUILT = -2
_ROWS_BEFORE_ENTRIES = 5
_WORD = 64  # values whose comparisons fill the bits of one integer


class _Lists(NamedTuple):
    """Views of a model's array. All but the header are rings, with an item for each event of the window."""

    header: Records  # just one
    horizons: Singles  # every event nearer than this is in the list
    oldest: Singles  # no event in the list is older
    kth: Singles
    counts: Singles
    entries: Singles


class _Search(NamedTuple):
    """Working memory."""

    rows: Singles
    distances: Singles
    candidates: Singles
    indices: Indices
    ranks: Singles  # of the candidates
    ranked: Singles
    positions: Singles  # of the ranked distances


class LofSettings(WindowSettings):
    k: int = Field(20, ge=1, le=128)


class LocalOutlierFactor(Detector):
    """Exact, over a window that slides by one with every event. The model is its neighbour lists.

    A window that has more than doubled since its refit counts only by that many of its latest events.
    """

    Settings = LofSettings

    def fit(self, window: Singles, seed: int) -> Singles:
        span = min(self.settings.window, 2 * window.shape[1])
        return np.zeros((span, _ROWS_BEFORE_ENTRIES + 2 * self._room), np.float32)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return _factors(queries, models, self.settings.window, self.settings.k, self._room)

    @property
    def _room(self) -> int:
        return int(self.settings.k + self.settings.k // 2 + 2)


@kernel
def _lists_in(model: Singles) -> _Lists:
    span, cells = len(model), model.reshape(model.size)
    rows = cells[: _ROWS_BEFORE_ENTRIES * span].reshape(_ROWS_BEFORE_ENTRIES, span)
    entries = cells[_ROWS_BEFORE_ENTRIES * span :].reshape(span, model.shape[1] - _ROWS_BEFORE_ENTRIES)
    return _Lists(cells[:3].view(_HEADER), rows[1], rows[2], rows[3], rows[4], entries)


@kernel
def _factors(queries: Queries, models: Blocks, window: int, most: int, room: int) -> Floats:
    rows, slots, ends = queries.rows, queries.slots, queries.ends
    scores, own = np.empty(len(rows)), np.empty(2 * room, np.float32)
    search = _new_search(window, rows.shape[1], room)
    row, spare = np.empty(rows.shape[1], np.float32), np.empty(window, np.float32)
    distances, count = spare, 0
    tile, first, after = empty_tile(window), 0, 0  # the distances of the events first to after
    for event in range(len(rows)):
        block, lists, end = queries.windows[slots[event]], _lists_in(models[slots[event]]), ends[event]
        span, header = len(lists.entries), lists.header[0]
        start, k, listed = max(0, end - span), min(most, span - 1), int(header.end)
        current = header.mark == _BUILT and end - span // 2 <= listed <= end
        if not (current and header.last == block[0, listed - 1]):
            _rebuild(lists, block, start, end, start, end, k, search)
            listed = end
        # The last search was for the event that joins the window now, unless that had missing values.
        searched = event > 0 and slots[event - 1] == slots[event] and ends[event - 1] == listed
        for new in range(listed, end):
            for field in range(len(row)):
                row[field] = block[field, new] + np.float32(0)
                searched = (
                    searched
                    and rows[event - 1, field] == row[field]
                    and not is_missing(rows[event - 1, field])
                )
            if not searched:
                distances = spare
                squared_distances(block, max(0, new - span), new, row, distances)
                count = _list_nearest(distances, max(0, new - span), new, own, search)
            _insert(lists, distances, max(0, new - span), new, k, search)
            ring = new % span
            for at in range(len(own)):
                lists.entries[ring, at] = own[at]
            _summarise(lists, ring, count, k)
            if new >= span:
                _expire(lists, block, new + 1 - span, new + 1, k, search)
            searched = False
        header.mark, header.end, header.last = _BUILT, end, block[0, end - 1]
        if event == after:
            first, after = event, event + tile_size(queries, event)
            tile_distances(block, start, ends[after - 1], rows[first:after], tile)
        distances = tile[event - first, start - max(0, ends[first] - span) :]
        count = _list_nearest(distances, start, end, own, search)
        scores[event] = _factor(lists, own, start, min(k, end - start - 1))
    return scores


@kernel(allocates=False)
def _factor(lists: _Lists, own: Singles, start: int, k: int) -> float:
    span, room = len(lists.entries), len(own) // 2
    lap, reach, density = start - start % span, 0.0, 0.0
    for rank in range(k):
        _prefetch_list(lists.entries, int(own[room + rank]) % span)
    for rank in range(k):
        near = int(own[room + rank]) % span
        reach += math.sqrt(max(own[rank], lists.kth[near]))
        its_reach, positions = 0.0, lists.entries[near, room:]
        for second in range(k):
            other = int(positions[second]) - lap
            its_kth = lists.kth[np.uint64(other if other < span else other - span)]
            its_reach += math.sqrt(max(lists.entries[near, second], its_kth))
        density += 1 / (its_reach / k + SMALLEST_REACH)
    return density / k * (reach / k + SMALLEST_REACH)


@kernel
def _new_search(window: int, fields: int, room: int) -> _Search:
    candidates = np.empty(window + 3 * room + 4 * WIDTH, np.float32)
    rows, indices = np.empty((TILE, fields), np.float32), np.empty(window, np.uint32)
    return _Search(
        rows,
        empty_tile(window),
        candidates,
        indices,
        np.empty_like(candidates),
        np.empty(room + 1, np.float32),
        np.empty(room + 1, np.float32),
    )


@kernel(allocates=False)
def _list_nearest(distances: Singles, start: int, end: int, entry: Singles, search: _Search) -> int:
    """Fills a list from the distances to the events start to end, and returns its length."""
    room, candidates, indices = len(entry) // 2, search.candidates, search.indices
    ranked, positions = search.ranked, search.positions
    bound = bound_on_kth(distances, end - start, room, candidates)
    found = _indices_below(distances, end - start, bound, indices)
    for at in range(found):
        candidates[at] = distances[indices[at]]
    _count_smaller(candidates, found, search.ranks)
    for rank in range(room + 1):
        ranked[rank] = positions[rank] = np.inf
    for at in range(found):
        # Those that do not make the list all go to one place beyond it, which spares a branch.
        place = np.uint64(min(search.ranks[at], np.float32(room)))
        ranked[place], positions[place] = candidates[at], at
    for rank in range(min(found, room)):
        if ranked[rank] < np.inf:
            at = int(positions[rank])
        else:  # equal distances went to one place, and the latest of them kept it
            at -= 1
            while candidates[at] != ranked[rank - 1]:
                at -= 1
            ranked[rank] = candidates[at]
        positions[rank] = start + np.int64(indices[at])
    for rank in range(room):
        entry[rank], entry[room + rank] = ranked[rank], positions[rank]
    position = end - 1
    while found < room and position >= start and bound < np.inf:
        if distances[position - start] == bound:
            entry[found], entry[room + found], found = bound, position, found + 1
        position -= 1
    return min(found, room)


@kernel(allocates=False)
def _indices_below(values: Singles, count: int, limit: np.float32, indices: Indices) -> int:
    """`neighbours.indices_below` for when most words hold some such value. That one is faster for fewer."""
    found, whole = 0, count - count % _WORD
    for first in range(0, whole, _WORD):
        bits = 0
        for lane in range(0, _WORD, WIDTH):
            bits |= less_mask(load(values, first + lane), broadcast(limit)) << lane
        place, found = found, found + popcount(bits)
        # Four at a time, set or not, since a branch on each bit would mostly be mispredicted.
        # No write passes the word's own end: `place` starts at `first` at most, and four divides _WORD.
        while True:
            for at in range(4):
                indices[np.uint64(place + at)] = first + trailing_zeros(bits)
                bits &= bits - 1
            place += 4
            if not bits:
                break
    for at in range(whole, count):
        indices[found] = at
        found += values[at] < limit
    return found


@kernel(allocates=False)
def _count_smaller(values: Singles, count: int, out: Singles) -> None:
    """For each of the first `count` values, how many are smaller. Both arrays need three vectors to spare."""
    for first in range(0, count, 3 * WIDTH):
        a = b = c = broadcast(0)
        for at in range(count):
            value = broadcast(values[at])
            a = count_less(a, value, load(values, first))
            b = count_less(b, value, load(values, first + WIDTH))
            c = count_less(c, value, load(values, first + 2 * WIDTH))
        store(out, first, a)
        store(out, first + WIDTH, b)
        store(out, first + 2 * WIDTH, c)


@kernel(allocates=False)
def _rebuild(
    lists: _Lists, block: Singles, first: int, last: int, start: int, end: int, k: int, search: _Search
) -> None:
    """Lists the neighbours of the events first to last, among those from start to end."""
    for group in range(first, last, TILE):
        rows = search.rows[: min(TILE, last - group)]
        for at in range(len(rows)):
            for field in range(rows.shape[1]):
                rows[at, field] = block[field, group + at] + np.float32(0)  # a missing value is the centre
        tile_distances(block, start, end, rows, search.distances)
        for at in range(len(rows)):
            ring, distances = (group + at) % len(lists.entries), search.distances[at]
            distances[group + at - start] = np.inf
            _summarise(lists, ring, _list_nearest(distances, start, end, lists.entries[ring], search), k)


@kernel(allocates=False)
def _summarise(lists: _Lists, ring: int, count: int, k: int) -> None:
    """Sets what is kept beside a list that was just searched for."""
    entries = lists.entries
    room, oldest = entries.shape[1] // 2, broadcast(np.inf)
    for first in range(room - WIDTH, -WIDTH, -WIDTH):
        positions = blend(oldest, load(entries, (2 * ring + 1) * room + first), broadcast(-first))
        oldest = minimum(oldest, positions)
    lists.horizons[ring] = entries[ring, room - 1]
    lists.kth[ring] = entries[ring, min(k, count) - 1]
    lists.oldest[ring], lists.counts[ring] = reduce_min(oldest), count


@kernel(allocates=False)
def _insert(lists: _Lists, distances: Singles, start: int, new: int, k: int, search: _Search) -> None:
    """Adds the new event to the lists of those before it, given its distance from each."""
    entries = lists.entries
    room, count, ring = entries.shape[1] // 2, new - start, start % len(entries)
    beyond, unwrapped = search.candidates, min(new - start, len(entries) - ring)
    near, horizons = distances[unwrapped:], lists.horizons[ring:]
    for at in range(unwrapped):
        beyond[at] = distances[at] > horizons[at]
    rest = beyond[unwrapped:]
    for at in range(count - unwrapped):
        rest[at] = near[at] > lists.horizons[at]
    reached = _indices_below(beyond, count, np.float32(1), search.indices)
    for at in search.indices[:reached]:
        _prefetch_list(entries, ring + at if at < unwrapped else at - unwrapped)
    for at in search.indices[:reached]:
        other, distance = ring + at if at < unwrapped else at - unwrapped, distances[at]
        for first in range(room - WIDTH, -WIDTH, -WIDTH):
            # Nearer neighbours stay, the new one takes the first other place, and the rest move up.
            cell, own, lowest = 2 * room * other + first, broadcast(distance), broadcast(-np.inf)
            here = blend(lowest, load(entries, cell), broadcast(-first))
            before = blend(lowest, load(entries, cell - 1), broadcast(1 - first))
            moved = where_less(before, own, own, before)
            moved_at = where_less(before, own, broadcast(new), load(entries, cell + room - 1))
            store(entries, cell + room, where_less(here, own, load(entries, cell + room), moved_at))
            store(entries, cell, where_less(here, own, load(entries, cell), moved))
        held = min(int(lists.counts[other]) + 1, room)
        lists.counts[other], lists.kth[other] = held, entries[other, min(k, held) - 1]
        lists.horizons[other] = min(lists.horizons[other], entries[other, room - 1])


@kernel(allocates=False)
def _expire(lists: _Lists, block: Singles, start: int, end: int, k: int, search: _Search) -> None:
    """Takes the event before `start` out of all lists."""
    entries = lists.entries
    room, short = entries.shape[1] // 2, 0
    reached = _indices_below(lists.oldest, len(entries), np.float32(start), search.indices)
    for ring in search.indices[:reached]:
        _prefetch_list(entries, np.int64(ring))
    for ring in search.indices[:reached]:
        rank, oldest, empty = room, broadcast(np.inf), broadcast(np.inf)
        for first in range(room - WIDTH, -WIDTH, -WIDTH):
            positions = blend(empty, load(entries, (2 * ring + 1) * room + first), broadcast(-first))
            gone = less_mask(positions, broadcast(start))
            rank = first + trailing_zeros(gone) if gone else rank
            oldest = minimum(oldest, where_less(positions, broadcast(start), empty, positions))
        if rank < room:
            for cells in (2 * room * ring, 2 * room * ring + room):
                for first in range((room - 2) % WIDTH + 1 - WIDTH, room - WIDTH, WIDTH):
                    stay, move = load(entries, cells + first), load(entries, cells + first + 1)
                    store(entries, cells + first, blend(stay, move, broadcast(rank - first)))
            entries[ring, room - 1] = entries[ring, 2 * room - 1] = np.inf
            lists.counts[ring] -= 1
            short += lists.counts[ring] < k
        lists.kth[ring], lists.oldest[ring] = entries[ring, k - 1], reduce_min(oldest)
    ring = 0
    while short:
        if lists.counts[ring] < k:
            position = start + (ring - start) % len(entries)
            _rebuild(lists, block, position, position + 1, start, end, k, search)
            short -= 1
        ring += 1


@kernel(allocates=False)
def _prefetch_list(entries: Singles, ring: int | np.int64) -> None:
    """The lists outgrow the processor's near caches, so those that are needed are all asked for at once."""
    for cell in range(0, entries.shape[1] + WIDTH - 1, WIDTH):
        prefetch(entries, ring * entries.shape[1] + cell)
