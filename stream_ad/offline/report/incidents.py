"""The strongest incidents of a backtest, and their marks on charts."""

import heapq
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass

from msgspec.structs import replace

from stream_ad.alerting.alerts import Alert, rank
from stream_ad.offline.report.chart import Chart
from stream_ad.offline.results import ScoredBatch

LISTED = 50
_ROOM_FOR_A_NUMBER = 22  # pixels


@dataclass
class ReportedIncident:
    alert: Alert  # with the figures so far
    start: int  # places on the timeline
    end: int | None = None
    number: int = 0

    @property
    def link(self) -> str:
        return f"#incident-{self.number}"


class IncidentTracker:
    """Holds the open ones, of which the engine has as many, and the strongest of the others."""

    def __init__(self, place_of: Callable[[str | None, int], int]) -> None:
        self._place_of = place_of
        self._open: dict[str, ReportedIncident] = {}
        self._of_key: dict[tuple[int, str | None], ReportedIncident] = {}  # of the open ones
        self._ended: list[ReportedIncident] = []

    def observe(self, scored: ScoredBatch) -> None:
        for alert in scored.outputs.alerts:
            if alert.id not in self._open:
                self._open[alert.id] = ReportedIncident(
                    copy(alert), self._place_of(alert.started_at, alert.offset)
                )
            incident = self._open[alert.id]
            incident.alert.severity = alert.severity
            if alert.status == "resolved":
                # Its summary may repeat its cause, and the table has a column for that.
                incident.alert = replace(alert, summary=incident.alert.summary)
                incident.end = self._place_of(alert.ended_at, alert.offset)
                self._ended.append(self._open.pop(alert.id))
                self._of_key.pop((scored.partition, alert.key), None)
        self._ended = _strongest(self._ended)
        self._count_open(scored)

    def _count_open(self, scored: ScoredBatch) -> None:
        """An alert has its figures only once it is resolved, and the input may end before that."""
        for score in scored.scores if self._open else ():
            if not score.anomaly:
                continue
            if score.id in self._open:
                self._of_key[scored.partition, score.key] = self._open[score.id]
            elif incident := self._of_key.get((scored.partition, score.key)):
                incident.alert.events += 1
                incident.alert.p_value = min(incident.alert.p_value, score.p_value or 1)

    def listed(self) -> list[ReportedIncident]:
        """Numbered in the order of their starts."""
        incidents = sorted(_strongest([*self._ended, *self._open.values()]), key=lambda one: one.start)
        for number, incident in enumerate(incidents, 1):
            incident.number = number
        return incidents


def _strongest(incidents: list[ReportedIncident]) -> list[ReportedIncident]:
    return heapq.nsmallest(LISTED, incidents, key=lambda one: (rank(one.alert), one.start))


def mark_incidents(chart: Chart, incidents: Sequence[ReportedIncident]) -> None:
    numbered_at = -_ROOM_FOR_A_NUMBER
    for incident in incidents:
        start, end = incident.start, chart.x.high if incident.end is None else incident.end
        if end < chart.x.low or start > chart.x.high:
            continue
        chart.span("incident", start, end, f"{incident.number}: {incident.alert.summary}", incident.link)
        if chart.to_x(start) - numbered_at >= _ROOM_FOR_A_NUMBER:
            numbered_at = chart.to_x(start)
            chart.label_above(start, str(incident.number), incident.link)
