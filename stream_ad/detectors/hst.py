"""Half-space trees (Tan, Ting and Liu, 2011): an anomaly falls where few recent events fell.

For the same seed and limits, the trees and their scores are River's.
"""

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.forest import empty_forest, mean_leaf_values, partition
from stream_ad.kernels import Floats, Singles, kernel
from stream_ad.state.stores import Blocks

_PADDING = 0.15  # no cut comes nearer to the end of a range
_SPARSE = 0.1  # a walk ends at a node with less than this share of the window

# A node's span of the events, its place in the draws, and the mass of the walk to it, or -1 once that ends.
_NODE = np.dtype([("start", np.int64), ("end", np.int64), ("draw", np.int64), ("mass", np.float64)])


class HalfSpaceTreesSettings(WindowSettings):
    window: int = Field(250, ge=32, le=65_536)
    trees: int = Field(10, ge=1, le=200)
    height: int = Field(8, ge=1, le=12)


class HalfSpaceTrees(Detector):
    Settings = HalfSpaceTreesSettings
    resolution = 0.005

    def fit(self, window: Singles, seed: int) -> Singles:
        shape = self.settings.trees, (1 << self.settings.height) - 1, 2
        draws = np.random.RandomState([seed % 2**32]).random_sample(shape)  # as random.Random(seed) gives
        return _grow(window, limits_of(window), draws, self.settings.height)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return 1 - mean_leaf_values(queries, models)


def limits_of(window: Singles) -> Floats:
    """A row of lows and a row of highs."""
    limits: Floats = np.quantile(window, [0.005, 0.995], axis=1) + np.array([[-0.5], [0.5]])
    return limits


@kernel
def _grow(window: Singles, limits: Floats, draws: Floats, height: int) -> Singles:
    """`draws` has two numbers for each node, depth first. Only the nodes that a walk can reach are grown."""
    (fields, size), leaves = window.shape, 1 << height
    forest, events = empty_forest(len(draws), height), np.arange(size)
    nodes = np.zeros(2 * leaves, _NODE)
    box, cuts = np.empty((2, fields)), np.empty(leaves)
    for tree in range(len(draws)):
        nodes[1].end = size
        for depth in range(height + 1):
            for node in range(1 << depth, 2 << depth):
                start, end, draw = nodes[node].start, nodes[node].end, nodes[node].draw
                if depth and nodes[node // 2].mass < 0:
                    nodes[node].mass = -1
                    continue
                nodes[node].mass = nodes[node // 2].mass + ((end - start) << depth)
                if depth == height or end - start < _SPARSE * size:
                    forest[tree, leaves + (node << (height - depth))] = (
                        nodes[node].mass / size / (2 * leaves - 1)
                    )
                    nodes[node].mass = -1
                    continue
                for field in range(fields):
                    box[0, field], box[1, field] = limits[0, field], limits[1, field]
                for up in range(depth, 0, -1):
                    box[1 - (node >> (up - 1) & 1), int(forest[tree, node >> up])] = cuts[node >> up]
                field, cuts[node] = _draw_cut(box, draws[tree, draw, 0], draws[tree, draw, 1])
                forest[tree, node], forest[tree, leaves + node] = field, cuts[node]
                middle = start + partition(window[field], events[start:end], np.float32(cuts[node]))
                left, right = nodes[2 * node], nodes[2 * node + 1]
                left.start, left.end, left.draw = start, middle, draw + 1
                right.start, right.end, right.draw = middle, end, draw + (leaves >> (depth + 1))
    return forest


@kernel
def _draw_cut(box: Floats, which: float, where: float) -> tuple[int, float]:
    """In a field that is drawn by the length of its range."""
    total = 0.0
    for field in range(box.shape[1]):
        total += box[1, field] - box[0, field]
    field, passed = 0, box[1, 0] - box[0, 0]
    while passed <= which * total and field + 1 < box.shape[1]:
        field += 1
        passed += box[1, field] - box[0, field]
    return field, box[0, field] + (box[1, field] - box[0, field]) * (_PADDING + (1 - 2 * _PADDING) * where)
