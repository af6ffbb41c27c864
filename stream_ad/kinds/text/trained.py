"""`date` and `cvdd`: a network that is trained once, by `train` or on a partition's first events."""

import math
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_ad.errors import UserError
from stream_ad.explanations import Explanation
from stream_ad.inputs.events import Events
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.base import Diagnostics, Scored, Scorer, warming_up
from stream_ad.kinds.text.settings import MIN_TRAINING_TEXTS
from stream_ad.kinds.text.source import TextSource, WordAttributions, describe_fields
from stream_ad.kinds.training import (
    BLOCK,
    BufferLimits,
    NetworkTrainer,
    SectionNames,
    TrainableMethod,
    TrainingEvent,
    TrainingStage,
)
from stream_ad.neural import require_neural
from stream_ad.neural.settings import CvddSettings, DateSettings
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calibration import KeyedCalibrator, odds

if TYPE_CHECKING:
    from stream_ad.neural.base import TextModel

_KEPT_CHARACTERS = 8192  # of a text to train on
_HELD_OUT_EVERY, _MAX_HELD_OUT = 5, 4096
_MIN_CALIBRATING = 128  # whatever the time limit
_CALIBRATED_AT_ONCE = 32


class TextMethod(TrainableMethod[str, "TextModel[Any]"]):
    """Trains or loads the network that a pipeline's one detector names."""

    min_events = MIN_TRAINING_TEXTS
    training_share = 0.8
    buffer_limits = BufferLimits(events=200_000, size=2**27, size_of=len)
    section_names = SectionNames("text.corpus", "text.tenancy", "text.weights")

    def __init__(self, settings: PipelineSettings) -> None:
        [choice] = settings.detectors
        given: Any = choice.settings
        self.name, self.warm_up = choice.name, given.warm_up
        self.too_few = (
            f"too few texts to train {self.name} on: it takes at least {self.min_events}, "
            "and thousands are better"
        )
        self.trained_notice = f"{self.name} is trained on the first {self.warm_up:,} events"
        schema = DateSettings if self.name == "date" else CvddSettings
        self.training_settings = schema.model_construct(
            **{name: getattr(given, name) for name in schema.model_fields}
        )
        require_neural(self.name)
        module = import_module(f"stream_ad.neural.{self.name}")
        self._model: type[TextModel[Any]] = getattr(module, f"{self.name.title()}Model")

    def require_inputs(self) -> None:
        """Refuses now what training would only come to after the warm-up."""
        from stream_ad.neural.devices import choose_device
        from stream_ad.neural.pretrained import load_tokenizer

        settings = self.training_settings
        choose_device(settings.inference.device)
        if vectors := getattr(settings, "vectors", None):
            if not Path(vectors).is_file():
                raise UserError(f"cvdd.vectors: there is no file {vectors}")
        elif name := settings.tokenizer if self.name == "date" else settings.encoder:
            load_tokenizer(name)

    def held_out(self, events: int) -> set[int]:
        """Whole blocks, so that they hold runs."""
        every = max(_HELD_OUT_EVERY, -(-events // _MAX_HELD_OUT))
        return {at for at in range(events) if at // BLOCK % every == every // 2}

    def train(self, items: list[str], stage: TrainingStage) -> dict[str, bytes]:
        return self._model.train(
            items, self.training_settings, time_limit=stage.time_limit, progress=stage.progress
        ).to_files()

    def load(self, files: Mapping[str, bytes]) -> "TextModel[Any]":
        return self._model.from_files(files, self.training_settings.inference)


def _as_odds(scores: Floats, settings: DateSettings | CvddSettings) -> Floats:
    if isinstance(settings, CvddSettings):
        return odds(scores, ceiling=0.5)  # a right angle to every context
    classes = 2 if settings.head == "rtd" else settings.masks
    return odds(scores, {"pl": 1, "mp": 1 - 1 / classes, "ne": math.log(classes)}[settings.score])


class TrainedScorer(Scorer):
    """Learning goes on only in the calibration."""

    def __init__(
        self,
        settings: PipelineSettings,
        source: TextSource,
        method: TextMethod,
        network: "TextModel[Any] | None",
        learning: bool,
        training: bool,
    ) -> None:
        self.detector_names, self.warm_up_events = [method.name], method.warm_up
        self._source, self._method, self._learning = source, method, learning
        if network is None:
            method.require_inputs()
        fingerprint, key = {"kind": settings.kind, "method": method.name}, settings.key_fingerprint
        self._trainer = NetworkTrainer(method, network, training=training, fingerprint=fingerprint, key=key)
        self._calibrator = KeyedCalibrator(self._trainer.fingerprint, key if settings.key else None)
        self._fields: list[str] = []

    def sections(self) -> dict[str, Stateful]:
        return self._calibrator.sections("text.") | self._trainer.sections()

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        documents, early = events.documents, 0
        self._fields = self._source.fields_of(documents[0])
        texts = list(map(self._source.text_of, documents))
        if self._trainer.network is None:
            beginnings = [text[:_KEPT_CHARACTERS] for text in texts]
            early = self._trainer.collect(beginnings, slots, self._calibrate, diagnostics)
        scored, network = warming_up(len(texts), 1), self._trainer.network
        if network is None or early == len(texts):
            return scored
        scored.detectors[early:, 0] = scores = network.score(texts[early:])
        found = self._calibrator.calibrate(_as_odds(scores, network.settings), slots[early:], self._learning)
        scored.surprise[early:], scored.own[early:] = found.surprise, found.own

        def attribute(text: str, count: int) -> WordAttributions:
            return [(it.word, it.share) for it in network.explain(text, count)]

        def explain(event: int) -> Explanation:
            return self._source.explain(documents[event], attribute, bool(found.lasting[event - early]))

        return replace(scored, explain=explain)

    def _calibrate(
        self,
        network: "TextModel[Any]",
        events: list[TrainingEvent[str]],
        held_out: set[int],
        stage: TrainingStage,
    ) -> None:
        unseen = [events[at] for at in sorted(held_out)]
        for first in range(0, len(unseen), _CALIBRATED_AT_ONCE):
            if first >= _MIN_CALIBRATING and stage.is_overdue():
                break
            stage.progress(first / len(unseen))
            some = unseen[first : first + _CALIBRATED_AT_ONCE]
            scores = _as_odds(network.score([event.item for event in some]), network.settings)
            self._calibrator.calibrate(scores, np.array([event.slot for event in some]), learning=True)
            self._calibrator.refresh()

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if self._learning and self._trainer.network is not None:
            self._calibrator.refresh()

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        self._trainer.restored()
        if self._method.section_names.weights in reset:
            diagnostics.notices.append(
                f"the detector changed: it trains on the next {self._method.warm_up:,} events"
            )

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        return self._trainer.train(self._calibrate, diagnostics, time_limit)

    def describe(self) -> list[str]:
        lines, method = describe_fields(self._fields), self._method
        if self._trainer.network is None:
            return [*lines, f"{method.name} trains on the first {method.warm_up:,} events: see `warm_up`"]
        contexts = () if self._source.redacts else getattr(self._trainer.network, "top_words", ())
        return lines + [f"context {at}: {', '.join(words[:10])}" for at, words in enumerate(contexts, 1)]
