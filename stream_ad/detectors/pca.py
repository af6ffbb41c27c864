"""The distance from the window's leading principal components: what they cannot rebuild of an event."""

import math
from functools import cache

import numpy as np
from pydantic import Field
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.kernels import Floats, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.scaling import is_missing

_SWEEPS = 24

_libraries = cache(ThreadpoolController)


class PcaSettings(WindowSettings):
    variance: float = Field(0.7, gt=0, lt=1)  # the share that the kept components explain
    components: int | None = Field(None, ge=0, le=1024)  # in place of `variance`
    trim: float = Field(0.1, ge=0, le=0.5)  # the share furthest from the centre, which is left out


class Residual(Detector):
    """The model is the mean, then a row for each component. At least one direction is always left over."""

    Settings = PcaSettings

    def fit(self, window: Singles, seed: int) -> Singles:
        rows = window.T.astype(np.float64)
        nearest = np.argsort(np.square(rows).sum(axis=1), kind="stable")
        rows = rows[nearest[: math.ceil(len(rows) * (1 - self.settings.trim))]]
        mean = rows.mean(axis=0)
        rows -= mean
        with _libraries().limit(limits=1):  # or the result would depend on the worker's number of cores
            variances, directions = np.linalg.eigh(rows.T @ rows)
        explained, kept = np.cumsum(variances[::-1]), self.settings.components
        if kept is None:
            kept = int((explained < self.settings.variance * explained[-1]).sum()) + 1
        varying = int((variances > 1e-9 * max(explained[-1], 1)).sum())
        return np.vstack([mean, directions.T[::-1][: min(kept, len(mean) - 1, varying)]], dtype=np.float32)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return _residuals(queries, models)


@kernel
def _residuals(queries: Queries, models: Blocks) -> Floats:
    rows = queries.rows
    scores, centred, rest = np.zeros(len(rows)), np.empty(rows.shape[1]), np.empty(rows.shape[1])
    for event in range(len(rows)):
        model, missing = models[queries.slots[event]], False
        mean, components = model[0], model[1:]
        fields = model.shape[1]
        for field in range(fields):
            missing |= is_missing(rows[event, field])
            centred[field] = 0 if is_missing(rows[event, field]) else rows[event, field] - mean[field]
        # A missing field moves to where the components put it, which leaves it out of the distance.
        for _ in range(_SWEEPS if missing else 1):
            for field in range(fields):
                rest[field] = centred[field]
            for component in range(len(components)):
                along = 0.0
                for field in range(fields):
                    along += components[component, field] * centred[field]
                for field in range(fields):
                    rest[field] -= along * components[component, field]
            for field in range(fields):
                centred[field] -= rest[field] if is_missing(rows[event, field]) else 0
        for field in range(fields):
            scores[event] += rest[field] ** 2
        scores[event] = math.sqrt(scores[event])
    return scores
