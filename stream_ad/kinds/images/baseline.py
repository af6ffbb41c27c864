"""What is normal for each of some slots, and how far an image is from that.

The memory bank gives an image its scores and the template its deviations. The calibrator makes one p-value.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Floats
from stream_ad.kinds.base import Progress
from stream_ad.kinds.images.location import Heat
from stream_ad.kinds.images.memory_bank import (
    MIN_IMAGES,
    ImageEnsemble,
    ImageFeatures,
    MemoryBank,
    evenly_spaced,
)
from stream_ad.kinds.images.patch_levels import PatchLevels
from stream_ad.kinds.images.template import EXPOSURE, Comparison, Template
from stream_ad.state.stateful import Stateful
from stream_ad.stats.exceedances import FAULT
from stream_ad.stats.fisher import FisherCalibrator
from stream_ad.stats.floods import ODD
from stream_ad.stats.pooling import Scope

MAX_CALIBRATING = 1024
_LEAVE_ONE_OUT = 256  # more images than this are left out in folds, to save refits
_FOLDS = 16
_WORST_PATCHES = 3
_GROSS_PATCHES = 4  # times their usual score, which sound images stay below


class ImageEvidence(NamedTuple):
    surprise: float
    scores: Floats
    heat: Heat | None
    exposure: tuple[str, float] | None  # if one is to blame: its name, and its ratio to the usual
    lasting: bool  # whether it is one of many unusual images
    fault: bool


class TrainingImage(NamedTuple):
    slot: int
    features: ImageFeatures
    calibrates: bool  # false when the network has learned it, and so finds it too ordinary


class ImageBaseline:
    def __init__(self, ensemble: ImageEnsemble, scope: Scope) -> None:
        self.memory_bank = MemoryBank(ensemble, scope.fingerprint, scope.keyed)
        self.patch_levels = PatchLevels(scope.fingerprint, scope.keyed) if ensemble.patches else None
        self.template: Template | None = None
        if ensemble.has_template:
            self.template = Template(ensemble.patches is not None, scope.fingerprint, scope.keyed)
        self.calibrator = FisherCalibrator(list(ensemble.resolutions.values()), scope)

    def sections(self, prefix: str) -> dict[str, Stateful]:
        own = {"gallery": self.memory_bank, "patch_levels": self.patch_levels, "template": self.template}
        return {f"{prefix}.{name}": it for name, it in own.items() if it} | self.calibrator.sections(prefix)

    def score(self, slot: int, features: ImageFeatures, learning: bool) -> ImageEvidence | None:
        """None while the slot is warming up. The image is then learned, unless it is a fault."""
        compared = self._compare(slot, features)
        evidence = self._evidence(slot, features, compared, learning)
        if learning and not (evidence and evidence.fault):
            self._learn(slot, features, compared)
        return evidence

    def learn(self, slot: int, features: ImageFeatures) -> None:
        """An image that another baseline has scored."""
        self._learn(slot, features, self._compare(slot, features))

    def _learn(self, slot: int, features: ImageFeatures, compared: Comparison | None) -> None:
        self.memory_bank.add(slot, features)
        if self.template and compared:
            self.template.add(slot, compared)

    def _compare(self, slot: int, features: ImageFeatures) -> Comparison | None:
        return self.template.compare(slot, features.thumbnail) if self.template else None

    def _evidence(
        self, slot: int, features: ImageFeatures, compared: Comparison | None, learning: bool
    ) -> ImageEvidence | None:
        if not self.memory_bank.is_ready(slot):
            return None
        of_whole, distances = self.memory_bank.score(slot, features)
        scores, grid = self._with_patches(slot, features, of_whole, distances)
        history, sizes = self.calibrator.detectors, scores.copy()
        usual = max(history.levels.data[slot, -1], history.resolutions[-1])
        if grid is not None and history.ready and history.counts.data[slot] >= MIN_IMAGES:
            # As in the template, a gross fault must outweigh the doubt of a short history.
            sizes[-1] *= max(scores[-1] / usual / _GROSS_PATCHES, 1) ** 4
        found = self.calibrator.calibrate_event(sizes, _deviations(compared), slot, learning)
        if self.patch_levels and learning and not found.faults[0]:
            # No faster than the calibrator follows the score, which they change.
            self.patch_levels.add(slot, features.ranks, distances, history.counts.data[slot])
        if np.isnan(surprise := float(found.surprise[0])):
            return None
        # The template explains an image whenever it alone would flag it, since it can say more exactly why.
        blamed, heat, exposure = found.by_field[0] >= np.clip(surprise, ODD, FAULT), None, None
        if compared and compared.exposure and blamed[EXPOSURE]:
            exposure = compared.exposure
        elif compared and blamed.any():
            heat = Heat(compared.spots_in_image(), features.box)
        elif grid is not None:
            heat = Heat(grid / usual, features.box)
        return ImageEvidence(surprise, scores, heat, exposure, found.in_flood[0], found.faults[0])

    def _with_patches(
        self, slot: int, features: ImageFeatures, scores: Floats, distances: Floats
    ) -> tuple[Floats, Floats | None]:
        """The scores and then that of the worst patches, and the grid of all patches."""
        if not self.patch_levels:
            return scores, None
        grid = self.patch_levels.evened(slot, features.ranks, distances)
        return np.append(scores, np.sort(grid, axis=None)[-_WORST_PATCHES:].mean()), grid

    def fit(self, images: Sequence[TrainingImage], progress: Progress) -> int:
        """Keeps the images, and calibrates by scoring each against others. Returns how many were."""
        by_slot: dict[int, list[int]] = {}
        for at, image in enumerate(images):
            by_slot.setdefault(image.slot, []).append(at)
        wanted = [
            at for at, one in enumerate(images) if one.calibrates and len(by_slot[one.slot]) > MIN_IMAGES
        ]
        chosen, scores = set(evenly_spaced(wanted, MAX_CALIBRATING)), dict[int, tuple[Floats, Floats]]()
        for slot, members in by_slot.items():
            left_out = [at for at in members if at in chosen]
            folds = min(len(left_out), _LEAVE_ONE_OUT if len(members) <= _LEAVE_ONE_OUT else _FOLDS)
            for fold in (set(left_out[first::folds]) for first in range(folds)):
                self.memory_bank.fill(slot, [images[at].features for at in members if at not in fold])
                scores |= {at: self.memory_bank.score(slot, images[at].features) for at in fold}
                progress(len(scores) / len(chosen))
            self.memory_bank.fill(slot, [images[at].features for at in members])
            if self.patch_levels:
                for earlier, at in enumerate(left_out):
                    self.patch_levels.add(slot, images[at].features.ranks, scores[at][1], earlier)
        deviations = list(map(self._fit_template, images))
        if order := sorted(scores):
            self.calibrator.fit_events(
                np.array([self._with_patches(*images[at][:2], *scores[at])[0] for at in order]),
                np.array([deviations[at] for at in order]),
                np.array([images[at].slot for at in order]),
            )
        return len(scores)

    def _fit_template(self, image: TrainingImage) -> Floats:
        """Adds the image, and returns its deviations from those before it."""
        compared = self._compare(image.slot, image.features)
        if self.template and compared:
            self.template.add(image.slot, compared, forgets=False)
        return _deviations(compared)


def _deviations(compared: Comparison | None) -> Floats:
    return compared.statistics if compared else np.zeros(0)
