"""Publishes alerts: each by itself, or in one storm alert when many keys fail together.

The first few keys of a round fire at once. Further ones are gathered until the round is over, and then either
all are listed in a storm alert, or each fires after all.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from stream_ad.engine.alert_writer import MOST_LISTED, AlertWriter
from stream_ad.engine.outputs import Alert
from stream_ad.engine.run import Run
from stream_ad.kernels import Ints
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Objects

_ALONE = 3  # so many fire at once, whatever follows
_FEWEST, _ENOUGH, _SHARE = 5, 25, 0.1  # a storm takes a share of the keys, within these bounds
# Keys fail together within so many rounds, of as many events as there are keys, and so many milliseconds.
_ROUNDS, _TOGETHER = 3, 600_000
_GATHERED_ROUNDS, GATHERED_TIME = 2, 60_000

_WITHHELD, _GATHERED = "withheld", "gathered"
_MUTED = "muted"  # too mild to fire by itself, but it counts towards a storm


class Docket(Stateful):
    """Where each open alert of one type stands."""

    optional, counted = True, False
    # One of the above, or a storm's id; none if it fired itself.
    standing = stored("standing", Objects())
    onsets: list[list[int]] = stored("onsets", [])  # the latest: event number, time, slot
    forerunners: list[int] = stored("forerunners", [])  # the slots that fired just before the gathering began
    gathered: list[int] = stored("gathered", [])
    deadline: list[int] = stored("deadline", [])  # of the gathering: an event number, and a time
    storms: dict[str, dict[str, Any]] = stored("storms", {})
    growing: str | None = stored("growing", None)  # the storm that further keys join

    def _forget_storms(self) -> None:
        self.onsets, self.forerunners, self.gathered, self.deadline = [], [], [], []
        self.storms, self.growing = {}, None

    def abandon(self, alerts: Objects) -> list[Any]:
        """Forgets all open alerts, and returns those that were published."""
        published = [alerts.data[slot] for slot in sorted(alerts.data) if slot not in self.standing.data]
        published += [storm["alert"] for storm in self.storms.values()]
        alerts.data.clear()
        self.standing.data.clear()
        self._forget_storms()
        return published


class Dispatcher:
    def __init__(
        self,
        alerts: Objects,
        docket: Docket,
        writer: AlertWriter,
        touch: Callable[[Ints], None],
        storm: int | bool,
        alone: bool = True,
    ) -> None:
        """`storm` is how many keys make one, or whether to have storms. Unless `alone`, only storms fire."""
        self.alerts, self._standing, self._docket = alerts.data, docket.standing.data, docket
        self._writer, self._touch, self._storm = writer, touch, storm
        self._alone, self._keys, self._by_chance = alone, 0, 0

    def expect(self, keys: int, share: float) -> None:
        """Says how many keys there are, and what share of their events open an incident by chance."""
        self._keys, self._by_chance = keys, int(4 * share * _ROUNDS * keys)

    @property
    def published(self) -> int:
        return len(self.alerts) - len(self._standing) + len(self._docket.storms)

    def is_withheld(self, slot: int) -> bool:
        return self._standing.get(slot) == _WITHHELD

    def has_fired(self, slot: int) -> bool:
        return slot in self.alerts and slot not in self._standing

    def withheld(self) -> list[int]:
        held = {_WITHHELD, _MUTED} if self._alone else {_WITHHELD}
        if held.isdisjoint(self._standing.values()):
            return []
        return sorted(slot for slot, standing in self._standing.items() if standing in held)

    def withhold(self, slot: int, alert: Alert) -> None:
        self.alerts[slot] = msgspec.to_builtins(alert)
        self._stand(slot, _WITHHELD)

    def alert(self, slot: int) -> Alert:
        return msgspec.convert(self.alerts[slot], Alert)

    def release(self, slot: int, run: Run, event: int) -> None:
        docket, alert = self._docket, self.alerts[slot]
        alert["partition"], alert["offset"] = run.origin(event)
        if not self._is_crowded(slot, run, event):
            self._fire(slot, run)
        elif docket.growing:
            self._join(slot, docket.growing, run)
        else:
            if not docket.gathered:
                last = docket.onsets[0][0] + _GATHERED_ROUNDS * self._keys
                docket.deadline = [last, run.time(event) + GATHERED_TIME]
                docket.forerunners = [it[2] for it in docket.onsets[:-1] if self._went_alone(it[2])]
            docket.gathered.append(slot)
            self._stand(slot, _GATHERED)
            if len(docket.gathered) + len(docket.forerunners) == self._keys:  # none is left to wait for
                self.decide(run, event)

    def _went_alone(self, slot: int) -> bool:
        return self.has_fired(slot) or self._standing.get(slot) == _MUTED

    def _is_crowded(self, slot: int, run: Run, event: int) -> bool:
        if not self._storm or not slot:
            return False
        docket, number, now = self._docket, run.first + event, run.time(event)
        alone = min(_ALONE, self._size - 1) + self._by_chance
        since = number - _ROUNDS * max(self._keys, 10)
        docket.onsets = [
            it
            for it in docket.onsets[-alone:]
            if it[0] >= since and abs(now - it[1]) <= _TOGETHER and it[2] != slot
        ]
        docket.onsets.append([number, now, slot])
        if len(docket.onsets) <= alone:
            docket.growing = None
        return len(docket.onsets) > alone

    @property
    def _size(self) -> int:
        return int(min(max(_SHARE * self._keys, _FEWEST), _ENOUGH)) if self._storm is True else self._storm

    def next_decision(self, run: Run, start: int, stop: int) -> int:
        """The first of these events at which a gathering is over, or else `stop`."""
        if not self._docket.gathered:
            return stop
        number, time = self._docket.deadline
        over = (np.arange(start, stop) >= number - run.first) | (run.events.times[start:stop] > time)
        return start + int(over.argmax()) if over.any() else stop

    def decide(self, run: Run, event: int) -> None:
        docket = self._docket
        gathered, first = docket.gathered, [slot for slot in docket.forerunners if self._went_alone(slot)]
        docket.gathered = []
        if not gathered or len(gathered) + len(first) < self._size + self._by_chance:
            for slot in gathered:
                self._fire(slot, run)
            return
        storm = self._writer.storm([self.alert(slot) for slot in (*first, *gathered)], self._keys)
        storm.partition, storm.offset = run.origin(event)
        run.outputs.alerts.append(storm)
        gathered += [slot for slot in first if not self.has_fired(slot)]
        docket.storms[storm.id] = {"alert": msgspec.to_builtins(storm), "open": len(gathered), "causes": {}}
        docket.growing = storm.id
        for slot in gathered:
            self._stand(slot, storm.id)
        run.outputs.counts["held_by_storm"] += len(gathered)

    def _fire(self, slot: int, run: Run) -> None:
        self._stand(slot, None if self._alone else _MUTED)
        if self._alone:
            run.outputs.alerts.append(msgspec.structs.replace(self.alert(slot), sessions=[]))
        else:
            run.outputs.counts["held_by_min_severity"] += 1

    def _join(self, slot: int, name: str, run: Run) -> None:
        storm, key = self._docket.storms[name], self.alerts[slot]["key"]
        storm["open"] += 1
        if key not in (keys := storm["alert"]["keys"]):
            storm["alert"]["key_count"] += 1
            keys += [key][: MOST_LISTED - len(keys)]
        self._stand(slot, name)
        run.outputs.counts["held_by_storm"] += 1

    def end(self, slot: int, run: Run, event: int, cause: str, **figures: Any) -> None:
        """Resolves what has fired, and drops what has not."""
        if self._standing.get(slot) == _GATHERED:
            self.decide(run, event)
        alert, standing = self.alert(slot), self._standing.get(slot)
        del self.alerts[slot]
        self._stand(slot, None)
        if standing is None:
            run.outputs.alerts.append(self._writer.resolved(alert, run, event, cause, **figures))
        elif standing not in (_WITHHELD, _MUTED):
            self._leave(standing, run, event, cause, figures.get("events", alert.events) - alert.events)

    def _leave(self, name: str, run: Run, event: int, cause: str, more_events: int) -> None:
        docket, storm = self._docket, self._docket.storms[name]
        storm["open"] -= 1
        storm["alert"]["events"] += more_events
        if cause != "recovered":
            storm["causes"][cause] = storm["causes"].get(cause, 0) + 1
        if not storm["open"]:
            del docket.storms[name]
            docket.growing = None if docket.growing == name else docket.growing
            # It has recovered only if every key has.
            [(cause, _)] = Counter(storm["causes"]).most_common(1) or [("recovered", 0)]
            alert = msgspec.convert(storm["alert"], Alert)
            run.outputs.alerts.append(self._writer.resolved(alert, run, event, cause))

    def _stand(self, slot: int, standing: str | None) -> None:
        self._touch(np.array([slot]))
        if standing is None:
            self._standing.pop(slot, None)
        else:
            self._standing[slot] = standing
