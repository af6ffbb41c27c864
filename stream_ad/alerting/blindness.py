"""The alerts of a partition that cannot watch something: one for each cause, and each field."""

from collections.abc import Callable

import msgspec

from stream_ad.alerting.alerts import Alert, AlertWriter
from stream_ad.alerting.storms import AlertOutputs
from stream_ad.blind_spots import LOST_FIELD, BlindSpot
from stream_ad.inputs.chunks import Chunk
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calendar import DAY

_ACCEPTED_AFTER = DAY  # a field that stays away for so long has been removed
_MOST_FIELDS = 16  # with an alert each. A changed schema may lose hundreds at once


class _Open(msgspec.Struct):
    rule: str
    field: str
    summary: str
    slots: dict[int, None]
    began: int | None = None  # the clock's elapsed time at the next maintenance
    alert: Alert | None = None  # once it has fired
    time: int = 0  # of that
    is_void: bool = False  # since the topology has changed


class Blindness(Stateful):
    optional, counted = True, False

    def __init__(self, writer: AlertWriter, outputs: AlertOutputs) -> None:
        super().__init__()
        self._writer, self._outputs = writer, outputs
        self._open: dict[str, _Open] = {}
        self._fired = 0

    def dump_shared(self) -> dict[str, object]:
        return {"open": msgspec.to_builtins(self._open, str_keys=True), "fired": self._fired}

    def load_shared(self, saved: dict[str, object]) -> None:
        self._open = msgspec.convert(saved["open"], dict[str, _Open], str_keys=True)
        self._fired = msgspec.convert(saved["fired"], int)

    @property
    def firing(self) -> int:
        return sum(it.alert is not None for it in self._open.values())

    @property
    def summaries(self) -> dict[str, str]:
        """By rule."""
        return {it.rule: it.summary for it in self._open.values()}

    def note(self, spot: BlindSpot, chunk: Chunk, event: int, is_held: bool) -> None:
        name = f"{spot.rule} {spot.field}"
        if spot.summary is None:
            self._leave(name, [spot.slot], chunk, event, "recovered")
            return
        if name in self._open or not spot.field or len(self._open) < _MOST_FIELDS:
            self._open.setdefault(name, _Open(spot.rule, spot.field, spot.summary, {})).slots[spot.slot] = (
                None
            )
        if not is_held:
            self.release(chunk, event)

    def release(self, chunk: Chunk, event: int) -> None:
        """Fires those that have not yet."""
        for opened in self._open.values():
            if opened.alert is None:
                self._fired, opened.time = self._fired + 1, chunk.time(event)
                what = opened.rule, opened.field, opened.summary
                opened.alert = self._writer.blind(chunk, event, self._fired, *what)
                self._publish(opened.alert, opened, opened.time)

    def maintain(self, chunk: Chunk, evicted: list[int], elapsed: int) -> None:
        last = len(chunk) - 1
        for name, opened in list(self._open.items()):
            opened.began = elapsed if opened.began is None else opened.began
            if opened.rule == LOST_FIELD and elapsed - opened.began >= _ACCEPTED_AFTER:
                self._leave(name, list(opened.slots), chunk, last, "accepted")
            else:
                self._leave(name, evicted, chunk, last, "evicted")

    def restored(self, still_holds: Callable[[str, str], bool]) -> None:
        """`still_holds` takes a rule and a field. The others are resolved by `end_void`."""
        for opened in self._open.values():
            opened.is_void |= not still_holds(opened.rule, opened.field)

    def end_void(self, chunk: Chunk) -> None:
        for name in [name for name, it in self._open.items() if it.is_void]:
            self._leave(name, list(self._open[name].slots), chunk, 0, "reset")

    def _leave(self, name: str, slots: list[int], chunk: Chunk, event: int, cause: str) -> None:
        if (opened := self._open.get(name)) is None:
            return
        for slot in slots:
            opened.slots.pop(slot, None)
        if not opened.slots:
            del self._open[name]
            if opened.alert:
                resolved = self._writer.resolved(opened.alert, chunk, event, cause)
                self._publish(resolved, opened, chunk.time(event))

    def _publish(self, alert: Alert, opened: _Open, now: int) -> None:
        self._outputs.alerts.append(alert)
        self._outputs.grouping.append(self._writer.member(alert, alert.pipeline, opened.time, now))
