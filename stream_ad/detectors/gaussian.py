"""The Mahalanobis distance under a robust covariance.

The covariance is refit a few times to the events closest to the last fit: the concentration steps of
Rousseeuw and Van Driessen (1999). It notices fields that stop moving together.
"""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.sampling import sample_of
from stream_ad.stats.scaling import is_missing

_GROUP = 64  # correlations are kept within groups of this many fields, so that cost grows linearly
_MOST_EVENTS = 1024
_STEPS = 3
_SWEEPS = 16


class GaussianSettings(WindowSettings):
    trim: float = Field(0.25, ge=0, le=0.5)
    ridge: float = Field(0.005, ge=1e-6, le=10)  # added to each variance, in units of the field's spread


class RobustGaussian(Detector):
    """The model has a row for each field: its mean, then its row of its group's precision matrix."""

    Settings = GaussianSettings

    def fit(self, window: Singles, seed: int) -> Singles:
        events = window.shape[1]
        rows = np.ascontiguousarray(window.take(sample_of(events, min(_MOST_EVENTS, events), seed), axis=1).T)
        kept = math.ceil(len(rows) * (1 - self.settings.trim))
        distances = np.square(rows, dtype=np.float64).sum(axis=1)
        for step in range(_STEPS):
            model = _estimate(rows, np.argpartition(distances, kept - 1)[:kept], self.settings.ridge)
            if step < _STEPS - 1:
                distances = _distances_under(rows, model)
        return model

    def fit_clean(self, reference: Singles, seed: int) -> Singles:
        return _estimate(
            np.ascontiguousarray(reference.T), np.arange(reference.shape[1]), self.settings.ridge
        )

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return _distances(queries, models)


@kernel
def _estimate(rows: Singles, chosen: Ints, ridge: float) -> Singles:
    fields = rows.shape[1]
    model = np.zeros((fields, 1 + min(fields, _GROUP)), np.float32)
    for first in range(0, fields, _GROUP):
        width = min(_GROUP, fields - first)
        mean, absent, centred = np.zeros(width), np.zeros(width), np.empty(width)
        resting, share = np.zeros(width), 1 / len(chosen)
        for event in chosen:
            values = rows[event, first:]
            for a in range(width):
                resting[a] += (abs(values[a]) < 1e-4) * share
                mean[a] += values[a] * share
                absent[a] += is_missing(values[a]) * share
        matrix = np.zeros((width, width))
        for event in chosen:
            for a in range(width):
                centred[a] = rows[event, first + a] - mean[a]
            for a in range(width):
                weight = centred[a] * share
                for b in range(width):
                    matrix[a, b] += weight * centred[b]
        for a in range(width):
            # Missing values sit at the centre, and trimming leaves a resting field with no variance at all.
            lost = max(absent[a], resting[a] ** 8)
            # The relative term keeps the matrix invertible when events are few or huge.
            matrix[a, a] += ridge + lost + matrix[a, a] * (1e-4 + (width / len(chosen)) ** 2)
        _invert(matrix)
        for a in range(width):
            model[first + a, 0] = mean[a]
            for b in range(width):
                model[first + a, 1 + b] = matrix[a, b]
    return model


@kernel
def _invert(matrix: Floats) -> None:
    """Gauss-Jordan in place, which needs no pivoting for a positive definite matrix."""
    size = len(matrix)
    for pivot in range(size):
        divisor, matrix[pivot, pivot] = matrix[pivot, pivot], 1.0
        for b in range(size):
            matrix[pivot, b] /= divisor
        for a in range(size):
            if a != pivot:
                factor, matrix[a, pivot] = matrix[a, pivot], 0.0
                for b in range(size):
                    matrix[a, b] -= factor * matrix[pivot, b]


@kernel(allocates=False)
def _distance(row: Singles, model: Singles, centred: Singles, product: Singles) -> float:
    means, total = model[:, 0], 0.0
    for first in range(0, len(model), _GROUP):
        width, missing = min(_GROUP, len(model) - first), False
        for a in range(width):
            missing |= is_missing(row[first + a])
            centred[a], product[a] = row[first + a] - means[first + a], 0
        # A missing field takes its likeliest value given the others, which leaves it out of the distance.
        for _ in range(_SWEEPS if missing else 0):
            for a in range(width):
                if is_missing(row[first + a]):
                    pull, precisions = 0.0, model[first + a, 1:]
                    for b in range(width):
                        pull += precisions[b] * centred[b]
                    centred[a] -= pull / precisions[a]
        for a in range(width):
            weight, precisions = centred[a], model[first + a, 1:]
            for b in range(width):
                product[b] += weight * precisions[b]
        for a in range(width):
            total += float(product[a]) * float(centred[a])
    return math.sqrt(max(total, 0.0))


@kernel
def _distances_under(rows: Singles, model: Singles) -> Floats:
    scores, scratch = np.empty(len(rows)), np.empty((2, _GROUP), np.float32)
    for event in range(len(rows)):
        scores[event] = _distance(rows[event], model, scratch[0], scratch[1])
    return scores


@kernel
def _distances(queries: Queries, models: Blocks) -> Floats:
    scores, scratch = np.empty(len(queries.rows)), np.empty((2, _GROUP), np.float32)
    for event in range(len(scores)):
        scores[event] = _distance(queries.rows[event], models[queries.slots[event]], scratch[0], scratch[1])
    return scores
