"""Series with their expected ranges and incidents."""

import heapq
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from stream_ad.alerting.reasons import shortened
from stream_ad.engine.outputs import rank
from stream_ad.kernels import Floats, Ints
from stream_ad.offline.report.chart import HALF, WIDE, Axis, Chart, bulk, number_axis
from stream_ad.offline.report.incidents import ReportedIncident, mark_incidents
from stream_ad.offline.report.markup import Content, legend, section, tag
from stream_ad.offline.report.readings import DRAWN, PLACE, CloseUp, Name, Series, SeriesRecorder
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.report.view import KindView
from stream_ad.offline.results import ScoredBatch
from stream_ad.topology.schema import PipelineSettings

_CLOSE_UPS = 6
_REACH = 10  # a value farther out than this many spans of the others would flatten them
_GAP = 20  # times the usual step: a line is not drawn across it
_LARGEST = 1e300


class SeriesView(KindView):
    def __init__(self, settings: PipelineSettings, timeline: Timeline) -> None:
        super().__init__(settings, timeline)
        self._readings = SeriesRecorder(timeline.place_of)

    def observe(self, scored: ScoredBatch, places: Ints) -> None:
        self._readings.observe(scored, places)

    def sections(self, incidents: Sequence[ReportedIncident]) -> Iterator[Element]:
        readings, whole = self._readings, self._timeline.whole
        drawn = sorted(readings.series.items(), key=lambda entry: entry[1].rank)
        if not drawn:
            return
        yield section(
            "series",
            "Series",
            f"{DRAWN} of them, with the strongest incidents first." if readings.left_out else "",
            *(_figure(name, series, whole, WIDE, incidents) for name, series in drawn),
            legend(
                ("value", "value"),
                ("expected", "expected range"),
                ("flagged", "flagged"),
                ("incident", "incident open"),
            ),
        )
        close_ups = {one.alert.id: one for one in readings.close_ups}
        known = (incident for incident in incidents if incident.alert.id in close_ups)
        strongest = heapq.nsmallest(_CLOSE_UPS, known, key=lambda incident: rank(incident.alert))
        if strongest:
            ordered = sorted(strongest, key=lambda incident: incident.number)
            figures = (self._close_up(close_ups[it.alert.id], it, incidents) for it in ordered)
            yield section("close-ups", "How the strongest incidents began", "", tag("div.pair", *figures))

    def _close_up(
        self, close_up: CloseUp, incident: ReportedIncident, incidents: Sequence[ReportedIncident]
    ) -> Element:
        series, axis = Series(), self._timeline.axis(close_up.readings[:, PLACE], HALF)
        series.add(close_up.readings)
        link = tag("a", f"Incident {incident.number}", href=incident.link)
        return _figure(close_up.name, series, axis, HALF, incidents, link, ": ")


def _figure(
    name: Name,
    series: Series,
    across: Axis,
    width: int,
    incidents: Sequence[ReportedIncident],
    *caption: Content,
) -> Element:
    places, extremes = _with_gaps(series.envelope.places.astype(np.float64), series.envelope.highest)
    least, most, lows, highs, *flagged = (extremes * [-1, 1, -1, 1, -1, 1]).clip(-_LARGEST, _LARGEST).T
    values = np.column_stack([least, most]).ravel()
    known = values[~np.isnan(values)]
    ends = np.concatenate([lows, highs])
    ranges = np.nanquantile(known if np.isnan(ends).all() else ends, [0.08, 0.92], method="nearest")
    low, high = bulk(known, _REACH)
    low, high = min([low, *ranges]), max([high, *ranges])
    upward = number_axis(low - 0.1 * (high - low), high + 0.1 * (high - low), 4)

    title = shortened(name.field if name.key is None else f"{name.field} of {name.key}")
    chart = Chart(title, across, upward, width, 200)
    mark_incidents(chart, [it for it in incidents if _concerns(it, name)], across)
    chart.band("expected", places, lows, highs)
    chart.line("value", np.repeat(places, 2), values)
    for odd in flagged:
        chart.dots("flagged", places[~np.isnan(odd)], odd[~np.isnan(odd)])
    beyond = [f"{end:,.6g}" for end in (known.min(), known.max()) if not upward.low <= end <= upward.high]
    cut = tag("span", f" (cut off: it reaches {' and '.join(beyond)})") if beyond else None
    return chart.figure(*caption, title, cut)


def _concerns(incident: ReportedIncident, name: Name) -> bool:
    alert = incident.alert
    if alert.reasons and all(reason.field != name.field for reason in alert.reasons):
        return False
    if name.key is None:
        return alert.key is None and not alert.keys and alert.partition == name.partition
    return name.key == alert.key or name.key in alert.keys


def _with_gaps(places: Floats, table: Floats) -> tuple[Floats, Floats]:
    steps = np.diff(places)
    gaps = np.flatnonzero(steps > _GAP * (np.median(steps) if len(steps) else 0)) + 1
    return np.insert(places, gaps, places[gaps]), np.insert(table, gaps, np.nan, axis=0)
