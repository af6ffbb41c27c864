"""Local outlier factor (Breunig et al., 2000): how much sparser it is here than around the neighbours."""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.neighbour_lists import (
    HEADER,
    KTH,
    NOTES,
    Search,
    admit,
    expire,
    fetch,
    list_nearest,
    new_search,
    search_anew,
    take_note,
)
from stream_ad.detectors.neighbours import (
    distances_abreast,
    room_for_distances,
    rows_abreast,
    squared_distances,
)
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.scaling import is_missing

# Added to every mean reachability, in units of a field's spread. Among repeated rows that mean is
# zero, and a token amount would rank their near neighbours above events that are far from everything.
SMALLEST_REACH = 0.02

# The lists are for the window that ends at _END, whose last event began with _LAST. _MARK is _BUILT once
# there are any. No array from an earlier release has that mark, so those are built anew.
_MARK, _END, _LAST = range(3)
_BUILT = -2


class LofSettings(WindowSettings):
    k: int = Field(20, ge=1, le=128)


class LocalOutlierFactor(Detector):
    """Exact, over a window that slides by one with every event. The model is its neighbour lists.

    A window that has more than doubled since its refit counts only by that many of its latest events.
    """

    Settings = LofSettings

    def fit(self, window: Singles, seed: int) -> Singles:
        span = min(self.settings.window, 2 * window.shape[1])
        return np.zeros((span, NOTES + 2 * self._room), np.float32)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return _factors(*queries, models, self.settings.window, self.settings.k, self._room)

    @property
    def _room(self) -> int:
        return int(self.settings.k + self.settings.k // 2 + 2)


@kernel
def _factors(
    rows: Singles, slots: Ints, ends: Ints, windows: Blocks, models: Blocks, window: int, most: int, room: int
) -> Floats:
    scores, own = np.empty(len(rows)), np.empty(2 * room, np.float32)
    search = new_search(window, rows.shape[1], room)
    row, spare = np.empty(rows.shape[1], np.float32), np.empty(window, np.float32)
    distances, count = spare, 0
    group, first, after = room_for_distances(window), 0, 0  # the distances of the events first to after
    for event in range(len(rows)):
        block, model, end = windows[slots[event]], models[slots[event]], ends[event]
        span, cells = len(model), model.reshape(model.size)
        notes, lists = (
            cells[: NOTES * span].reshape(NOTES, span),
            cells[NOTES * span :].reshape(span, 2 * room),
        )
        start, k, listed = max(0, end - span), min(most, span - 1), int(notes[HEADER, _END])
        current = notes[HEADER, _MARK] == _BUILT and end - span // 2 <= listed <= end
        if not (current and notes[HEADER, _LAST] == block[0, listed - 1]):
            search_anew(notes, lists, block, start, end, start, end, k, search)
            listed = end
        # The last search was for the event that joins the window now, unless that had gaps.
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
                count = list_nearest(distances, max(0, new - span), new, own, search)
            _slide(notes, lists, block, new, distances, own, count, k, search)
            searched = False
        notes[HEADER, _MARK], notes[HEADER, _END], notes[HEADER, _LAST] = _BUILT, end, block[0, end - 1]
        if event == after:
            first, after = event, event + rows_abreast(rows, slots, ends, event)
            distances_abreast(block, start, ends[after - 1], rows[first:after], group)
        distances = group[event - first, start - max(0, ends[first] - span) :]
        count = list_nearest(distances, start, end, own, search)
        scores[event] = _factor(notes, lists, own, start, min(k, end - start - 1))
    return scores


@kernel(allocates=False)
def _slide(
    notes: Singles,
    lists: Singles,
    block: Singles,
    new: int,
    distances: Singles,
    own: Singles,
    count: int,
    k: int,
    search: Search,
) -> None:
    span = len(lists)
    admit(notes, lists, distances, max(0, new - span), new, k, search)
    for at in range(len(own)):
        lists[new % span, at] = own[at]
    take_note(notes, lists, new % span, count, k)
    if new >= span:
        expire(notes, lists, block, new + 1 - span, new + 1, k, search)


@kernel(allocates=False)
def _factor(notes: Singles, lists: Singles, own: Singles, start: int, k: int) -> float:
    span, room = len(lists), len(own) // 2
    lap, reach, density = start - start % span, 0.0, 0.0
    for rank in range(k):
        fetch(lists, int(own[room + rank]) % span)
    for rank in range(k):
        near = int(own[room + rank]) % span
        reach += math.sqrt(max(own[rank], notes[KTH, near]))
        its_reach, positions = 0.0, lists[near, room:]
        for second in range(k):
            other = int(positions[second]) - lap
            its_kth = notes[KTH, np.uint64(other if other < span else other - span)]
            its_reach += math.sqrt(max(lists[near, second], its_kth))
        density += 1 / (its_reach / k + SMALLEST_REACH)
    return density / k * (reach / k + SMALLEST_REACH)
