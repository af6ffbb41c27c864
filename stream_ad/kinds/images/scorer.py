"""Scores image features against their key's own, or against all keys' while the key is young."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stream_ad.explanations import Explanation, Reason, stated
from stream_ad.inputs.events import Events
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.base import Diagnostics, Progress, Scored, Scorer, warming_up
from stream_ad.kinds.images.memory_bank import (
    MIN_IMAGES,
    ImageEnsemble,
    ImageFeatures,
    MemoryBank,
    evenly_spaced,
)
from stream_ad.kinds.images.settings import ImagePipelineSettings
from stream_ad.kinds.training import BufferLimits, SectionNames, TrainingBuffer, TrainingStage
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calibration import ScoreCalibrator
from stream_ad.stats.pooling import PooledAndOwn, Scope
from stream_ad.wording import shortened

MAX_CALIBRATING = 1024
_LEAVE_ONE_OUT = 256  # more images than this are left out in folds, to save refits
_FOLDS = 16

_HOT = 0.6  # of the way from the image's typical patch to its worst
_MAX_REGIONS = 3
_ROWS, _COLUMNS = ("top", "middle", "bottom"), ("left", "centre", "right")


class ImageEvidence(NamedTuple):
    surprise: float
    scores: Floats
    distances: Floats  # of each patch
    lasting: bool  # whether it is one of many unusual images
    fault: bool


class TrainingImage(NamedTuple):
    slot: int
    features: ImageFeatures
    calibrates: bool  # false when the network has learned it, and so finds it too ordinary


class ImageBaseline:
    """What is normal for each of some slots: their memory bank, and the calibration of its scores."""

    def __init__(self, ensemble: ImageEnsemble, scope: Scope) -> None:
        self.memory_bank = MemoryBank(ensemble, scope.fingerprint, scope.keyed)
        self.calibrator = ScoreCalibrator(list(ensemble.resolutions.values()), scope)

    def sections(self, prefix: str) -> dict[str, Stateful]:
        return {f"{prefix}.gallery": self.memory_bank, **self.calibrator.sections(prefix)}

    def score(self, slot: int, features: ImageFeatures, learning: bool) -> ImageEvidence | None:
        """None while the slot is warming up."""
        if not self.memory_bank.is_ready(slot):
            return None
        scores, distances = self.memory_bank.score(slot, features)
        calibrated = self.calibrator.calibrate(scores[None], np.array([slot]), learning)
        if np.isnan(surprise := float(calibrated.surprise[0])):
            return None
        return ImageEvidence(surprise, scores, distances, calibrated.in_flood[0], calibrated.faults[0])

    def fit(self, images: Sequence[TrainingImage], progress: Progress) -> int:
        """Keeps the images, and calibrates by scoring each against the others. Returns how many were."""
        by_slot: dict[int, list[int]] = {}
        for at, image in enumerate(images):
            by_slot.setdefault(image.slot, []).append(at)
        wanted = [
            at for at, one in enumerate(images) if one.calibrates and len(by_slot[one.slot]) > MIN_IMAGES
        ]
        chosen, scores = set(evenly_spaced(wanted, MAX_CALIBRATING)), dict[int, Floats]()
        for slot, members in by_slot.items():
            left_out = [at for at in members if at in chosen]
            folds = min(len(left_out), _LEAVE_ONE_OUT if len(members) <= _LEAVE_ONE_OUT else _FOLDS)
            for fold in (set(left_out[first::folds]) for first in range(folds)):
                self.memory_bank.fill(slot, [images[at].features for at in members if at not in fold])
                scores |= {at: self.memory_bank.score(slot, images[at].features)[0] for at in fold}
                progress(len(scores) / len(chosen))
            self.memory_bank.fill(slot, [images[at].features for at in members])
        if order := sorted(scores):
            slots = np.array([images[at].slot for at in order])
            self.calibrator.fit(np.array([scores[at] for at in order]), slots)
        return len(scores)


def _bytes_of(item: Any) -> int:
    """Of pixels or of features."""
    return sum(np.asarray(part).nbytes for part in (item if isinstance(item, tuple) else [item]))


BUFFER_LIMITS = BufferLimits(events=60_000, size=2**28, size_of=_bytes_of)
SECTION_NAMES = SectionNames("images.album", "images.tenancy", "images.weights")


def too_few_images(minimum: int) -> str:
    return f"too few pictures to train on: it takes at least {minimum}, and 200 are better"


class ImageScorer(Scorer):
    """A method's subclass gives the features, and calls `_fit` once it has the images to train on."""

    def __init__(
        self,
        settings: ImagePipelineSettings,
        ensemble: ImageEnsemble,
        buffer: TrainingBuffer[Any],
        learning: bool,
    ) -> None:
        """The buffer's fingerprint is that of all the state."""
        self.detector_names = list(ensemble.resolutions)
        self._reader, self._redaction = settings.image_reader(), settings.redaction
        self._buffer, self._learning = buffer, learning
        key = settings.key_fingerprint if settings.key else None
        self._baselines = PooledAndOwn(partial(ImageBaseline, ensemble), buffer.fingerprint, key)
        self._calibrated = 0  # on how many images

    def sections(self) -> dict[str, Stateful]:
        return self._baselines.sections("images.") | {SECTION_NAMES.slot_owners: self._buffer.slot_owners}

    @abstractmethod
    def _features(self, encoded: list[Any], slots: Ints, diagnostics: Diagnostics) -> list[ImageFeatures]:
        """Of the last events. Any before those were taken for training."""

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        documents, found = events.documents, dict[int, tuple[ImageFeatures, ImageEvidence]]()
        scored = warming_up(len(events), len(self.detector_names))
        images = self._features(events.encoded, slots, diagnostics)
        for at, features in enumerate(images, len(events) - len(images)):
            evidence, scored.own[at] = self._score_one(int(slots[at]), features)
            if evidence:
                scored.surprise[at], scored.detectors[at] = evidence.surprise, evidence.scores
                found[at] = features, evidence
        files = list(map(self._file_name, documents))

        def explain(event: int) -> Explanation:
            return _explain(self._reader.field_of(documents[event]), files[event], *found[event])

        in_flood = np.array([at in found and found[at][1].lasting for at in range(len(events))], np.bool_)
        return replace(scored, explain=explain, files=files, in_fault=in_flood)

    def _score_one(self, slot: int, features: ImageFeatures) -> tuple[ImageEvidence | None, bool]:
        """Also whether the key's own baseline gave the evidence."""
        pooled, own = self._baselines.pooled, self._baselines.own if slot else None
        by_key = own.score(slot, features, self._learning) if own else None
        evidence = by_key or pooled.score(0, features, self._learning)
        if self._learning and own and not (by_key and by_key.fault):
            own.memory_bank.add(slot, features)
        if self._learning and not (evidence and evidence.fault):
            pooled.memory_bank.add(0, features)
        return evidence, by_key is not None

    def _file_name(self, document: Any) -> str | None:
        named = self._reader.name_of(document)
        return named[1] if named and not self._redaction.hides(named[0]) else None

    def _fit(self, images: list[TrainingImage], stage: TrainingStage) -> None:
        pooled, own = self._baselines.pooled, self._baselines.own
        for_pooled, for_own = stage.split(0.5 if own else 1)
        self._calibrated = pooled.fit([it._replace(slot=0) for it in images], for_pooled.progress)
        if own:
            count = own.fit([it for it in images if it.slot], for_own.progress)
            self._calibrated = count if own.calibrator.ready else self._calibrated

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if self._learning:
            for baseline in self._baselines:
                baseline.calibrator.refresh()

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        if "images.pooled.gallery" in reset:
            diagnostics.notices.append(
                "the network, the detectors, `crop` or `size` changed: the state starts afresh"
            )

    def describe(self) -> list[str]:
        if not (count := self._calibrated):
            return []
        rate = 1 / (count + 1)
        return [
            f"Calibrated on {count:,} pictures, each scored against a reference without it. They support a "
            f"false-reject rate of 1 in {count + 1:,}, which is alerts.false_alarms={rate:.2g}.",
            "A stricter budget is extrapolated, and rejects only gross defects.",
        ]


def _explain(field: str, name: str | None, features: ImageFeatures, evidence: ImageEvidence) -> Explanation:
    """A reason's value is a box, written `left,top,right,bottom`. `name` is that of the image's file."""
    subject, distances = shortened(name) if name else "the picture", evidence.distances
    run = ", after a run of unusual pictures" if evidence.lasting else ""
    if not len(distances) or np.median(distances) >= _HOT * distances.max():
        return stated(f"{subject} is unusual as a whole{run}", True, [Reason(field, None, [], 1.0)])
    regions = _regions(features, distances)
    reasons = [Reason(field, ",".join(map(str, box)), [], round(share, 2)) for box, share in regions]
    left, top, right, bottom = regions[0][0]
    near, far = features.boxes[:, :2].min(axis=0), features.boxes[:, 2:].max(axis=0)
    column, row = ((np.array([left + right, top + bottom]) / 2 - near) / (far - near) * 3).astype(int)
    where = "centre" if row == column == 1 else f"{_ROWS[row]} {_COLUMNS[column]}"
    pixels = f"x {left} to {right}, y {top} to {bottom}"
    others = ", and elsewhere" if len(regions) > 1 else ""
    return stated(f"{subject} is unusual at the {where} ({pixels}){others}{run}", True, reasons)


def _regions(features: ImageFeatures, distances: Floats) -> list[tuple[list[int], float]]:
    """The groups of hot patches that touch, worst first, each with its box and its share of the score."""
    excess = distances - np.median(distances)
    hot = excess >= _HOT * excess.max()
    regions: list[tuple[list[int], float]] = []
    total, boxes = excess[hot].sum(), features.boxes
    while hot.any() and len(regions) < _MAX_REGIONS:
        group, size = np.arange(len(hot)) == np.where(hot, excess, -np.inf).argmax(), 0
        while size < (size := group.sum()):
            near, far = boxes[group, :2].min(axis=0), boxes[group, 2:].max(axis=0)
            group = hot & (boxes[:, :2] <= far).all(axis=1) & (boxes[:, 2:] >= near).all(axis=1)
        regions.append(([*near.tolist(), *far.tolist()], float(excess[group].sum() / total)))
        hot &= ~group
    return regions
