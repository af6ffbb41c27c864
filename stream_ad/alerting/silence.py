"""Finds the keys that have stopped reporting, by the event time of those that have not.

The partition has two clocks here. `latest` is its latest time stamp. `elapsed` adds up the steps of that,
less any that is too long for the key that made it, so neither a bad clock nor a gap in the whole partition
counts. A key is silent when it is overdue by both, and then still unheard after a grace. How long that takes
follows from the key's cadence, and from the times of day at which it has paused before.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Ints, Record, Records, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.state.stores import Objects, Rows
from stream_ad.stats.calendar import DAY, HOUR, MINUTE, WEEK, is_whole_days

_SHORTEST, _MISSED, _SPREADS = MINUTE, 5.0, 30.0  # the wait: so many gaps, and so many of their deviations
_FEWEST_GAPS, _MEMORY, _REGULAR = 12, 64, 0.4  # a regular key's gaps vary by at most this share
_PUNCTUAL = 0.1  # with so little spread the fewest gaps do, and a double gap is a lost reading
_PAUSES, _PAUSES_KEPT_FOR, _NIGHT, _LONG_WEEKEND = 4, 35 * DAY, 6 * HOUR, 5 * DAY
_SLACK = 1.5 * HOUR  # of a pause's time of day: a change of the clocks, and a little more
_LONGEST_STEP = 3  # of a key's cadences: the longest gap between its readings that counts as elapsed time
_JUMBLED, _LATEST = (
    0.25,
    HOUR,
)  # the share of late stamps that shows disorder, and the most that they count for
_GIVEN_UP_AFTER = WEEK

_NEW, _HEALTHY, _OVERDUE, _SILENT, _GONE = range(5)  # a key's stages
_IRREGULAR, _UNTRIED, _PROVEN = -1, 0, 1  # how its last full memory of gaps was found

_CLOCK = np.dtype([("latest", "f8"), ("elapsed", "f8"), ("until_scan", "i8"), ("slots", "i8")])
_KEY = np.dtype(
    [
        ("last", "f8"),  # its latest time stamp
        ("heard", "f8"),  # the partition's `elapsed` then
        ("stage", "i8"),
        # Gaps are weighted by their length, so stamps that nearly repeat do not pass for its cadence.
        ("gaps", "f8"),
        ("gap_sum", "f8"),
        ("gap_squares", "f8"),
        ("gap_cubes", "f8"),
        ("longest_unheard", "f8"),
        ("late_stamps", "i8"),  # in a row
        ("stalled", "i8"),  # readings in a row that were far behind a clock that stood still
        ("paused", "i8"),  # counts down from a pause
        ("regularity", "i8"),
        ("steady_since", "f8"),
        ("lateness", "f8"),  # the most by which its stamps have lately been out of order
        ("late_share", "f8"),  # of its stamps
    ]
)
_DEADLINE = np.dtype([("elapsed", "f8"), ("latest", "f8")])  # by each clock; none while `elapsed` is zero
_PAUSE = np.dtype([("began", "f4"), ("length", "f4")])  # in hours


class Reporting(IntEnum):
    SEEN = 0  # a key has been heard for a while
    OVERDUE = 1
    FELL_SILENT = 2
    RETURNED = 3
    GAVE_UP = 4
    ARRIVED = 5


class SilenceChange(NamedTuple):
    event: int
    slot: int
    reporting: Reporting
    last: float  # the key's latest time stamp
    lasted: float  # the silence so far
    cadence: float


class _Tables(NamedTuple):
    clock: Records
    keys: Records
    deadlines: Records
    pauses: Records


class SilenceDetector(Stateful):
    version, optional, counted = 2, True, False
    clock = stored("clock", np.array([(NO_TIME, 0, 0, 0)], _CLOCK))
    keys = stored("rows", Rows(_KEY))
    deadlines = stored("deadlines", Rows(_DEADLINE))  # apart, since a scan reads them all
    pauses = stored("pauses", Rows(_PAUSE, _PAUSES))
    details = stored("details", Objects())  # the fields that a key's labels and annotations quote

    def __init__(self, fixed: int, fingerprint: Fingerprint) -> None:
        """`fixed` is how many milliseconds make any key silent, or zero to go by each key's cadence."""
        super().__init__(fingerprint)
        self._fixed = float(fixed)

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared["clock"] = as_records(saved.shared["clock"][None], _CLOCK)
        saved.per_key["pauses"] = saved.per_key["pauses"].reshape(-1, _PAUSES, 2)
        saved.per_key["rows"] = np.pad(saved.per_key["rows"], ((0, 0), (0, 2)))  # no lateness is known
        for name, dtype in (("rows", _KEY), ("deadlines", _DEADLINE), ("pauses", _PAUSE)):
            saved.per_key[name] = as_records(saved.per_key[name], dtype)

    def watch(self, slots: Ints, times: Ints, watermarks: Ints) -> list[SilenceChange]:
        return _watch(self._tables(), slots, times, watermarks, self._fixed)

    def catch_up(self, time: int) -> list[SilenceChange]:
        """The watermark has held the clocks back, though every key's events up to this time were in."""
        return _catch_up(self._tables(), float(time), self._fixed)

    @property
    def time(self) -> int | None:
        latest = self.clock["latest"][0]
        return int(latest) if latest > NO_TIME else None

    def next_silence(self) -> int | None:
        """The time at which a key falls silent, if the partition has no further event."""
        wait = _wait_for_next(self._tables(), self._fixed)
        return math.ceil(self.clock["latest"][0] + wait) + 1 if wait < math.inf else None

    def pass_time(self, time: int) -> list[SilenceChange]:
        """The partition has had no event, though it is now this late."""
        return _pass_time(self._tables(), float(time), self._fixed)

    def _tables(self) -> _Tables:
        return _Tables(self.clock, self.keys.data, self.deadlines.data, self.pauses.data)


@kernel
def _no_changes() -> list[SilenceChange]:
    return [SilenceChange(0, 0, Reporting.SEEN, 0.0, 0.0, 0.0)][:0]


@kernel
def _watch(tables: _Tables, slots: Ints, times: Ints, watermarks: Ints, fixed: float) -> list[SilenceChange]:
    changes, clock = _no_changes(), tables.clock[0]
    for event, slot in enumerate(slots):
        if times[event] == NO_TIME:
            continue
        key, pauses, deadline = tables.keys[slot], tables.pauses[slot], tables.deadlines[slot]
        stamp, now = float(times[event]), float(min(times[event], watermarks[event]))
        _advance(clock, key, now, stamp)
        stage, last, gaps = key.stage, key.last, key.gaps
        # What a source sends ahead of the others is heard as of its own time.
        heard = clock.elapsed + (stamp - now if now > NO_TIME else 0.0)
        _hear(key, pauses, stamp, heard)
        if stage == _SILENT:
            changes.append(SilenceChange(event, slot, Reporting.RETURNED, last, stamp - last, _cadence(key)))
        elif stage == _NEW or key.gaps < gaps:
            reporting = Reporting.ARRIVED if stage == _NEW else Reporting.SEEN
            changes.append(SilenceChange(event, slot, reporting, stamp, 0.0, 0.0))
        wait = fixed or _wait(key, pauses, stamp)
        early = wait - _grace(key, wait)
        deadline.elapsed, deadline.latest = heard + early if wait and slot else 0.0, stamp + early

        # A scan reads every key's deadline, so among many keys it comes less often.
        clock.slots = max(clock.slots, slot + 1)
        clock.until_scan -= 1
        if clock.until_scan <= 0:
            clock.until_scan = clock.slots // 64
            _scan(tables, fixed, event, changes)
    return changes


@kernel
def _scan(tables: _Tables, fixed: float, event: int, changes: list[SilenceChange]) -> None:
    clock = tables.clock[0]
    for slot in range(clock.slots):
        deadline = tables.deadlines[slot]
        if 0 < deadline.elapsed <= clock.elapsed and deadline.latest <= clock.latest:
            key = tables.keys[slot]
            reporting = _pass_deadline(clock, key, deadline, fixed)
            lasted = min(clock.elapsed - key.heard, clock.latest - key.last)
            changes.append(SilenceChange(event, slot, reporting, key.last, lasted, _cadence(key)))


@kernel
def _catch_up(tables: _Tables, time: float, fixed: float) -> list[SilenceChange]:
    clock = tables.clock[0]
    # Only the time counts through which some key, still reporting, has been steady.
    held_at, since = clock.latest, time
    for key in tables.keys:
        if key.stage == _HEALTHY and abs(time - key.last) <= _cadence(key):
            since = min(since, key.steady_since)
    step = max(time - max(since, held_at), 0.0)
    clock.latest, clock.elapsed = max(time, held_at), clock.elapsed + step
    for slot in range(clock.slots):
        key, deadline = tables.keys[slot], tables.deadlines[slot]
        if key.stage != _HEALTHY:
            continue
        if key.last > held_at:
            heard = clock.elapsed - min(max(time - key.last, 0.0), step)
            deadline.elapsed += heard - key.heard if deadline.elapsed else 0.0
            key.heard = heard
    return _scan_past_grace(tables, fixed)


@kernel
def _pass_time(tables: _Tables, time: float, fixed: float) -> list[SilenceChange]:
    clock = tables.clock[0]
    if time <= clock.latest:
        return _no_changes()
    clock.latest, clock.elapsed = time, clock.elapsed + time - clock.latest
    return _scan_past_grace(tables, fixed)


@kernel
def _scan_past_grace(tables: _Tables, fixed: float) -> list[SilenceChange]:
    """For after a leap of the clocks, within which a key's grace may have passed too."""
    changes, clock = _no_changes(), tables.clock[0]
    for slot in range(clock.slots):
        key, deadline = tables.keys[slot], tables.deadlines[slot]
        if key.stage == _HEALTHY and deadline.elapsed and _wait_for(clock, key, deadline, fixed) <= 0:
            key.stage = _OVERDUE
    _scan(tables, fixed, 0, changes)
    return changes


@kernel
def _wait_for_next(tables: _Tables, fixed: float) -> float:
    clock, wait = tables.clock[0], math.inf
    for slot in range(clock.slots):
        key, deadline = tables.keys[slot], tables.deadlines[slot]
        if key.stage in (_HEALTHY, _OVERDUE) and deadline.elapsed:
            wait = min(wait, max(_wait_for(clock, key, deadline, fixed), 0.0))
    return wait


@kernel
def _wait_for(clock: Record, key: Record, deadline: Record, fixed: float) -> float:
    """How far the clocks have to go until the key is silent."""
    grace = _grace(key, fixed or math.inf) if key.stage == _HEALTHY else 0.0
    return float(max(deadline.elapsed - clock.elapsed, deadline.latest - clock.latest) + grace)


@kernel
def _advance(clock: Record, key: Record, now: float, stamp: float) -> None:
    step, cadence = now - clock.latest, _cadence(key)
    # Three readings in good order, far behind a `latest` that stands still: that came from a bad clock.
    stalled = step < -8 * cadence and key.heard == clock.elapsed and stamp > key.last and now == stamp
    key.stalled = key.stalled + 1 if stalled else 0
    if step > 0 or key.stalled >= 3:
        clock.latest = now
    if 0 < step <= _LONGEST_STEP * cadence:
        clock.elapsed += step


@kernel
def _pass_deadline(clock: Record, key: Record, deadline: Record, fixed: float) -> Reporting:
    key.stage += 1
    if key.stage == _GONE:
        deadline.elapsed = 0
        return Reporting.GAVE_UP
    further = _GIVEN_UP_AFTER if key.stage == _SILENT else max(_grace(key, fixed or math.inf), 1.0)
    deadline.elapsed, deadline.latest = clock.elapsed + further, clock.latest + further
    return Reporting.FELL_SILENT if key.stage == _SILENT else Reporting.OVERDUE


@kernel
def _hear(key: Record, pauses: Records, stamp: float, heard: float) -> None:
    """Learns the key's cadence from one more reading."""
    gap, unheard, usual = stamp - key.last, heard - key.heard, _usual_wait(key)
    if key.stage == _NEW or gap > _LONGEST_STEP * _cadence(key):
        key.steady_since = stamp
    if key.stage == _NEW:
        key.last = stamp
    elif usual and unheard > usual - _grace(key, usual):
        _note_pause(pauses, key.last, max(gap, unheard))
        if key.paused:  # twice running: it has a new cadence
            _fade_gaps(key, 0.0)
        key.paused = 2
    elif gap > 0 and not (usual and gap > usual):
        key.paused = max(key.paused - 1, 0)
        if key.gaps >= _MEMORY:  # an irregular key starts anew, since one long gap outweighs all others
            _fade_gaps(key, 0.5 if usual else 0.0)
            key.regularity = _PROVEN if usual else _IRREGULAR
        single = _single_gap(key, gap)
        key.gaps += 1
        key.gap_sum += single
        key.gap_squares += single * single
        key.gap_cubes += single * single * single
        key.longest_unheard = max(key.longest_unheard, unheard)
    key.late_share += ((gap < 0) - key.late_share) / _MEMORY
    key.lateness = max(key.lateness * (1 - 1 / _MEMORY), min(-gap, _LATEST))
    # A late stamp is passed over, but three show that the clock was put back.
    key.late_stamps = key.late_stamps + 1 if stamp < key.last else 0
    if stamp > key.last or key.late_stamps >= 3:
        key.last = stamp
    key.heard, key.stage = heard, _HEALTHY


@kernel
def _fade_gaps(key: Record, weight: float) -> None:
    key.gaps *= weight
    key.gap_sum *= weight
    key.gap_squares *= weight
    key.gap_cubes *= weight
    key.longest_unheard *= weight


@kernel
def _cadence(key: Record) -> float:
    return float(key.gap_squares / key.gap_sum) if key.gap_sum else 0.0


@kernel
def _spread(key: Record) -> float:
    return math.sqrt(max(key.gap_cubes / key.gap_sum - _cadence(key) ** 2, 0.0))


@kernel
def _single_gap(key: Record, gap: float) -> float:
    """The gap as it would have been, had a punctual key lost no reading."""
    cadence = _cadence(key)
    if key.gaps < _FEWEST_GAPS / 2 or _spread(key) > _PUNCTUAL * cadence:
        return gap
    readings = max(np.rint(gap / cadence), 1.0)
    return float(gap / readings) if abs(gap - readings * cadence) <= 2 * _PUNCTUAL * cadence else gap


@kernel
def _usual_wait(key: Record) -> float:
    """How long a silence must be, whatever the key's pauses. Zero unless its readings are regular."""
    cadence = _cadence(key)
    spread = _spread(key) if cadence else math.inf
    if key.late_share > _JUMBLED and 0 < cadence <= key.lateness:  # its gaps say little of its regularity
        return max(_SHORTEST, 2 * key.lateness + _MISSED * max(cadence, float(key.longest_unheard)))
    if spread > _REGULAR * cadence:
        return 0.0
    # Among many irregular keys, some are fairly regular for a short while by luck.
    lucky = key.regularity == _IRREGULAR or (key.regularity == _UNTRIED and spread > _PUNCTUAL * cadence)
    if key.gap_sum < (4 if lucky else 1) * _FEWEST_GAPS * cadence:
        return 0.0
    spread *= 1 + 2 * _FEWEST_GAPS * cadence / key.gap_sum  # few gaps may have hidden the long ones
    return max(_SHORTEST, _MISSED * max(cadence, float(key.longest_unheard)) + _SPREADS * spread)


@kernel
def _grace(key: Record, wait: float) -> float:
    return min(2 * _cadence(key), wait / 2)


@kernel
def _wait(key: Record, pauses: Records, stamp: float) -> float:
    wait = _usual_wait(key)
    if not wait or key.paused:
        return 0.0
    recent, longest = 0, 0.0
    for pause in pauses:
        age, length = stamp - pause.began * HOUR, pause.length * HOUR
        if length and age < _PAUSES_KEPT_FOR and is_whole_days(age, _SLACK):
            wait = max(wait, 1.5 * length, _LONG_WEEKEND if length >= _NIGHT else 0.0)
        if length and age < WEEK:
            recent, longest = recent + 1, max(longest, length)
    return max(wait, 2 * longest) if recent == _PAUSES else wait  # it pauses at all hours


@kernel
def _note_pause(pauses: Records, began: float, length: float) -> None:
    """In place of the one at the same time of day, or else of the oldest."""
    place = int(np.argmin(pauses["began"]))
    for at, pause in enumerate(pauses):
        if pause.length and is_whole_days(began - pause.began * HOUR, _SLACK):
            place, length = at, max(length, 0.9 * pause.length * HOUR)
    pauses[place].began, pauses[place].length = began / HOUR, length / HOUR
