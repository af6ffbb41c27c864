"""Isolation forest (Liu, Ting and Zhou, 2008): random cuts set an anomaly apart sooner than the rest."""

import math

import numpy as np
from pydantic import Field

from stream_ad.detectors.base import Detector, Queries, WindowSettings
from stream_ad.detectors.forest import empty_forest, mean_leaf_values, partition
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import Blocks
from stream_ad.stats.sampling import generator, shuffle_front, uniform


class IsolationForestSettings(WindowSettings):
    trees: int = Field(100, ge=1, le=1000)
    sample: int = Field(256, ge=8, le=4096)


class IsolationForest(Detector):
    Settings = IsolationForestSettings
    resolution = 0.005

    def fit(self, window: Singles, seed: int) -> Singles:
        sample = min(self.settings.sample, window.shape[1])
        return _grow(window, self.settings.trees, sample, math.ceil(math.log2(sample)), seed)

    def score(self, queries: Queries, models: Blocks) -> Floats:
        return _powers_of_half(mean_leaf_values(queries, models))


@kernel
def _powers_of_half(exponents: Floats) -> Floats:
    # numpy's vector code may round an element differently by its place in the batch.
    for at in range(len(exponents)):
        exponents[at] = 0.5 ** exponents[at]
    return exponents


@kernel
def average_path(events: int) -> float:
    """c(n), the mean depth at which one of n events is set apart."""
    if events <= 2:
        return max(events - 1.0, 0.0)
    return 2 * (math.log(events - 1) + np.euler_gamma) - 2 * (events - 1) / events


@kernel
def _grow(window: Singles, trees: int, sample: int, depth: int, seed: int) -> Singles:
    forest, leaves = empty_forest(trees, depth), 1 << depth
    random, events, fields = generator(seed), np.arange(window.shape[1]), np.arange(len(window))
    starts, ends = np.zeros(2 * leaves, np.int64), np.zeros(2 * leaves, np.int64)
    paths = np.empty(sample + 1)
    for size in range(sample + 1):
        paths[size] = average_path(size)
    for tree in range(trees):
        shuffle_front(events, sample, random)
        for node in range(2 * leaves):
            starts[node] = ends[node] = 0
        ends[1] = sample
        for level in range(depth + 1):
            for node in range(1 << level, 2 << level):
                start, end = starts[node], ends[node]
                if start == end:
                    continue
                field, threshold = -1, np.float32(0)
                if level < depth and end - start > 1:
                    field, threshold = _draw_cut(window, events[start:end], fields, random)
                if field < 0:
                    forest[tree, leaves + (node << (depth - level))] = (level + paths[end - start]) / paths[
                        sample
                    ]
                    continue
                forest[tree, node], forest[tree, leaves + node] = field, threshold
                middle = start + partition(window[field], events[start:end], threshold)
                starts[2 * node], ends[2 * node] = start, middle
                starts[2 * node + 1], ends[2 * node + 1] = middle, end
    return forest


@kernel(allocates=False)
def _draw_cut(window: Singles, events: Ints, fields: Ints, random: Ints) -> tuple[int, np.float32]:
    """A uniform cut in a random field that varies among the events. The field is -1 when none does."""
    for tried in range(len(fields)):
        shuffle_front(fields[tried:], 1, random)
        values = window[fields[tried]]
        low = high = values[events[0]]
        for event in events:
            low, high = min(low, values[event]), max(high, values[event])
        if low < high:
            threshold = np.float32(low + uniform(random) * (high - low))
            return fields[tried], min(threshold, high) if threshold > low else high
    return -1, np.float32(0)
