"""The distance to the dense core of a key's history.

Plain kNN is blind to anomalies that come in groups, since they become each other's neighbours.
This one samples the window, drops the most isolated share, and measures to what is left.
"""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.neighbours import kth_distances, kth_distances_to_models
from stream_ad.kernels import Floats, Singles
from stream_ad.state.stores import Blocks
from stream_ad.stats.sampling import sample_of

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
        sample = window.take(sample_of(events, size, seed), axis=1)
        pivots = min(_PIVOTS, size)
        isolation = kth_distances(Queries.against(sample.T, sample[:, :pivots]), pivots, pivots // 4 + 1)
        kept = np.argsort(isolation, kind="stable")[: math.ceil(size * (1 - self.settings.trim))]
        return sample.take(kept, axis=1)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return kth_distances_to_models(queries, models, self.settings.sample, self.settings.k)
