"""The `ngram` detector: how many bits a token it takes to code a line, given the lines before it."""

import numpy as np

from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.logs.evidence import ABSENT, Sign
from stream_ad.kinds.logs.headers import Level
from stream_ad.kinds.logs.witness import Account, Lines, Testimony, Witness, maturity
from stream_ad.kinds.text.settings import NgramSettings
from stream_ad.kinds.text.token_model import TokenModel, costliest
from stream_ad.state.stateful import Stateful
from stream_ad.wording import shortened

_MOST_WORDS = 5
_BITS = 2  # to a unit of size
_NEW_BITS = 8  # a line that costs more is of a new kind


class Ngram(Witness):
    # All lines, and those from `page_from` up, whose history a deploy's new messages do not blunt.
    signs = (Sign(0.5, pages=False), Sign(0.5, pages=True, novelty=True))

    def __init__(self, settings: NgramSettings, learning: bool) -> None:
        self._severe = Level[settings.page_from.upper()]
        self._model, self._learning = TokenModel(settings.order, learning), learning

    def sections(self) -> dict[str, Stateful]:
        return {"model": self._model}

    def examine(self, run: Lines) -> Testimony:
        learned = self._model.messages + np.arange(len(run.lines), dtype=np.float64) * self._learning
        means, self._bits = self._model.code_lengths(run.tokens, run.keys)
        self._run, severe = run, run.levels >= self._severe
        size = means / _BITS * (1 + 3 * maturity(learned)) / 4
        sizes = np.column_stack([size, np.where(severe, size, ABSENT)])
        occasions = np.where(means[:, None] > _NEW_BITS, sizes, ABSENT)
        return Testimony(sizes, occasions, means, run.slots > 0, np.zeros(len(means)))

    def account(self, line: int, sign: int) -> Account:
        level, message = self._run.lines[line].level, self._run.lines[line].message
        words = costliest(self._run.tokens, self._bits, line, _MOST_WORDS)
        odd = [(shortened(word), []) for word, _ in words]  # type: ignore[var-annotated]
        return Account(
            f"unusual words in a message of level {level.name}", shortened(message), odd, level >= Level.ERROR
        )

    def maintain(self, diagnostics: Diagnostics) -> None:
        self._model.maintain()

    def describe(self) -> list[str]:
        return []
