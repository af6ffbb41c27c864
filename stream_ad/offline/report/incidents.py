"""The strongest incidents of a backtest, as a table and as marks on charts."""

import heapq
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from stream_ad.engine.outputs import Alert, rank
from stream_ad.offline.report.chart import Axis, Chart
from stream_ad.offline.report.markup import Content, highlighted, section, table, tag
from stream_ad.offline.results import ScoredBatch
from stream_ad.wording import counted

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
        self._keep_count(scored)

    def _keep_count(self, scored: ScoredBatch) -> None:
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


def mark_incidents(chart: Chart, incidents: Sequence[ReportedIncident], axis: Axis) -> None:
    numbered_at = -_ROOM_FOR_A_NUMBER
    for incident in incidents:
        end = axis.high if incident.end is None else incident.end
        if end < axis.low or incident.start > axis.high:
            continue
        marks = [chart.span("incident", incident.start, end, f"{incident.number}: {incident.alert.summary}")]
        if chart.x(incident.start) - numbered_at >= _ROOM_FOR_A_NUMBER:
            numbered_at = chart.x(incident.start)
            marks.append(chart.above(incident.start, str(incident.number)))
        chart.svg.append(tag("a", *marks, href=incident.link))


def incident_section(
    incidents: Sequence[ReportedIncident], count: int, words: Callable[[float], str], quotes_words: bool
) -> Element:
    """`quotes_words` is whether the reasons are words of a text, which the summary quotes."""
    if not incidents:
        lead = "None. To flag a fixed share of the events instead, set alerts.top_percent."
        return section("incidents", "Incidents", lead)
    keyed = any(incident.alert.key or incident.alert.keys for incident in incidents)
    columns = {"#": "number", "Start": "short", "Severity": "short", **({"Key": "name"} if keyed else {})}
    columns |= {"Why": "text", "Flagged": "number", "Lowest p": "number", "End": "short"}
    rows = (_row(incident, words, keyed, quotes_words) for incident in incidents)
    lead = (
        f"The {len(incidents)} strongest of {counted(count, 'incident')}." if count > len(incidents) else ""
    )
    return section("incidents", "Incidents", lead, table(columns, rows))


def _row(
    incident: ReportedIncident, words: Callable[[float], str], keyed: bool, quotes_words: bool
) -> list[Content]:
    alert = incident.alert
    blamed = [str(reason.value) for reason in alert.reasons] if quotes_words else []
    # A headline has numbers and words of its own, which are not the text's.
    headline, colon, quoted = alert.summary.partition(": ")
    key = (
        tag("span", counted(alert.key_count, "key"), title=", ".join(alert.keys))
        if alert.key_count
        else alert.key
    )
    ended = "still open" if incident.end is None else alert.cause or "ended"
    return [
        tag("span", str(incident.number), id=incident.link[1:]),
        tag("span", words(incident.start), title=alert.id),
        tag(f"span.badge.{alert.severity}", alert.severity),
        *([key] if keyed else []),
        tag("span", headline, colon, *highlighted(quoted, blamed)),
        f"{alert.events:,}",
        f"{alert.p_value:.1g}" if alert.events else "",
        tag("span", ended, title="" if incident.end is None else words(incident.end)),
    ]
