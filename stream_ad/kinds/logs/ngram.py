"""The `ngram` detector: how many bits a token it takes to code a line, given the lines before it."""

import numpy as np

from stream_ad.alerting.reasons import shortened
from stream_ad.kinds.base import Report
from stream_ad.kinds.logs.evidence import ABSENT, Sign
from stream_ad.kinds.logs.headers import Level
from stream_ad.kinds.logs.settings import NgramSettings
from stream_ad.kinds.logs.token_model import TokenModel, costliest
from stream_ad.kinds.logs.witness import Account, Lines, Testimony, Witness
from stream_ad.state.section import Section

_MOST_WORDS = 5


class Ngram(Witness):
    # All lines, and those from `page_from` up, whose history a deploy's new messages do not blunt.
    signs = (Sign(0.5, pages=False), Sign(0.5, pages=True))

    def __init__(self, settings: NgramSettings, learning: bool) -> None:
        self._severe = Level[settings.page_from.upper()]
        self._model = TokenModel(settings.order, learning)

    def sections(self) -> dict[str, Section]:
        return {"model": self._model}

    def examine(self, run: Lines) -> Testimony:
        means, self._bits = self._model.code_lengths(run.tokens, run.keys)
        self._run = run
        sizes = np.column_stack([means / 2, np.where(run.levels >= self._severe, means / 2, ABSENT)])
        return Testimony(sizes, sizes, means, run.slots > 0)

    def account(self, line: int, sign: int) -> Account:
        level, message = self._run.lines[line].level, self._run.lines[line].message
        words = costliest(self._run.tokens, self._bits, line, _MOST_WORDS)
        odd = [(shortened(word), []) for word, _ in words]  # type: ignore[var-annotated]
        return Account(
            f"unusual words in a message of level {level.name}", shortened(message), odd, level >= Level.ERROR
        )

    def review(self, report: Report) -> None:
        self._model.review()

    def describe(self) -> list[str]:
        return []
