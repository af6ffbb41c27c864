"""What a click changes: a label with the rules that follow from it, or a mute."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from stream_ad.console.events import read_event
from stream_ad.console.sources import Sources
from stream_ad.engine.pipeline import Pipeline
from stream_ad.errors import UserError
from stream_ad.feedback.features import require_feedback
from stream_ad.feedback.labels import EventId, Labels, why_absent
from stream_ad.feedback.live import EVENT, MUTE, RULES, LiveRules, Mute, decode_rules
from stream_ad.feedback.rules import FORMAT, LabelledEvent, Rule, RuleSet, is_compatible
from stream_ad.fields.identifiers import is_named_like_a_secret
from stream_ad.offline.config import JobConfig
from stream_ad.offline.feedback import learn_rules, rule_in_words
from stream_ad.offline.source import BatchSource, merged
from stream_ad.redaction import REDACTED, Redaction
from stream_ad.service.connection import Connection
from stream_ad.service.tools.cluster import kafka_errors
from stream_ad.service.tools.history import read_topic
from stream_ad.service.tools.labels import around, labels_on, send_labels
from stream_ad.settings.pipeline import app_topics
from stream_ad.supervised.conditions import Among, Condition

LONGEST_MUTE_SECONDS, _MOST_MUTES, _LONGEST_ENTITY = 30 * 86_400, 1_000, 4_096
_ECHO_SECONDS = 5
_PREFIX = "console-"  # tells its rules from those of a model
_log = logging.getLogger(__name__)


class RuleInWords(NamedTuple):
    rule: Rule
    words: str


class Mark(NamedTuple):
    """Of one event."""

    label: bool | None
    rules: list[RuleInWords]  # that were learned from it
    is_learning: bool = False
    problem: str | None = None  # why the last click changed nothing


class Marks:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._pending: dict[EventId, tuple[bool | None, asyncio.Task[None]]] = {}
        self._problems: dict[EventId, str] = {}
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by pipeline

    def rule_set(self, pipeline: Pipeline) -> RuleSet:
        """Empty if the pipeline's events have come to mean something else."""
        live = decode_rules(self._sources.feedback.rules.get(pipeline.name, ""))
        return live.rule_set if live and is_compatible(live.pipeline, pipeline.settings) else RuleSet(FORMAT)

    def rules(self, pipeline: Pipeline) -> list[RuleInWords]:
        settings, described = pipeline.settings, []
        for rule in self.rule_set(pipeline).rules:
            events = filter(None, map(self._sources.feedback.event, rule.labels)) if settings.redact else ()
            documents = [one for it in events for one in it.burst_features]
            conditions = [_discreet(it, settings.redaction, documents) for it in rule.conditions]
            described.append(RuleInWords(rule, rule_in_words(replace(rule, conditions=conditions), settings)))
        return described

    def of(self, event: EventId) -> Mark:
        if event in self._pending:
            return Mark(self._pending[event][0], [], is_learning=True)
        pipeline = self._sources.pipeline(event.pipeline)
        label = next((it.is_anomaly for it in self.rule_set(pipeline).examples if it.id == str(event)), None)
        rules = [it for it in self.rules(pipeline) if str(event) in it.rule.labels]
        return Mark(label, rules, problem=self._problems.get(event))

    def unsettled(self) -> dict[EventId, Mark]:
        return {event: self.of(event) for event in (*self._pending, *self._problems)}

    def mark(self, event: EventId, label: bool | None, at: int | None) -> None:
        """Returns at once. `of` tells how it goes. `at` is the event's time, as the reader saw it."""
        pipeline = self._sources.pipeline(event.pipeline)
        require_feedback(pipeline.name, pipeline.settings)
        if event not in self._pending:
            self._problems.pop(event, None)
            self._pending[event] = label, asyncio.create_task(self._mark(pipeline, event, label, at))

    async def _mark(self, pipeline: Pipeline, event: EventId, label: bool | None, at: int | None) -> None:
        try:
            with kafka_errors(self._sources.connection):
                if label is not None and not self._sources.feedback.event(str(event)):
                    await read_event(self._sources, event, at)  # a rule must not quote what a page may not
                async with self._turns[pipeline.name]:
                    await self._learn_and_publish(pipeline, {event: label})
        except UserError as error:
            self._problems[event] = str(error)
        except Exception as error:
            _log.exception("learning rules failed")
            self._problems[event] = (
                f"learning failed ({type(error).__name__}); the console's log has the place"
            )
        finally:
            del self._pending[event]
            self._problems = dict(list(self._problems.items())[-20:])

    async def _learn_and_publish(self, pipeline: Pipeline, new: Labels) -> None:
        """Nothing is written unless the learning works."""
        sources, name = self._sources, pipeline.name
        connection, topic = sources.connection, pipeline.settings.feedback.topic_of(name)
        read_labels = partial(labels_on, connection, topic, name, _log.info)
        labels, latest = await asyncio.to_thread(read_labels)
        while True:
            labels, latest = labels | new, max(latest + 1, int(time.time() * 1000)) if new else latest
            earlier = self._labelled_events(pipeline)
            try:
                rule_set = await asyncio.to_thread(_learn, connection, pipeline, labels, earlier)
            except UserError:  # as when the input has expired. A mark can still be taken back
                if set(new.values()) != {None}:
                    raise
                rule_set = _without(self.rule_set(pipeline), earlier, {*map(str, new)})
            if new:
                await send_labels(connection, topic, new, latest)
            await self._publish(pipeline, replace(rule_set, labelled_at=latest), earlier)
            learned_from, new = labels, {}
            labels, latest = await asyncio.to_thread(read_labels)
            if labels == learned_from:  # or else another console has added one meanwhile
                return

    def _labelled_events(self, pipeline: Pipeline) -> list[LabelledEvent]:
        kept = (self._sources.feedback.event(it.id) for it in self.rule_set(pipeline).examples)
        return [it for it in kept if it]

    async def _publish(self, pipeline: Pipeline, rule_set: RuleSet, earlier: list[LabelledEvent]) -> None:
        """Workers need only the ids of the events, so those have records of their own."""
        before, now = {it.id for it in earlier}, {it.id: it for it in rule_set.examples}
        live = replace(
            rule_set,
            rules=[replace(it, name=_PREFIX + it.name.removeprefix(_PREFIX)) for it in rule_set.rules],
            examples=[replace(it, burst_features=[], times=it.times[:1]) for it in rule_set.examples],
        )
        learned_with = pipeline.settings.model_dump(mode="json", include={"kind", "key", "features"})
        text = msgspec.json.encode(LiveRules(learned_with, live))
        values: dict[str, bytes | None] = {
            **{EVENT + name: msgspec.json.encode(it) for name, it in now.items() if name not in before},
            RULES + pipeline.name: text,
            **{EVENT + name: None for name in before - now.keys()},
        }
        await self._write(values, lambda: self._sources.feedback.rules.get(pipeline.name) == text.decode())

    async def mute(self, entity: str, seconds: float) -> None:
        """For no time at all, it ends a mute."""
        now, mutes = time.time(), self._sources.feedback.mutes
        if not 0 < len(entity) <= _LONGEST_ENTITY:
            raise UserError(f"name an entity, in up to {_LONGEST_ENTITY:,} characters")
        if seconds > LONGEST_MUTE_SECONDS:
            raise UserError(f"a mute lasts at most {LONGEST_MUTE_SECONDS // 86_400} days")
        if seconds and len(self._sources.feedback.muted(now)) >= _MOST_MUTES:
            raise UserError(f"{_MOST_MUTES:,} entities are muted, which is the limit")
        until = int(1000 * (now + seconds)) if seconds else None
        values: dict[str, bytes | None] = {MUTE + it: None for it, end in mutes.items() if end < 1000 * now}
        values[MUTE + entity] = None if until is None else msgspec.json.encode(Mute(entity, until))
        with kafka_errors(self._sources.connection):
            await self._write(values, lambda: self._sources.feedback.mutes.get(entity) == until)

    async def _write(self, values: dict[str, bytes | None], has_come_back: Callable[[], bool]) -> None:
        """Waits until it is read again, so that the next page shows it."""
        topic = self._sources.topic(app_topics(self._sources.topology.app)["feedback"])
        await self._sources.cluster.write(topic.name, values)
        deadline = time.monotonic() + _ECHO_SECONDS
        while not has_come_back() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)


def _discreet(condition: Condition, redaction: Redaction, documents: Sequence[Any]) -> Condition:
    """Without what a record's table hides too."""
    if not isinstance(condition, Among):
        return condition
    if is_named_like_a_secret(condition.path):
        return replace(condition, values=(REDACTED,))
    return replace(condition, values=tuple(redaction.scrub(it, *documents) for it in condition.values))


def _without(rule_set: RuleSet, examples: list[LabelledEvent], ids: set[str]) -> RuleSet:
    return replace(
        rule_set,
        rules=[it for it in rule_set.rules if ids.isdisjoint(it.labels)],
        examples=[it for it in examples if it.id not in ids],
        withdrawn=sorted({*rule_set.withdrawn, *ids}),
    )


def _learn(
    connection: Connection, pipeline: Pipeline, labels: Labels, earlier: list[LabelledEvent]
) -> RuleSet:
    settings, history = pipeline.settings, read_topic(connection, pipeline.settings.topic)
    kept = {it.id for it in earlier}
    sought = [event for event, label in labels.items() if label is not None and str(event) not in kept]
    # Features take each key's whole history.
    batches = history.batches if settings.features else partial(around, history, sought)
    return learn_rules(
        JobConfig(pipeline.name, settings, None, True, frozenset()),
        labels,
        RuleSet(FORMAT, examples=earlier),
        merged(BatchSource(history.topic, batches, history.partitions), pipeline),
        lambda event: (
            why_absent(event, history.topic, history.spans) or f"{history.topic} holds no event {event}"
        ),
        _log.info,
    )
