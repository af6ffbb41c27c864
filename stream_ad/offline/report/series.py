"""Series with their expected ranges and alerts, and the choice of those to keep in bounded memory."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from stream_ad.alerting.alerts import Alert, rank
from stream_ad.kernels import Floats, Ints
from stream_ad.offline.report.alerts import ReportedAlert, spans_of
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import KindView
from stream_ad.offline.results import ScoredBatch, is_new
from stream_ad.pages.chart import HALF, WIDE, Axis
from stream_ad.pages.series import Series, SeriesPlot, readings_of
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.wording import shortened

DRAWN = 12
_KEPT_CLOSE_UPS = 50  # more than are drawn, since how strong an alert is shows only later
_BEFORE, _AFTER = 120, 60  # readings in a close-up
_RECENT = 1_000_000  # readings of all series, at 56 bytes each
_KEYS_PER_STORM = 3  # keys drawn
_MAX_FIELDS = 64  # in which to look for the readings of a key that has gone silent
_NO_INCIDENT = (True, 1.0)  # the rank of a series with no alert
_DRAWN_CLOSE_UPS = 6
_PLACE = 0  # a column of a table of readings


class SeriesId(NamedTuple):
    partition: int
    key: str | None
    field: str


class RankedSeries(Series):
    rank = _NO_INCIDENT  # of its strongest alert


@dataclass
class CloseUp:
    name: SeriesId
    alert: Alert
    readings: Floats
    wanted: int  # how many it has when it is whole


class _BatchReadings:
    """A batch's readings, to be looked up by series."""

    def __init__(self, scored: ScoredBatch, places: Ints) -> None:
        self._partition = scored.partition
        codes, rows = list[int](), list[tuple[float, ...]]()
        for score, place in zip(scored.scores, places.tolist(), strict=True):
            for name, row in readings_of(score, place).items():
                codes.append(hash((score.key, name)))
                rows.append(row)
        order = np.argsort(codes, kind="stable")
        self._codes = np.array(codes, np.int64)[order]
        self._rows = np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, 5)[order]

    def __len__(self) -> int:
        return len(self._codes)

    def of(self, name: SeriesId) -> Floats:
        code = hash((name.key, name.field))
        first, last = self._codes.searchsorted(code), self._codes.searchsorted(code, "right")
        return self._rows[first : last if name.partition == self._partition else first]


class SeriesRecorder:
    """Follows the first series from their start. One with a stronger alert takes the place of another,
    with as much of its past as the recent readings hold."""

    def __init__(self, place_of: Callable[[str | None, int], int]) -> None:
        self._place_of = place_of
        self._fields: dict[str, float] = {}
        self.series: dict[SeriesId, RankedSeries] = {}
        self.close_ups: list[CloseUp] = []
        self.left_out = False  # whether there were more series
        self._recent, self._recent_size = deque[_BatchReadings](), 0

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        table = _BatchReadings(scored, places)
        self._recent.append(table)
        self._recent_size += len(table)
        while self._recent_size - len(table) > _RECENT:
            self._recent_size -= len(self._recent.popleft())

        for score in scored.scores[:_MAX_FIELDS] if len(self._fields) < _MAX_FIELDS else ():
            self._fields |= score.values or {}
        names = (
            SeriesId(scored.partition, it.key, field) for it in scored.scores for field in it.values or ()
        )
        for name in () if self.left_out else names:
            if name not in self.series and len(self.series) == DRAWN:
                self.left_out = True
                break
            if name not in self.series:
                self.series[name] = RankedSeries()
        for name, series in self.series.items():
            series.add(table.of(name))
        for one in self.close_ups:
            one.readings = np.concatenate([one.readings, table.of(one.name)])[: one.wanted]

        for alert in scored.outputs.alerts:
            if is_new(alert):
                self._on_alert(alert, scored.partition)

    def _on_alert(self, alert: Alert, partition: int) -> None:
        weakest = max((series.rank for series in self.series.values()), default=_NO_INCIDENT)
        wants_close_up = len(self.close_ups) < _KEPT_CLOSE_UPS or rank(alert) < rank(self.close_ups[-1].alert)
        if rank(alert) >= weakest and not wants_close_up:
            return
        fields = [*(reason.field for reason in alert.reasons), *self._fields]
        keys: list[str | None] = [*alert.keys[:_KEYS_PER_STORM]] or [alert.key]
        for key in keys:
            names = (SeriesId(partition, key, field) for field in fields)
            if found := next(((name, past) for name in names if len(past := self._past(name))), None):
                self._follow(*found, rank(alert))
                if wants_close_up and key == keys[0]:
                    self._add_close_up(*found, alert)

    def _past(self, name: SeriesId) -> Floats:
        return np.concatenate([table.of(name) for table in self._recent])

    def _follow(self, name: SeriesId, past: Floats, strength: tuple[bool, float]) -> None:
        if name not in self.series:
            weakest = max(reversed(self.series), key=lambda other: self.series[other].rank)
            if strength >= self.series[weakest].rank:
                return
            del self.series[weakest]
            self.series[name] = RankedSeries()
            self.series[name].add(past)
        self.series[name].rank = min(self.series[name].rank, strength)

    def _add_close_up(self, name: SeriesId, past: Floats, alert: Alert) -> None:
        at = int(np.abs(past[:, _PLACE] - self._place_of(alert.started_at, alert.offset)).argmin())
        first = max(at - _BEFORE, 0)
        self.close_ups.append(CloseUp(name, alert, past[first : at + _AFTER].copy(), at + _AFTER - first))
        self.close_ups = sorted(self.close_ups, key=lambda one: rank(one.alert))[:_KEPT_CLOSE_UPS]


class SeriesView(KindView):
    template = "series.html"

    def __init__(self, settings: PipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._readings = SeriesRecorder(timeline.place_of)

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        self._readings.observe(scored, places)

    def context(self, alerts: Sequence[ReportedAlert]) -> dict[str, Any]:
        readings, whole = self._readings, self._timeline.whole
        drawn = sorted(readings.series.items(), key=lambda entry: entry[1].rank)
        close_ups = {one.alert.id: one for one in readings.close_ups}
        known = (reported for reported in alerts if reported.alert.id in close_ups)
        strongest = heapq.nsmallest(_DRAWN_CLOSE_UPS, known, key=lambda reported: rank(reported.alert))
        return {
            "series": [_plot(name, series, whole, WIDE, alerts) for name, series in drawn],
            "left_out": readings.left_out,
            "close_ups": [
                (self._close_up(close_ups[reported.alert.id], alerts), reported)
                for reported in sorted(strongest, key=lambda reported: reported.number)
            ],
        }

    def _close_up(self, close_up: CloseUp, alerts: Sequence[ReportedAlert]) -> SeriesPlot:
        across = self._timeline.axis(close_up.readings[:, _PLACE])
        return _plot(close_up.name, Series().add(close_up.readings), across, HALF, alerts)


def _plot(
    name: SeriesId, series: Series, across: Axis, width: int, alerts: Sequence[ReportedAlert]
) -> SeriesPlot:
    title = shortened(name.field if name.key is None else f"{name.field} of {name.key}")
    return series.plot(title, across, width, spans_of([it for it in alerts if _concerns(it, name)]))


def _concerns(reported: ReportedAlert, name: SeriesId) -> bool:
    alert = reported.alert
    if alert.reasons and all(reason.field != name.field for reason in alert.reasons):
        return False
    if name.key is None:
        return alert.key is None and not alert.keys and alert.partition == name.partition
    return name.key == alert.key or name.key in alert.keys
