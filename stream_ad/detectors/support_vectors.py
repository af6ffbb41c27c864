"""The smallest sphere that holds most events in a kernel's feature space (Tax and Duin, 2004).

Its dual is to minimise a'Ka - sum(a_i K_ii), with each a_i between 0 and 1 / (nu n) and their sum 1.
It is solved two weights at a time, choosing each pair as Fan, Chen and Lin (2005) do.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.detectors.base import Queries
from stream_ad.detectors.neighbours import squared_distances
from stream_ad.kernels import Floats, Singles, kernel
from stream_ad.state.stores import Blocks

_TOLERANCE = 1e-3  # as libsvm's, whose weights are nu n times ours


class Kernel(NamedTuple):
    """exp(-gamma |x - y|^2) when `degree` is 0, and otherwise (gamma x.y + shift)^degree."""

    gamma: float
    shift: float
    degree: int


class _Sphere(NamedTuple):
    """A model's parts. Its array has them one below the other, with a column for each support vector."""

    vectors: Singles
    weights: Singles
    offset: np.float32
    gamma: np.float32


def enclose(window: Singles, nu: float, shape: Kernel) -> Singles:
    """The model of the smallest sphere that leaves out about `nu` of the window."""
    weights, level = _solve(window, nu, shape)
    support = weights > 0
    constants = np.full((support.sum(), 2), [level + 0.5, shape.gamma]).T
    return np.vstack([window.compress(support, axis=1), weights[support], constants], dtype=np.float32)


@kernel
def _parts(model: Singles) -> _Sphere:
    return _Sphere(model[:-3], model[-3], model[-2, 0], model[-1, 0])


@kernel
def margins(queries: Queries, models: Blocks, shift: float, degree: int, window: int) -> Floats:
    """Half of each row's squared distance from the centre, less half the squared radius."""
    scores, alike, distances = np.empty(len(queries.rows)), np.empty(window), np.empty(window, np.float32)
    for event in range(len(scores)):
        sphere, inside = _parts(models[queries.slots[event]]), 0.0
        shape = Kernel(np.float64(sphere.gamma), shift, degree)
        row = queries.rows[event, : len(sphere.vectors)]
        _similarities(sphere.vectors, row, shape, distances, alike)
        for vector in range(len(sphere.weights)):
            inside += sphere.weights[vector] * alike[vector]
        scores[event] = sphere.offset - inside + (_own_similarity(row, shape) - 1) / 2
    return scores


@kernel(allocates=False)
def _own_similarity(row: Singles, shape: Kernel) -> float:
    square = 0.0
    for value in row:
        square += np.float64(value) * np.float64(value)
    return (shape.gamma * square + shape.shift) ** shape.degree


@kernel(allocates=False)
def _similarities(vectors: Singles, row: Singles, shape: Kernel, distances: Singles, out: Floats) -> None:
    """Of the row with each column. `distances` is working memory."""
    count = vectors.shape[1]
    if shape.degree == 0:
        squared_distances(vectors, 0, count, row, distances)
        for at in range(count):
            out[at] = _decay(np.float32(shape.gamma) * distances[at])
        return
    for at in range(count):
        out[at] = shape.shift
    for field in range(len(vectors)):
        value = shape.gamma * row[field]
        for at in range(count):
            out[at] += value * vectors[field, at]
    for at in range(count if shape.degree > 1 else 0):
        out[at] **= shape.degree


@kernel(allocates=False)
def _decay(exponent: np.float32) -> np.float32:
    """exp(-exponent) to float32's precision, in a form that vectorises."""
    halvings = min(exponent, np.float32(80)) * np.float32(1 / math.log(2))
    whole = np.int32(halvings + np.float32(0.5))
    x = (np.float32(whole) - halvings) * np.float32(math.log(2))
    series = np.float32(1 / 24) + x * (np.float32(1 / 120) + x * np.float32(1 / 720))
    series = np.float32(1) + x * (
        np.float32(1) + x * (np.float32(0.5) + x * (np.float32(1 / 6) + x * series))
    )
    return series * np.int32((127 - whole) << 23).view(np.float32)


@kernel
def _solve(window: Singles, nu: float, shape: Kernel) -> tuple[Floats, float]:
    """The weights, and the slope sum(a_i k(x_i, x)) - k(x, x) / 2 that events on the surface have."""
    fields, count = window.shape
    rows, distances = np.empty((count, fields), np.float32), np.empty(count, np.float32)
    weights, diagonal, slopes = np.zeros(count), np.empty(count), np.empty(count)
    first, second = np.empty(count), np.empty(count)
    most, typical = min(1 / (nu * count), 1.0), 0.0
    for event in range(count):
        for field in range(fields):
            rows[event, field] = window[field, event] + np.float32(0)  # a missing value is the centre
        diagonal[event] = _own_similarity(rows[event], shape)
        slopes[event] = -diagonal[event] / 2
        typical += math.log1p(diagonal[event]) / count
    for event in range(min(math.ceil(1 / most), count)):
        weights[event] = max(min(most, 1 - event * most), 0.0)
        _similarities(window, rows[event], shape, distances, first)
        for at in range(count):
            slopes[at] += weights[event] * first[at]

    tolerance, low, high = _TOLERANCE * most * math.expm1(typical), 0.0, 0.0
    for _ in range(4 * count + 1000):
        gainer, low, high = 0, np.inf, -np.inf
        for at in range(count):
            if slopes[at] < low and weights[at] < most:
                gainer, low = at, slopes[at]
        _similarities(window, rows[gainer], shape, distances, first)
        giver, best, step = 0, 0.0, 0.0
        for at in range(count):
            if weights[at] > 0:
                high, gap = max(high, slopes[at]), slopes[at] - low
                curvature = max(diagonal[gainer] + diagonal[at] - 2 * first[at], 1e-12)
                if gap > 0 and gap * gap > best * curvature:
                    giver, best, step = at, gap * gap / curvature, gap / curvature
        if high - low <= tolerance:
            break
        _similarities(window, rows[giver], shape, distances, second)
        step = min(step, weights[giver], most - weights[gainer])
        weights[gainer] = most if step == most - weights[gainer] else weights[gainer] + step
        weights[giver] -= step
        for at in range(count):
            slopes[at] += step * (first[at] - second[at])
    return weights, (high + (low if low < np.inf else high)) / 2
