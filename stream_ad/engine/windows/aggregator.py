"""Adds events up, and gives one derived event for each key when a window closes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from operator import add
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from stream_ad import limits
from stream_ad.engine.run import Details, Run
from stream_ad.engine.windows.frontier import Frontier
from stream_ad.engine.windows.measures import Measures, Totals
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.topology.window import WindowSettings

_MOST_OPEN = 4 * limits.KEYS_PER_PARTITION  # totals, each of one key and window
# Each window with events earns a key some empty ones, up to a limit. Nor is a longer jump filled in.
_EMPTY_EARNED, _MOST_EMPTY = 24, 2016
_MOST_FILLED = 250_000  # zeros for one jump
_IDS_PER_EVENT = 10**6  # more than one event can close
_NO_KEY = ""
_NONE_YET: dict[str, Totals] = {}


@dataclass
class Closed:
    """Derived events, as they gather. Each has the origin of the event that closed its window."""

    documents: list[Any] = field(default_factory=list)
    keys: list[str | None] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    sources: list[int] = field(default_factory=list)
    indexes: list[int | None] = field(default_factory=list)
    details: list[Details] = field(default_factory=list)
    past: list[bool] = field(default_factory=list)

    def in_place_of(self, run: Run, encode: Callable[[list[Any]], Any]) -> Run:
        times, run.outputs.score_keys = np.array(self.times, np.int64), []
        events = Events(self.documents, self.keys, times, self.sources, self.indexes, encode(self.documents))
        ends = np.diff(times, append=NO_TIME) != 0
        return Run(run.batch, events, times, run.outputs, np.array(self.past, np.bool_), self.details, ends)


class Aggregator(Stateful):
    optional = True
    windows: dict[int, dict[str, Totals]] = stored("windows", {})  # the open ones
    series: dict[str, list[Any]] = stored("series", {})  # for each key: empty windows left, carried, details
    partial: int | None = stored("partial", None)  # a window that began before its events could be counted
    told = stored("told", False)  # of late events
    # The windows before it hold only history, whichever event closes them.
    first_live = stored("first_live", 2**62)
    just_closed = stored("just_closed", 0)  # how many the latest event has derived

    def __init__(
        self, window: WindowSettings, zone: str, fingerprint: Fingerprint, details: Callable[[Any], Details]
    ) -> None:
        self._measures, self._details = Measures(window), details
        self._every, self._lateness = window.millis, window.lateness_millis
        # Days begin at midnight in the zone's standard time, and weeks on Monday.
        monday = datetime(2024, 1, 1, tzinfo=ZoneInfo(zone))
        summer = monday.dst()
        self._origin = (
            int(monday.timestamp() + (summer.total_seconds() if summer else 0)) * 1000 % self._every
        )
        super().__init__({**fingerprint, "window": window.fingerprint, "offset": self._origin})
        self.frontier = Frontier(self.fingerprint)
        self._open_totals = 0

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        self._open_totals = sum(map(len, self.windows.values()))

    def finish(self, last: Run) -> Closed:
        """Closes the windows that the last events have passed, without waiting for late ones."""
        closed, event = Closed(), len(last.events) - 1
        present = (last.time(event) - self._origin) // self._every
        # One event's word is taken for a step to the next window, but not for a jump.
        present = min(
            present, max((it + 1 for it in self.windows if it < present), default=self.frontier.open)
        )
        if present > self.frontier.open:
            self._close(present, last, event, closed)
        last.outputs.counts["open_window_events"] += sum(map(_events_in, self.windows.values()))
        return closed

    def catch_up(self, last: Run) -> Closed:
        """Closes the windows that waited for a source which had nothing to send. All later events vote."""
        closed, frontier = Closed(), self.frontier
        reached = (last.time(0) - self._origin - self._lateness) // self._every
        sizes = {number: _events_in(self.windows[number]) for number in sorted(self.windows)}
        votes = sum(sizes.values())
        for number, size in sizes.items():
            if (to := min(number, reached)) > frontier.open and votes >= frontier.needed(to):
                self._close(to, last, 0, closed)
            votes -= size
        return closed

    def add(self, run: Run) -> Closed:
        events, ceilings, counts = run.events, run.ceilings, run.outputs.counts
        closed, frontier, windows = Closed(), self.frontier, self.windows
        numbers = ((events.times - self._origin) // self._every).tolist()
        reached = ((ceilings - self._origin - self._lateness) // self._every).tolist()
        columns = zip(numbers, events.keys, events.encoded, run.past.tolist(), strict=True)
        for event, (number, key, row, past) in enumerate(columns):
            self.just_closed = 0
            if not frontier.closings and (number < frontier.open or not windows):
                frontier.open = number
            if number < frontier.open:
                self._take_late(number, counts, run.outputs.notices)
                continue
            frontier.late = 0
            if number < self.first_live and not past:
                self.first_live = number
            if (totals := windows.get(number, _NONE_YET).get(key or _NO_KEY)) is not None:
                totals[:] = map(add, totals, row)
            else:
                self._begin(number, key or _NO_KEY, row, events.documents[event], counts)
            if (to := frontier.vote(reached[event])) is not None:
                self._close(to, run, event, closed)
                if run.batch.arrivals is None:  # or else a source may rightly be far ahead
                    self._drop_windows(frontier.open + _MOST_EMPTY, counts)
        return closed

    def _take_late(self, number: int, counts: Counter[str], notices: list[str]) -> None:
        counts["late_events"] += 1
        if not self.told:
            self.told = True
            notices.append(
                "some events came after their window had closed, and are counted as late: "
                "raise `window.lateness`, or sort a file by time"
            )
        if self.frontier.went_wrong(number):
            self._drop_windows(self.frontier.open, counts)
            self.series.clear()
            self.frontier.go_back(number + 1)

    def _begin(self, number: int, key: str, row: Totals, document: Any, counts: Counter[str]) -> None:
        present = self.frontier.open + self._lateness // self._every + 2
        if self._open_totals >= _MOST_OPEN and number <= present:
            self._drop_windows(present + 1, counts)
        if self._open_totals >= _MOST_OPEN or (key not in self.series and len(self.series) >= _MOST_OPEN):
            counts["overflow_events"] += 1
            return
        self.windows.setdefault(number, {})[key] = list(row)
        self._open_totals += 1
        self.series.setdefault(key, [0, list(self._measures.nothing), None])[2] = self._details(document)

    def _close(self, to: int, run: Run, event: int, closed: Closed) -> None:
        """Closes the windows before `to`, in the name of this event."""
        start, before, events, counts = self.frontier.open, len(closed.keys), 0, run.outputs.counts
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
        self.frontier.move(to, events)
        self._drop_series()
        added = len(closed.keys) - before
        first_index = (run.events.indexes[event] or 0) * _IDS_PER_EVENT + self.just_closed
        closed.sources += [run.events.sources[event]] * added
        closed.indexes += range(first_index, first_index + added)
        self.just_closed += added

    def _derive(
        self, number: int, window: dict[str, Totals], closed: Closed, whole: bool, zeros: bool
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
