"""Tumbling windows of event time: events to counts, sums, means and shares, one event for each key."""

import math
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import add
from typing import Any

import numpy as np

from stream_ad import limits
from stream_ad.engine.outputs import Outputs
from stream_ad.engine.watermark import KeyClock, KeyClocks, WindowWatermark
from stream_ad.engine.window_fields import WindowFields
from stream_ad.inputs.chunks import Chunk, Details
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME, MessageBatch, Unreadable
from stream_ad.inputs.paths import lookup, parse_path
from stream_ad.inputs.values import as_number
from stream_ad.settings.conditions import matcher
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.window import TumblingWindowSettings
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.stats.calendar import start_of_a_week

_LARGEST = 1e290  # so that no total overflows

# The count and each sum; then a numerator and a denominator for each mean and share.
Totals = list[float]


def for_series(settings: PipelineSettings) -> PipelineSettings:
    """The settings as the scorer needs them: a series made of a redacted field is redacted too."""
    series = settings.window.series if settings.window else []
    hidden = [name for name, fields in series if any(settings.redaction.hides(field) for field in fields)]
    return settings.model_copy(update={"redact": (*settings.redact, *hidden)}) if hidden else settings


class Measures:
    """What one event adds to its window, and the series that a window's totals give."""

    def __init__(self, window: TumblingWindowSettings) -> None:
        self._sums, self._means = ([parse_path(it) for it in fields] for fields in (window.sum, window.mean))
        self._shares = [matcher(conditions) for conditions in window.share.values()]
        self._min_events = window.min_events
        self._first_ratio = 1 + len(self._sums)
        amounts = window.count + len(self._sums)
        self._amounts = list(
            zip(window.names[:amounts], range(not window.count, self._first_ratio), strict=True)
        )
        self._ratios = window.names[amounts:]
        self.nothing: Totals = [0.0] * (self._first_ratio + 2 * len(self._ratios))

    def encode(self, events: Events) -> list[Any]:
        """Each event's totals, or Unreadable."""
        documents = events.documents
        ones = [1.0] * len(documents)
        columns = [ones]
        for path in self._sums:
            columns.append([_number(lookup(document, path)) or 0.0 for document in documents])
        for path in self._means:
            numbers = [_number(lookup(document, path)) for document in documents]
            columns += [[it or 0.0 for it in numbers], [float(it is not None) for it in numbers]]
        for matches in self._shares:
            columns += [list(map(float, map(matches, documents))), ones]
        rows: list[Any] = list(zip(*columns, strict=True))
        for event in (events.times == NO_TIME).nonzero()[0].tolist():
            rows[event] = Unreadable("no_time", "a window needs each event's time: name its field in `time`")
        return rows

    def document(self, totals: Totals, carried: Totals, whole: bool) -> dict[str, float]:
        """`carried` holds the ratios of too few events so far, and is updated."""
        document = {name: totals[at] for name, at in self._amounts} if whole else {}
        for number, name in enumerate(self._ratios):
            at = self._first_ratio + 2 * number
            above, below = carried[at] + totals[at], carried[at + 1] + totals[at + 1]
            if totals[at + 1] and below >= self._min_events:
                document[name], above, below = above / below, 0.0, 0.0
            carried[at : at + 2] = above, below
        return document


def _number(value: Any) -> float | None:
    number = as_number(value)
    return None if math.isnan(number) else min(max(number, -_LARGEST), _LARGEST)


_MOST_OPEN = 4 * limits.KEYS_IN_WINDOWS  # totals, each of one key and window
# Each window with events earns a key some empty ones, up to a limit. Nor is a longer jump filled in.
_EMPTY_EARNED, _MOST_EMPTY = 24, 2016
_MOST_FILLED = 250_000  # zeros for one jump
_IDS_PER_EVENT = 10**6  # more than one event can close
_NO_KEY = ""
_NONE_YET: dict[str, Totals] = {}


@dataclass
class ClosedWindows:
    """Derived events, as they gather. Each has the origin of the event that closed its window."""

    documents: list[Any] = field(default_factory=list)
    keys: list[str | None] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    indexes: list[int | None] = field(default_factory=list)
    details: list[Details] = field(default_factory=list)
    past: list[bool] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # of the partition's windows that they closed with
    # Of each late event that learning will not mend: its place, and how many events a window usually has.
    late: list[tuple[int, float]] = field(default_factory=list)

    def as_chunk(self, batch: MessageBatch, encode: Callable[[list[Any]], Any]) -> Chunk:
        times = np.array(self.times, np.int64)
        events = Events(self.documents, self.keys, times, self.sources, self.indexes, encode(self.documents))
        ends = np.diff(np.array(self.numbers, np.int64), append=NO_TIME) != 0
        return Chunk(batch, events, times, np.array(self.past, np.bool_), self.details, ends)


class Aggregator(Stateful):
    """Adds events up, and gives one derived event for each key when a window closes.

    A key with a skewed clock keeps its own windows, which close with those of the partition that are as far
    behind or ahead.
    """

    optional = True
    windows: dict[int, dict[str, Totals]] = stored("windows", {})  # the open ones
    series: dict[str, list[Any]] = stored("series", {})  # for each key: empty windows left, carried, details
    partial: int | None = stored("partial", None)  # a window that began before its events could be counted
    told = stored("told", False)  # of late events
    # The windows before it hold only history, whichever event closes them.
    first_live = stored("first_live", 2**62)
    just_closed = stored("just_closed", 0)  # how many the latest event has derived

    def __init__(
        self,
        window: TumblingWindowSettings,
        zone: str,
        fingerprint: Fingerprint,
        details: Callable[[Any], Details],
    ) -> None:
        self._measures, self._details = Measures(window), details
        self._every, self._learns_lateness = window.millis, window.lateness is None
        self._origin = start_of_a_week(zone) % self._every
        super().__init__({**fingerprint, "window": window.fingerprint, "offset": self._origin})
        self.watermark = WindowWatermark(self.fingerprint, window.lateness_millis, self._learns_lateness)
        self.clocks, self.fields = KeyClocks(self.fingerprint), WindowFields(window, self.fingerprint)
        self._open_totals = 0

    def sections(self) -> dict[str, Stateful]:
        parts = {"frontier": self.watermark, "clocks": self.clocks, **self.fields.sections()}
        return {"windows": self} | {f"windows.{name}": part for name, part in parts.items()}

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        self._open_totals = sum(map(len, self.windows.values()))

    def finish(self, last: Chunk, outputs: Outputs) -> ClosedWindows:
        """Closes the windows that the last events have passed, without waiting for late ones."""
        closed, event = ClosedWindows(), len(last.events) - 1
        present = max(last.time(event) - self._origin, self.clocks.latest) // self._every
        latest = {key: number for number in sorted(self.windows) for key in self.windows[number]}
        usual = statistics.median_low(latest.values() or [present])
        if present > usual + self.watermark.lateness // self._every + 2:  # its clock is ahead of most keys'
            present = usual
        # One event's word is taken for a step to the next window, but not for a jump.
        present = min(
            present, max((it + 1 for it in self.windows if it < present), default=self.watermark.open)
        )
        if present > self.watermark.open:
            self._close(present, last, event, closed, outputs.counts)
        outputs.counts["open_window_events"] += sum(map(_events_in, self.windows.values()))
        return closed

    def catch_up(self, last: Chunk, outputs: Outputs) -> ClosedWindows:
        """Closes the windows that waited for a source which had nothing to send. All later events vote."""
        closed, watermark = ClosedWindows(), self.watermark
        reached = (last.time(0) - self._origin - watermark.lateness) // self._every
        sizes = {number: _events_in(self.windows[number]) for number in sorted(self.windows)}
        votes = sum(sizes.values())
        for number, size in sizes.items():
            if (to := min(number, reached)) > watermark.open and votes >= watermark.needed(to):
                self._close(to, last, 0, closed, outputs.counts)
            votes -= size
        return closed

    def add(self, chunk: Chunk, outputs: Outputs) -> ClosedWindows:
        events, counts, every = chunk.events, outputs.counts, self._every
        closed, watermark, windows, clocks = ClosedWindows(), self.watermark, self.windows, self.clocks
        times, marks = ((it - self._origin).tolist() for it in (events.times, chunk.watermarks))
        columns = zip(times, marks, events.keys, events.encoded, chunk.past.tolist(), strict=True)
        lateness, most = watermark.lateness, watermark.most_in_a_window
        for event, (time, mark, key, row, past) in enumerate(columns):
            self.just_closed, number, key = 0, time // every, key or _NO_KEY
            if clock := clocks.by_key.get(key):
                number -= clock.skew // every
                mark = min(time - clock.skew, mark) if mark < time else time - clock.skew
            if not watermark.closings and (number < watermark.open or not windows):
                watermark.open = number
            if number < watermark.open:
                if not self._take_late(key, time, number, outputs):
                    closed.late.append((event, watermark.typical))
                continue
            watermark.late = 0
            if number < self.first_live and not past:
                self.first_live = number
            if (totals := windows.get(number, _NONE_YET).get(key)) is not None:
                totals[:] = map(add, totals, row)
            else:
                self._begin(number, key, row, events.documents[event], counts)
            slack = clock.slack if clock else 0
            reached = (mark - slack - lateness) // every
            if mark >= (watermark.open + 3) * every + 2 * lateness:
                clocks.out_of_step(key, time, every + lateness, watermark.closings)
            else:
                clocks.latest, clocks.in_step = clocks.latest if slack else mark, clocks.in_step + 1
                if clock:
                    clock.end_run()
            if reached <= watermark.open and (slack or (totals and totals[0] > most)):
                continue
            if (to := watermark.vote(reached)) is not None:
                self._close(to, chunk, event, closed, counts)
                lateness, most = watermark.lateness, watermark.most_in_a_window
                if chunk.batch.arrivals is None:  # or else a source may rightly be far ahead
                    self._drop_windows(watermark.open + _MOST_EMPTY, counts)
        return closed

    def _take_late(self, key: str, time: int, number: int, outputs: Outputs) -> bool:
        """Returns whether the lateness will grow to count such an event."""
        watermark, clocks = self.watermark, self.clocks
        outputs.counts["late_events"] += 1
        if not self.told and not self._learns_lateness:
            self.told = True
            outputs.notices.append(
                "some events came after their window had closed, and are counted as late: "
                "remove or raise `window.lateness`, or sort a file by time"
            )
        clock = clocks.came_late(key, time, watermark.closings)
        is_learned = not clock.is_hopeless and watermark.miss(clocks.latest - (number + 1) * self._every)
        if watermark.went_wrong(number):
            self._drop_windows(watermark.open, outputs.counts)
            self.series.clear()
            clocks.by_key.clear()
            watermark.go_back(time // self._every + 1, clocks.latest // self._every)
        return is_learned

    def _begin(self, number: int, key: str, row: Totals, document: Any, counts: Counter[str]) -> None:
        present = self.watermark.open + self.watermark.lateness // self._every + 2
        if self._open_totals >= _MOST_OPEN and number <= present:
            self._drop_windows(present + 1, counts)
        if self._open_totals >= _MOST_OPEN or (key not in self.series and len(self.series) >= _MOST_OPEN):
            counts["overflow_events"] += 1
            return
        self.windows.setdefault(number, {})[key] = list(row)
        self._open_totals += 1
        self.series.setdefault(key, [0, list(self._measures.nothing), None])[2] = self._details(document)

    def _close(self, to: int, chunk: Chunk, event: int, closed: ClosedWindows, counts: Counter[str]) -> None:
        """Closes the windows before `to`, in the name of this event."""
        start, before, events = self.watermark.open, len(closed.keys), 0
        doubted, skews = self.clocks.review(self.watermark.closings, self.series)
        due = sorted(number for number in self.windows if number < to)
        empty = to - start - len(due)
        filled = empty <= _MOST_EMPTY and (to - start - 1) * len(self.series) <= _MOST_FILLED
        # Where time broke off, the windows on both sides lack an unknown part.
        broken = not filled and empty > 0
        for number in range(start, to) if filled else due:
            window = self.windows.pop(number, _NONE_YET)
            self._open_totals -= len(window)
            events = _events_in(window) or events
            counts["windowed_events"] += _events_in(window)
            whole = number != self.partial and not (broken and number == due[-1])
            whole &= number not in range(*self.watermark.dropped)
            for key in self.series if filled or number == start else window:
                self._derive(number, key, window.get(key), closed, whole and key not in doubted)
        if broken:
            counts["skipped_windows"] += empty
            self.partial = min(self.windows, default=to)
            to = self.partial
        self.watermark.move(to, events)
        self.clocks.latest = max(self.clocks.latest, to * self._every)
        for key, skew in skews.items():
            self._change_skew(key, self.clocks.by_key[key], skew, closed, counts)
        self._drop_series()
        added = len(closed.keys) - before
        first_index = (chunk.events.indexes[event] or 0) * _IDS_PER_EVENT + self.just_closed
        closed.sources += [chunk.events.sources[event]] * added
        closed.indexes += range(first_index, first_index + added)
        self.just_closed += added

    def _change_skew(
        self, key: str, clock: KeyClock, skew: int, closed: ClosedWindows, counts: Counter[str]
    ) -> None:
        """Moves a key's open totals to where its new skew puts them, and closes those that are then over."""
        every, first = self._every, self.watermark.open
        skew = 0 if -self.watermark.lateness / 2 < skew < every else skew
        old, new = clock.skew // every, skew // every
        held = {it: self.windows[it].pop(key) for it in sorted(self.windows) if key in self.windows[it]}
        for number in held:
            if not self.windows[number]:
                del self.windows[number]
        # A key that catches up leaves no gap between its windows, as a clock that jumps does.
        gaps = [it for it in held if it != first and it - 1 not in held]
        for number, totals in held.items():
            place = number + old - new
            if new >= old and place >= first:
                self.windows.setdefault(place, {})[key] = totals
                continue
            self._open_totals -= 1
            counts["windowed_events" if new > old else "future_events"] += int(totals[0])
            if new > old:
                self._derive(number, key, totals, closed, number not in gaps and number + 1 in held)
                closed.numbers[-1] = first - 1
        if new < old or not held:
            newest = max(held, default=first) + old if clock.time is None else clock.time // every
            clock.whole_from = newest + 1
        elif gaps:
            clock.whole_from = gaps[-1] + old + 1
        clock.skew, clock.delays = skew, None
        clock.end_run()

    def _derive(
        self, number: int, key: str, totals: Totals | None, closed: ClosedWindows, whole: bool
    ) -> None:
        measures, series, own = self._measures, self.series[key], number
        if not (totals or series[0]):
            return
        if clock := self.clocks.by_key.get(key):
            own += clock.skew // self._every
            whole = whole and (clock.whole_from is None or own >= clock.whole_from)
        series[0] = min(series[0] + _EMPTY_EARNED, _MOST_EMPTY) if totals else series[0] - 1
        closed.documents.append(measures.document(totals or measures.nothing, series[1], whole))
        closed.keys.append(key or None)
        closed.times.append(own * self._every + self._origin)
        closed.numbers.append(number)
        closed.details.append(series[2])
        closed.past.append(number < self.first_live)

    def _drop_windows(self, first: int, counts: Counter[str]) -> None:
        for number in [it for it in self.windows if it >= first]:
            window = self.windows.pop(number)
            self._open_totals -= len(window)
            counts["future_events"] += _events_in(window)

    def _drop_series(self) -> None:
        """Those with no empty windows left, and the nearest to that of too many."""
        left = {key: series[0] for key, series in self.series.items()}
        if surplus := max(len(left) - limits.KEYS_IN_WINDOWS, sum(not it for it in left.values())):
            in_use = set[str]().union(*self.windows.values())
            for key in sorted(left, key=left.__getitem__)[:surplus]:
                if key not in in_use:
                    del self.series[key]


def _events_in(window: dict[str, Totals]) -> int:
    return int(sum(totals[0] for totals in window.values()))
