"""Three classifiers. scikit-learn fits them, and kernels score from their arrays, one event at a time."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ad.kernels import Flags, Floats, Ints, kernel

_TREES, _MAX_LEAVES = 64, 2048
_HIDDEN, _UPDATES, _BATCH = 32, 3000, 128


_NODE = np.dtype([("column", np.int64), ("left", np.int64), ("right", np.int64), ("value", np.float64)])


class Estimator(NamedTuple):
    fit: Callable[[Floats, Flags], tuple[Any, ...]]  # gives the arrays that a model folder stores, in order
    load: Callable[..., Any]  # from those arrays to the kernel's parameters
    margins: Callable[[Any, Floats], Floats]  # of parameters and rows; higher is more like the target
    max_rows: int  # of either side


class _RandomForest(NamedTuple):
    roots: Ints
    # Of _NODE. `value` is a split's threshold. A leaf has a negative `column`, and the target's share there.
    nodes: NDArray[np.void]


class _Mlp(NamedTuple):
    hidden_weights: Floats  # [columns, units]
    hidden_biases: Floats
    output_weights: Floats
    output_bias: float


class _RbfSvm(NamedTuple):
    support_vectors: Floats  # [columns, vectors]
    coefficients: Floats
    gamma: float
    bias: float


def _fit_forest(rows: Floats, target: Flags) -> tuple[Any, ...]:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(_TREES, max_leaf_nodes=_MAX_LEAVES, random_state=0).fit(rows, target)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    links = [
        np.column_stack([tree.feature, tree.children_left + root, tree.children_right + root])
        for tree, root in zip(trees, roots, strict=True)
    ]
    values = [np.where(tree.feature < 0, tree.value[:, 0, 1], tree.threshold) for tree in trees]
    return roots, np.vstack(links), np.concatenate(values)


def _load_forest(roots: Ints, links: Ints, values: Floats) -> _RandomForest:
    nodes = np.empty(len(values), _NODE)
    nodes["column"], nodes["left"], nodes["right"] = links.T
    nodes["value"] = values
    return _RandomForest(roots, nodes)


@kernel
def _forest_margins(forest: _RandomForest, rows: Floats) -> Floats:
    nodes, votes = forest.nodes, np.zeros(len(rows))
    for root in forest.roots:
        for event in range(len(rows)):
            node = nodes[root]
            while node.column >= 0:
                node = nodes[node.left if rows[event, node.column] <= node.value else node.right]
            votes[event] += node.value
    for event in range(len(rows)):
        votes[event] = math.log((votes[event] + 0.5) / (len(forest.roots) - votes[event] + 0.5))
    return votes


def _fit_network(rows: Floats, target: Flags) -> tuple[Any, ...]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    batch = min(_BATCH, len(rows))
    epochs = min(math.ceil(_UPDATES * batch / len(rows)), 500)
    network = MLPClassifier(
        (_HIDDEN,), alpha=1e-2, batch_size=batch, learning_rate_init=5e-3, max_iter=epochs, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it stops early on purpose
        network.fit(rows, target)
    (inner, outer), (biases, bias) = network.coefs_, network.intercepts_
    return inner, biases, outer[:, 0].copy(), float(bias[0])


@kernel
def _network_margins(mlp: _Mlp, rows: Floats) -> Floats:
    margins, hidden = np.full(len(rows), mlp.output_bias), np.empty(len(mlp.hidden_biases))
    for event in range(len(rows)):
        for unit in range(len(hidden)):
            hidden[unit] = mlp.hidden_biases[unit]
        for column in range(len(mlp.hidden_weights)):
            for unit in range(len(hidden)):
                hidden[unit] += rows[event, column] * mlp.hidden_weights[column, unit]
        for unit in range(len(hidden)):
            margins[event] += max(hidden[unit], 0.0) * mlp.output_weights[unit]
    return margins


def _fit_svm(rows: Floats, target: Flags) -> tuple[Any, ...]:
    from sklearn.svm import SVC

    gamma = 1 / max(float(rows.var(axis=0).sum()), 1e-9)
    svm = SVC(C=10, gamma=gamma).fit(rows, target)
    return svm.support_vectors_.T.copy(), svm.dual_coef_[0].copy(), gamma, float(svm.intercept_[0])


@kernel
def _svm_margins(svm: _RbfSvm, rows: Floats) -> Floats:
    margins, distances = np.full(len(rows), svm.bias), np.empty(len(svm.coefficients))
    for event in range(len(rows)):
        distances[:] = 0
        for column in range(len(svm.support_vectors)):
            for at in range(len(distances)):
                distances[at] += (svm.support_vectors[column, at] - rows[event, column]) ** 2
        for at in range(len(distances)):
            margins[event] += svm.coefficients[at] * math.exp(-svm.gamma * distances[at])
    return margins


ESTIMATORS = {
    "forest": Estimator(_fit_forest, _load_forest, _forest_margins, 30_000),
    "network": Estimator(_fit_network, _Mlp, _network_margins, 30_000),
    "svm": Estimator(_fit_svm, _RbfSvm, _svm_margins, 4_000),
}
