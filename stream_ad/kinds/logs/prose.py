"""`ngram` for `kind: text`: the token model of logs, on the words of a whole text."""

import re
from typing import Any

import numpy as np

from stream_ad.alerting.reasons import Explanation
from stream_ad.errors import UserError
from stream_ad.inputs.events import Events
from stream_ad.kernels import Ints
from stream_ad.kinds.base import Report, Scorer, Verdicts, key_fingerprint
from stream_ad.kinds.logs.settings import NgramSettings
from stream_ad.kinds.logs.token_model import TokenModel, costliest
from stream_ad.kinds.logs.tokens import tokenize
from stream_ad.kinds.text.calibration import Calibration
from stream_ad.kinds.text.source import TextSource
from stream_ad.state.stateful import Stateful
from stream_ad.topology.schema import PipelineSettings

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
        key = key_fingerprint(settings) if settings.key else None
        self._calibration = Calibration({"method": "ngram", "order": ngram.order}, key)
        self._documents: list[Any] = []

    def sections(self) -> dict[str, Stateful]:
        return {"ngram.model": self._model, **self._calibration.sections()}

    def score(self, events: Events, slots: Ints, report: Report) -> Verdicts:
        self._documents = events.documents
        words = [" ".join(_WORD.findall(self._source.text_of(one).lower())) for one in events.documents]
        self._tokens = tokenize(words, np.zeros(len(words), np.int64), _MOST_WORDS)
        means, self._bits = self._model.code_lengths(self._tokens, events.keys)
        verdicts, self._lasting = self._calibration.judge(
            means / _BITS_OF_AN_UNKNOWN_WORD, slots, self._learning
        )
        return Verdicts(verdicts.surprise, means[:, None], verdicts.own)

    def explain(self, event: int) -> Explanation:
        return self._source.explain(
            self._documents[event],
            lambda _, most: costliest(self._tokens, self._bits, event, most),
            bool(self._lasting[event]),
        )

    def review(self, keys: int, report: Report) -> None:
        if self._learning:
            self._model.review()
            self._calibration.refresh()

    def restored(self, reset: set[str], report: Report) -> None:
        if reset:
            report.notices.append("the detector changed: it learns and calibrates anew")

    def finish_training(self, keys: int) -> None:
        if self._model.messages < _FEWEST_TEXTS:
            raise UserError(
                f"too few texts to train on: it takes at least {_FEWEST_TEXTS}, and thousands are better"
            )
        self._calibration.refresh()

    def describe(self) -> list[str]:
        return self._source.describe(self._documents[-1] if self._documents else None)
