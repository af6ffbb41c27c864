"""Finds the event that a reader means by a key and a time."""

import re
from dataclasses import dataclass, field

from stream_ad.alerting.alerts import Member
from stream_ad.console import evidence
from stream_ad.console.evidence import EACH_SIDE, Charts, EventView, View
from stream_ad.console.sources import Sources
from stream_ad.console.tables import millis
from stream_ad.console.verdicts import Verdict, opened_by, verdict_of
from stream_ad.engine.outputs import Score
from stream_ad.engine.pipeline import Pipeline
from stream_ad.feedback.labels import parse_id
from stream_ad.service.tools.cluster import kafka_errors
from stream_ad.service.tools.scores import Moment
from stream_ad.stats.calendar import MINUTE

_NEIGHBOURS, _KEYS_AMONG = 5, 200_000


@dataclass
class Lookup:
    charts: Charts
    score: Score | None = None
    near: list[tuple[Score, Verdict]] = field(default_factory=list)  # with the score itself
    event: EventView | None = None
    silence: Member | None = None  # that was open at the time
    similar: list[str] = field(default_factory=list)  # keys, if there is no score of this one

    @property
    def verdict(self) -> Verdict:
        return next(verdict for score, verdict in self.near if score is self.score)


async def look_up(
    sources: Sources, pipeline: Pipeline, key: str | None, moment: Moment, view: View
) -> Lookup:
    """A time alone means the oddest event within a minute of it."""
    alerts, at = sources.alerts.of_key(pipeline.name, key), moment.time
    charts = Charts() if key == "" else await evidence.find_scores(sources, pipeline, key, moment, view)
    if not charts.stretch.scores:
        return Lookup(
            charts, similar=[] if charts.problem else await _similar(sources, pipeline, key, moment, view)
        )
    if not (moment.event or pipeline.settings.window) and (
        odd := await _oddest_elsewhere(sources, pipeline, key, moment, view, charts.stretch.scores)
    ):
        moment = Moment(millis(odd.time), event=parse_id(odd.id))
        found = await evidence.find_scores(sources, pipeline, key, moment, view)
        charts = found if found.stretch.scores else charts

    scores = charts.stretch.scores
    score = next((it for it in scores if it.id == str(moment.event)), None) or _at_time(
        scores, at or 0, alerts
    )
    place, opened = scores.index(score), opened_by(score, alerts)
    near = [
        (it, verdict_of(it, alerts)) for it in scores[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS + 1]
    ]
    await evidence.add_readings(sources, pipeline, charts, score.id)
    evidence.draw(charts, pipeline, [view.field], alerts, score)
    reasons = score.reasons or (opened.reasons if opened else [])
    event = await evidence.event_view(
        sources, pipeline, score.id, millis(score.time), reasons, score.heat_map
    )
    silences = (it for it in alerts if it.alert.type == "silence" and at and it.time < at)
    silence = next((it for it in silences if (at or 0) < (millis(it.alert.ended_at) or float("inf"))), None)
    return Lookup(charts, score, near, event, silence)


async def _oddest_elsewhere(
    sources: Sources, pipeline: Pipeline, key: str | None, moment: Moment, view: View, found: list[Score]
) -> Score | None:
    """A busy key has more events in a minute than were found. Those with no key are in any partition."""
    near = [it for it in found if _distance(it, moment.time or 0) <= MINUTE]
    if key is not None and len(near) < EACH_SIDE:
        return None
    with kafka_errors(sources.connection):
        high, _ = await sources.scores(pipeline).highest(moment, MINUTE, 4 * view.seconds)
    return max((it for it in high if it.key == key and it.time), key=lambda it: it.score or 0, default=None)


def _at_time(scores: list[Score], at: int, alerts: list[Member]) -> Score:
    """The window that holds it. Or, of the events within a minute or the nearest, the oddest."""
    reach = min(_distance(it, at) for it in scores)
    near = (it for it in scores if _distance(it, at) <= (reach if it.until else max(reach, MINUTE)))
    return max(near, key=lambda it: (opened_by(it, alerts) is not None, it.score or 0, -_distance(it, at)))


def _distance(score: Score, at: int) -> int:
    start = millis(score.time) or at
    return max(start - at, at - (millis(score.until) or start + 1) + 1, 0)


async def _similar(
    sources: Sources, pipeline: Pipeline, key: str | None, moment: Moment, view: View
) -> list[str]:
    """The keys that have all its words. Those in which they stand whole come first: web-1 before web-10."""
    if key is None:
        return []
    with kafka_errors(sources.connection):
        keys, _ = await sources.scores(pipeline).keys(moment, _KEYS_AMONG, view.seconds)
    words = key.casefold().split()
    whole = [re.compile(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", re.IGNORECASE) for word in words]
    fitting = (it for it in keys if all(word in it.casefold() for word in words))
    return sorted(fitting, key=lambda it: (not all(word.search(it) for word in whole), it))
