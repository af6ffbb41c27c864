"""Which steps sessions take, and which go together."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_ad import limits
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stateful import Fingerprint, Stateful, stored

Step = tuple[int, int]  # a template, and how many times the session has logged it

_EACH_UP_TO = 8
_UNSEEN = 0.1  # the count of what has none
_HALVE_AT = 2**18
_MOST_NAMED = 3


def is_step(count: int) -> bool:
    """Beyond the first few repeats, only each doubling is a step."""
    return count <= _EACH_UP_TO or count & (count - 1) == 0


def _before(count: int) -> int:
    return count - 1 if count <= _EACH_UP_TO else count // 2


class Steps(Stateful):
    # Counts of sessions, by two steps' numbers. The first of `taken` is the session's opening step.
    taken = stored("taken", np.zeros((0, 0), np.float32))
    together = stored("together", np.zeros((0, 0), np.float32))
    used = stored("used", np.zeros(0, np.int64))
    uses = stored("uses", 0)

    def __init__(self, fingerprint: Fingerprint, learning: bool) -> None:
        super().__init__(fingerprint)
        self._learning = learning
        self._numbers: dict[Step, int] = {}
        self._steps: list[Step] = []

    def is_opening(self, template: int) -> bool:
        number = self._numbers.get((template, 1))
        return number is not None and bool(16 * self.taken[number, number] > self.taken[:, number].sum())

    def take(self, opening: int, step: Step) -> tuple[float, float, float]:
        """The step's rarity: of the sessions that opened alike, how many took it and the one before."""
        first, number = self._number((opening, 1)), self._number(step)
        before = first if step[1] == 1 else self._numbers.get((step[0], _before(step[1])))
        if first is None:
            return 0.0, 0.0, 0.0
        row = self.taken[first]
        others, similar = (0.0 if at is None else row.item(at) for at in (number, before))
        if self._learning:
            row[number] = others + 1
            if others >= _HALVE_AT:
                row /= 2
        return math.log((similar + _UNSEEN) / (others + _UNSEEN)), others, similar

    def lacking(self, counts: Mapping[int, int]) -> tuple[float, list[Step], float, float]:
        """Of the steps that the session's own steps lead one to expect: the rarity of lacking the surest,
        the surest few, and how many of how many sessions lacked it."""
        present = []
        for template, count in counts.items():
            count = count if count <= _EACH_UP_TO else 1 << (count.bit_length() - 1)
            while count:
                if (number := self._numbers.get((template, count))) is not None:
                    present.append(number)
                count = _before(count)
        if not present:
            return 0.0, [], 0.0, 0.0
        rarities, others, similar = _lacking(self.together, np.array(present), self._learning)
        rarity = float(rarities.max())
        surest = sorted(self._steps[at] for at in np.flatnonzero(rarities > max(rarity - 1, 0.0)).tolist())
        earliest = {template: (template, count) for template, count in reversed(surest)}
        return rarity, sorted(earliest.values())[:_MOST_NAMED], others, similar

    def _number(self, step: Step) -> int | None:
        number = self._numbers.get(step)
        if not self._learning:
            return number
        if number is None:
            number = self._numbers[step] = self._free_number()
            self._steps[number : number + 1] = [step]
        self.uses += 1
        self.used[number] = self.uses
        return number

    def _free_number(self) -> int:
        if len(self._steps) == limits.LOG_SESSION_STEPS:
            number = int(self.used.argmin())
            del self._numbers[self._steps[number]]
            for counts in (self.taken, self.together):
                counts[number] = counts[:, number] = 0
            return number
        if len(self._steps) == len(self.used):
            self.taken, self.together = np.pad(self.taken, (0, 32)), np.pad(self.together, (0, 32))
            self.used = np.pad(self.used, (0, 32))
        return len(self._steps)

    def dump_shared(self) -> dict[str, Any]:
        return super().dump_shared() | {"steps": self._steps}

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        self._steps = [(template, count) for template, count in dumped["steps"]]
        self._numbers = {step: number for number, step in enumerate(self._steps)}


@kernel
def _lacking(together: Singles, present: Ints, learning: bool) -> tuple[Floats, float, float]:
    odds, absent = np.ones(len(together)), np.ones(len(together), np.bool_)
    absent[present] = False
    best, others, similar = 1.0, 0.0, 0.0
    for had in present:
        sessions = float(together[had, had])
        for step in range(len(together)):
            if absent[step] and together[had, step] > 0:
                without = max(sessions - together[had, step], 0.0)
                odds[step] = max(odds[step], (sessions + _UNSEEN) / (without + _UNSEEN))
                if odds[step] > best:
                    best, others, similar = odds[step], without, sessions
        if learning:
            for step in present:
                together[had, step] += 1
            if sessions >= _HALVE_AT:
                together[had] /= 2
    for step in range(len(odds)):
        odds[step] = math.log(odds[step])
    return odds, others, similar
