"""Forests of complete binary trees in one array, and the walk through them."""

import numpy as np

from stream_ad.detectors.base import Queries
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stores import Blocks

_TREES_AT_ONCE = 16


@kernel
def empty_forest(trees: int, depth: int) -> Singles:
    """A row for each tree: the field of each node, the threshold of each node, then each leaf's value.

    Nodes count from 1, and n has the children 2n (below the threshold) and 2n + 1. A node that
    is left as it is sends everything to its first child.
    """
    leaves = 1 << depth
    forest = np.zeros((trees, 3 * leaves), np.float32)
    for tree in range(trees):
        for node in range(leaves):
            forest[tree, leaves + node] = np.inf
    return forest


@kernel
def mean_leaf_values(queries: Queries, models: Blocks) -> Floats:
    rows, slots = queries.rows, queries.slots
    means, nodes = np.empty(len(rows)), np.empty(_TREES_AT_ONCE, np.uint64)
    for event in range(len(rows)):
        forest, row, total = models[slots[event]], rows[event], 0.0
        leaves = np.uint64(forest.shape[1] // 3)
        for first in range(0, len(forest), _TREES_AT_ONCE):
            # Several trees at once, so that one's loads overlap another's.
            trees = forest[first : first + _TREES_AT_ONCE]
            for tree in range(len(trees)):
                nodes[tree] = 1
            while nodes[0] < leaves:
                for tree in range(len(trees)):
                    node = nodes[tree]
                    above = row[np.uint32(trees[tree, node])] >= trees[tree, leaves + node]
                    nodes[tree] = node + node + np.uint64(above)
            for tree in range(len(trees)):
                total += trees[tree, leaves + nodes[tree]]
        means[event] = total / len(forest)
    return means


@kernel(allocates=False)
def partition(values: Singles, events: Ints, threshold: np.float32) -> int:
    """Moves the events that are below the threshold to the front, and returns how many they are."""
    below = 0
    for at in range(len(events)):
        event = events[at]
        events[at], events[below] = events[below], event
        below += values[event] < threshold
    return below
