"""Scores image features against their key's own, or against all keys' while the key is young."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stream_ad.explanations import Explanation, HeatMap, stated
from stream_ad.inputs.events import Events
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Diagnostics, Scored, Scorer, warming_up
from stream_ad.kinds.images.baseline import ImageBaseline, ImageEvidence, TrainingImage
from stream_ad.kinds.images.location import badly_exposed, where
from stream_ad.kinds.images.memory_bank import ImageEnsemble, ImageFeatures
from stream_ad.kinds.images.settings import ImagePipelineSettings
from stream_ad.kinds.training import BufferLimits, SectionNames, TrainingBuffer, TrainingStage
from stream_ad.state.stateful import Stateful
from stream_ad.stats.pooling import PooledAndOwn
from stream_ad.wording import shortened


def _bytes_of(item: Any) -> int:
    """Of pixels or of features."""
    return sum(np.asarray(part).nbytes for part in (item if isinstance(item, tuple) else [item]))


BUFFER_LIMITS = BufferLimits(events=60_000, size=2**28, size_of=_bytes_of)
SECTION_NAMES = SectionNames("images.album", "images.tenancy", "images.weights")


def too_few_images(minimum: int) -> str:
    return f"too few pictures to train on: it takes at least {minimum}, and 200 are better"


def supported_odds(images: int) -> int:
    """Of a false reject. One image alone would decide any stricter threshold."""
    return (images + 1) // 2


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
        documents, found = events.documents, dict[int, ImageEvidence]()
        scored = warming_up(len(events), len(self.detector_names))
        heat_maps: list[HeatMap | None] = [None] * len(events)
        images = self._features(events.encoded, slots, diagnostics)
        for at, features in enumerate(images, len(events) - len(images)):
            evidence, scored.own[at] = self._score_one(int(slots[at]), features)
            if evidence:
                scored.surprise[at], scored.detectors[at] = evidence.surprise, evidence.scores
                found[at] = evidence
                # A heat map shows the outline of what is in the picture.
                if evidence.heat and not self._redaction.hides(self._reader.field_of(documents[at])):
                    heat_maps[at] = evidence.heat.published()
        files = list(map(self._file_name, documents))

        def explain(event: int) -> Explanation:
            why = _explain(self._reader.field_of(documents[event]), files[event], found[event])
            return why._replace(heat_map=heat_maps[event])

        in_flood = np.array([at in found and found[at].lasting for at in range(len(events))], np.bool_)
        return replace(scored, explain=explain, files=files, heat_maps=heat_maps, in_fault=in_flood)

    def _score_one(self, slot: int, features: ImageFeatures) -> tuple[ImageEvidence | None, bool]:
        """Also whether the key's own baseline gave the evidence."""
        pooled, own = self._baselines.pooled, self._baselines.own if slot else None
        if not (by_key := own.score(slot, features, self._learning) if own else None):
            return pooled.score(0, features, self._learning), False
        if self._learning and not by_key.fault:
            pooled.learn(0, features)
        return by_key, True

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
        if (template := self._baselines.pooled.template) and not (self._learning or template.seen.data[0]):
            return ["This model has no template, so position and exposure are not judged: train it again."]
        if not (count := self._calibrated):
            return []
        one_in = supported_odds(count)
        return [
            f"Calibrated on {count:,} pictures, each scored against a reference without it. They support a "
            f"false-reject rate of 1 in {one_in:,}, which is alerts.false_alarms={1 / one_in:.2g}.",
            "A stricter budget is extrapolated, and rejects only gross defects.",
            *self._describe_alignment(),
        ]

    def _describe_alignment(self) -> list[str]:
        own, pooled = self._baselines.own, self._baselines.pooled
        template = (own if own and own.calibrator.ready else pooled).template
        if not template or not (slots := template.pixels.slots()):
            return []
        if not (aligned := sum(template.alignment(slot) > 0 for slot in slots)):
            return ["The pictures are not aligned, so position does not count: a part may be anywhere."]
        whose = f" of {aligned:,} of {len(slots):,} keys" if len(slots) > 1 else ""
        return [f"The pictures{whose} are aligned, so position counts: absent and misplaced parts are found."]


def _explain(field: str, name: str | None, evidence: ImageEvidence) -> Explanation:
    """`name` is that of the image's file."""
    what, reasons = (
        badly_exposed(field, *evidence.exposure) if evidence.exposure else where(field, evidence.heat)
    )
    run = ", after a run of unusual pictures" if evidence.lasting else ""
    return stated(f"{shortened(name) if name else 'the picture'} is {what}{run}", True, reasons)
