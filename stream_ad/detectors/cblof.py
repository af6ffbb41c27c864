"""Cluster-based local outlier factor (He, Xu and Deng, 2003), without its weighting by cluster size.

The score is the distance to the nearest large cluster, so a small cluster of anomalies does not hide them.
"""

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.neighbours import kth_distances_to_models, squared_distances
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.sampling import generator, uniform

_ROUNDS = 16


class CblofSettings(WindowSettings):
    clusters: int = Field(8, ge=1, le=256)
    # By falling size, clusters are large until they hold this share, or the next is this many times smaller.
    coverage: float = Field(0.9, gt=0, le=1)
    drop: float = Field(5, gt=1)


class ClusterDistance(Detector):
    Settings = CblofSettings

    def fit(self, window: Singles, seed: int) -> Singles:
        centres, sizes = _k_means(window, self.settings.clusters, seed)
        order = np.argsort(-sizes, kind="stable")
        sizes = sizes[order]
        last = np.cumsum(sizes) >= self.settings.coverage * window.shape[1]
        last[:-1] |= sizes[:-1] >= self.settings.drop * sizes[1:]
        return np.ascontiguousarray(centres[order[: last.argmax() + 1]].T)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return kth_distances_to_models(queries, models, self.settings.clusters, 1)


@kernel
def _k_means(window: Singles, clusters: int, seed: int) -> tuple[Singles, Ints]:
    """Lloyd's rounds from a k-means++ start. Returns a row for each centre, and its number of events."""
    fields, events = window.shape
    centres, sizes = np.empty((clusters, fields), np.float32), np.zeros(clusters, np.int64)
    distances, nearest = np.empty(events, np.float32), np.empty(events, np.float32)
    members, random = np.zeros(events, np.uint32), generator(seed)
    for turn in range(_ROUNDS):
        for event in range(events):
            nearest[event] = 1e38 / events
        for cluster in range(clusters):
            if turn == 0:
                drawn = _draw(nearest, uniform(random))
                for field in range(fields):
                    centres[cluster, field] = window[field, drawn] + np.float32(0)
            squared_distances(window, 0, events, centres[cluster], distances)
            for event in range(events):
                members[event] = cluster if distances[event] < nearest[event] else members[event]
                nearest[event] = min(distances[event], nearest[event])
        sums, sizes = np.zeros((clusters, fields)), np.zeros(clusters, np.int64)
        for event in range(events):
            sizes[members[event]] += 1
            for field in range(fields):
                sums[members[event], field] += window[field, event]
        for cluster in range(clusters):
            for field in range(fields if sizes[cluster] else 0):
                centres[cluster, field] = sums[cluster, field] / sizes[cluster]
    return centres, sizes


@kernel
def _draw(weights: Singles, chance: float) -> int:
    total = 0.0
    for weight in weights:
        total += weight
    left = chance * total
    for at in range(len(weights)):
        left -= weights[at]
        if left < 0:
            return at
    return 0
