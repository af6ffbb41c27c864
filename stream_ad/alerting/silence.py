"""Finds the keys that have stopped reporting, by the event time of those that have not.

The partition has two clocks here. The `mark` is its latest time stamp. `elapsed` adds up the mark's steps,
less any that is too long for the key that made it, so neither a bad clock nor a gap in the whole partition
counts. A key is silent when it is overdue by both, and then still unheard after a grace.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.alerting.cadence import (
    GAPS,
    HABITS,
    HEALTHY,
    HEARD,
    LAST,
    NEW,
    STAGE,
    STALLED,
    STEADY_SINCE,
    STEP,
    cadence_of,
    grace_of,
    hear,
    wait_of,
)
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints, Singles, kernel
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.state.stores import Objects, Rows

_GIVEN_UP_AFTER = 7 * 86_400_000.0

_MARK, _ELAPSED, _UNTIL_SCAN, _SLOTS = range(4)  # the partition's row
_OVERDUE, _SILENT, _GONE = range(HEALTHY + 1, HEALTHY + 4)  # a key's further stages

# KNOWN: a key is new, or has been heard for a while. OVERDUE only changes its state.
KNOWN, OVERDUE, FELL_SILENT, RETURNED, GAVE_UP = range(5)

_Found = list[tuple[float, float, float, float, float, float]]  # News, as a kernel can give them


class News(NamedTuple):
    event: int
    slot: int
    what: int
    last: int  # the key's latest time stamp
    lasted: float  # the silence so far
    cadence: float


class Silence(Stateful):
    optional, counted = True, False
    clock = stored("clock", np.array([float(NO_TIME), 0.0, 0.0, 0.0]))
    rows = stored("rows", Rows(np.float64, STEADY_SINCE + 1))
    deadlines = stored("deadlines", Rows(np.float64, 2))  # by `elapsed`, or zero for none; and by the mark
    pauses = stored("pauses", Rows(np.float32, 2 * HABITS))  # in hours: when each began, and how long it was
    details = stored("details", Objects())  # the fields that a key's labels and annotations quote

    def __init__(self, fixed: int, fingerprint: Fingerprint) -> None:
        """`fixed` is how many milliseconds make any key silent, or zero to go by each key's cadence."""
        super().__init__(fingerprint)
        self._fixed = float(fixed)

    def watch(self, slots: Ints, times: Ints, ceilings: Ints) -> list[News]:
        """`ceilings` is how far time has come in the source that lags most."""
        tables = self.clock, self.rows.data, self.deadlines.data, self.pauses.data
        return _as_news(_watch(*tables, self._fixed, slots, times, ceilings))

    def catch_up(self, time: int) -> list[News]:
        """The ceiling has held the clocks back, though every key's events up to this time were in."""
        return _as_news(_catch_up(self.clock, self.rows.data, self.deadlines.data, self._fixed, float(time)))


def _as_news(found: _Found) -> list[News]:
    return [News(int(it[0]), int(it[1]), int(it[2]), int(it[3]), it[4], it[5]) for it in found]


@kernel
def _watch(
    clock: Floats,
    rows: Floats,
    deadlines: Floats,
    pauses: Singles,
    fixed: float,
    slots: Ints,
    times: Ints,
    ceilings: Ints,
) -> _Found:
    news = [(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)][:0]
    for event in range(len(slots)):
        if times[event] == NO_TIME:
            continue
        slot, stamp = slots[event], float(times[event])
        key, now = rows[slot], float(min(times[event], ceilings[event]))
        _advance(clock, key, now, stamp)
        stage, last, gaps = key[STAGE], key[LAST], key[GAPS]
        # What a source sends ahead of the others is heard as of its own time.
        heard = clock[_ELAPSED] + (stamp - now if now > NO_TIME else 0.0)
        hear(key, pauses[slot], stamp, heard)
        if stage == _SILENT:
            news.append((float(event), float(slot), float(RETURNED), last, stamp - last, cadence_of(key)))
        elif stage == NEW or key[GAPS] < gaps:
            news.append((float(event), float(slot), float(KNOWN), stamp, 0.0, 0.0))
        wait = fixed or wait_of(key, pauses[slot], stamp)
        early = wait - grace_of(key, wait)
        deadlines[slot, 0] = heard + early if wait and slot else 0.0
        deadlines[slot, 1] = stamp + early

        # A scan reads every key's deadline, so among many keys it comes less often.
        clock[_SLOTS] = max(clock[_SLOTS], slot + 1)
        clock[_UNTIL_SCAN] -= 1
        if clock[_UNTIL_SCAN] > 0:
            continue
        clock[_UNTIL_SCAN] = clock[_SLOTS] // 64
        _scan(clock, rows, deadlines, fixed, event, news)
    return news


@kernel
def _scan(clock: Floats, rows: Floats, deadlines: Floats, fixed: float, event: int, news: _Found) -> None:
    elapsed, mark = clock[_ELAPSED], clock[_MARK]
    for slot in range(int(clock[_SLOTS])):
        if 0 < deadlines[slot, 0] <= elapsed and deadlines[slot, 1] <= mark:
            key = rows[slot]
            what = _pass_deadline(key, deadlines[slot], elapsed, mark, fixed)
            lasted = min(elapsed - key[HEARD], mark - key[LAST])
            news.append((float(event), float(slot), float(what), key[LAST], lasted, cadence_of(key)))


@kernel
def _catch_up(clock: Floats, rows: Floats, deadlines: Floats, fixed: float, time: float) -> _Found:
    news, held_at = [(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)][:0], clock[_MARK]
    # Only the time counts through which some key, still reporting, has been steady.
    since = time
    for key in rows:
        if key[STAGE] == HEALTHY and abs(time - key[LAST]) <= cadence_of(key):
            since = min(since, key[STEADY_SINCE])
    step = max(time - max(since, held_at), 0.0)
    clock[_MARK], clock[_ELAPSED] = max(time, held_at), clock[_ELAPSED] + step
    for slot in range(int(clock[_SLOTS])):
        key, deadline = rows[slot], deadlines[slot]
        if key[STAGE] != HEALTHY:
            continue
        if key[LAST] > held_at:
            heard = clock[_ELAPSED] - min(max(time - key[LAST], 0.0), step)
            deadline[0] += heard - key[HEARD] if deadline[0] else 0.0
            key[HEARD] = heard
        grace = grace_of(key, fixed or math.inf)
        if 0 < deadline[0] <= clock[_ELAPSED] - grace and deadline[1] <= time - grace:
            key[STAGE] = _OVERDUE  # its grace has passed too
    _scan(clock, rows, deadlines, fixed, 0, news)
    return news


@kernel
def _advance(clock: Floats, key: Floats, now: float, stamp: float) -> None:
    step, cadence = now - clock[_MARK], cadence_of(key)
    # Three readings in good order, far behind a mark that stands still: the mark came from a bad clock.
    stalled = step < -8 * cadence and key[HEARD] == clock[_ELAPSED] and stamp > key[LAST] and now == stamp
    key[STALLED] = key[STALLED] + 1 if stalled else 0
    if step > 0 or key[STALLED] >= 3:
        clock[_MARK] = now
    if 0 < step <= STEP * cadence:
        clock[_ELAPSED] += step


@kernel
def _pass_deadline(key: Floats, deadline: Floats, elapsed: float, mark: float, fixed: float) -> int:
    key[STAGE] += 1
    if key[STAGE] == _GONE:
        deadline[0] = 0
        return GAVE_UP
    further = _GIVEN_UP_AFTER if key[STAGE] == _SILENT else max(grace_of(key, fixed or math.inf), 1.0)
    deadline[0], deadline[1] = elapsed + further, mark + further
    return FELL_SILENT if key[STAGE] == _SILENT else OVERDUE
