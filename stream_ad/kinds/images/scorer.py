"""Scores pictures against their key's own, or against everyone's while the key is young."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stream_ad.errors import UserError
from stream_ad.explanations import Explanation
from stream_ad.inputs.events import Events
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Diagnostics, Progress, Scored, Scorer, warming_up
from stream_ad.kinds.images.album import Album
from stream_ad.kinds.images.e3 import Learner
from stream_ad.kinds.images.gallery import FEWEST_PICTURES, Panel
from stream_ad.kinds.images.looks import Look
from stream_ad.kinds.images.reference import Example, ImageEvidence, Reference
from stream_ad.kinds.images.settings import FEWEST_FOR_E3
from stream_ad.kinds.images.source import PictureSource
from stream_ad.kinds.images.wording import explain_image
from stream_ad.kinds.warm_up import Tenancy, Weights
from stream_ad.neural.e3 import E3Model
from stream_ad.state.stateful import Fingerprint, Stateful

_NETWORK_SHARE = 0.9  # of the time and of the progress; the rest is for calibration


class ImageScorer(Scorer):
    """Its events are Looks already. `train` collects them, and calibrates once it has them all."""

    fewest = FEWEST_PICTURES + 1

    def __init__(
        self, source: PictureSource, panel: Panel, seen_as: Fingerprint, learning: bool, training: bool
    ) -> None:
        """`seen_as` is a fingerprint of how a picture becomes a Look."""
        self.detector_names = list(panel.resolutions)
        self._source, self._learning, self._collecting = source, learning, math.inf if training else 0
        self._fingerprint = {**seen_as, "crop": source.settings.images.crop, **panel.fingerprint}
        key, has_key = source.settings.key_fingerprint, bool(source.settings.key)
        self._pooled = Reference(panel, self._fingerprint, keyed=False, persistence=not has_key)
        self._own = (
            Reference(panel, self._fingerprint | key, keyed=True, persistence=True) if has_key else None
        )
        self._album, self._tenancy = Album(self._fingerprint), Tenancy(self._fingerprint | key)
        self._calibrated = 0

    def sections(self) -> dict[str, Stateful]:
        own = self._own.sections("images.own") if self._own else {}
        return {**self._pooled.sections("images.pooled"), **own, "images.tenancy": self._tenancy}

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        documents, findings = events.documents, dict[int, tuple[Look, ImageEvidence]]()
        scored = warming_up(len(events), len(self.detector_names))
        early = int(min(len(events), max(self._collecting - self._album.seen, 0)))
        if early:
            self._tenancy.note(slots[:early], self._album.seen)
            self._album.add(events.encoded[:early], slots[:early])
            if self._album.seen == self._collecting:
                self._end_warm_up(diagnostics)
        for at, look in enumerate(self._looks(events.encoded[early:]), early):
            finding, scored.own[at] = self._judge(int(slots[at]), look)
            if finding:
                scored.surprise[at], scored.detectors[at] = finding.surprise, finding.scores
                findings[at] = look, finding
        files = list(map(self._source.name_of, documents))

        def explain(event: int) -> Explanation:
            (look, found), field = findings[event], self._source.reader.field_of(documents[event])
            return explain_image(field, files[event], look, found.distances, found.lasting)

        return replace(scored, explain=explain, files=files)

    def _judge(self, slot: int, look: Look) -> tuple[ImageEvidence | None, bool]:
        own = self._own if slot else None
        by_key = own.judge(slot, look, self._learning) if own else None
        finding = by_key or self._pooled.judge(0, look, self._learning)
        if self._learning and own and not (by_key and by_key.fault):
            own.gallery.add(slot, look)
        if self._learning and not (finding and finding.fault):
            self._pooled.gallery.add(0, look)
        return finding, by_key is not None

    def _looks(self, encoded: list[Any]) -> list[Look]:
        return encoded

    def _end_warm_up(self, diagnostics: Diagnostics) -> None:
        self._train_network(diagnostics, time_limit=None)
        diagnostics.notices.append(f"the network is trained on the first {self._album.seen:,} pictures")

    def _train_network(self, diagnostics: Diagnostics, time_limit: float | None) -> dict[str, bytes]:
        self._train([Example(slot, look, True) for slot, look in self._collected()], diagnostics.progress)
        return {}

    def _collected(self) -> list[tuple[int, Any]]:
        if self._album.seen < self.fewest:
            raise UserError(
                f"too few pictures to train on: it takes at least {self.fewest}, and 200 are better"
            )
        return list(self._album.take(self._tenancy))

    def _train(self, examples: list[Example], progress: Progress) -> None:
        half = 0.5 if self._own else 1
        pooled = [example._replace(slot=0) for example in examples]
        self._calibrated = self._pooled.train(pooled, lambda share: progress(share * half))
        if self._own:
            keyed = [example for example in examples if example.slot]
            own = self._own.train(keyed, lambda share: progress(half + share * half))
            self._calibrated = own if self._own.history.ready else self._calibrated

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        for reference in (self._pooled, self._own):
            if reference and self._learning:
                reference.history.refresh()

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        if "images.pooled.gallery" in reset:
            diagnostics.notices.append(
                "the network, the detectors, `crop` or `size` changed: the state starts afresh"
            )

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        return self._train_network(diagnostics, time_limit)

    def describe(self) -> list[str]:
        if not (count := self._calibrated):
            return []
        rate = 1 / (count + 1)
        return [
            f"Calibrated on {count:,} pictures, each scored against a reference without it. They support a "
            f"false-reject rate of 1 in {count + 1:,}, which is alerts.false_alarms={rate:.2g}.",
            "A stricter budget is extrapolated, and rejects only gross defects.",
        ]


class E3Scorer(ImageScorer):
    """Its events are pixels. The network never changes once it is trained."""

    fewest = FEWEST_FOR_E3

    def __init__(
        self,
        source: PictureSource,
        panel: Panel,
        learner: Learner,
        network: E3Model | None,
        learning: bool,
        training: bool,
    ) -> None:
        self._trains_itself = network is None and not training
        # A model version brings its own settings, and the topology's then have no say.
        seen_as = learner.fingerprint | (learner.recipe if self._trains_itself else {})
        super().__init__(source, panel, seen_as, learning, training)
        self._learner, self._network, self._weights = learner, network, Weights(self._fingerprint)
        if self._trains_itself:
            self._collecting = self.warm_up_events = learner.settings.warm_up

    def sections(self) -> dict[str, Stateful]:
        own: Mapping[str, Stateful] = {"images.album": self._album, "images.weights": self._weights}
        return {**super().sections(), **(own if self._trains_itself else {})}

    def _looks(self, encoded: list[Any]) -> list[Look]:
        return self._learner.looks(self._network, encoded) if self._network else []

    def _train_network(self, diagnostics: Diagnostics, time_limit: float | None) -> dict[str, bytes]:
        self._weights.files, examples = self._learner.train(
            self._collected(),
            time_limit and time_limit * _NETWORK_SHARE,
            lambda share: diagnostics.progress(share * _NETWORK_SHARE),
        )
        self._network = self._learner.load(self._weights.files)
        self._train(
            examples, lambda share: diagnostics.progress(_NETWORK_SHARE + share * (1 - _NETWORK_SHARE))
        )
        diagnostics.touched_all_keys = True
        return self._weights.files

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        super().restored(reset, diagnostics)
        if self._weights.files:
            self._network = self._learner.load(self._weights.files)

    def describe(self) -> list[str]:
        if self._network is None:
            return [f"e3 trains on the first {self._learner.settings.warm_up:,} pictures: see `warm_up`"]
        return super().describe()
