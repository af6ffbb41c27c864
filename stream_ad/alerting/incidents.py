"""Turns a key's anomalous events into one incident that opens and, once the key is calm, resolves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Floats, Ints, kernel
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Objects, Rows

FLAPPING_TIME = 300_000  # milliseconds
_FLAPS = 3  # after reopening so often, each time that soon, an incident waits that long to resolve
_CALM_EVENTS, _LONGEST_CALM = 32, 256
_CALM_TIME = 3_600_000  # in a slow stream this much time does as well, with a quarter of the events
_RELAPSE = 4  # reopening within this many times the calm stretch doubles the next one
_STILL_ODD = 1e-3  # an open incident stays open on less than it took to open it

_OPEN, _EVENTS, _CALM, _NEEDED, _LOWEST = range(5)
_LAST_ANOMALY, _LAST_ODD, _REOPENED, _STREAK, _STREAK_BEGAN = range(5)

ANOMALY, STILL_ODD, CALMED = range(3)


class Patience(NamedTuple):
    """How long a fault must last to fire, and a key be calm to resolve. Zero is for not set."""

    for_events: int
    for_time: int
    calm_events: int
    calm_time: int


class Change(NamedTuple):
    event: int
    what: int
    events: int  # anomalous ones, so far
    lowest_p: float
    begins: bool = False  # an incident, or a new streak of odd events within one
    lasted: bool = False  # as long as `for` asks


class Incidents(Stateful):
    counters = stored("counters", Rows(np.float64, 5))
    # Not counted as memory: evictions change scores, and scores must not depend on the alert policy.
    alerts = stored("alerts", Objects())  # each open incident's firing alert

    def end(self, slot: int, event: int) -> Change:
        """Ends an incident for a cause other than calm."""
        counters = self.counters.data[slot]
        change = Change(event, CALMED, int(counters[_EVENTS]), float(counters[_LOWEST]))
        counters[:] = 0
        return change


class Timing(Stateful):
    """The side of incidents that goes by time."""

    optional, counted = True, False
    rows = stored("rows", Rows(np.int64, 5))
    keys = stored("keys", 0)  # at the last review: a round of the keys takes about as many events

    def __init__(self, incidents: Incidents, patience: Patience) -> None:
        super().__init__()
        self._incidents, self._patience = incidents, np.array(patience, np.int64)

    def track(
        self, slots: Ints, times: Ints, p_values: Floats, anomalies: Flags, ongoing: Flags, damp: bool
    ) -> Iterator[Change]:
        """`damp` says that anomalies in quick succession are no accident, and may be one incident."""
        tables = self._incidents.counters.data, self.rows.data, self._patience
        for row in _track(*tables, slots, times, p_values, anomalies, ongoing, damp).tolist():
            yield Change(int(row[0]), int(row[1]), int(row[2]), row[3], bool(row[4]), bool(row[5]))


@kernel
def _track(
    counters: Floats,
    timings: Ints,
    patience: Ints,
    slots: Ints,
    times: Ints,
    p_values: Floats,
    anomalies: Flags,
    ongoing: Flags,
    damp: bool,
) -> Floats:
    for_events, for_time, calm_events, calm_time = patience[0], patience[1], patience[2], patience[3]
    changes, count = np.empty((len(slots), 6)), 0
    for event in range(len(slots)):
        slot, p, now = slots[event], p_values[event], times[event]
        if not (anomalies[event] or counters[slot, _OPEN]):
            counters[slot, _CALM] += 1
            continue
        key, timing, begins = counters[slot], timings[slot], False
        if anomalies[event]:
            what = ANOMALY
            begins = not key[_OPEN] or timing[_STREAK] == 0
            if not key[_OPEN]:
                _open(key, timing, now, calm_events)
            if begins:
                timing[_STREAK_BEGAN] = now
            key[_EVENTS], key[_LOWEST], timing[_LAST_ANOMALY] = key[_EVENTS] + 1, min(key[_LOWEST], p), now
        elif ongoing[event] or p <= _STILL_ODD * _CALM_EVENTS / max(key[_NEEDED], _CALM_EVENTS):
            what = STILL_ODD
        else:
            what = CALMED
            key[_CALM] += 1
            if 4 * key[_CALM] >= for_events and 4 * _between(timing[_LAST_ODD], now) >= for_time:
                timing[_STREAK] = 0
            if not _is_calm(key, timing, now, calm_events, calm_time, damp):
                continue
            key[_OPEN] = 0
        if what != CALMED:
            key[_CALM], timing[_LAST_ODD] = 0, now
            if what == STILL_ODD and timing[_STREAK] == 0:
                continue
            timing[_STREAK] += 1
            timing[_STREAK_BEGAN] = min(timing[_STREAK_BEGAN], now)
        long_enough = now == NO_TIME or now - timing[_STREAK_BEGAN] >= for_time
        row = changes[count]
        row[0], row[1], row[2], row[3] = event, what, key[_EVENTS], key[_LOWEST]
        row[4], row[5] = begins, long_enough and timing[_STREAK] >= for_events
        count += 1
    return changes[:count]


@kernel
def _open(key: Floats, timing: Ints, now: int, calm_events: int) -> None:
    relapsed = key[_CALM] < _RELAPSE * key[_NEEDED]
    key[_NEEDED] = calm_events or (min(2 * key[_NEEDED], _LONGEST_CALM) if relapsed else _CALM_EVENTS)
    key[_OPEN], key[_EVENTS], key[_LOWEST] = 1, 0, 1
    soon = now != NO_TIME and _between(timing[_LAST_ANOMALY], now) < FLAPPING_TIME
    timing[_REOPENED], timing[_STREAK] = timing[_REOPENED] + 1 if soon else 0, 0


@kernel
def _is_calm(key: Floats, timing: Ints, now: int, calm_events: int, calm_time: int, damp: bool) -> bool:
    calm, needed = key[_CALM], key[_NEEDED]
    if calm_events or now == NO_TIME or timing[_LAST_ODD] == 0:
        return bool(calm >= needed)
    if calm_time:
        return _between(timing[_LAST_ANOMALY], now) >= calm_time
    if damp and timing[_REOPENED] >= _FLAPS and _between(timing[_LAST_ANOMALY], now) < FLAPPING_TIME:
        return False
    slow = 4 * calm >= needed and _between(timing[_LAST_ODD], now) >= _CALM_TIME * needed / _CALM_EVENTS
    return bool(calm >= needed or slow)


@kernel
def _between(earlier: int, later: int) -> int:
    """Either way, so that a stamp from a bad clock holds nothing up for good."""
    return min(abs(later - earlier), 2**60)
