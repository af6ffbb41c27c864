"""Local outlier factor (Breunig et al., 2000): how much sparser it is here than around the neighbours."""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, WindowSettings
from stream_ad.detectors.neighbours import squared_distances
from stream_ad.features.vectors import Queries
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import block_of

# Added to every mean reachability, in units of a field's spread. Among repeated rows that mean is
# zero, and a token amount would rank their near neighbours above events that are far from everything.
SMALLEST_REACH = 0.02

# A list is this header, then squared distances in rising order, then the neighbours' positions. It holds
# every event before _SCANNED that is closer than _HORIZON, and none of them is older than _OLDEST.
_OWNER, _OLDEST, _SCANNED, _COUNT, _HORIZON, _HEADER = range(6)


class LofSettings(WindowSettings):
    k: int = Field(20, ge=1, le=128)


class LocalOutlierFactor(Detector):
    """Exact, over a window that slides by one with every event.

    The model is a cache of neighbour lists, each brought up to date only when a score needs it.
    A list holds spare neighbours, so that one leaving the window seldom forces a new search.
    """

    Settings = LofSettings

    def fit(self, window: Singles, seed: int) -> Singles:
        room = self.settings.k + self.settings.k // 2 + 2
        lists = np.zeros((min(self.settings.window, 2 * window.shape[1]), _HEADER + 2 * room), np.float32)
        lists[:, _OWNER] = -1
        return lists

    def score(self, queries: Queries, models: Ints) -> Floats:
        return _factors(*queries, models, self.settings.window, self.settings.k)


@kernel
def _factors(
    rows: Singles, slots: Ints, ends: Ints, windows: Ints, models: Ints, window: int, most: int
) -> Floats:
    scores = np.empty(len(rows))
    distances, row = np.empty(window, np.float32), np.empty(rows.shape[1], np.float32)
    for event in range(len(rows)):
        block, lists = block_of(windows, slots[event]), block_of(models, slots[event])
        end = ends[event]
        start = max(0, end - window)
        k, room = min(most, end - start - 1), (lists.shape[1] - _HEADER) // 2
        own, near = np.zeros(lists.shape[1], np.float32), np.empty(lists.shape[1], np.float32)
        own[_HORIZON], own[_OWNER] = np.inf, -1
        squared_distances(block, start, end, rows[event], distances)
        _admit(own, distances, start, end)

        reach, density = 0.0, 0.0
        for rank in range(k):
            found = _list_of(lists, int(own[_HEADER + room + rank]), block, start, end, k, row, distances)
            for at in range(len(near)):  # the cache may reuse its row for the lists below
                near[at] = lists[found, at]
            reach += math.sqrt(max(own[_HEADER + rank], near[_HEADER + k - 1]))
            its_reach = 0.0
            for second in range(k):
                position = int(near[_HEADER + room + second])
                found = position % len(lists)
                if lists[found, _OWNER] != position or lists[found, _SCANNED] != end:
                    _list_of(lists, position, block, start, end, k, row, distances)
                its_reach += math.sqrt(max(near[_HEADER + second], lists[found, _HEADER + k - 1]))
            density += 1 / (its_reach / k + SMALLEST_REACH)
        scores[event] = density / k * (reach / k + SMALLEST_REACH)
    return scores


@kernel
def _list_of(
    lists: Singles,
    position: int,
    block: Singles,
    start: int,
    end: int,
    k: int,
    row: Singles,
    distances: Singles,
) -> int:
    """Brings the list of the event at `position` up to date, and returns its row in the cache."""
    found = position % len(lists)
    entry = lists[found]
    if entry[_OWNER] == position and entry[_SCANNED] == end:
        return found
    if entry[_OWNER] == position and entry[_OLDEST] < start:
        _expire(entry, start)
    if entry[_OWNER] != position or entry[_COUNT] < k:
        entry[_OWNER], entry[_SCANNED], entry[_COUNT], entry[_HORIZON] = position, start, 0, np.inf
        entry[_OLDEST] = end
    for field in range(len(row)):
        row[field] = block[field, position] + np.float32(0)  # a missing value counts as the centre
    first = max(start, int(entry[_SCANNED]))
    squared_distances(block, first, end, row, distances)
    _admit(entry, distances, first, end)
    return found


@kernel
def _expire(entry: Singles, start: int) -> None:
    room, kept, oldest = (len(entry) - _HEADER) // 2, 0, entry[_SCANNED]
    for rank in range(int(entry[_COUNT])):
        position = entry[_HEADER + room + rank]
        if position >= start:
            entry[_HEADER + kept], entry[_HEADER + room + kept] = entry[_HEADER + rank], position
            kept, oldest = kept + 1, min(oldest, position)
    entry[_COUNT], entry[_OLDEST] = kept, oldest


@kernel
def _admit(entry: Singles, distances: Singles, first: int, end: int) -> None:
    room, count, horizon = (len(entry) - _HEADER) // 2, int(entry[_COUNT]), entry[_HORIZON]
    for at in range(end - first):
        distance = distances[at]
        if distance < horizon and first + at != entry[_OWNER]:
            rank = min(count, room - 1)
            while rank > 0 and entry[_HEADER + rank - 1] > distance:
                entry[_HEADER + rank] = entry[_HEADER + rank - 1]
                entry[_HEADER + room + rank] = entry[_HEADER + room + rank - 1]
                rank -= 1
            entry[_HEADER + rank], entry[_HEADER + room + rank] = distance, first + at
            entry[_OLDEST] = min(entry[_OLDEST], first + at)
            count = min(count + 1, room)
            if count == room:
                horizon = entry[_HEADER + room - 1]
    entry[_COUNT], entry[_HORIZON], entry[_SCANNED] = count, horizon, end
