"""One-class SVM with an RBF kernel (Schölkopf et al., 2001). scikit-learn solves it at each refit."""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, WindowSettings
from stream_ad.detectors.neighbours import squared_distances
from stream_ad.features.vectors import Queries
from stream_ad.kernels import Floats, Ints, Singles, kernel, plain
from stream_ad.state.stores import block_of

_WEIGHTS, _OFFSET, _GAMMA = -3, -2, -1  # the model's last rows, below the support vectors


class OneClassSvmSettings(WindowSettings):
    window: int = Field(2048, ge=32, le=16_384)
    nu: float = Field(0.1, gt=0, lt=1)
    gamma: float | None = Field(None, gt=0)  # by default 1 / fields


class OneClassSvm(Detector):
    """The score is rho - sum(alpha * kernel), with the alphas summing to 1: positive outside the boundary."""

    Settings = OneClassSvmSettings
    resolution = 0.001

    def fit(self, window: Singles, seed: int) -> Singles:
        from sklearn.svm import OneClassSVM  # slow to import, and most pipelines never need it

        gamma = self.settings.gamma or 1 / len(window)
        # The solver expands squared distances into products, which huge values would swamp.
        solved = OneClassSVM(nu=self.settings.nu, gamma=gamma).fit(window.T.clip(-1e5, 1e5))
        weights = solved.dual_coef_[0]
        model = np.empty((len(window) + 3, len(weights)), np.float32)
        model[:_WEIGHTS] = solved.support_vectors_.T
        model[_WEIGHTS] = weights / weights.sum()
        model[_OFFSET] = solved.offset_[0] / weights.sum()
        model[_GAMMA] = gamma
        return model

    def score(self, queries: Queries, models: Ints) -> Floats:
        return _margins(queries.rows, queries.slots, models, self.settings.window)


@kernel
def _margins(rows: Singles, slots: Ints, models: Ints, window: int) -> Floats:
    scores, distances = np.empty(len(rows)), np.empty(window, np.float32)
    for event in range(len(rows)):
        model = block_of(models, slots[event])
        squared_distances(model[:_WEIGHTS], plain(0), model.shape[1], rows[event], distances)
        weights, gamma, inside = model[_WEIGHTS], model[_GAMMA, 0], 0.0
        for vector in range(model.shape[1]):
            inside += weights[vector] * math.exp(-gamma * distances[vector])
        scores[event] = model[_OFFSET, 0] - inside
    return scores
