"""The distance to the dense core of a key's history.

Plain kNN is blind to anomalies that come in groups, since they become each other's neighbours.
This one samples the window, drops the most isolated share, and takes the mean distance to the nearest of
the rest. A clean reference has no such groups, and is used whole.

No field with a heavy tail may drown the others. So far values count by their logarithm, and a field is
shrunk if the core's own values reach far.
"""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.neighbours import kth_distances, mean_distances
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.sampling import sample_of

_PIVOTS = 64  # isolation is the distance within which a quarter of this many sampled events lie
_FAR, _REACH = 4.0, 3.0  # spreads
_CLEAN_WINDOWS = 8


class CoreSettings(WindowSettings):
    k: int = Field(3, ge=1, le=256)
    sample: int = Field(320, ge=16, le=65_536)
    trim: float = Field(0.15, ge=0, le=0.5)


class CoreDistance(Detector):
    """The model has a column for each event of the core, and a last one with each field's factor."""

    Settings = CoreSettings

    @property
    def clean_window(self) -> int:
        return int(_CLEAN_WINDOWS * self.settings.window)

    def fit(self, window: Singles, seed: int) -> Singles:
        events = window.shape[1]
        # A short window belongs to one of many keys, where a full copy of it would cost too much memory.
        size = min(self.settings.sample, events, max(56, events // 2))
        sample = window.take(sample_of(events, size, seed), axis=1)
        pivots = min(_PIVOTS, size)
        isolation = kth_distances(Queries.against(sample.T, sample[:, :pivots]), pivots, pivots // 4 + 1)
        kept = np.argsort(isolation, kind="stable")[: math.ceil(size * (1 - self.settings.trim))]
        return model_of(sample.take(kept, axis=1), _REACH)

    def fit_clean(self, reference: Singles, seed: int) -> Singles:
        return model_of(reference, _REACH)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        rows, sizes = (
            _as_in_models(queries.rows, queries.slots, models),
            models.sizes(queries.slots, axis=1) - 1,
        )
        widest = int(sizes.max(initial=1))
        return mean_distances(Queries(rows, queries.slots, sizes, models), widest, self.settings.k)


@kernel
def model_of(events: Singles, reach: float) -> Singles:
    model = np.empty((len(events), events.shape[1] + 1), np.float32)
    for field, values in enumerate(events):
        farthest = reach
        for value in values:
            farthest = max(farthest, abs(value))
        model[field, -1] = factor = np.float32(
            reach / _compressed(np.float32(farthest)) if farthest > reach else 1
        )
        for at, value in enumerate(values):
            model[field, at] = factor * _compressed(value)
    return model


@kernel
def _as_in_models(rows: Singles, slots: Ints, models: Blocks) -> Singles:
    changed = np.empty_like(rows)
    for event, row in enumerate(rows):
        model = models[slots[event]]
        for field, value in enumerate(row):
            changed[event, field] = _compressed(value) * (model[field, -1] if field < len(model) else 1)
    return changed


@kernel(allocates=False)
def _compressed(value: np.float32) -> np.float32:
    if abs(value) <= _FAR:
        return value
    return np.float32(math.copysign(_FAR * (1 + math.log(abs(value) / _FAR)), value))
