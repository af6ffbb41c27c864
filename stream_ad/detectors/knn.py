"""The distance to the k-th nearest of a key's latest events (Ramaswamy, Rastogi and Shim, 2000)."""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, WindowSettings
from stream_ad.detectors.neighbours import nearest_in_window, scratch_for
from stream_ad.features.vectors import Queries
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import block_of


class KnnSettings(WindowSettings):
    k: int = Field(10, ge=1, le=256)


class NearestNeighbours(Detector):
    """Exact, over a window that slides by one with every event."""

    Settings = KnnSettings

    def score(self, queries: Queries, models: Ints) -> Floats:
        return _kth_distances(*queries, self.settings.window, self.settings.k)


@kernel
def _kth_distances(rows: Singles, slots: Ints, ends: Ints, windows: Ints, window: int, k: int) -> Floats:
    scores = np.empty(len(rows))
    distances, scratch = np.empty(window, np.float32), scratch_for(k)
    for event in range(len(rows)):
        block = block_of(windows, slots[event])
        nearest = nearest_in_window(block, ends[event], rows[event], k, distances, scratch)
        scores[event] = math.sqrt(nearest[-1])
    return scores
