"""What a page shows of one key at one moment: its series and scores as charts, and the event itself."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from stream_ad.alerting.alerts import Member
from stream_ad.console.events import Field, Quote, read_event
from stream_ad.console.sources import Sources
from stream_ad.console.tables import millis
from stream_ad.engine.outputs import Score
from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import UserError
from stream_ad.explanations import HeatMap, Reason
from stream_ad.feedback.labels import parse_id
from stream_ad.pages.chart import WIDE, Axis, Span, range_without_outliers
from stream_ad.pages.pictures import Picture
from stream_ad.pages.series import Series, SeriesPlot, farthest_out, readings_of, score_chart
from stream_ad.service.tools.cluster import kafka_errors
from stream_ad.service.tools.scores import Moment, Stretch
from stream_ad.stats.calendar import SECOND
from stream_ad.topology.console import alert_path
from stream_ad.wording import expected_in_words, in_words

EACH_SIDE = 120  # scores, at the narrowest zoom
ZOOMS = 1, 4, 16
_QUICK_SECONDS, _PATIENT_SECONDS, _LONGEST_SECONDS = 0.7, 5, 20
_DRAWN_FIELDS, _READOUTS, _GAP = 2, 500, 4
_OTHERS, _OTHERS_WITHIN, _OTHERS_SECONDS = 8, 120_000, 2


class View(NamedTuple):
    """What the reader has asked for."""

    zoom: int = 1
    field: str = ""
    is_patient: bool = False  # it need not open quickly

    @property
    def seconds(self) -> float:
        return min(_PATIENT_SECONDS * self.zoom, _LONGEST_SECONDS) if self.is_patient else _QUICK_SECONDS


# Of an event: its share of the axis, its time, what to say when the pointer is there, and its id.
Readout = tuple[float, int | None, str, str]


class Figure(NamedTuple):
    plot: SeriesPlot
    readouts: list[Readout]


@dataclass
class Charts:
    stretch: Stretch = field(default_factory=Stretch)
    series: list[Figure] = field(default_factory=list)
    scores: Figure | None = None
    fields: list[str] = field(default_factory=list)  # all that could be drawn
    problem: str | None = None


@dataclass
class EventView:
    id: str
    fields: list[Field] = field(default_factory=list)
    quotes: list[Quote] = field(default_factory=list)
    blamed: list[str] = field(default_factory=list)  # words
    picture: Picture | None = None
    problem: str | None = None


async def find_scores(
    sources: Sources, pipeline: Pipeline, key: str | None, moment: Moment, view: View
) -> Charts:
    try:
        with kafka_errors(sources.connection):
            topic = sources.scores(pipeline)
            return Charts(await topic.of_key(key, moment, EACH_SIDE * view.zoom, view.seconds))
    except UserError as error:
        return Charts(problem=str(error))


async def add_readings(sources: Sources, pipeline: Pipeline, charts: Charts, event_id: str) -> None:
    """Where only anomalies have scores, the input still has the values around one."""
    settings, scores = pipeline.settings, {it.id: it for it in charts.stretch.scores}
    if settings.outputs.only_anomalies and settings.is_series and not settings.window and event_id in scores:
        with suppress(UserError), kafka_errors(sources.connection):
            readings = (await read_event(sources, parse_id(event_id), None)).readings(scores[event_id])
            both = sorted((scores.get(it.id, it) for it in readings if it.time), key=lambda it: it.time or "")
            charts.stretch.scores = both or charts.stretch.scores


def draw(
    charts: Charts, pipeline: Pipeline, fields: Sequence[str], alerts: Sequence[Member], chosen: Score | None
) -> None:
    """The first of `fields` that have readings, or else the chosen score's oddest."""
    if not (scores := charts.stretch.scores):
        return
    times = [millis(it.time) for it in scores]
    # What was loaded in bulk, with no time of its own, would be drawn in one spot.
    is_timed = None not in times and (len(times) < EACH_SIDE or (times[-1] or 0) - (times[0] or 0) > SECOND)
    places = np.array(times if is_timed else [it.offset for it in scores], np.int64)
    alerts, marked = alerts if is_timed else [], []
    low, high = range_without_outliers(places.astype(np.float64), reach=3)
    if silence := next((it for it in alerts if it.alert.type == "silence" and it.time == high), None):
        high = max(millis(silence.alert.ended_at) or 0, silence.told_at, high + (high - low) / 5)
    if chosen:
        place = float(places[scores.index(chosen)])
        marked.append(Span("chosen", place, place, "the event that is explained here"))
    title = "" if is_timed else "offset"
    across = Axis(low, high, title, is_timed, zone=ZoneInfo(pipeline.settings.time_zone)).widened()

    def readouts(texts: dict[int, str]) -> list[Readout]:
        step = -(-len(texts) // _READOUTS)
        kept = (at for count, at in enumerate(texts) if not count % step or scores[at].anomaly)
        return [
            (round(float(across.share(places[at])), 4), times[at], texts[at], scores[at].id) for at in kept
        ]

    readings = [readings_of(it, place) for it, place in zip(scores, places.tolist(), strict=True)]
    charts.fields = sorted({name for it in readings for name in it})
    drawn = [it for it in dict.fromkeys(fields) if it in charts.fields][:_DRAWN_FIELDS]
    for name in drawn or farthest_out(chosen or scores[-1])[:1] or charts.fields[:1]:
        rows = {at: it[name] for at, it in enumerate(readings) if name in it}
        spans = [_span(it) for it in alerts if name in ([one.field for one in it.alert.reasons] or [name])]
        plot = Series().add(np.array([*rows.values()])).plot(name, across, WIDE, spans + marked, _GAP)
        charts.series.append(Figure(plot, readouts({at: _reading(*row[1:4]) for at, row in rows.items()})))

    if scored := [at for at, it in enumerate(scores) if it.score is not None]:
        table = np.array(
            [(scores[at].score, scores[at].threshold, scores[at].anomaly) for at in scored], np.float64
        )
        xs, is_odd = places[scored].astype(np.float64), table[:, 2] > 0
        spans = [Span("warming", low, xs[0], "warming up")] * (scores[0].status == "warming_up") + [
            *map(_span, alerts),
            *marked,
        ]
        chart = score_chart(across, xs, table[:, 0], table[:, 1], WIDE, spans)
        chart.dots("flagged", xs[is_odd], table[is_odd, 0])
        charts.scores = Figure(
            SeriesPlot(chart, []), readouts({at: f"{scores[at].score:.1f}" for at in scored})
        )


def _span(member: Member) -> Span:
    alert = member.alert
    return Span("alert", member.time, millis(alert.ended_at) or math.inf, alert.summary, alert_path(alert.id))


def _reading(value: float, low: float, high: float) -> str:
    return in_words(value) + ("" if math.isnan(low) else f", expected {expected_in_words([low, high])}")


async def event_view(
    sources: Sources,
    pipeline: Pipeline,
    event_id: str,
    time: int | None,
    reasons: Sequence[Reason],
    heat_map: HeatMap | None,
) -> EventView | None:
    """None where the charts say it all."""
    settings, view = pipeline.settings, EventView(event_id)
    if settings.is_series:
        return None
    try:
        with kafka_errors(sources.connection):
            event = await read_event(sources, parse_id(event_id), time)
        if settings.content == "fields":
            view.fields = event.fields(reasons)
        elif settings.content == "text":
            view.quotes, view.blamed = (
                await asyncio.to_thread(event.quotes),
                [str(it.value) for it in reasons],
            )
        else:
            view.picture = await asyncio.to_thread(event.picture, reasons, heat_map)
            view.problem = None if view.picture else "the picture is redacted, or its file is gone"
    except UserError as error:
        view.problem = str(error)
    return view


async def other_scores(
    sources: Sources, time: int, but: set[tuple[str, str | None]]
) -> tuple[list[Score], int]:
    """The oddest score of each other key at that time, and how many scores were searched.

    Among n ordinary events the highest scores about log10 n, so only what is ten times rarer is listed.
    """
    pipelines = [sources.pipeline(name) for name in sources.topology.pipelines]
    searches = (
        it.highest(Moment(time), _OTHERS_WITHIN, _OTHERS_SECONDS) for it in map(sources.scores, pipelines)
    )
    with kafka_errors(sources.connection):
        results = await asyncio.gather(*searches)
    found = [
        it for some, count in results for it in some if it.anomaly or (it.score or 0) >= math.log10(count) + 1
    ]
    oddest: dict[tuple[str, str | None], Score] = {}
    for score in sorted(found, key=lambda it: -(it.score or 0)):
        oddest.setdefault((score.pipeline, score.key), score)
    return [it for name, it in oddest.items() if name not in but][:_OTHERS], sum(
        count for _, count in results
    )
