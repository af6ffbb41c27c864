"""The pictures that a new one is compared with: the latest of each slot, as vectors and as patches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from stream_ad.detectors.base import Detector, Queries
from stream_ad.kernels import Floats
from stream_ad.kinds.images.looks import Look, Patches, patch_distances
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.state.stores import Blocks, Rows, Store
from stream_ad.stats.calibration import odds

FEWEST_PICTURES = 32  # to compare with
_BEST_PICTURES, _WORST_PATCHES = 2, 3

Item = TypeVar("Item")


class PatchRule(NamedTuple):
    each: int  # patches kept of a picture
    window: int  # pictures


@dataclass(frozen=True)
class Panel:
    """The methods that score a picture, in the order of their columns."""

    network: str | None  # the name of the network's own score
    detectors: Mapping[str, Detector]
    patches: PatchRule | None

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


class Gallery(Stateful):
    vectors = stored("vectors", Blocks(np.float32))  # a column for each picture, oldest first
    patches = stored("patches", Blocks(np.int8))  # a row for each picture
    seen = stored("seen", Rows(np.int64))
    refit_at = stored("refit_at", Rows(np.int64))

    def __init__(self, panel: Panel, fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self._panel = panel
        self._models = {f"model of {name}": Blocks(np.float32) for name in panel.detectors}

    def stores(self) -> dict[str, Store]:
        return super().stores() | self._models

    def is_ready(self, slot: int) -> bool:
        return bool(self.refit_at.data[slot])

    def score(self, slot: int, look: Look) -> tuple[Floats, Floats]:
        """The panel's scores, and the distance of each of the picture's patches."""
        scores, distances = [look.score] if self._panel.network else [], np.zeros(0)
        slots, blocks = np.array([slot]), self.vectors
        queries = Queries(look.vector[None], slots, blocks.sizes(slots, axis=1), blocks)
        for detector, models in zip(self._panel.detectors.values(), self._models.values(), strict=True):
            scores.append(detector.score(queries, models)[0])
        if rule := self._panel.patches:
            kept = self.patches[slot].reshape(-1, rule.each, look.patches.shape[1])
            distances = patch_distances(look.patches, kept, _BEST_PICTURES)
            scores.append(odds(np.sort(distances)[-_WORST_PATCHES:], ceiling=1).mean())
        return np.array(scores), distances

    def add(self, slot: int, look: Look) -> None:
        if window := self._panel.window:
            earlier = [self.vectors[slot][:, 1 - window :]] if slot in self.vectors else []
            self.vectors[slot] = np.hstack([*earlier, look.vector[:, None]])
        if rule := self._panel.patches:
            earlier = [self.patches[slot][1 - rule.window :]] if slot in self.patches else []
            self.patches[slot] = np.vstack([*earlier, _kept(look, rule)])
        self.seen.data[slot] += 1
        if self.seen.data[slot] >= max(self.refit_at.data[slot], FEWEST_PICTURES):
            self._refit(slot)

    def fill(self, slot: int, looks: Sequence[Look]) -> None:
        """With a sample that stands for all of them, and not with the latest."""
        if window := self._panel.window:
            self.vectors[slot] = np.stack([look.vector for look in spread(looks, window)], axis=1)
        if rule := self._panel.patches:
            self.patches[slot] = np.stack([_kept(look, rule) for look in spread(looks, rule.window)])
        self.seen.data[slot] = len(looks)
        if len(looks) >= FEWEST_PICTURES:
            self._refit(slot)

    def _refit(self, slot: int) -> None:
        seen = int(self.seen.data[slot])
        for detector, models in zip(self._panel.detectors.values(), self._models.values(), strict=True):
            latest = np.ascontiguousarray(self.vectors[slot][:, -detector.settings.window :])
            models[slot] = detector.fit(latest, seen).astype(np.float32, copy=False)
        self.refit_at.data[slot] = seen + min(seen, self._panel.window) // 2


def spread(items: Sequence[Item], most: int) -> list[Item]:
    count = min(most, len(items))
    return [items[at * len(items) // count] for at in range(count)]


def _kept(look: Look, rule: PatchRule) -> Patches:
    return np.resize(look.patches, (rule.each * look.patches.shape[1],))
