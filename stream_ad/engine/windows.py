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


_MOST_VOTES = 10_000
_FEWEST_LATE, _MOST_LATE = 32, 10_000
_JUMP_REMEMBERED = 256  # closings


class WindowWatermark(Stateful):
    """Decides when a window is over. No one event can say so, since its clock may be wrong.

    Windows are numbered from 1970. An event votes to close those that its time has left behind.
    """

    optional = True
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

    def vote(self, reached: int) -> int | None:
        """Takes the first window that an event leaves open. Returns that which all do, when that changes."""
        if reached <= self.open:
            self.votes, self.run = max(self.votes - 1, 0), 0
            return None
        self.lowest = min(self.lowest, reached) if self.votes else reached
        self.run_began = self.run_began if self.run else reached
        previous, self.previous = self.previous, reached
        self.votes += 1
        self.run += 1
        if self.votes >= self.needed(self.lowest):
            return self.lowest
        # A stream that has dwindled cannot give so many, but its time moves on.
        return min(previous, reached) if self.run >= 3 and reached > self.run_began else None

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
        self.votes = self.run = 0

    def went_wrong(self, window: int) -> bool:
        """Takes a late event. So many in a row show that time had moved on by a bad clock."""
        self.late += 1
        start, end, when = self.jump
        undoes_jump = start - 1 <= window < end and self.closings - when <= _JUMP_REMEMBERED
        enough = max(self.typical / 4, _FEWEST_LATE) if undoes_jump else max(8 * self.typical, _MOST_LATE)
        return self.late >= enough

    def go_back(self, to: int) -> None:
        self.open, self.jump = to, [0, 0, 0]
        self.votes = self.run = self.late = 0


_MOST_OPEN = 4 * limits.KEYS_PER_PARTITION  # totals, each of one key and window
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

    def as_chunk(self, batch: MessageBatch, encode: Callable[[list[Any]], Any]) -> Chunk:
        times = np.array(self.times, np.int64)
        events = Events(self.documents, self.keys, times, self.sources, self.indexes, encode(self.documents))
        ends = np.diff(times, append=NO_TIME) != 0
        return Chunk(batch, events, times, np.array(self.past, np.bool_), self.details, ends)


class Aggregator(Stateful):
    """Adds events up, and gives one derived event for each key when a window closes."""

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
        self._every, self._lateness = window.millis, window.lateness_millis
        self._origin = start_of_a_week(zone) % self._every
        super().__init__({**fingerprint, "window": window.fingerprint, "offset": self._origin})
        self.watermark = WindowWatermark(self.fingerprint)
        self._open_totals = 0

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        self._open_totals = sum(map(len, self.windows.values()))

    def finish(self, last: Chunk, outputs: Outputs) -> ClosedWindows:
        """Closes the windows that the last events have passed, without waiting for late ones."""
        closed, event = ClosedWindows(), len(last.events) - 1
        present = (last.time(event) - self._origin) // self._every
        latest = {key: number for number in sorted(self.windows) for key in self.windows[number]}
        usual = statistics.median_low(latest.values() or [present])
        if present > usual + self._lateness // self._every + 2:  # its clock is ahead of most keys'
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
        reached = (last.time(0) - self._origin - self._lateness) // self._every
        sizes = {number: _events_in(self.windows[number]) for number in sorted(self.windows)}
        votes = sum(sizes.values())
        for number, size in sizes.items():
            if (to := min(number, reached)) > watermark.open and votes >= watermark.needed(to):
                self._close(to, last, 0, closed, outputs.counts)
            votes -= size
        return closed

    def add(self, chunk: Chunk, outputs: Outputs) -> ClosedWindows:
        events, watermarks, counts = chunk.events, chunk.watermarks, outputs.counts
        closed, watermark, windows = ClosedWindows(), self.watermark, self.windows
        numbers = ((events.times - self._origin) // self._every).tolist()
        reached = ((watermarks - self._origin - self._lateness) // self._every).tolist()
        columns = zip(numbers, events.keys, events.encoded, chunk.past.tolist(), strict=True)
        for event, (number, key, row, past) in enumerate(columns):
            self.just_closed = 0
            if not watermark.closings and (number < watermark.open or not windows):
                watermark.open = number
            if number < watermark.open:
                self._take_late(number, counts, outputs.notices)
                continue
            watermark.late = 0
            if number < self.first_live and not past:
                self.first_live = number
            if (totals := windows.get(number, _NONE_YET).get(key or _NO_KEY)) is not None:
                totals[:] = map(add, totals, row)
            else:
                self._begin(number, key or _NO_KEY, row, events.documents[event], counts)
            if (to := watermark.vote(reached[event])) is not None:
                self._close(to, chunk, event, closed, counts)
                if chunk.batch.arrivals is None:  # or else a source may rightly be far ahead
                    self._drop_windows(watermark.open + _MOST_EMPTY, counts)
        return closed

    def _take_late(self, number: int, counts: Counter[str], notices: list[str]) -> None:
        counts["late_events"] += 1
        if not self.told:
            self.told = True
            notices.append(
                "some events came after their window had closed, and are counted as late: "
                "raise `window.lateness`, or sort a file by time"
            )
        if self.watermark.went_wrong(number):
            self._drop_windows(self.watermark.open, counts)
            self.series.clear()
            self.watermark.go_back(number + 1)

    def _begin(self, number: int, key: str, row: Totals, document: Any, counts: Counter[str]) -> None:
        present = self.watermark.open + self._lateness // self._every + 2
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
            self._derive(number, window, closed, whole=whole, zeros=filled or number == start)
        if broken:
            counts["skipped_windows"] += empty
            self.partial = min(self.windows, default=to)
            to = self.partial
        self.watermark.move(to, events)
        self._drop_series()
        added = len(closed.keys) - before
        first_index = (chunk.events.indexes[event] or 0) * _IDS_PER_EVENT + self.just_closed
        closed.sources += [chunk.events.sources[event]] * added
        closed.indexes += range(first_index, first_index + added)
        self.just_closed += added

    def _derive(
        self, number: int, window: dict[str, Totals], closed: ClosedWindows, whole: bool, zeros: bool
    ) -> None:
        measures, time = self._measures, number * self._every + self._origin
        for key in self.series if zeros else window:
            series, totals = self.series[key], window.get(key)
            if not (totals or series[0]):
                continue
            series[0] = min(series[0] + _EMPTY_EARNED, _MOST_EMPTY) if totals else series[0] - 1
            closed.documents.append(measures.document(totals or measures.nothing, series[1], whole))
            closed.keys.append(key or None)
            closed.times.append(time)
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
        if surplus := max(len(left) - limits.KEYS_PER_PARTITION, sum(not it for it in left.values())):
            in_use = set[str]().union(*self.windows.values())
            for key in sorted(left, key=left.__getitem__)[:surplus]:
                if key not in in_use:
                    del self.series[key]


def _events_in(window: dict[str, Totals]) -> int:
    return int(sum(totals[0] for totals in window.values()))
