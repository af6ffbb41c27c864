"""Publishes alerts: each by itself, or in one storm alert when many keys fail together.

The first few keys of a round fire at once. Further ones wait as a group until the round is over, and then
either all are listed in a storm alert, or each fires after all.
"""

from collections import Counter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_ad.alerting.alerts import MOST_LISTED, Alert, AlertWriter
from stream_ad.inputs.chunks import Chunk
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Objects
from stream_ad.stats.calendar import MINUTE

_ALONE = 3  # so many fire at once, whatever follows
_FEWEST, _ENOUGH, _SHARE = 5, 25, 0.1  # a storm takes a share of the keys, within these bounds
# Keys fail together within so many rounds, of as many events as there are keys, and so many milliseconds.
_ROUNDS, _TOGETHER = 3, 10 * MINUTE
_WAITING_ROUNDS, GROUP_WAIT = 2, MINUTE

_WITHHELD, _WAITING = "withheld", "gathered"
_MUTED = "muted"  # too mild to fire by itself, but it counts towards a storm


class AlertGroups(Stateful):
    """Where each open alert of one type stands."""

    optional, counted = True, False
    # One of the above, or a storm's id; none if it fired itself.
    status = stored("standing", Objects())
    onsets: list[list[int]] = stored("onsets", [])  # the latest: event number, time, slot
    fired_before: list[int] = stored("forerunners", [])  # the slots that fired just before the group began
    waiting: list[int] = stored("gathered", [])
    deadline: list[int] = stored("deadline", [])  # of its wait: an event number, and a time
    storms: dict[str, dict[str, Any]] = stored("storms", {})
    growing: str | None = stored("growing", None)  # the storm that further keys join


class AlertOutputs(NamedTuple):
    alerts: list[Alert]
    counts: Counter[str]  # of what was held back, by the setting that held it
    touched: list[int]  # slots whose state has changed, perhaps with no event of theirs

    def take(self) -> "AlertOutputs":
        taken = AlertOutputs(self.alerts.copy(), self.counts.copy(), self.touched.copy())
        for part in self:
            part.clear()
        return taken


class Grouper:
    def __init__(
        self,
        alerts: Objects,
        writer: AlertWriter,
        outputs: AlertOutputs,
        storm: int | bool,
        alone: bool = True,
    ) -> None:
        """`storm` is how many keys make one, or whether to have storms. Unless `alone`, only storms fire."""
        self.groups = AlertGroups()
        self.alerts, self._status = alerts.data, self.groups.status.data
        self._writer, self._outputs, self._storm = writer, outputs, storm
        self._alone, self._keys, self._by_chance = alone, 0, 0

    def abandon(self) -> list[Any]:
        """Forgets all open alerts, and returns those that were published."""
        groups = self.groups
        published = [self.alerts[slot] for slot in sorted(self.alerts) if self.has_fired(slot)]
        published += [storm["alert"] for storm in groups.storms.values()]
        self.alerts.clear()
        self._status.clear()
        groups.onsets, groups.fired_before, groups.waiting, groups.deadline = [], [], [], []
        groups.storms, groups.growing = {}, None
        return published

    def expect(self, keys: int, share: float) -> None:
        """Says how many keys there are, and what share of their events open an incident by chance."""
        self._keys, self._by_chance = keys, int(4 * share * _ROUNDS * keys)

    @property
    def published(self) -> int:
        return len(self.alerts) - len(self._status) + len(self.groups.storms)

    def is_withheld(self, slot: int) -> bool:
        return self._status.get(slot) == _WITHHELD

    def has_fired(self, slot: int) -> bool:
        return slot in self.alerts and slot not in self._status

    def withheld(self) -> list[int]:
        held = {_WITHHELD, _MUTED} if self._alone else {_WITHHELD}
        if held.isdisjoint(self._status.values()):
            return []
        return sorted(slot for slot, status in self._status.items() if status in held)

    def withhold(self, slot: int, alert: Alert) -> None:
        self.alerts[slot] = msgspec.to_builtins(alert)
        self._set_status(slot, _WITHHELD)

    def alert(self, slot: int) -> Alert:
        return msgspec.convert(self.alerts[slot], Alert)

    def release(self, slot: int, chunk: Chunk, event: int) -> None:
        groups, alert = self.groups, self.alerts[slot]
        alert["partition"], alert["offset"] = chunk.origin(event)
        if not self._is_crowded(slot, chunk, event):
            self._fire(slot)
        elif groups.growing:
            self._join(slot, groups.growing)
        else:
            if not groups.waiting:
                last = groups.onsets[0][0] + _WAITING_ROUNDS * self._keys
                groups.deadline = [last, chunk.time(event) + GROUP_WAIT]
                groups.fired_before = [it[2] for it in groups.onsets[:-1] if self._went_alone(it[2])]
            groups.waiting.append(slot)
            self._set_status(slot, _WAITING)
            if len(groups.waiting) + len(groups.fired_before) == self._keys:  # none is left to wait for
                self.flush(chunk, event)

    def _went_alone(self, slot: int) -> bool:
        return self.has_fired(slot) or self._status.get(slot) == _MUTED

    def _is_crowded(self, slot: int, chunk: Chunk, event: int) -> bool:
        if not self._storm or not slot:
            return False
        groups, number, now = self.groups, chunk.first + event, chunk.time(event)
        alone = min(_ALONE, self._size - 1) + self._by_chance
        since = number - _ROUNDS * max(self._keys, 10)
        groups.onsets = [
            it
            for it in groups.onsets[-alone:]
            if it[0] >= since and abs(now - it[1]) <= _TOGETHER and it[2] != slot
        ]
        groups.onsets.append([number, now, slot])
        if len(groups.onsets) <= alone:
            groups.growing = None
        return len(groups.onsets) > alone

    @property
    def _size(self) -> int:
        return int(min(max(_SHARE * self._keys, _FEWEST), _ENOUGH)) if self._storm is True else self._storm

    def next_flush(self, chunk: Chunk, start: int, stop: int) -> int:
        """The first of these events at which the group's wait is over, or else `stop`."""
        if not self.groups.waiting:
            return stop
        number, time = self.groups.deadline
        over = (np.arange(start, stop) >= number - chunk.first) | (chunk.events.times[start:stop] > time)
        return start + int(over.argmax()) if over.any() else stop

    def flush(self, chunk: Chunk, event: int) -> None:
        groups = self.groups
        waiting, first = groups.waiting, [slot for slot in groups.fired_before if self._went_alone(slot)]
        groups.waiting = []
        if not waiting or len(waiting) + len(first) < self._size + self._by_chance:
            for slot in waiting:
                self._fire(slot)
            return
        storm = self._writer.storm([self.alert(slot) for slot in (*first, *waiting)], self._keys)
        storm.partition, storm.offset = chunk.origin(event)
        self._outputs.alerts.append(storm)
        waiting += [slot for slot in first if not self.has_fired(slot)]
        groups.storms[storm.id] = {"alert": msgspec.to_builtins(storm), "open": len(waiting), "causes": {}}
        groups.growing = storm.id
        for slot in waiting:
            self._set_status(slot, storm.id)
        self._outputs.counts["held_by_storm"] += len(waiting)

    def _fire(self, slot: int) -> None:
        self._set_status(slot, None if self._alone else _MUTED)
        if self._alone:
            self._outputs.alerts.append(msgspec.structs.replace(self.alert(slot), sessions=[]))
        else:
            self._outputs.counts["held_by_min_severity"] += 1

    def _join(self, slot: int, name: str) -> None:
        storm, key = self.groups.storms[name], self.alerts[slot]["key"]
        storm["open"] += 1
        if key not in (keys := storm["alert"]["keys"]):
            storm["alert"]["key_count"] += 1
            keys += [key][: MOST_LISTED - len(keys)]
        self._set_status(slot, name)
        self._outputs.counts["held_by_storm"] += 1

    def end(self, slot: int, chunk: Chunk, event: int, cause: str, **figures: Any) -> None:
        """Resolves what has fired, and drops what has not."""
        if self._status.get(slot) == _WAITING:
            self.flush(chunk, event)
        alert, status = self.alert(slot), self._status.get(slot)
        del self.alerts[slot]
        self._set_status(slot, None)
        if status is None:
            self._outputs.alerts.append(self._writer.resolved(alert, chunk, event, cause, **figures))
        elif status not in (_WITHHELD, _MUTED):
            self._leave(status, chunk, event, cause, figures.get("events", alert.events) - alert.events)

    def _leave(self, name: str, chunk: Chunk, event: int, cause: str, more_events: int) -> None:
        groups, storm = self.groups, self.groups.storms[name]
        storm["open"] -= 1
        storm["alert"]["events"] += more_events
        if cause != "recovered":
            storm["causes"][cause] = storm["causes"].get(cause, 0) + 1
        if not storm["open"]:
            del groups.storms[name]
            groups.growing = None if groups.growing == name else groups.growing
            # It has recovered only if every key has.
            [(cause, _)] = Counter(storm["causes"]).most_common(1) or [("recovered", 0)]
            alert = msgspec.convert(storm["alert"], Alert)
            self._outputs.alerts.append(self._writer.resolved(alert, chunk, event, cause))

    def _set_status(self, slot: int, status: str | None) -> None:
        self._outputs.touched.append(slot)
        if status is None:
            self._status.pop(slot, None)
        else:
            self._status[slot] = status
