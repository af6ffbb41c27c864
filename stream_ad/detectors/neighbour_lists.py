"""Each event's nearest neighbours, kept exact while a window slides.

A list holds squared distances in rising order, then the neighbours' positions. Of equally near events the
later comes first. It has spare neighbours, so that one leaving the window seldom forces a new search.
Empty places hold infinity. A vector may reach back before a list's start, and leaves what is there as it was.
"""

from typing import NamedTuple

import numpy as np

from stream_ad.detectors.lanes import (
    LANES,
    below,
    bits_set,
    least,
    lesser,
    load,
    lowest_bit,
    prefetch,
    repeated,
    spliced,
    store,
)
from stream_ad.detectors.neighbours import (
    ABREAST,
    Places,
    bound_on_kth,
    distances_abreast,
    places_below,
    room_for_distances,
)
from stream_ad.kernels import Singles, as_int64, kernel

# The array that holds the lists starts with five rows of notes. All but the first have a cell for each list:
# every event nearer than its HORIZON is in it, and none of them is older than its OLDEST.
HEADER, HORIZON, OLDEST, KTH, COUNT, NOTES = range(6)


class Search(NamedTuple):
    """Working memory."""

    rows: Singles
    distances: Singles
    candidates: Singles
    places: Places
    ranked: Singles


@kernel
def new_search(window: int, fields: int, room: int) -> Search:
    candidates = np.empty(window + 3 * room + LANES, np.float32)
    rows, places = np.empty((ABREAST, fields), np.float32), np.empty(window, np.uint32)
    return Search(rows, room_for_distances(window), candidates, places, np.empty((2, room + 1), np.float32))


@kernel(allocates=False)
def list_nearest(distances: Singles, start: int, end: int, entry: Singles, search: Search) -> int:
    """Fills a list from the distances to the events start to end, and returns its length."""
    room, candidates, places, ranked = len(entry) // 2, search.candidates, search.places, search.ranked
    bound = bound_on_kth(distances, end - start, room, candidates)
    found = places_below(distances, end - start, bound, places)
    for at in range(found):
        candidates[at] = distances[places[at]]
    store(candidates, found, repeated(np.inf))
    for rank in range(room + 1):
        ranked[0, rank] = ranked[1, rank] = np.inf
    for at in range(found - 1, -1, -1):
        rank = 0
        for first in range(0, found, LANES):
            rank += bits_set(below(load(candidates, first), repeated(candidates[at])))
        # Those that do not make the list all go to one place beyond it, which spares a branch.
        rank = min(rank, room)
        while ranked[0, rank] < np.inf:
            rank += 1
        ranked[0, rank], ranked[1, rank] = candidates[at], start + np.int64(places[at])
        ranked[0, room] = np.inf
    for rank in range(room):
        entry[rank], entry[room + rank] = ranked[0, rank], ranked[1, rank]
    position = end - 1
    while found < room and position >= start and bound < np.inf:
        if distances[position - start] == bound:
            entry[found], entry[room + found], found = bound, position, found + 1
        position -= 1
    return min(found, room)


@kernel(allocates=False)
def search_anew(
    notes: Singles,
    lists: Singles,
    block: Singles,
    first: int,
    last: int,
    start: int,
    end: int,
    k: int,
    search: Search,
) -> None:
    """Lists the neighbours of the events first to last, among those from start to end."""
    for group in range(first, last, ABREAST):
        rows = search.rows[: min(ABREAST, last - group)]
        for at in range(len(rows)):
            for field in range(rows.shape[1]):
                rows[at, field] = block[field, group + at] + np.float32(0)  # a missing value is the centre
        distances_abreast(block, start, end, rows, search.distances)
        for at in range(len(rows)):
            ring, distances = (group + at) % len(lists), search.distances[at]
            distances[group + at - start] = np.inf
            take_note(notes, lists, ring, list_nearest(distances, start, end, lists[ring], search), k)


@kernel(allocates=False)
def take_note(notes: Singles, lists: Singles, ring: int, count: int, k: int) -> None:
    """Of a list that was just searched for."""
    notes[HORIZON, ring], notes[KTH, ring] = (
        lists[ring, lists.shape[1] // 2 - 1],
        lists[ring, min(k, count) - 1],
    )
    notes[OLDEST, ring], notes[COUNT, ring] = _oldest(lists, ring), count


@kernel(allocates=False)
def _oldest(lists: Singles, ring: int) -> np.float32:
    room, oldest = lists.shape[1] // 2, repeated(np.inf)
    for first in range(room - LANES, -LANES, -LANES):
        oldest = lesser(oldest, spliced(oldest, load(lists, (2 * ring + 1) * room + first), repeated(-first)))
    return np.float32(least(oldest))


@kernel(allocates=False)
def admit(
    notes: Singles, lists: Singles, distances: Singles, start: int, new: int, k: int, search: Search
) -> None:
    """Adds the new event to the lists of those before it, given its distance from each."""
    room, count, ring = lists.shape[1] // 2, new - start, start % len(lists)
    beyond, unwrapped = search.candidates, min(new - start, len(lists) - ring)
    near, horizons = distances[unwrapped:], notes[HORIZON, ring:]
    for at in range(unwrapped):
        beyond[at] = distances[at] > horizons[at]
    rest = beyond[unwrapped:]
    for at in range(count - unwrapped):
        rest[at] = near[at] > notes[HORIZON, at]
    reached = places_below(beyond, count, np.float32(1), search.places)
    for at in search.places[:reached]:
        fetch(lists, ring + at if at < unwrapped else at - unwrapped)
    for at in search.places[:reached]:
        other, distance = ring + at if at < unwrapped else at - unwrapped, distances[at]
        rank = 0
        for first in range(room - LANES, -LANES, -LANES):
            rank += bits_set(
                below(load(lists, 2 * room * other + first), repeated(distance)) >> max(-first, 0)
            )
        for cells in (2 * room * other, 2 * room * other + room):
            for first in range(room - LANES, -LANES, -LANES):
                stay, move = load(lists, cells + first), load(lists, cells + first - 1)
                store(lists, cells + first, spliced(stay, move, repeated(rank - first)))
        lists[other, rank], lists[other, room + rank] = distance, new
        held = min(int(notes[COUNT, other]) + 1, room)
        notes[COUNT, other], notes[KTH, other] = held, lists[other, min(k, held) - 1]
        notes[HORIZON, other] = min(notes[HORIZON, other], lists[other, room - 1])


@kernel(allocates=False)
def expire(
    notes: Singles, lists: Singles, block: Singles, start: int, end: int, k: int, search: Search
) -> None:
    """Takes the event before `start` out of all lists."""
    room, short = lists.shape[1] // 2, 0
    reached = places_below(notes[OLDEST], len(lists), np.float32(start), search.places)
    for ring in search.places[:reached]:
        fetch(lists, as_int64(ring))
    for ring in search.places[:reached]:
        rank = room
        for first in range(room - LANES, -LANES, -LANES):
            positions = spliced(
                repeated(np.inf), load(lists, (2 * ring + 1) * room + first), repeated(-first)
            )
            gone = below(positions, repeated(start))
            rank = first + lowest_bit(gone) if gone else rank
        if rank < room:
            for cells in (2 * room * ring, 2 * room * ring + room):
                for first in range((room - 2) % LANES + 1 - LANES, room - LANES, LANES):
                    stay, move = load(lists, cells + first), load(lists, cells + first + 1)
                    store(lists, cells + first, spliced(stay, move, repeated(rank - first)))
            lists[ring, room - 1] = lists[ring, 2 * room - 1] = np.inf
            notes[COUNT, ring] -= 1
            short += notes[COUNT, ring] < k
        notes[KTH, ring] = lists[ring, k - 1]
    for ring in search.places[:reached]:
        notes[OLDEST, ring] = _oldest(lists, as_int64(ring))
    ring = 0
    while short:
        if notes[COUNT, ring] < k:
            position = start + (ring - start) % len(lists)
            search_anew(notes, lists, block, position, position + 1, start, end, k, search)
            short -= 1
        ring += 1


@kernel(allocates=False)
def fetch(lists: Singles, ring: int) -> None:
    """The lists outgrow the processor's near caches, so those that are needed are all asked for at once."""
    for cell in range(0, lists.shape[1] + LANES - 1, LANES):
        prefetch(lists, ring * lists.shape[1] + cell)
