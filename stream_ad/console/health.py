"""How each pipeline is doing, from its commits and its topics."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from stream_ad.console.sources import Sources
from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import UserError
from stream_ad.service.records import context_of
from stream_ad.service.routing import routed_topic
from stream_ad.service.tools.cluster import kafka_errors
from stream_ad.settings.pipeline import output_topics

_LETTERS = 1_000
_ROUNDS, _FEWEST_SCORES, _SECONDS = 3, 2_000, 1.5  # to see each key that reports


class Cause(NamedTuple):
    """Of dead letters, with the latest that it had."""

    name: str
    letters: int
    time: int
    place: str
    detail: str


@dataclass
class Health:
    pipeline: Pipeline
    lag: int = 0
    halts: list[tuple[int, int]] = field(default_factory=list)  # a partition and an offset
    keys: int = 0  # that have state
    states: dict[str, list[str]] = field(default_factory=dict)  # the keys of the latest scores, by state
    scores: int = 0  # how many those are
    letters: int = 0
    causes: list[Cause] = field(default_factory=list)
    problem: str | None = None


async def health_of(sources: Sources, pipeline: Pipeline) -> Health:
    health = Health(pipeline)
    try:
        with kafka_errors(sources.connection):
            await _add_progress(sources, health)
            await asyncio.gather(_add_keys(sources, health), _add_dead_letters(sources, health))
    except UserError as error:
        health.problem = str(error)
    return health


async def _add_progress(sources: Sources, health: Health) -> None:
    app, name = sources.topology.app, health.pipeline.name
    routed = (sources.topics or {}).get(routed_topic(app, name))
    for topic in filter(None, (sources.topic(health.pipeline.settings.topic), routed)):
        for partition, (lag, commit) in enumerate(await sources.cluster.progress(app, name, topic)):
            health.lag += lag
            health.keys += (commit and commit.keys) or 0
            if commit and commit.halted_at is not None:
                health.halts.append((partition, commit.halted_at))


async def _add_keys(sources: Sources, health: Health) -> None:
    settings = health.pipeline.settings
    if settings.key and not settings.outputs.only_anomalies:
        enough = max(_ROUNDS * health.keys, _FEWEST_SCORES)
        states, health.scores = await sources.scores(health.pipeline).keys(None, enough, _SECONDS)
        for key, state in sorted(states.items()):
            health.states.setdefault(state, []).append(key)


async def _add_dead_letters(sources: Sources, health: Health) -> None:
    name, settings = health.pipeline.name, health.pipeline.settings
    topic = sources.topic(output_topics(name, settings).dead_letters)
    health.letters, latest = await sources.cluster.latest(topic, _LETTERS)
    counts, last = Counter[str](), {}
    for time, headers in sorted(latest, key=lambda it: it[0]):
        context = context_of(headers)
        if context.get("connector.name") == name:
            counts[cause := context.get("exception.class.name", "")] += 1
            detail = (
                "" if settings.redact else settings.redaction.masked(context.get("exception.message", ""))
            )
            last[cause] = time, f"{context.get('partition')}/{context.get('offset')}", detail
    health.causes = [Cause(cause, count, *last[cause]) for cause, count in counts.most_common()]
