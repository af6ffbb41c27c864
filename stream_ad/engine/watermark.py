"""When a window is over. No one event or key can say so, since its clock may be wrong."""

import math
from typing import Any

import msgspec

from stream_ad import limits
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.stats.calendar import DAY, HOUR

_MOST_VOTES = 10_000
_FEWEST_LATE, _MOST_LATE = 32, 10_000
_JUMP_REMEMBERED = 256  # closings
_LATE_SHARE, _GAIN = 0.02, 2.0  # learned lateness leaves out this share of the events
_LONGEST_LATENESS = HOUR


class WindowWatermark(Stateful):
    """Windows are numbered from 1970. An event votes to close those that its time has left behind."""

    version, optional = 2, True
    open = stored("open", 0)  # the first window that takes events
    closings = stored("closings", 0)
    typical = stored("typical", 0.0)  # events in a window
    votes = stored("votes", 0)  # how many more are for closing than against
    lowest = stored("lowest", 0)  # how far all of those agree
    run = stored("run", 0)  # votes with none against
    run_began = stored("run_began", 0)  # the first of those
    previous = stored("previous", 0)  # and the last
    late = stored("late", 0)  # events in a row
    jump = stored("jump", [0, 0, 0])  # the longest of late: from, to, and at which closing
    learned = stored("learned_lateness", 0)
    missed = stored("missed", 0)  # events since the last closing that more lateness would have counted
    dropped = stored("dropped", [0, 0])  # the windows that were open when time last went back: from, to

    def __init__(self, fingerprint: Fingerprint, lateness: int, learns: bool) -> None:
        super().__init__(fingerprint)
        self._least, self._learns = lateness, learns

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared |= {"learned_lateness": 0, "missed": 0, "dropped": [0, 0]}

    @property
    def lateness(self) -> int:
        return max(self._least, self.learned * self._learns)

    @property
    def most_in_a_window(self) -> float:
        """A key with more events than that may have a clock that stands still, and must not hold time up."""
        return 4 * self.typical or _MOST_VOTES

    def vote(self, reached: int) -> int | None:
        """Takes the first window that an event leaves open. Returns that which all do, when that changes."""
        if reached <= self.open:  # and time has not jumped, whatever the others say
            self.votes, self.run = max(self.votes - 1, 0) * (self.lowest <= self.open + 1), 0
            return None
        self.lowest = min(self.lowest, reached) if self.votes else reached
        self.run_began = self.run_began if self.run else reached
        previous, self.previous = self.previous, reached
        self.votes += 1
        self.run += 1
        if self.votes >= self.needed(self.lowest):
            return self.lowest
        # A stream that has dwindled cannot give so many, but its time moves on.
        moved_on = reached > self.run_began + (self.run_began > self.open + 1)
        return min(previous, reached) if self.run >= 3 and moved_on else None

    def needed(self, to: int) -> float:
        """The votes to get there. Passing over a whole window takes a whole window's events."""
        return min(max(self.typical, 3) if to > self.open + 1 else max(self.typical / 16, 2), _MOST_VOTES)

    def move(self, to: int, events: float) -> None:
        """`events` is how many the last window that had any held."""
        start, end, when = self.jump
        if to - self.open > 1 and (to - self.open >= end - start or self.closings - when > _JUMP_REMEMBERED):
            self.jump = [self.open, to, self.closings]
        self.open, self.typical = to, events or self.typical
        self.closings += 1
        share = self.missed / max(self.missed + self.typical, 1)
        factor = min(math.exp(_GAIN * (share - _LATE_SHARE)), 2)
        self.learned = min(int(self.lateness * factor), _LONGEST_LATENESS)
        self.votes = self.run = self.missed = 0

    def miss(self, delay: int) -> bool:
        """Takes how long after its window's end a late event has come. Returns whether that is learned."""
        self.missed += delay <= _LONGEST_LATENESS
        return self._learns and max(delay, self.learned) < _LONGEST_LATENESS

    def went_wrong(self, window: int) -> bool:
        """Takes a late event. So many in a row show that time had moved on by a bad clock."""
        self.late += 1
        start, end, when = self.jump
        undoes_jump = start - 1 <= window < end and self.closings - when <= _JUMP_REMEMBERED
        enough = max(self.typical / 4, _FEWEST_LATE) if undoes_jump else max(8 * self.typical, _MOST_LATE)
        return self.late >= enough

    def go_back(self, to: int, present: int) -> None:
        """Time may soon be back at the present, if one key has only sent a long backlog."""
        self.dropped = [self.open, present + 1]
        self.open, self.jump = to, [0, 0, 0]
        self.votes = self.run = self.late = self.missed = 0


_CONTRADICTED, _CLOSINGS = 3, 2  # so many times, over so many closings, before a key's skew is believed
_FORGOTTEN_AFTER = 256  # closings


_FEWEST_DELAYED, _LONGEST_DELAY = 8, DAY


class Delays(msgspec.Struct):
    """A key's events since one of them was late. It may send them in batches."""

    since: tuple[int, int]  # how many of the partition's had been in step by then, and how many late
    late: int = 0
    in_step: int = 0
    longest: int = 0
    newest: int = 0  # the time of the latest late one
    reviewed: int | None = None  # `newest` at the last closing


class KeyClock(msgspec.Struct):
    """Of a key that is skewed, or whose latest events were out of step: late, or far ahead."""

    skew: int = 0  # by how many milliseconds its clock is ahead of the partition's
    whole_from: int | None = None  # its windows before this one lack what came while the skew changed
    heard: int = 0  # at which closing
    delays: Delays | None = None
    # Of its present run of events that are out of step:
    time: int | None = None  # the latest
    in_step: int = 0  # how many events of the partition had been in step by then
    contradicted: int = 0  # how often those of other keys have come in between
    lead: int = 0  # the skew that this showed
    closings: int = 0  # before which that happened
    checked: tuple[int, int] = (0, 0)  # `contradicted` and `time` at the last of those

    def end_run(self) -> None:
        if self.delays:
            self.delays.in_step += 1
        self.time, self.contradicted, self.closings, self.checked = None, 0, 0, (0, 0)

    @property
    def slack(self) -> int:
        """A key that is behind may catch up all at once, which is not time passing."""
        return -self.skew if -2 * _LONGEST_DELAY < self.skew < 0 else 0

    @property
    def is_hopeless(self) -> bool:
        """It has stayed out of step, though that should have changed its skew."""
        return self.closings >= _CLOSINGS


class KeyClocks(Stateful):
    """Finds the keys whose clocks disagree with the partition's, and by how much."""

    optional = True
    latest = stored("latest", 0)  # the time of the latest event that was in step, less its key's skew
    in_step = stored("in_step", 0)  # how many were
    late = stored("late", 0)

    def __init__(self, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self.by_key: dict[str, KeyClock] = {}

    def dump_shared(self) -> dict[str, Any]:
        return super().dump_shared() | {"by_key": msgspec.to_builtins(self.by_key)}

    def load_shared(self, saved: dict[str, Any]) -> None:
        super().load_shared(saved)
        self.by_key = msgspec.convert(saved["by_key"], dict[str, KeyClock])

    def out_of_step(self, key: str, time: int, tolerance: int, closings: int) -> KeyClock:
        clock = self.by_key.get(key) or KeyClock()
        if len(self.by_key) < limits.KEYS_IN_WINDOWS:
            self.by_key[key] = clock
        # In a sparse stream every event is far ahead of the last, but none is followed by an earlier one.
        if clock.time is not None and clock.in_step < self.in_step:
            is_late, was_ahead = time - clock.skew < self.latest, clock.time - clock.skew - self.latest
            if is_late or was_ahead > tolerance:
                clock.contradicted, clock.lead = clock.contradicted + 1, time - self.latest
        clock.time, clock.in_step, clock.heard = time, self.in_step, closings
        return clock

    def came_late(self, key: str, time: int, closings: int) -> KeyClock:
        clock = self.out_of_step(key, time, 0, closings)
        if self.latest - time + clock.skew <= _LONGEST_DELAY:
            delays = clock.delays = clock.delays or Delays(
                (self.in_step, self.late), longest=self.latest - time
            )
            delays.late, delays.newest = delays.late + 1, time
            delays.longest = max(delays.longest, self.latest - time)
        self.late += 1
        return clock

    def _is_delayed(self, delays: Delays) -> bool:
        """Whether it has been late again, where the others are not. Or else all must wait longer."""
        reviewed, delays.reviewed = delays.reviewed, delays.newest
        in_step, late = self.in_step - delays.since[0], self.late - delays.since[1]
        is_again = reviewed is not None and delays.newest > reviewed
        return is_again and delays.late >= _FEWEST_DELAYED and 3 * late < in_step

    def review(self, closings: int, known: dict[str, Any]) -> tuple[set[str], dict[str, int]]:
        """At a closing: the keys whose windows may lack events, and those that have a new skew."""
        doubted, skews = set(), {}
        for key, clock in list(self.by_key.items()):
            if clock.time is not None and clock.contradicted >= max(clock.checked[0] + 1, _CONTRADICTED):
                doubted |= set() if clock.is_hopeless else {key}
                clock.closings += 1
                if clock.closings >= _CLOSINGS and clock.time > clock.checked[1]:  # or else it stands still
                    skews[key] = clock.lead
                clock.checked = clock.contradicted, clock.time
            elif closings - clock.heard > _FORGOTTEN_AFTER and not (clock.skew and key in known):
                del self.by_key[key]
                continue
            if clock.delays and clock.delays.in_step >= clock.delays.late:
                clock.delays = None
            elif clock.delays and self._is_delayed(clock.delays):
                skews[key] = -clock.delays.longest
        return doubted, skews
