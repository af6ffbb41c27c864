"""`date` and `cvdd`: a network that is trained once, by `train` or on a partition's first events."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_ad.errors import UserError
from stream_ad.inputs.events import Events
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.base import Diagnostics, Scored, Scorer, warming_up
from stream_ad.kinds.text.corpus import Corpus
from stream_ad.kinds.text.source import Blame, TextSource, describe_fields
from stream_ad.kinds.warm_up import Tenancy, Weights
from stream_ad.neural import require_neural
from stream_ad.neural.settings import CvddSettings, DateSettings
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calibration import KeyedCalibrator, odds

if TYPE_CHECKING:
    from stream_ad.neural.base import TextModel

FEWEST_TEXTS = 640
_FEWEST_HELD_OUT = 128
_CALIBRATED_AT_ONCE = 32
_TRAINING_SHARE = 0.8  # of the time and of the progress; the rest is for calibration


class Method:
    """Trains or loads the network that a pipeline's one detector names."""

    def __init__(self, settings: PipelineSettings) -> None:
        [choice] = settings.detectors
        given: Any = choice.settings
        self.name: str = choice.name
        self.warm_up: int = given.warm_up
        schema = DateSettings if self.name == "date" else CvddSettings
        self.settings: Any = schema.model_construct(
            **{name: getattr(given, name) for name in schema.model_fields}
        )
        require_neural(self.name)
        module = import_module(f"stream_ad.neural.{self.name}")
        self.model: type[TextModel[Any]] = getattr(module, f"{self.name.title()}Model")

    def require_inputs(self) -> None:
        """Refuses now what training would only come to after the warm-up."""
        from stream_ad.neural.devices import choose_device
        from stream_ad.neural.pretrained import load_tokenizer

        choose_device(self.settings.inference.device)
        if vectors := getattr(self.settings, "vectors", None):
            if not Path(vectors).is_file():
                raise UserError(f"cvdd.vectors: there is no file {vectors}")
        elif name := self.settings.tokenizer if self.name == "date" else self.settings.encoder:
            load_tokenizer(name)

    def load(self, files: Mapping[str, bytes]) -> "TextModel[Any]":
        return self.model.from_files(files, self.settings.inference)


def _stretched(scores: Floats, settings: DateSettings | CvddSettings) -> Floats:
    if isinstance(settings, CvddSettings):
        return odds(scores, ceiling=0.5)  # a right angle to every context
    classes = 2 if settings.head == "rtd" else settings.masks
    return odds(scores, {"pl": 1, "mp": 1 - 1 / classes, "ne": math.log(classes)}[settings.score])


class TrainedScorer(Scorer):
    """Learning goes on only in the calibration. The network never changes once it is trained."""

    def __init__(
        self,
        settings: PipelineSettings,
        source: TextSource,
        method: Method,
        network: "TextModel[Any] | None",
        learning: bool,
        training: bool,
    ) -> None:
        self.detector_names = [method.name]
        self._source, self._method, self._network, self._learning = source, method, network, learning
        if network is None:
            method.require_inputs()
        self._trains_itself = network is None and not training
        self.warm_up_events = method.warm_up
        self._warm_up = math.inf if training else method.warm_up
        # A model version brings its own settings, and the topology's then have no say.
        fingerprint: dict[str, Any] = {"kind": settings.kind, "method": method.name}
        if self._trains_itself:
            fingerprint |= {"warm_up": method.warm_up, "training": method.settings}
        key = settings.key_fingerprint
        self._calibration = KeyedCalibrator(fingerprint, key if settings.key else None)
        self._corpus, self._weights = Corpus(fingerprint), Weights(fingerprint)
        self._tenancy = Tenancy(fingerprint | key)
        self._fields: list[str] = []

    def sections(self) -> dict[str, Stateful]:
        sections = self._calibration.sections("text.")
        if self._network is None or self._trains_itself:
            sections |= {"text.corpus": self._corpus, "text.tenancy": self._tenancy}
        return sections | ({"text.weights": self._weights} if self._trains_itself else {})

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        documents = events.documents
        self._fields = self._source.fields_of(documents[0])
        texts = list(map(self._source.text_of, documents))
        scored, lasting = warming_up(len(texts), 1), np.zeros(len(texts), np.bool_)
        early = 0 if self._network else int(min(len(texts), self._warm_up - self._corpus.seen))
        if early:
            self._tenancy.note(slots[:early], self._corpus.seen)
            self._corpus.add(texts[:early], slots[:early])
            if self._corpus.seen == self._warm_up:
                self._train_network(diagnostics, time_limit=None)
                diagnostics.notices.append(
                    f"{self._method.name} is trained on the first {self._warm_up:,} events"
                )
        if self._network and early < len(texts):
            scores = self._network.score(texts[early:])
            stretched = _stretched(scores, self._network.settings)
            judged = self._calibration.calibrate(stretched, slots[early:], self._learning)
            scored.surprise[early:], scored.own[early:], lasting[early:] = judged
            scored.detectors[early:, 0] = scores
        return replace(
            scored, explain=lambda at: self._source.explain(documents[at], self._blame, bool(lasting[at]))
        )

    def _train_network(self, diagnostics: Diagnostics, time_limit: float | None) -> dict[str, bytes]:
        if self._corpus.seen < FEWEST_TEXTS:
            raise UserError(
                f"too few texts to train {self._method.name} on: it takes at least {FEWEST_TEXTS}, "
                "and thousands are better"
            )
        ends_at = time.monotonic() + (math.inf if time_limit is None else time_limit)
        training, held_out, slots = self._corpus.take(self._tenancy)
        self._weights.files = self._method.model.train(
            training,
            self._method.settings,
            time_limit=None if time_limit is None else time_limit * _TRAINING_SHARE,
            progress=lambda share: diagnostics.progress(share * _TRAINING_SHARE),
        ).to_files()
        self._network = self._method.load(self._weights.files)  # exactly as a restore will have it
        for first in range(0, len(held_out), _CALIBRATED_AT_ONCE):
            if first >= _FEWEST_HELD_OUT and time.monotonic() > ends_at:
                break
            diagnostics.progress(_TRAINING_SHARE + (1 - _TRAINING_SHARE) * first / len(held_out))
            span = slice(first, first + _CALIBRATED_AT_ONCE)
            stretched = _stretched(self._network.score(held_out[span]), self._network.settings)
            self._calibration.calibrate(stretched, slots[span], learning=True)
            self._calibration.refresh()
        diagnostics.touched_all_keys = True
        return self._weights.files

    def _blame(self, text: str, count: int) -> Blame:
        assert self._network is not None
        return [(odd.word, odd.share) for odd in self._network.explain(text, count)]

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if self._learning and self._network:
            self._calibration.refresh()

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        if self._weights.files:
            self._network = self._method.load(self._weights.files)
        if "text.weights" in reset:
            diagnostics.notices.append(
                f"the detector changed: it trains on the next {self._warm_up:,} events"
            )

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        return self._train_network(diagnostics, time_limit)

    def describe(self) -> list[str]:
        lines = describe_fields(self._fields)
        if self._network is None:
            return [
                *lines,
                f"{self._method.name} trains on the first {self._warm_up:,} events: see `warm_up`",
            ]
        contexts = enumerate(getattr(self._network, "top_words", ()), 1)
        hidden = self._source.redacts
        return lines + [f"context {at}: {', '.join(words[:10])}" for at, words in contexts if not hidden]
