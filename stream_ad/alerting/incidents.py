"""Turns a key's anomalous events into one incident that opens and, once the key is calm, resolves."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from stream_ad.explanations import Cause, FieldState
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.values import as_number, as_text
from stream_ad.kernels import Flags, Floats, Ints, Record, Records, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.state.stores import Objects, Rows
from stream_ad.stats.calendar import HOUR, MINUTE
from stream_ad.wording import shortened

FLAPPING_TIME = 5 * MINUTE
_FLAPS = 3  # after reopening so often, each time that soon, an incident waits that long to resolve
_CALM_EVENTS, _LONGEST_CALM = 32, 256
_CALM_TIME = HOUR  # in a slow stream this much time does as well, with a quarter of the events
_RELAPSE = 4  # reopening within this many times the calm stretch doubles the next one
_STILL_ODD = 1e-3  # an open incident stays open on less than it took to open it

_COUNTERS = np.dtype(
    [
        ("open", "i8"),
        ("anomalies", "i8"),
        ("calm", "i8"),  # events in a row
        ("calm_needed", "i8"),  # to resolve
        ("lowest_p", "f8"),
    ]
)
_TIMERS = np.dtype(
    [
        ("last_anomaly", "i8"),
        ("last_odd", "i8"),
        ("reopenings", "i8"),  # in quick succession
        ("streak", "i8"),  # odd events, for `for`
        ("streak_began", "i8"),
    ]
)


class Transition(IntEnum):
    ANOMALY = 0
    STILL_ODD = 1
    CALMED = 2


class IncidentChange(NamedTuple):
    event: int
    transition: int
    anomalies: int  # so far
    lowest_p: float
    begins: bool = False  # an incident, or a new streak of odd events within one
    lasted: bool = False  # as long as `for` asks


_CHANGE = np.dtype(list(IncidentChange.__annotations__.items()))


class Delays(NamedTuple):
    """How long a fault must last to fire, and a key be calm to resolve. Zero is for not set."""

    for_events: int
    for_time: int
    calm_events: int
    calm_time: int


class Observations(NamedTuple):
    """Events as incidents see them."""

    slots: Ints
    times: Ints
    p_values: Floats
    anomalies: Flags
    in_fault: Flags


class IncidentTimers(Stateful):
    """Apart from the counters, since only those count as memory."""

    version, optional, counted = 2, True, False
    rows = stored("rows", Rows(_TIMERS))
    keys = stored("keys", 0)  # at the last maintenance: a round of the keys takes about as many events

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.per_key["rows"] = as_records(saved.per_key["rows"], _TIMERS)


class Incidents(Stateful):
    version = 2
    counters = stored("counters", Rows(_COUNTERS))
    # Not counted as memory: evictions change scores, and scores must not depend on the alert policy.
    alerts = stored("alerts", Objects())  # each open incident's firing alert
    causes = stored("causes", Objects())  # of each key's latest incident. Its alert may be redacted
    orphans: list[Any] = stored("orphans", [])  # alerts left firing by a reset, resolved at the next event

    def __init__(self, delays: Delays) -> None:
        super().__init__()
        self._delays, self.timers = delays, IncidentTimers()

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.per_key["counters"] = as_records(saved.per_key["counters"], _COUNTERS)

    def track(self, seen: Observations, damp: bool) -> list[IncidentChange]:
        """`damp` says that anomalies in quick succession are no accident, and may be one incident."""
        changes = _track(self.counters.data, self.timers.rows.data, seen, self._delays, damp)
        return list(map(IncidentChange._make, changes.tolist()))

    def end(self, slot: int, event: int) -> IncidentChange:
        """Ends an incident for a cause other than calm."""
        key = self.counters.data[slot]
        change = IncidentChange(event, Transition.CALMED, int(key["anomalies"]), float(key["lowest_p"]))
        self.counters.data[slot] = 0
        return change

    def abandon(self) -> None:
        """Forgets all, once the open alerts have their last figures."""
        for slot, alert in self.alerts.data.items():
            ended = self.end(slot, 0)
            alert["events"], alert["p_value"] = ended.anomalies, ended.lowest_p
        self.counters.data[:] = self.timers.rows.data[:] = 0
        self.causes.data.clear()


def is_accepted(cause: Cause, now: FieldState) -> bool:
    """Whether a calm key is calm because the change became its new normal, and not because it went away."""
    if now.is_rate != cause.is_rate:  # it kept growing, so it is now taken for a counter
        return now.is_rate
    if now.accepted_at not in (0, cause.accepted_at):
        return True
    # Or it was learned by degrees: the field is still more like the fault than like what was expected.
    if not cause.expected or cause.value is None:
        return False
    if isinstance(cause.expected[0], str):
        return cause.value not in cause.expected and shortened(as_text(now.value)) == cause.value
    number, fault, low, high = map(as_number, (now.value, cause.value, *cause.expected))
    # Half way to the fault, or a whole usual range beyond the usual, whichever is nearer.
    if fault > high:
        return number > high + min((fault - high) / 2, high - low)
    return fault < low and number < low - min((low - fault) / 2, high - low)


@kernel
def _track(counters: Records, timers: Records, seen: Observations, delays: Delays, damp: bool) -> Records:
    changes, count = np.empty(len(seen.slots), _CHANGE), 0
    for event, slot in enumerate(seen.slots):
        key, timer, p, now = counters[slot], timers[slot], seen.p_values[event], seen.times[event]
        if not (seen.anomalies[event] or key.open):
            key.calm += 1
            continue
        begins = False
        if seen.anomalies[event]:
            transition = Transition.ANOMALY
            begins = not key.open or timer.streak == 0
            if not key.open:
                _open(key, timer, now, delays)
            if begins:
                timer.streak_began = now
            key.anomalies, key.lowest_p, timer.last_anomaly = key.anomalies + 1, min(key.lowest_p, p), now
        elif seen.in_fault[event] or p <= _STILL_ODD * _CALM_EVENTS / max(key.calm_needed, _CALM_EVENTS):
            transition = Transition.STILL_ODD
        else:
            transition = Transition.CALMED
            key.calm += 1
            if 4 * key.calm >= delays.for_events and 4 * _between(timer.last_odd, now) >= delays.for_time:
                timer.streak = 0
            if not _is_calm(key, timer, now, delays, damp):
                continue
            key.open = 0
        if transition != Transition.CALMED:
            key.calm, timer.last_odd = 0, now
            if transition == Transition.STILL_ODD and timer.streak == 0:
                continue
            timer.streak += 1
            timer.streak_began = min(timer.streak_began, now)
        long_enough = now == NO_TIME or now - timer.streak_began >= delays.for_time
        change = changes[count]
        change.event, change.transition, change.begins = event, transition.value, begins
        change.anomalies, change.lowest_p = key.anomalies, key.lowest_p
        change.lasted = long_enough and timer.streak >= delays.for_events
        count += 1
    return changes[:count]


@kernel
def _open(key: Record, timer: Record, now: int, delays: Delays) -> None:
    relapsed = key.calm < _RELAPSE * key.calm_needed
    key.calm_needed = delays.calm_events or (
        min(2 * key.calm_needed, _LONGEST_CALM) if relapsed else _CALM_EVENTS
    )
    key.open, key.anomalies, key.lowest_p = 1, 0, 1
    soon = now != NO_TIME and _between(timer.last_anomaly, now) < FLAPPING_TIME
    timer.reopenings, timer.streak = timer.reopenings + 1 if soon else 0, 0


@kernel
def _is_calm(key: Record, timer: Record, now: int, delays: Delays, damp: bool) -> bool:
    calm, needed = key.calm, key.calm_needed
    if delays.calm_events or now == NO_TIME or timer.last_odd == 0:
        return bool(calm >= needed)
    if delays.calm_time:
        return _between(timer.last_anomaly, now) >= delays.calm_time
    if damp and timer.reopenings >= _FLAPS and _between(timer.last_anomaly, now) < FLAPPING_TIME:
        return False
    slow = 4 * calm >= needed and _between(timer.last_odd, now) >= _CALM_TIME * (needed / _CALM_EVENTS)
    return bool(calm >= needed or slow)


@kernel
def _between(earlier: int, later: int) -> int:
    """Either way, so that a stamp from a bad clock holds nothing up for good."""
    return min(abs(later - earlier), 2**60)
