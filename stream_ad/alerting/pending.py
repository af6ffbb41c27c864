"""Fires for a lasting change that was accepted while `quiet` or `for` still held its alert back.

Its key looks ordinary from then on, so no further anomaly would fire the alert.
"""

from typing import Any

import msgspec

from stream_ad.alerting.alerts import Alert
from stream_ad.alerting.decisions import Decisions
from stream_ad.alerting.grouping import Grouper
from stream_ad.alerting.incidents import FLAPPING_TIME
from stream_ad.alerting.policy import side
from stream_ad.inputs.chunks import Chunk
from stream_ad.kernels import Flags
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Objects


class PendingAlerts(Stateful):
    optional, counted = True, False
    began = stored("began", Objects())  # when each key's latest unfired incident did, unless in the history
    waiting = stored("waiting", Objects())  # an alert, when it began, and whether it is the key's latest
    fired = stored("fired", Objects())  # when. It stays open for a while, or a notifier might not pass it on

    def __init__(self, for_time: int) -> None:
        super().__init__()
        self._for_time = for_time

    def begin(self, slot: int, time: int | None) -> None:
        self.began.data[slot] = time
        if waiting := self.waiting.data.get(slot):
            waiting["latest"] = False

    def accept(self, slot: int, alert: Alert, wanted: bool) -> None:
        began, earlier = self.began.data.pop(slot, None), self.waiting.data.get(slot)
        if earlier and _undoes(alert, msgspec.convert(earlier["alert"], Alert)):
            self.forget(slot)
        elif wanted and began is not None and not earlier:
            self.waiting.data[slot] = {"alert": msgspec.to_builtins(alert), "began": began, "latest": True}

    def forget(self, slot: int) -> None:
        for store in (self.began, self.waiting):
            store.data.pop(slot, None)

    def abandon(self) -> None:
        for store in (self.began, self.waiting, self.fired):
            store.data.clear()

    def next_due(self, decided: Decisions, start: int, stop: int, quiet: Flags, grouper: Grouper) -> int:
        """The first of these events at which its key has something due, or else `stop`."""
        waiting, fired = self.waiting.data, self.fired.data
        for event, slot in enumerate(decided.slots[start:stop].tolist(), start) if waiting or fired else ():
            if slot in fired:
                if abs(decided.chunk.time(event) - fired[slot]) >= FLAPPING_TIME:
                    return event
            elif slot in waiting and slot not in grouper.alerts:
                lasted = abs(decided.chunk.time(event) - waiting[slot]["began"]) >= self._for_time
                if lasted and not quiet[event]:
                    return event
        return stop

    def fire(self, decided: Decisions, event: int, grouper: Grouper, still_changed: bool) -> None:
        chunk, slot = decided.chunk, int(decided.slots[event])
        self.resolve(slot, chunk, event, grouper)
        waiting: dict[str, Any] | None = self.waiting.data.pop(slot, None)
        if waiting is None:
            return
        alert = msgspec.convert(waiting["alert"], Alert)
        # A number may have gone back without a further incident.
        if waiting["latest"] and any(map(side, alert.reasons[:1])) and not still_changed:
            return
        grouper.withhold(slot, alert)
        grouper.release(slot, chunk, event)
        self.fired.data[slot] = chunk.time(event)

    def resolve(self, slot: int, chunk: Chunk, event: int, grouper: Grouper) -> None:
        """Resolves the key's alert, if it was one of these."""
        if self.fired.data.pop(slot, None) is not None:
            grouper.end(slot, chunk, event, "accepted")


def _undoes(later: Alert, earlier: Alert) -> bool:
    """Whether the field most to blame has changed again, and not further the same way."""
    return any(
        again.field == first.field and side(again) * side(first) <= 0
        for first in earlier.reasons[:1]
        for again in later.reasons
    )
