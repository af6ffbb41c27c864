"""Publishes alerts: each by itself, or in one storm alert when many of a partition's keys fail together.

The first few keys of a round fire at once. Further ones are gathered until the round is over, and then either
all are listed in a storm alert, or each fires after all. Incidents hear of each key's alert in any case.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_ad.alerting.alerts import MOST_LISTED, Alert, AlertWriter
from stream_ad.alerting.incidents import GroupingRecord, common_cause
from stream_ad.alerting.lifecycle import KeyAlerts, OpenAlert, State
from stream_ad.inputs.chunks import Chunk
from stream_ad.state.stateful import Stateful, stored
from stream_ad.stats.calendar import MINUTE

_ALONE = 3  # so many fire at once, whatever follows
_FEWEST, _ENOUGH, _SHARE = 5, 25, 0.1  # a storm takes a share of the keys, within these bounds
# Keys fail together within so many rounds, of as many events as there are keys, and so many milliseconds.
_ROUNDS, _TOGETHER = 3, 10 * MINUTE
_WAITING_ROUNDS, LONGEST_GATHERING = 2, MINUTE


@dataclass
class AlertOutputs:
    alerts: list[Alert] = field(default_factory=list)
    grouping: list[GroupingRecord] = field(default_factory=list)
    counts: Counter[str] = field(
        default_factory=Counter
    )  # of what was held back, by the setting that held it
    touched: list[int] = field(
        default_factory=list
    )  # slots that have changed, perhaps with no event of theirs
    held: dict[int, str] = field(default_factory=dict)  # that setting, by the anomaly's place in its chunk

    def hold(self, event: int, setting: str) -> None:
        self.counts[f"held_by_{setting}"] += 1
        self.held[event] = setting

    def take(self) -> "AlertOutputs":
        taken = AlertOutputs(self.alerts, self.grouping, self.counts, self.touched, self.held)
        self.alerts, self.grouping, self.counts, self.touched, self.held = [], [], Counter(), [], {}
        return taken


class Storms(Stateful):
    """Of one type of alert."""

    optional, counted = True, False
    onsets: list[list[int]] = stored("onsets", [])  # the latest: event number, time, slot
    forerunners: list[int] = stored("forerunners", [])  # the slots that fired just before the gathering began
    gathered: list[int] = stored("gathered", [])
    deadline: list[int] = stored("deadline", [])  # of the gathering: an event number, and a time
    storms: dict[str, dict[str, Any]] = stored("storms", {})
    growing: str | None = stored("growing", None)  # the storm that further keys join

    def __init__(
        self,
        of_type: str | None,
        keys: Mapping[int, KeyAlerts],
        writer: AlertWriter,
        outputs: AlertOutputs,
        size: int | bool,
        alone: bool = True,
    ) -> None:
        """`size` is how many keys make a storm, or whether to have any. Unless `alone`, only storms fire."""
        super().__init__()
        self._type, self._alerts_of, self._writer, self._outputs = of_type, keys, writer, outputs
        self._fixed_size, self._alone, self._keys, self._by_chance = size, alone, 0, 0

    def expect(self, keys: int, share: float) -> None:
        """Says how many keys there are, and what share of their events open an alert by chance."""
        self._keys, self._by_chance = keys, int(4 * share * _ROUNDS * keys)

    def abandon(self) -> list[Alert]:
        """Forgets all, and returns the storms that were firing."""
        firing = [msgspec.convert(storm["alert"], Alert) for storm in self.storms.values()]
        self.onsets, self.forerunners, self.gathered, self.deadline = [], [], [], []
        self.storms, self.growing = {}, None
        return firing

    def release(self, slot: int, opened: OpenAlert, chunk: Chunk, event: int) -> None:
        opened.alert.partition, opened.alert.offset = chunk.origin(event)
        self._outputs.touched.append(slot)
        if self._alone:
            self.announce(opened, chunk.time(event))
        if not self._is_crowded(slot, chunk, event):
            self._fire(slot, opened)
        elif self.growing:
            self._join(slot, opened, self.growing, chunk.time(event))
        else:
            self._gather(slot, opened, chunk, event)

    def announce(self, opened: OpenAlert, now: int) -> None:
        opened.is_member = True
        self._outputs.grouping.append(
            self._writer.member(opened.alert, opened.entity, opened.began.time, now)
        )

    def _is_crowded(self, slot: int, chunk: Chunk, event: int) -> bool:
        if not self._fixed_size or not slot:
            return False
        number, now = chunk.first + event, chunk.time(event)
        alone = min(_ALONE, self._size - 1) + self._by_chance
        since = number - _ROUNDS * max(self._keys, 10)
        self.onsets = [
            it
            for it in self.onsets[-alone:]
            if it[0] >= since and abs(now - it[1]) <= _TOGETHER and it[2] != slot
        ]
        self.onsets.append([number, now, slot])
        if len(self.onsets) <= alone:
            self.growing = None
        return len(self.onsets) > alone

    @property
    def _size(self) -> int:
        if self._fixed_size is True:
            return int(min(max(_SHARE * self._keys, _FEWEST), _ENOUGH))
        return self._fixed_size

    def _gather(self, slot: int, opened: OpenAlert, chunk: Chunk, event: int) -> None:
        if not self.gathered:
            last = self.onsets[0][0] + _WAITING_ROUNDS * self._keys
            self.deadline = [last, chunk.time(event) + LONGEST_GATHERING]
            self.forerunners = [it[2] for it in self.onsets[:-1]]
        opened.state = State.GATHERED
        self.gathered.append(slot)
        if len(self.gathered) + len(self.forerunners) == self._keys:  # none is left to wait for
            self.flush(chunk, event)

    def next_flush(self, chunk: Chunk, start: int, stop: int) -> int:
        """The first of these events at which the gathering is over, or else `stop`."""
        if not self.gathered:
            return stop
        number, time = self.deadline
        over = (np.arange(start, stop) >= number - chunk.first) | (chunk.events.times[start:stop] > time)
        return start + int(over.argmax()) if over.any() else stop

    def flush(self, chunk: Chunk, event: int) -> None:
        gathered, self.gathered = self._in_state(self.gathered, State.GATHERED), []
        first = list(dict(self._in_state(self.forerunners, State.FIRING, State.MUTED)).items())
        if not gathered or len(dict(first + gathered)) < self._size + self._by_chance:
            for slot, opened in gathered:
                self._fire(slot, opened)
            return
        storm = self._writer.storm([opened.alert for _, opened in first + gathered], self._keys)
        storm.partition, storm.offset = chunk.origin(event)
        self._outputs.alerts.append(storm)
        self.storms[storm.id] = {"alert": msgspec.to_builtins(storm), "open": 0, "causes": {}}
        self.growing = storm.id
        for slot, opened in first + gathered:
            if opened.state != State.FIRING:
                self._enter(slot, opened, storm.id, chunk.time(event))

    def _in_state(self, slots: list[int], *states: State) -> list[tuple[int, OpenAlert]]:
        known = (slot for slot in dict.fromkeys(slots) if slot in self._alerts_of)
        alerts = ((slot, it) for slot in known for it in self._alerts_of[slot].open)
        return [(slot, it) for slot, it in alerts if it.state in states and it.alert.type == self._type]

    def _fire(self, slot: int, opened: OpenAlert) -> None:
        opened.state = State.FIRING if self._alone else State.MUTED
        self._outputs.touched.append(slot)
        if self._alone:
            self._outputs.alerts.append(replace(opened.alert, sessions=[]))
        else:
            self._outputs.counts["held_by_min_severity"] += 1

    def _join(self, slot: int, opened: OpenAlert, name: str, now: int) -> None:
        storm, key = self.storms[name]["alert"], opened.alert.key
        if key not in storm["keys"]:
            storm["key_count"] += 1
            storm["keys"] += [key][: MOST_LISTED - len(storm["keys"])]
        self._enter(slot, opened, name, now)

    def _enter(self, slot: int, opened: OpenAlert, name: str, now: int) -> None:
        opened.state, opened.storm = State.IN_STORM, name
        self.storms[name]["open"] += 1
        self._outputs.touched.append(slot)
        self._outputs.counts["held_by_storm"] += 1
        if not opened.is_member:
            self.announce(opened, now)

    def resolve(self, opened: OpenAlert, chunk: Chunk, event: int, cause: str) -> None:
        """Resolves what has fired. The rest just ends."""
        if opened.state == State.GATHERED:
            self.flush(chunk, event)
        resolved = self._writer.resolved(opened.latest(), chunk, event, cause)
        if opened.is_member:
            member = self._writer.member(resolved, opened.entity, opened.began.time, chunk.time(event))
            self._outputs.grouping.append(member)
        if opened.state == State.FIRING:
            self._outputs.alerts.append(resolved)
        elif opened.storm in self.storms:
            self._leave(opened.storm, chunk, event, cause, resolved.events - opened.alert.events)

    def _leave(self, name: str, chunk: Chunk, event: int, cause: str, more_events: int) -> None:
        storm = self.storms[name]
        storm["open"] -= 1
        storm["alert"]["events"] += more_events
        storm["causes"][cause] = storm["causes"].get(cause, 0) + 1
        if not storm["open"]:
            del self.storms[name]
            self.growing = None if self.growing == name else self.growing
            alert, cause = msgspec.convert(storm["alert"], Alert), common_cause(Counter(storm["causes"]))
            self._outputs.alerts.append(self._writer.resolved(alert, chunk, event, cause))
