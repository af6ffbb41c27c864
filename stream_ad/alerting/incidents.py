"""Turns a key's anomalous events into one incident that opens and, once the key is calm, resolves."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Floats, Ints, kernel
from stream_ad.state.section import Section
from stream_ad.state.stores import Objects, Rows

CALM_EVENTS = 32
_LONGEST_CALM = 256
_MOST_SESSIONS = 200
_RELAPSE = 4  # reopening within this many times the calm stretch doubles the next one
_STILL_ODD = 1e-3  # an open incident stays open on less than it took to open it

_OPEN, _EVENTS, _CALM, _NEEDED, _LOWEST = range(5)


class Change(NamedTuple):
    event: int
    opened: bool
    events: int  # anomalous ones, so far
    lowest_p: float


class Incidents(Section):
    def __init__(self) -> None:
        self.counters = Rows(np.float64, 5)
        # Not counted as memory: evictions change scores, and scores must not depend on the alert policy.
        self.alerts = Objects(bytes_each=0)  # each open incident's firing alert

    def track(self, slots: Ints, p_values: Floats, threshold: float) -> Iterator[Change]:
        for event, opened, events, lowest in _track(self.counters.data, slots, p_values, threshold).tolist():
            yield Change(int(event), bool(opened), int(events), lowest)

    def name_sessions(self, odd: deque[tuple[int, int, str | None]], before: int) -> None:
        """Lists in the open incidents the sessions of anomalous events, given as (event, slot, session)."""
        while odd and odd[0][0] < before:
            _, slot, session = odd.popleft()
            named = self.alerts.data[slot].setdefault("sessions", [])
            if session is not None and session not in named and len(named) < _MOST_SESSIONS:
                named.append(session)

    def end(self, slot: int, event: int) -> Change:
        """Ends an incident for a cause other than calm."""
        counters = self.counters.data[slot]
        change = Change(event, False, int(counters[_EVENTS]), float(counters[_LOWEST]))
        counters[:] = 0
        return change


@kernel
def _track(counters: Floats, slots: Ints, p_values: Floats, threshold: float) -> Floats:
    changes, count = np.empty((len(slots), 4)), 0
    for event in range(len(slots)):
        key, p, was_open = counters[slots[event]], p_values[event], counters[slots[event], _OPEN]
        if p <= threshold and not was_open:
            relapsed = key[_CALM] < _RELAPSE * key[_NEEDED]
            key[_NEEDED] = min(2 * key[_NEEDED], _LONGEST_CALM) if relapsed else CALM_EVENTS
            key[_OPEN], key[_EVENTS], key[_CALM], key[_LOWEST] = 1, 1, 0, p
        elif p <= threshold:
            key[_EVENTS], key[_CALM], key[_LOWEST] = key[_EVENTS] + 1, 0, min(key[_LOWEST], p)
        elif was_open and p <= _STILL_ODD * CALM_EVENTS / key[_NEEDED]:
            key[_CALM] = 0
        else:
            key[_CALM] += 1
            if key[_CALM] >= key[_NEEDED]:
                key[_OPEN] = 0
        if key[_OPEN] != was_open:
            changes[count, 0], changes[count, 1] = event, key[_OPEN]
            changes[count, 2], changes[count, 3] = key[_EVENTS], key[_LOWEST]
            count += 1
    return changes[:count]
