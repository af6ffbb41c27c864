"""What a network makes of a picture."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_ad.kernels import Floats, Singles

Patches = NDArray[np.int8]  # a row for each; only its direction counts

_MOST_PATCHES = 512
_NO_PATCHES, _NO_BOXES = np.zeros((0, 0), np.int8), np.zeros((0, 4), np.int32)


class Look(NamedTuple):
    vector: Singles  # of the whole picture
    patches: Patches = _NO_PATCHES  # the most distinct first
    boxes: NDArray[np.int32] = _NO_BOXES  # of each patch, in the picture's own pixels
    score: float = np.nan  # the network's own, when it gives one


def in_bytes(vectors: Singles) -> Patches:
    """A quarter of the memory. Products of such rows are exact in float32, whatever BLAS does."""
    largest = np.abs(vectors).max(axis=1, keepdims=True).clip(min=1e-12)
    patches: Patches = np.rint(vectors * (127 / largest)).astype(np.int8)
    return patches


def similarities(some: Patches, others: Patches) -> Singles:
    """The cosine of each row of `some` with each of `others`."""
    left, right = some.astype(np.float32), others.astype(np.float32)
    cosines: Singles = left @ right.T
    for rows, shape in ((left, (-1, 1)), (right, (1, -1))):
        cosines /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(min=1).reshape(shape)
    return cosines


def most_distinct(patches: Patches) -> list[int]:
    """Positions, each of the patch least like those before it.

    So a few stand for the picture, and a lone defect or screw is among them however large the picture is.
    """
    cosines = similarities(patches, patches)
    order = [int(cosines.sum(axis=1).argmax())]
    nearest = cosines[order[0]].copy()
    for _ in range(min(_MOST_PATCHES, len(patches)) - 1):
        nearest[order[-1]] = np.inf
        order.append(int(nearest.argmin()))
        np.maximum(nearest, cosines[order[-1]], out=nearest)
    return order


def patch_distances(patches: Patches, kept: Patches, k: int) -> Floats:
    """Each patch's mean cosine distance to its best match in the k pictures that match it best.

    `kept` is [pictures, patches, numbers]. With k above 1, a defect that was learned hides no other.
    """
    step = max(1, 4096 // kept.shape[1])  # pictures at once, to stay in the cache
    best = [
        similarities(some.reshape(-1, some.shape[2]), patches)
        .reshape(len(some), -1, len(patches))
        .max(axis=1)
        for some in np.split(kept, range(step, len(kept), step))
    ]
    distances: Floats = 1 - np.sort(np.concatenate(best), axis=0)[-k:].mean(axis=0, dtype=np.float64)
    return distances.clip(min=0)
