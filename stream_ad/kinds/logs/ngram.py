"""The `ngram` detector: how many bits a token it takes to code a line, given the lines before it."""

import numpy as np

from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.logs.detector import Description, LineChunk, LogDetector, Signal, Signals, novelty_weight
from stream_ad.kinds.logs.lines import Level
from stream_ad.kinds.text.ngram import TokenModel, costliest
from stream_ad.kinds.text.settings import NgramSettings
from stream_ad.state.stateful import Stateful
from stream_ad.stats.signal_calibration import ABSENT
from stream_ad.wording import shortened

_MOST_WORDS = 5
_BITS = 2  # to a unit of size
_NEW_BITS = 8  # a line that costs more is of a new kind


class NgramDetector(LogDetector):
    # All lines, and those from `page_from` up, whose calibration a deploy's new messages do not affect.
    signals = (Signal(0.5, always_pages=False), Signal(0.5, always_pages=True, novelty=True))

    def __init__(self, settings: NgramSettings, learning: bool) -> None:
        self._severe = Level[settings.page_from.upper()]
        self._model, self._learning = TokenModel(settings.order, learning), learning

    def sections(self) -> dict[str, Stateful]:
        return {"model": self._model}

    def score(self, chunk: LineChunk) -> Signals:
        learned = self._model.messages + np.arange(len(chunk.lines), dtype=np.float64) * self._learning
        means, bits = self._model.code_lengths(chunk.tokens, chunk.keys)
        severe = chunk.levels >= self._severe
        size = means / _BITS * (1 + 3 * novelty_weight(learned)) / 4
        sizes = np.column_stack([size, np.where(severe, size, ABSENT)])
        peaks = np.where(means[:, None] > _NEW_BITS, sizes, ABSENT)

        def describe(at: int, signal: int) -> Description:
            level, words = chunk.lines[at].level, costliest(chunk.tokens, bits, at, _MOST_WORDS)
            return Description(
                f"unusual words in a message of level {level.name}",
                shortened(chunk.lines[at].message),
                [(shortened(word), []) for word, _ in words],
                large=level >= Level.ERROR,
            )

        return Signals(sizes, peaks, means, chunk.slots > 0, np.zeros(len(means)), describe)

    def maintain(self, diagnostics: Diagnostics) -> None:
        self._model.maintain()
