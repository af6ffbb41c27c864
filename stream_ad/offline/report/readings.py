"""Which of a stream's many series are kept to be drawn, in bounded memory."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from stream_ad.engine.outputs import Alert, Score, rank
from stream_ad.kernels import Floats, Ints
from stream_ad.offline.report.envelope import MaxDownsampler
from stream_ad.offline.results import ScoredBatch

DRAWN = 12
CLOSE_UPS = 50  # more than are drawn, since how strong an incident is shows only later
_BEFORE, _AFTER = 120, 60  # readings in a close-up
_RECENT = 1_000_000  # readings of all series, at 56 bytes each
_OF_A_STORM = 3  # keys drawn
_MOST_FIELDS = 64  # in which to look for the readings of a key that has gone silent
_QUIET = (True, 1.0)  # the rank of a series with no incident
_UNKNOWN = (math.nan, math.nan)

# The columns of a table of readings. FLAGGED repeats the value of an anomaly.
PLACE, VALUE, LOW, HIGH, FLAGGED = range(5)


class Name(NamedTuple):
    partition: int
    key: str | None
    field: str


@dataclass
class Series:
    rank: tuple[bool, float] = _QUIET  # of its strongest incident
    envelope: MaxDownsampler = field(default_factory=lambda: MaxDownsampler(6))

    def add(self, readings: Floats) -> None:
        places, values, lows, highs, flagged = readings.T
        extremes = np.column_stack([-values, values, -lows, highs, -flagged, flagged])
        self.envelope.add(places.astype(np.int64), extremes)


@dataclass
class CloseUp:
    name: Name
    alert: Alert
    readings: Floats
    wanted: int  # how many it has when it is whole


def _farthest_out(score: Score) -> str | None:
    values, ranges = score.values or {}, score.expected or {}

    def distance(name: str) -> float:
        low, high = ranges.get(name, (values[name], values[name]))
        return abs(values[name] - (low + high) / 2) / (high - low or 1e-300)

    return max(values, key=distance, default=None)


class _Table:
    """A batch's readings, to be looked up by series."""

    def __init__(self, scored: ScoredBatch, places: Ints) -> None:
        self._partition = scored.partition
        codes, rows = list[int](), list[tuple[float, ...]]()
        for score, place in zip(scored.scores, places.tolist(), strict=True):
            ranges, blamed = score.expected or {}, _farthest_out(score) if score.anomaly else None
            for name, value in (score.values or {}).items():
                codes.append(hash((score.key, name)))
                rows.append(
                    (place, value, *ranges.get(name, _UNKNOWN), value if name == blamed else math.nan)
                )
        order = np.argsort(codes, kind="stable")
        self._codes = np.array(codes, np.int64)[order]
        self._rows = np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, 5)[order]

    def __len__(self) -> int:
        return len(self._codes)

    def of(self, name: Name) -> Floats:
        code = hash((name.key, name.field))
        first, last = self._codes.searchsorted(code), self._codes.searchsorted(code, "right")
        return self._rows[first : last if name.partition == self._partition else first]


class SeriesRecorder:
    """Follows the first series from their start. One with a stronger incident takes the place of another,
    with as much of its past as the recent readings hold."""

    def __init__(self, place_of: Callable[[str | None, int], int]) -> None:
        self._place_of = place_of
        self._fields: dict[str, float] = {}
        self.series: dict[Name, Series] = {}
        self.close_ups: list[CloseUp] = []
        self.left_out = False  # whether there were more series
        self._recent, self._recent_size = deque[_Table](), 0

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        table = _Table(scored, places)
        self._recent.append(table)
        self._recent_size += len(table)
        while self._recent_size - len(table) > _RECENT:
            self._recent_size -= len(self._recent.popleft())

        for score in scored.scores[:_MOST_FIELDS] if len(self._fields) < _MOST_FIELDS else ():
            self._fields |= score.values or {}
        names = (Name(scored.partition, it.key, field) for it in scored.scores for field in it.values or ())
        for name in () if self.left_out else names:
            if name not in self.series and len(self.series) == DRAWN:
                self.left_out = True
                break
            if name not in self.series:
                self.series[name] = Series()
        for name, series in self.series.items():
            series.add(table.of(name))
        for one in self.close_ups:
            one.readings = np.concatenate([one.readings, table.of(one.name)])[: one.wanted]

        for alert in scored.outputs.alerts:
            if alert.status == "firing" and alert.escalated_at is None:
                self._attend_to(alert, scored.partition)

    def _attend_to(self, alert: Alert, partition: int) -> None:
        weakest = max((series.rank for series in self.series.values()), default=_QUIET)
        looks_closer = len(self.close_ups) < CLOSE_UPS or rank(alert) < rank(self.close_ups[-1].alert)
        if rank(alert) >= weakest and not looks_closer:
            return
        fields = [*(reason.field for reason in alert.reasons), *self._fields]
        keys: list[str | None] = [*alert.keys[:_OF_A_STORM]] or [alert.key]
        for key in keys:
            names = (Name(partition, key, field) for field in fields)
            if found := next(((name, past) for name in names if len(past := self._past(name))), None):
                self._follow(*found, rank(alert))
                if looks_closer and key == keys[0]:
                    self._look_closer(*found, alert)

    def _past(self, name: Name) -> Floats:
        return np.concatenate([table.of(name) for table in self._recent])

    def _follow(self, name: Name, past: Floats, strength: tuple[bool, float]) -> None:
        if name not in self.series:
            weakest = max(reversed(self.series), key=lambda other: self.series[other].rank)
            if strength >= self.series[weakest].rank:
                return
            del self.series[weakest]
            self.series[name] = Series()
            self.series[name].add(past)
        self.series[name].rank = min(self.series[name].rank, strength)

    def _look_closer(self, name: Name, past: Floats, alert: Alert) -> None:
        at = int(np.abs(past[:, PLACE] - self._place_of(alert.started_at, alert.offset)).argmin())
        first = max(at - _BEFORE, 0)
        self.close_ups.append(CloseUp(name, alert, past[first : at + _AFTER].copy(), at + _AFTER - first))
        self.close_ups = sorted(self.close_ups, key=lambda one: rank(one.alert))[:CLOSE_UPS]
