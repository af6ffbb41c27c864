"""Groups lines into sessions, and finds those with an extra or a missing step.

A step is the first, second or later time that a session logs a template. An extra step is judged as it
comes. Missing ones are judged when the session has been idle for the timeout, and are told with the next
line of its key. An idle session is remembered, since it may go on.
"""

from collections import OrderedDict
from typing import Any, NamedTuple

import msgspec

from stream_ad import limits
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kinds.logs.steps import Step, Steps, is_step
from stream_ad.state.stateful import Fingerprint, Stateful, stored

_TIMEOUT_LINES = 10_000  # for lines that have no time
_FEWEST_LINES = 8  # of a timeout, so that one wrong time stamp ends no session
_FAR_BACK = 3_600_000
_NOTABLE = 3.0
_MOST_TEMPLATES = 128  # of one session
_MOST_UNTOLD = 256  # for one key, and of keys


class Session(msgspec.Struct, array_like=True, gc=False):
    id: str
    key: str
    opening: int  # its first template
    whole: bool  # whether its first lines were surely seen
    active_at: float
    counts: dict[int, int]  # by template


class Oddity(NamedTuple):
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
    evicted = stored("evicted", 0)  # since the last review

    def __init__(self, timeout: float, steps: Steps, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self._timeout, self._steps = timeout * 1000, steps
        self.forget_all()

    def forget_all(self) -> None:
        self.clock = self.forgotten_at = 0.0
        self.latest_stamp = NO_TIME
        self._active: OrderedDict[str, Session] = OrderedDict()
        self._idle: OrderedDict[str, Session] = OrderedDict()
        self._untold: dict[str, list[Oddity]] = {}

    def __len__(self) -> int:
        return len(self._active) + len(self._idle)

    def observe(
        self, name: str | None, template: int, key: str, stamp: int
    ) -> tuple[Oddity | None, Oddity | None]:
        """Takes any line. Returns its extra step, and some session of its key with missing ones."""
        self._tick(stamp)
        while self._active and self.clock - next(iter(self._active.values())).active_at > 1:
            self._rest(self._active.popitem(last=False)[1])
        extra = self._step(self._session(name, template, key), template) if name else None
        if extra or key not in self._untold:
            return extra, None
        missing = self._untold[key].pop(0)
        if not self._untold[key]:
            del self._untold[key]
        return None, missing

    def _tick(self, stamp: int) -> None:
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
            whole = horizon > 2 * self.longest_pause or (horizon > 1 and self._steps.is_opening(template))
            session = self._active[name] = Session(name, key, template, whole, 0.0, {})
            if len(self) > limits.LOG_SESSIONS:
                self.forgotten_at = (self._idle or self._active).popitem(last=False)[1].active_at
                self.evicted += 1
        session.key, session.active_at = key, self.clock
        return session

    def _step(self, session: Session, template: int) -> Oddity | None:
        count = session.counts.get(template, 0) + 1
        if count == 1 and len(session.counts) == _MOST_TEMPLATES:
            return None
        session.counts[template] = count
        if not is_step(count):
            return None
        rarity, others, similar = self._steps.take(session.opening, (template, count))
        return Oddity(rarity, session.id, [(template, count)], others, similar) if rarity > _NOTABLE else None

    def _rest(self, session: Session) -> None:
        self._idle[session.id] = session
        if not session.whole:
            return
        rarity, steps, others, similar = self._steps.lacking(session.counts)
        if rarity <= _NOTABLE:
            return
        untold = self._untold.setdefault(session.key, [])
        untold.append(Oddity(rarity, session.id, steps, others, similar))
        if len(untold) > _MOST_UNTOLD:
            untold.remove(min(untold))
            self.evicted += 1
        if len(self._untold) > _MOST_UNTOLD:
            self.evicted += len(self._untold.pop(next(iter(self._untold))))

    def dump_shared(self) -> dict[str, Any]:
        held = {"active": [*self._active.values()], "idle": [*self._idle.values()], "untold": self._untold}
        return super().dump_shared() | held

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        self._active, self._idle = (
            OrderedDict((one.id, one) for one in msgspec.convert(dumped[name], list[Session]))
            for name in ("active", "idle")
        )
        self._untold = msgspec.convert(dumped["untold"], dict[str, list[Oddity]])
