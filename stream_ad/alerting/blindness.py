"""The alerts of a partition that cannot watch something: one for each cause."""

from collections.abc import Callable, Sequence

import msgspec

from stream_ad.alerting.alerts import Alert, AlertWriter
from stream_ad.alerting.storms import AlertOutputs
from stream_ad.blind_spots import BlindSpot
from stream_ad.inputs.chunks import Chunk
from stream_ad.state.stateful import Stateful
from stream_ad.stats.calendar import DAY, HOUR
from stream_ad.wording import listed_in_words

_ACCEPTED_AFTER = DAY
_SPREAD = 4  # times the keys
_MOST_REASONS = 16


class _Open(msgspec.Struct):
    rule: str
    summary: str
    # Those that were lost together. Each has its keys' slots, and whether it is just absent there.
    fields: dict[str, dict[int, bool]]
    # By the clock's elapsed time at the next maintenance: when it began, and when it last spread.
    began: int | None = None
    spread: int | None = None
    told_of: int = 0  # how many keys it had come to in its first hour
    alert: Alert | None = None  # once it has fired
    time: int = 0  # of that

    @property
    def keys(self) -> int:
        return max(map(len, self.fields.values()), default=0)


class Blindness(Stateful):
    optional, counted = True, False

    def __init__(self, writer: AlertWriter, outputs: AlertOutputs) -> None:
        super().__init__()
        self._writer, self._outputs = writer, outputs
        self._open: list[_Open] = []
        self._fired = 0

    def dump_shared(self) -> dict[str, object]:
        return {"open": msgspec.to_builtins(self._open, str_keys=True), "fired": self._fired}

    def load_shared(self, saved: dict[str, object]) -> None:
        self._open = msgspec.convert(saved["open"], list[_Open], str_keys=True)
        self._fired = msgspec.convert(saved["fired"], int)

    @property
    def firing(self) -> int:
        return sum(it.alert is not None for it in self._open)

    @property
    def summaries(self) -> dict[str, str]:
        """By rule."""
        return {it.rule: it.summary for it in self._open}

    def note(self, spots: Sequence[BlindSpot], chunk: Chunk, event: int, is_held: bool) -> None:
        """Takes all those of one event."""
        new: dict[str, _Open] = {}
        for spot in spots:
            opened = next((it for it in self._open if it.rule == spot.rule and spot.field in it.fields), None)
            if spot.summary is not None:
                opened = opened or new.setdefault(spot.rule, _Open(spot.rule, spot.summary, {}))
                opened.fields.setdefault(spot.field, {})[spot.slot] = spot.is_absence
                opened.spread = None
                if opened.told_of and opened.keys > _SPREAD * opened.told_of:  # that is news
                    fields, keys, opened.fields = opened.fields, opened.keys, {}
                    self._resolve_empty(chunk, event, "replaced")
                    self._open.append(
                        _Open(spot.rule, f"{spot.summary}. It has spread to {keys:,} keys", fields)
                    )
            elif opened:
                opened.fields[spot.field].pop(spot.slot, None)
                self._resolve_empty(chunk, event, "recovered")
        for opened in new.values():
            if others := list(opened.fields)[1:]:
                opened.summary += f". The same goes for {listed_in_words(others)}"
            self._open.append(opened)
        if not is_held and any(it.summary for it in spots):
            self.release(chunk, event)

    def release(self, chunk: Chunk, event: int) -> None:
        """Fires those that have not yet."""
        for opened in self._open:
            if opened.alert is None:
                self._fired, opened.time = self._fired + 1, chunk.time(event)
                what = opened.rule, list(filter(None, opened.fields))[:_MOST_REASONS], opened.summary
                opened.alert = self._writer.blind(chunk, event, self._fired, *what)
                self._publish(opened.alert, opened, opened.time)

    def maintain(self, chunk: Chunk, evicted: list[int], elapsed: int, has_judged: bool) -> None:
        """A field that stays away has been removed on purpose, unless nothing is left to judge."""
        for slots in (slots for it in self._open for slots in it.fields.values()):
            for slot in slots.keys() & evicted:
                del slots[slot]
        self._resolve_empty(chunk, len(chunk) - 1, "evicted")
        for opened in self._open:
            opened.began = elapsed if opened.began is None else opened.began
            opened.spread = elapsed if opened.spread is None else opened.spread
            opened.told_of = opened.told_of or opened.keys * (elapsed - opened.began >= HOUR)
            is_absence = all(it for slots in opened.fields.values() for it in slots.values())
            if is_absence and has_judged and elapsed - opened.spread >= _ACCEPTED_AFTER:
                opened.fields.clear()
        self._resolve_empty(chunk, len(chunk) - 1, "accepted")

    def restored(self, still_holds: Callable[[str, str], bool]) -> None:
        """`still_holds` takes a rule and a field. The others are resolved by `end_reset`."""
        for opened in self._open:
            opened.fields = {name: it for name, it in opened.fields.items() if still_holds(opened.rule, name)}

    def end_reset(self, chunk: Chunk, event: int) -> None:
        self._resolve_empty(chunk, event, "reset")

    def _resolve_empty(self, chunk: Chunk, event: int, cause: str) -> None:
        for opened in list(self._open):
            opened.fields = {name: slots for name, slots in opened.fields.items() if slots}
            if not opened.fields:
                self._open.remove(opened)
                if opened.alert:
                    resolved = self._writer.resolved(opened.alert, chunk, event, cause)
                    self._publish(resolved, opened, chunk.time(event))

    def _publish(self, alert: Alert, opened: _Open, now: int) -> None:
        self._outputs.alerts.append(alert)
        self._outputs.grouping.append(self._writer.member(alert, alert.pipeline, opened.time, now))
