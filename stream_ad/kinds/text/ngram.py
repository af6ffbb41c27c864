"""`ngram` for `kind: text`: the token model of logs, on the words of a whole text."""

import re
from collections.abc import Mapping

import numpy as np

from stream_ad.errors import UserError
from stream_ad.explanations import Explanation
from stream_ad.inputs.events import Events
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Diagnostics, Scored, Scorer
from stream_ad.kinds.text.settings import NgramSettings
from stream_ad.kinds.text.source import TextSource, describe_fields
from stream_ad.kinds.text.token_model import TokenModel, costliest
from stream_ad.kinds.text.tokens import tokenize
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calibration import KeyedCalibrator

# In a script that is written without spaces, each character stands for a word.
_WORD = re.compile(
    r"[\u0e00-\u0eff\u3040-\u9fff]|(?:[^\W\u0e00-\u0eff\u3040-\u9fff]|[\u0300-\u036f\u0900-\u0dff])+"
)
_MOST_WORDS = 1024
_BITS_OF_AN_UNKNOWN_WORD = 16  # the calibration expects scores of about 1
_FEWEST_TEXTS = 128


class NgramScorer(Scorer):
    def __init__(
        self, settings: PipelineSettings, ngram: NgramSettings, source: TextSource, learning: bool
    ) -> None:
        self.detector_names = ["ngram"]
        self._source, self._learning = source, learning
        self._model = TokenModel(ngram.order, learning)
        key = settings.key_fingerprint if settings.key else None
        self._calibration = KeyedCalibrator({"method": "ngram", "order": ngram.order}, key)
        self._fields: list[str] = []

    def sections(self) -> dict[str, Stateful]:
        return {"ngram.model": self._model, **self._calibration.sections("text.")}

    def score(self, events: Events, slots: Ints, diagnostics: Diagnostics) -> Scored:
        documents = events.documents
        self._fields = self._source.fields_of(documents[-1])
        words = [" ".join(_WORD.findall(self._source.text_of(one).lower())) for one in documents]
        tokens = tokenize(words, np.zeros(len(words), np.int64), _MOST_WORDS)
        means, bits = self._model.code_lengths(tokens, events.keys)
        surprise, own, lasting = self._calibration.calibrate(
            means / _BITS_OF_AN_UNKNOWN_WORD, slots, self._learning
        )

        def explain(event: int) -> Explanation:
            return self._source.explain(
                documents[event], lambda _, most: costliest(tokens, bits, event, most), bool(lasting[event])
            )

        return Scored(surprise, means[:, None], own, explain)

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if self._learning:
            self._model.maintain()
            self._calibration.refresh()

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        if reset:
            diagnostics.notices.append("the detector changed: it learns and calibrates anew")

    def finish_training(
        self, keys: int, diagnostics: Diagnostics, time_limit: float | None
    ) -> Mapping[str, bytes]:
        if self._model.messages < _FEWEST_TEXTS:
            raise UserError(
                f"too few texts to train on: it takes at least {_FEWEST_TEXTS}, and thousands are better"
            )
        self._calibration.refresh()
        return {}

    def describe(self) -> list[str]:
        return describe_fields(self._fields)
