"""An image's features, and the memory bank of earlier ones that it is compared with.

The vector of the whole goes to the ordinary detectors. Patches are matched as in PatchCore: a greedy coreset
of each image's patches is kept, and a new patch scores its distance to the nearest of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_ad.detectors.base import Detector, Queries
from stream_ad.kernels import Floats, Singles
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.state.stores import Blocks, Rows, Store
from stream_ad.stats.calibration import odds

Item = TypeVar("Item")
Patches = NDArray[np.int8]  # a row for each; only its direction counts

MIN_IMAGES = 32  # to compare with
_BEST_IMAGES = 2
_MAX_PATCHES = 512
_NO_PATCHES, _NO_RANKS = np.zeros((0, 0), np.int8), np.zeros((0, 0), np.int16)
_NO_THUMBNAIL = np.zeros((0, 0, 3), np.uint8)


class ImageFeatures(NamedTuple):
    vector: Singles  # of the whole image
    patches: Patches = _NO_PATCHES  # the most distinct first
    ranks: NDArray[np.int16] = _NO_RANKS  # a grid over the image: each patch's row in `patches`, or -1
    thumbnail: NDArray[np.uint8] = _NO_THUMBNAIL  # square
    box: tuple[int, int, int, int] = (0, 0, 0, 0)  # what those two cover, in the image's own pixels
    score: float = np.nan  # the network's own, when it gives one


def quantize(vectors: Singles) -> Patches:
    """A quarter of the memory. Products of such rows are exact in float32, whatever BLAS does."""
    largest = np.abs(vectors).max(axis=1, keepdims=True).clip(min=1e-12)
    patches: Patches = np.rint(vectors * (127 / largest)).astype(np.int8)
    return patches


def cosine_similarities(some: Patches, others: Patches) -> Singles:
    """The cosine of each row of `some` with each of `others`."""
    left, right = some.astype(np.float32), others.astype(np.float32)
    cosines: Singles = left @ right.T
    for rows, shape in ((left, (-1, 1)), (right, (1, -1))):
        cosines /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(min=1).reshape(shape)
    return cosines


def greedy_coreset(patches: Patches) -> list[int]:
    """Positions, each of the patch least like those before it.

    So a few stand for the image, and a lone defect or screw is among them however large the image is.
    """
    cosines = cosine_similarities(patches, patches)
    order = [int(cosines.sum(axis=1).argmax())]
    nearest = cosines[order[0]].copy()
    for _ in range(min(_MAX_PATCHES, len(patches)) - 1):
        nearest[order[-1]] = np.inf
        order.append(int(nearest.argmin()))
        np.maximum(nearest, cosines[order[-1]], out=nearest)
    return order


def patch_distances(patches: Patches, kept: Patches, k: int) -> Floats:
    """Each patch's mean cosine distance to its best match in the k images that match it best.

    `kept` is [images, patches, numbers]. With k above 1, a defect that was learned hides no other.
    """
    step = max(1, 4096 // kept.shape[1])  # images at once, to stay in the cache
    best = [
        cosine_similarities(some.reshape(-1, some.shape[2]), patches)
        .reshape(len(some), -1, len(patches))
        .max(axis=1)
        for some in np.split(kept, range(step, len(kept), step))
    ]
    distances: Floats = 1 - np.sort(np.concatenate(best), axis=0)[-k:].mean(axis=0, dtype=np.float64)
    return distances.clip(min=0)


class PatchMemory(NamedTuple):
    each: int  # patches kept of an image
    window: int  # images


@dataclass(frozen=True)
class ImageEnsemble:
    """The methods that score an image, in the order of their columns."""

    network: str | None  # the name of the network's own score
    detectors: Mapping[str, Detector]
    patches: PatchMemory | None
    has_template: bool

    @property
    def resolutions(self) -> dict[str, float]:
        """By the name of each column."""
        first, last = {self.network: 1e-3} if self.network else {}, {"patches": 1e-3} if self.patches else {}
        return first | {name: one.resolution for name, one in self.detectors.items()} | last

    @property
    def window(self) -> int:
        return max((one.settings.window for one in self.detectors.values()), default=0)

    @property
    def fingerprint(self) -> Fingerprint:
        settings = [(name, one.settings) for name, one in self.detectors.items()]
        return {"network": self.network, "detectors": settings, "patches": self.patches}


class MemoryBank(Stateful):
    """The latest images of each slot, as vectors and as patches."""

    vectors = stored("vectors", Blocks(np.float32))  # a column for each image, oldest first
    patches = stored("patches", Blocks(np.int8))  # a row for each image
    seen = stored("seen", Rows(np.int64))
    refit_at = stored("refit_at", Rows(np.int64))

    def __init__(self, ensemble: ImageEnsemble, fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self._ensemble = ensemble
        self._models = {f"model of {name}": Blocks(np.float32) for name in ensemble.detectors}

    def stores(self) -> dict[str, Store]:
        return super().stores() | self._models

    def is_ready(self, slot: int) -> bool:
        return bool(self.refit_at.data[slot])

    def score(self, slot: int, features: ImageFeatures) -> tuple[Floats, Floats]:
        """The scores of the whole image, and the distance of each of its patches."""
        scores, distances = [features.score] if self._ensemble.network else [], np.zeros(0)
        slots, blocks = np.array([slot]), self.vectors
        queries = Queries(features.vector[None], slots, blocks.sizes(slots, axis=1), blocks)
        for detector, models in zip(self._ensemble.detectors.values(), self._models.values(), strict=True):
            scores.append(detector.score(queries, models)[0])
        if memory := self._ensemble.patches:
            kept = self.patches[slot].reshape(-1, memory.each, features.patches.shape[1])
            distances = odds(patch_distances(features.patches, kept, _BEST_IMAGES), ceiling=1)
        return np.array(scores), distances

    def add(self, slot: int, features: ImageFeatures) -> None:
        if window := self._ensemble.window:
            earlier = [self.vectors[slot][:, 1 - window :]] if slot in self.vectors else []
            self.vectors[slot] = np.hstack([*earlier, features.vector[:, None]])
        if memory := self._ensemble.patches:
            earlier = [self.patches[slot][1 - memory.window :]] if slot in self.patches else []
            self.patches[slot] = np.vstack([*earlier, _kept_patches(features, memory)])
        self.seen.data[slot] += 1
        if self.seen.data[slot] >= max(self.refit_at.data[slot], MIN_IMAGES):
            self._refit(slot)

    def fill(self, slot: int, images: Sequence[ImageFeatures]) -> None:
        """With a sample that stands for all of them, and not with the latest."""
        if window := self._ensemble.window:
            self.vectors[slot] = np.stack([it.vector for it in evenly_spaced(images, window)], axis=1)
        if memory := self._ensemble.patches:
            self.patches[slot] = np.stack(
                [_kept_patches(it, memory) for it in evenly_spaced(images, memory.window)]
            )
        self.seen.data[slot] = len(images)
        if len(images) >= MIN_IMAGES:
            self._refit(slot)

    def _refit(self, slot: int) -> None:
        seen = int(self.seen.data[slot])
        for detector, models in zip(self._ensemble.detectors.values(), self._models.values(), strict=True):
            latest = np.ascontiguousarray(self.vectors[slot][:, -detector.settings.window :])
            models[slot] = detector.fit(latest, seen).astype(np.float32, copy=False)
        self.refit_at.data[slot] = seen + min(seen, self._ensemble.window) // 2


def evenly_spaced(items: Sequence[Item], most: int) -> list[Item]:
    count = min(most, len(items))
    return [items[at * len(items) // count] for at in range(count)]


def _kept_patches(features: ImageFeatures, memory: PatchMemory) -> Patches:
    return np.resize(features.patches, (memory.each * features.patches.shape[1],))
