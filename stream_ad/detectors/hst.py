"""River's half-space trees (Tan, Ting and Liu, 2011): an anomaly falls where few recent events fell."""

from typing import Any

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, WindowSettings
from stream_ad.detectors.forest import empty_forest, mean_leaf_values
from stream_ad.features.vectors import Queries
from stream_ad.kernels import Floats, Ints, Singles


class HalfSpaceTreesSettings(WindowSettings):
    window: int = Field(250, ge=32, le=65_536)
    trees: int = Field(10, ge=1, le=200)
    height: int = Field(8, ge=1, le=12)


class HalfSpaceTrees(Detector):
    """River grows the trees and counts their masses. They are then kept as numbers, which can be saved."""

    Settings = HalfSpaceTreesSettings
    resolution = 0.005

    def grow(self, window: Singles, seed: int) -> Any:
        from river import anomaly  # slow to import, and most pipelines never need it

        low, high = np.quantile(window, [0.005, 0.995], axis=1).tolist()
        learner: Any = anomaly.HalfSpaceTrees(
            n_trees=self.settings.trees,
            height=self.settings.height,
            window_size=window.shape[1],
            limits={field: (low[field] - 0.5, high[field] + 0.5) for field in range(len(window))},
            seed=seed,
        )
        for row in window.T.tolist():
            learner.learn_one(dict(enumerate(row)))
        return learner

    def fit(self, window: Singles, seed: int) -> Singles:
        learner, height = self.grow(window, seed), self.settings.height
        forest, leaves = empty_forest(self.settings.trees, height), 1 << height
        for tree, root in zip(forest, learner.trees, strict=True):
            pending = [(root, 1, 0, 0.0)]
            while pending:
                node, number, depth, mass = pending.pop()
                mass += node.r_mass * 2**depth
                if depth == height or node.r_mass < learner.size_limit:
                    tree[leaves + (number << (height - depth))] = mass / (window.shape[1] * (2 * leaves - 1))
                else:
                    tree[number], tree[leaves + number] = node.feature, node.threshold
                    pending += [
                        (child, 2 * number + side, depth + 1, mass)
                        for side, child in enumerate(node.children)
                    ]
        return forest

    def score(self, queries: Queries, models: Ints) -> Floats:
        return 1 - mean_leaf_values(queries.rows, queries.slots, models)
