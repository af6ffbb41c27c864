"""The `ngram` detector: how many bits a token it takes to code a line, given the lines before it."""

import numpy as np

from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.logs import migration
from stream_ad.kinds.logs.detector import Description, LineChunk, LogDetector, Signal, Signals
from stream_ad.kinds.logs.lines import Level
from stream_ad.kinds.text.ngram import TokenModel, costliest
from stream_ad.kinds.text.settings import NgramSettings
from stream_ad.state.stateful import SavedState, Stateful
from stream_ad.stats.signal_calibration import SignalCalibrator, Sort
from stream_ad.wording import shortened

_MOST_WORDS = 5
_BITS_A_RANK = 4
_NEW_BITS = 8  # a line that costs more is of a new kind


class NgramDetector(LogDetector):
    signals = (Signal(Sort.RANK, 0.5), Signal(Sort.NEWS, 0.5))

    def __init__(self, settings: NgramSettings, learning: bool) -> None:
        self._model, self._learning = TokenModel(settings.order, learning), learning

    def sections(self) -> dict[str, Stateful]:
        return {"model": self._model}

    def score(self, chunk: LineChunk) -> Signals:
        means, bits = self._model.code_lengths(chunk.tokens, chunk.keys)
        sizes = np.column_stack([means / _BITS_A_RANK, means > _NEW_BITS])

        def describe(at: int, signal: int) -> Description:
            level, words = chunk.lines[at].level, costliest(chunk.tokens, bits, at, _MOST_WORDS)
            return Description(
                f"unusual words in a message of level {level.name}",
                shortened(chunk.lines[at].message),
                [(shortened(word), []) for word, _ in words],
                large=level >= Level.ERROR,
            )

        return Signals(sizes, np.zeros_like(sizes), means, chunk.slots > 0, np.zeros(len(means)), describe)

    def maintain(self, diagnostics: Diagnostics) -> None:
        self._model.maintain()

    def convert_calibration(self, saved: SavedState, into: SignalCalibrator) -> None:
        migration.of_ngram_calibration(saved, into)
