"""Groups lines into sessions, and finds those with an extra or a missing step.

A step is the first, second or later time that a session logs a template. An extra step is scored as it
comes. Missing ones are scored when the session has been idle for the timeout, and are reported on the next
line of its key. An idle session is remembered, since it may go on.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_ad import limits
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.stats.calendar import HOUR, SECOND

Step = tuple[int, int]  # a template, and how many times the session has logged it

_EACH_UP_TO = 8
_UNSEEN = 0.1  # the count of what has none
_HALVE_AT = 2**18
_MOST_NAMED = 3

_TIMEOUT_LINES = 10_000  # for lines that have no time
_FEWEST_LINES = 8  # of a timeout, so that one wrong time stamp ends no session
_FAR_BACK = HOUR
NOTABLE = 3.0  # a rarity
_MOST_TEMPLATES = 128  # of one session
_MOST_PENDING = 256  # anomalies that wait for a line of their key, and keys that have any


class Session(msgspec.Struct, array_like=True, gc=False):
    id: str
    key: str
    opening: int  # its first template
    complete: bool  # whether its first lines were surely seen
    active_at: float
    counts: dict[int, int]  # by template


class SessionAnomaly(NamedTuple):
    rarity: float
    session: str
    steps: list[Step]
    others: float  # of the `similar` sessions, how many were like this one
    similar: float


class Sessions(Stateful):
    """Its clock counts timeouts."""

    clock = stored("clock", 0.0)
    latest_stamp = stored("latest_stamp", NO_TIME)
    forgotten_at = stored("forgotten_at", 0.0)
    longest_pause = stored("longest_pause", 1.0)
    evicted = stored("evicted", 0)  # since the last `maintain`

    def __init__(self, timeout: float, steps: "StepCounts", fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self._timeout, self._steps = timeout * SECOND, steps
        self.forget_all()

    def forget_all(self) -> None:
        self.clock = self.forgotten_at = 0.0
        self.latest_stamp = NO_TIME
        self._active: OrderedDict[str, Session] = OrderedDict()
        self._idle: OrderedDict[str, Session] = OrderedDict()
        self._pending: dict[str, list[SessionAnomaly]] = {}

    def __len__(self) -> int:
        return len(self._active) + len(self._idle)

    def observe(
        self, name: str | None, template: int, key: str, stamp: int
    ) -> tuple[SessionAnomaly | None, SessionAnomaly | None]:
        """Takes any line. Returns its extra step, and some session of its key with missing ones."""
        self._advance_clock(stamp)
        while self._active and self.clock - next(iter(self._active.values())).active_at > 1:
            self._time_out(self._active.popitem(last=False)[1])
        extra = self._step(self._session(name, template, key), template) if name else None
        if extra or key not in self._pending:
            return extra, None
        missing = self._pending[key].pop(0)
        if not self._pending[key]:
            del self._pending[key]
        return None, missing

    def _advance_clock(self, stamp: int) -> None:
        if self.latest_stamp == NO_TIME:
            self.clock, self.latest_stamp = self.clock + 1 / _TIMEOUT_LINES, stamp
        elif stamp > self.latest_stamp:
            self.clock += min((stamp - self.latest_stamp) / self._timeout, 1 / _FEWEST_LINES)
            self.latest_stamp = stamp
        elif NO_TIME < stamp < self.latest_stamp - _FAR_BACK:
            self.latest_stamp = stamp

    def _session(self, name: str, template: int, key: str) -> Session:
        if session := self._active.get(name):
            self._active.move_to_end(name)
        elif session := self._idle.pop(name, None):
            self.longest_pause = max(self.longest_pause, self.clock - session.active_at)
            self._active[name] = session
        else:
            # It may be the rest of a session that was evicted, or that began before the first line.
            horizon = self.clock - self.forgotten_at
            complete = horizon > 2 * self.longest_pause or (horizon > 1 and self._steps.is_opening(template))
            session = self._active[name] = Session(name, key, template, complete, 0.0, {})
            if len(self) > limits.LOG_SESSIONS:
                self.forgotten_at = (self._idle or self._active).popitem(last=False)[1].active_at
                self.evicted += 1
        session.key, session.active_at = key, self.clock
        return session

    def _step(self, session: Session, template: int) -> SessionAnomaly | None:
        count = session.counts.get(template, 0) + 1
        if count == 1 and len(session.counts) == _MOST_TEMPLATES:
            return None
        session.counts[template] = count
        if not _is_step(count):
            return None
        rarity, others, similar = self._steps.take(session.opening, (template, count))
        return (
            SessionAnomaly(rarity, session.id, [(template, count)], others, similar)
            if rarity > NOTABLE
            else None
        )

    def _time_out(self, session: Session) -> None:
        self._idle[session.id] = session
        if not session.complete:
            return
        rarity, steps, others, similar = self._steps.missing(session.counts)
        if rarity <= NOTABLE:
            return
        pending = self._pending.setdefault(session.key, [])
        pending.append(SessionAnomaly(rarity, session.id, steps, others, similar))
        if len(pending) > _MOST_PENDING:
            pending.remove(min(pending))
            self.evicted += 1
        if len(self._pending) > _MOST_PENDING:
            self.evicted += len(self._pending.pop(next(iter(self._pending))))

    def dump_shared(self) -> dict[str, Any]:
        held = {"active": [*self._active.values()], "idle": [*self._idle.values()], "untold": self._pending}
        return super().dump_shared() | held

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        self._active, self._idle = (
            OrderedDict((one.id, one) for one in msgspec.convert(dumped[name], list[Session]))
            for name in ("active", "idle")
        )
        self._pending = msgspec.convert(dumped["untold"], dict[str, list[SessionAnomaly]])


class StepCounts(Stateful):
    """Which steps sessions take, and which go together."""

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
        before = first if step[1] == 1 else self._numbers.get((step[0], _previous_step(step[1])))
        if first is None:
            return 0.0, 0.0, 0.0
        row = self.taken[first]
        others, similar = (0.0 if at is None else row.item(at) for at in (number, before))
        if self._learning:
            row[number] = others + 1
            if others >= _HALVE_AT:
                row /= 2
        return math.log((similar + _UNSEEN) / (others + _UNSEEN)), others, similar

    def missing(self, counts: Mapping[int, int]) -> tuple[float, list[Step], float, float]:
        """Of the steps that the session's own steps lead one to expect: the rarity of lacking the surest,
        the surest few, and how many of how many sessions lacked it."""
        present = []
        for template, count in counts.items():
            count = count if count <= _EACH_UP_TO else 1 << (count.bit_length() - 1)
            while count:
                if (number := self._numbers.get((template, count))) is not None:
                    present.append(number)
                count = _previous_step(count)
        if not present:
            return 0.0, [], 0.0, 0.0
        rarities, others, similar = _missing_rarities(self.together, np.array(present), self._learning)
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
def _missing_rarities(together: Singles, present: Ints, learning: bool) -> tuple[Floats, float, float]:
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


def _is_step(count: int) -> bool:
    """Beyond the first few repeats, only each doubling is a step."""
    return count <= _EACH_UP_TO or count & (count - 1) == 0


def _previous_step(count: int) -> int:
    return count - 1 if count <= _EACH_UP_TO else count // 2
