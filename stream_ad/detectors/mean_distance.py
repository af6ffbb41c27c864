"""The mean distance to the k nearest of a key's latest embeddings."""

import math

import numpy as np

from stream_ad.detectors.base import Detector, Queries
from stream_ad.detectors.neighbours import nearest_in_window, scratch_for
from stream_ad.kernels import Floats, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.calibration import odds


class MeanDistance(Detector):
    """Scores (1 - s) / s, where s is the cosine similarity of unit vectors that lie that far apart.

    On text the mean ranks better than the k-th distance alone.
    """

    resolution = 0.005

    def score(self, queries: Queries, models: Blocks) -> Floats:
        distances = _mean_distances(queries, self.settings.window, self.settings.k)
        return odds(distances * distances, ceiling=2)


@kernel
def _mean_distances(queries: Queries, window: int, k: int) -> Floats:
    scores = np.zeros(len(queries.rows))
    distances, scratch = np.empty(window, np.float32), scratch_for(k)
    for event in range(len(queries.rows)):
        block = queries.windows[queries.slots[event]]
        nearest = nearest_in_window(block, queries.ends[event], queries.rows[event], k, distances, scratch)
        for squared in nearest:
            scores[event] += math.sqrt(squared) / len(nearest)
    return scores
