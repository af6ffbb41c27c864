"""The topics that belong to one input topic's pipelines, made when they are missing."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass

from stream_ad.errors import UserError
from stream_ad.service import metrics
from stream_ad.service.admin import Admin, TopicInfo
from stream_ad.service.checkpoint.formats import NO_ID
from stream_ad.service.routing import routed_topic
from stream_ad.settings.pipeline import (
    LABELS_TOPIC_SETTINGS,
    PipelineSettings,
    app_topics,
    output_topics,
)

_HEADER_ROOM = 64 * 2**10
# Only closed segments are compacted, and by default one closes after a gigabyte or a week.
_STATE_SETTINGS = {
    "cleanup.policy": "compact",
    "segment.bytes": str(64 * 2**20),
    "segment.ms": str(3_600_000),
    "max.message.bytes": str(2**20 + 12),
}
_RETENTION = {"retention.ms": str(35 * 86_400_000)}  # an incident that lasts longer ends at the next restart
_SETTINGS = {
    "state": _STATE_SETTINGS,
    "grouping": _RETENTION,
    "incidents": _RETENTION,
    "feedback": _STATE_SETTINGS,
}
_log = logging.getLogger(__name__)


def state_topic(app: str, pipeline: str) -> str:
    return f"{app}.{pipeline}.state"


@dataclass(frozen=True)
class ManagedTopic:
    """One that a pipeline's workers use, and create if it is missing."""

    role: str
    name: str

    async def settings(self, admin: Admin, source: str) -> Mapping[str, str]:
        """To create it with. One that holds copies of the source's messages has room for the largest."""
        if self.role in ("dead_letters", "routed") and (
            largest := await admin.setting(source, "max.message.bytes")
        ):
            return {"max.message.bytes": str(min(int(largest) + _HEADER_ROOM, 2**31 - 1))}
        return _SETTINGS.get(self.role, {})

    @property
    def is_ordered(self) -> bool:
        """Then it has one partition, and else as many as the source."""
        return self.role in ("grouping", "incidents", "feedback")


def managed_topics(app: str, name: str, settings: PipelineSettings) -> list[ManagedTopic]:
    roles = output_topics(name, settings)._asdict() | {"state": state_topic(app, name)} | app_topics(app)
    if settings.key and settings.routing != "never":
        roles["routed"] = routed_topic(app, name)
    return [ManagedTopic(*each) for each in roles.items()]


@dataclass(frozen=True)
class PipelineTopics:
    source: TopicInfo
    scores: TopicInfo
    alerts: TopicInfo
    dead_letters: TopicInfo
    state: TopicInfo
    routed: TopicInfo | None
    grouping: TopicInfo
    incidents: TopicInfo
    feedback: TopicInfo

    @property
    def routed_partitions(self) -> int:
        """How many partitions routed messages are spread over."""
        return min(self.source.partitions, self.routed.partitions) if self.routed else 0


TopicsByPipeline = dict[str, PipelineTopics]


class TopicManager:
    """Creates and grows the topics of one input topic's pipelines."""

    def __init__(self, admin: Admin, app: str, source: str, pipelines: Mapping[str, PipelineSettings]):
        self.source = source
        self.routing: set[str] = set()  # the pipelines that have routed a message
        self._admin = admin
        self._app = app
        self._pipelines = pipelines
        self._compacted: set[TopicInfo] = set()
        self._ids: dict[str, str] = {}  # of the managed topics
        self._tried: set[str] = set()
        self._waiting = False

    async def ensure_topics(self) -> TopicsByPipeline | None:
        """Creates what is missing, and returns the topics. None while there is no input topic."""
        needed, optional = [self.source], set()
        for name, settings in self._pipelines.items():
            needed += [topic.name for topic in managed_topics(self._app, name, settings)]
            # A pipeline that has begun to route goes on, whatever its settings are by now.
            optional |= {routed_topic(self._app, name), settings.feedback.topic_of(name)}
        found = await self._admin.topics(needed, optional=optional - {*needed})
        if self.source not in found:
            if not self._waiting:
                _log.warning("the topic %s does not exist; waiting for it", self.source)
            self._waiting = True
            return None
        self._waiting = False
        return {name: await self._ensure_pipeline_topics(name, found) for name in self._pipelines}

    async def _ensure_pipeline_topics(self, name: str, found: dict[str, TopicInfo]) -> PipelineTopics:
        settings, source = self._pipelines[name], found[self.source]
        scores, alerts, dead_letters = output_topics(name, settings)
        state, routed = state_topic(self._app, name), routed_topic(self._app, name)
        for managed in managed_topics(self._app, name, settings):
            if managed.name not in found:
                topic_settings = await managed.settings(self._admin, self.source)
                partitions = 1 if managed.is_ordered else source.partitions
                await self._create(managed.name, partitions, source.replicas, topic_settings)
                found[managed.name] = await self._wait_for(managed.name, 1)
                _log.info("created the topic %s", managed.name)
            if self._ids.setdefault(managed.name, topic_id := found[managed.name].id) not in (
                topic_id,
                NO_ID,
            ):
                metrics.DISRUPTED.labels(name, "topic_deleted").inc()
                _log.warning(
                    "the topic %s was deleted and has been made again; what it held is gone", managed.name
                )
            self._ids[managed.name] = topic_id
        await self._try_create_labels_topic(settings.feedback.topic_of(name), found)

        shared = {role: found[topic] for role, topic in app_topics(self._app).items()}
        await self._require_compaction(found[state], "snapshots")
        await self._require_compaction(shared["feedback"], "rules from feedback")
        growing = [state]
        if routed in found and name not in self.routing:
            if any(await self._admin.end_offsets(found[routed])):
                self.routing.add(name)  # from now on it keeps its size, so that keys keep their partition
            else:
                growing.append(routed)
        for topic in growing:
            if found[topic].partitions < source.partitions:
                await self._admin.grow(topic, source.partitions)
                found[topic] = await self._wait_for(topic, source.partitions)
        return PipelineTopics(
            source,
            found[scores],
            found[alerts],
            found[dead_letters],
            found[state],
            found.get(routed),
            **shared,
        )

    async def _create(self, name: str, partitions: int, replicas: int, settings: Mapping[str, str]) -> None:
        """A provider may refuse some settings. All but the compaction can be done without."""
        if not (refusal := await self._admin.try_create(name, partitions, replicas, settings)):
            return
        taken = {it: value for it, value in settings.items() if it == "cleanup.policy"}
        for it in sorted(settings.keys() - taken.keys()):
            tried = taken | {it: settings[it]}
            taken = (
                taken
                if await self._admin.try_create(name, partitions, replicas, tried, dry_run=True)
                else tried
            )
        await self._admin.create(name, partitions, replicas, taken)
        if left_out := sorted(settings.keys() - taken.keys()):
            _log.warning("the topic %s is made without %s: %s", name, ", ".join(left_out), refusal)

    async def _wait_for(self, name: str, partitions: int) -> TopicInfo:
        """Brokers learn of a change a moment after the controller has made it."""
        while not (topic := (await self._admin.topics([name])).get(name)) or topic.partitions < partitions:
            await asyncio.sleep(0.05)
        return topic

    async def _try_create_labels_topic(self, name: str, found: dict[str, TopicInfo]) -> None:
        """Workers never use it, so they try once and do without."""
        if name not in found and name not in self._tried:
            self._tried.add(name)
            try:
                await self._admin.create(name, 1, found[self.source].replicas, LABELS_TOPIC_SETTINGS)
            except UserError:
                _log.info("this login may not create the topic %s, which only feedback needs", name)

    async def _require_compaction(self, topic: TopicInfo, content: str) -> None:
        if topic not in self._compacted:
            policy = await self._admin.setting(topic.name, "cleanup.policy")
            if policy not in (None, "compact"):
                raise UserError(f"the topic {topic.name} needs cleanup.policy=compact, or {content} expire")
            self._compacted.add(topic)
