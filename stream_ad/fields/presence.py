"""Notices that a field which events have long had is gone, or no longer holds a number."""

from collections.abc import Iterator, Sequence

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Ints, Record, Records, kernel, record_dtype
from stream_ad.state.stateful import Stateful, stored
from stream_ad.stats.calendar import MINUTE

_SHORTEST_GAP, _MARGIN = 30, 4  # events; and times the longest gap that it has had
_FEWEST_VALUES, _ENOUGH_VALUES = 32, 10_000
_MANY = 256  # events
_MOSTLY_TEXT = 64  # more texts than numbers
_FADING = 1 / 512  # of the longest gap, with each value

# Gaps are in events. `needed` is how many values make it a regular field.
PRESENCE = record_dtype(values="i8", gap="i8", began="i8", longest="f8", needed="i4", is_lost="i4")

Change = tuple[int, int, bool]  # an event, a field, and whether that is now lost


@kernel(allocates=False)
def note_value(presence: Record, place: int) -> bool:
    """`place` is how many events came before. Returns whether the field was lost."""
    if not presence.values:  # one that comes late may belong to a passing fault, as an error code does
        presence.needed = min(max(place // 16, _FEWEST_VALUES), _ENOUGH_VALUES)
    presence.longest = max(presence.longest - _FADING, presence.gap)
    was_lost = presence.is_lost
    presence.values, presence.gap, presence.is_lost = presence.values + 1, 0, False
    return bool(was_lost)


@kernel(allocates=False)
def note_gap(presence: Record, time: int) -> bool:
    """Returns whether the field is lost as of this event."""
    if not presence.values or presence.is_lost:
        presence.gap += presence.is_lost
        return False
    presence.began, presence.gap = presence.began if presence.gap else time, presence.gap + 1
    if presence.values < presence.needed or presence.gap < max(_SHORTEST_GAP, _MARGIN * presence.longest):
        return False
    presence.is_lost = has_lasted(presence.began, time, presence.gap, presence.values)
    return bool(presence.is_lost)


@kernel(allocates=False)
def has_lasted(began: int, time: int, events: float, of_all: float) -> bool:
    """In a busy stream, many events in a row may be one producer's one batch."""
    return (
        began == NO_TIME
        or time == NO_TIME
        or abs(time - began) >= MINUTE
        or events >= max(of_all / 10, _MANY)
    )


class FieldPresence(Stateful):
    """Of fields that all keys share."""

    optional = True
    fields = stored("fields", np.zeros(0, PRESENCE))
    events = stored("events", 0)

    def observe(self, present: Flags, fields: Ints, times: Ints) -> list[Change]:
        """`present` has a row for each event, and a column for each of those fields."""
        if (missing := int(fields.max(initial=-1)) + 1 - len(self.fields)) > 0:
            self.fields = np.concatenate([self.fields, np.zeros(missing, PRESENCE)], dtype=PRESENCE)
        self.events += len(times)
        return _observe(self.fields, np.ascontiguousarray(present), fields, times, self.events - len(times))


@kernel
def _observe(presences: Records, present: Flags, fields: Ints, times: Ints, first: int) -> list[Change]:
    changes = [(0, 0, False)][:0]
    for event in range(len(times)):
        for at, field in enumerate(fields):
            has_it, presence = present[event, at], presences[field]
            if note_value(presence, first + event) if has_it else note_gap(presence, times[event]):
                changes.append((event, field, not has_it))
    return changes


class TextInFields(Stateful):
    """A CUSUM for each numeric field, of texts against numbers. It also sees what new keys bring."""

    optional = True
    levels: dict[int, int] = stored("levels", {})  # of the fields that have had text lately
    lost: list[int] = stored("lost", [])

    def observe(self, field: int, texts: Sequence[int], numbers: Ints) -> Iterator[Change]:
        """Takes the events in which the field has each."""
        level = self.levels.pop(field, 0)
        for event, step in sorted([(it, 1) for it in texts] + [(it, -1) for it in numbers.tolist()]):
            level = min(max(level + step, 0), _MOSTLY_TEXT)
            if level == (0 if field in self.lost else _MOSTLY_TEXT):
                self.lost = sorted({field}.symmetric_difference(self.lost))
                yield event, field, level > 0
        self.levels = dict(sorted((self.levels | ({field: level} if level else {})).items()))

    def clear(self, fields: list[int]) -> None:
        self.levels = {field: level for field, level in self.levels.items() if field not in fields}
        self.lost = [it for it in self.lost if it not in fields]
