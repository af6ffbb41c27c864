"""The distance to the dense core of a key's history.

Plain kNN is blind to anomalies that come in groups, since they become each other's neighbours.
This one samples the window, drops the most isolated share, and measures to what is left.
"""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, WindowSettings
from stream_ad.detectors.neighbours import kth_smallest, scratch_for, squared_distances
from stream_ad.detectors.sampling import generator, shuffle_front
from stream_ad.features.vectors import Queries
from stream_ad.kernels import Floats, Ints, Singles, kernel, plain
from stream_ad.state.stores import block_of

_PIVOTS = 64  # isolation is the distance within which a quarter of this many sampled events lie


class CoreSettings(WindowSettings):
    k: int = Field(3, ge=1, le=256)
    sample: int = Field(320, ge=16, le=65_536)
    trim: float = Field(0.15, ge=0, le=0.5)


class CoreDistance(Detector):
    Settings = CoreSettings

    def fit(self, window: Singles, seed: int) -> Singles:
        events = window.shape[1]
        # A short window belongs to one of many keys, where a full copy of it would cost too much memory.
        size = min(self.settings.sample, events, max(56, events // 2))
        sample, isolation = _isolation_of_sample(window, size, seed)
        kept = np.argsort(isolation, kind="stable")[: math.ceil(size * (1 - self.settings.trim))]
        return sample.take(kept, axis=1)

    def score(self, queries: Queries, models: Ints) -> Floats:
        return _core_distances(queries.rows, queries.slots, models, self.settings.sample, self.settings.k)


@kernel
def _isolation_of_sample(window: Singles, size: int, seed: int) -> tuple[Singles, Floats]:
    fields = len(window)
    order = np.arange(window.shape[1])
    shuffle_front(order, size, generator(seed))
    sample = np.empty((fields, size), np.float32)
    for field in range(fields):
        for at in range(size):
            sample[field, at] = window[field, order[at]]

    pivots = min(_PIVOTS, size)
    row, distances = np.empty(fields, np.float32), np.empty(pivots, np.float32)
    scratch = scratch_for(pivots)
    isolation = np.empty(size)
    for at in range(size):
        for field in range(fields):
            row[field] = sample[field, at]
        squared_distances(sample, plain(0), pivots, row, distances)
        isolation[at] = kth_smallest(distances, pivots, pivots // 4 + 1, scratch)
    return sample, isolation


@kernel
def _core_distances(rows: Singles, slots: Ints, models: Ints, largest: int, k: int) -> Floats:
    scores = np.empty(len(rows))
    distances, scratch = np.empty(largest, np.float32), scratch_for(k)
    for event in range(len(rows)):
        core = block_of(models, slots[event])
        squared_distances(core, plain(0), core.shape[1], rows[event], distances)
        scores[event] = math.sqrt(kth_smallest(distances, core.shape[1], k, scratch))
    return scores
