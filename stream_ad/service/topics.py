"""The topics that belong to one input topic's pipelines, made when they are missing."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass

from stream_ad.errors import UserError
from stream_ad.service.kafka.cluster import Cluster, Topic
from stream_ad.service.routing import routed_topic
from stream_ad.topology.feedback import LABELS_TOPIC_SETTINGS
from stream_ad.topology.schema import PipelineSettings, output_topics

_HEADER_ROOM = 64 * 2**10
# Only closed segments are compacted, and by default one closes after a gigabyte or a week.
_STATE_SETTINGS = {
    "cleanup.policy": "compact",
    "segment.bytes": str(64 * 2**20),
    "segment.ms": str(3_600_000),
    "max.message.bytes": str(2**20 + 12),
}
_log = logging.getLogger(__name__)


def state_topic(app: str, pipeline: str) -> str:
    return f"{app}.{pipeline}.state"


@dataclass(frozen=True)
class OwnTopic:
    """One that a pipeline's workers write, and create if it is missing."""

    role: str
    name: str

    @property
    def settings(self) -> Mapping[str, str]:
        return _STATE_SETTINGS if self.role == "state" else {}

    @property
    def holds_input(self) -> bool:
        return self.role in ("dead_letters", "routed")


def own_topics(app: str, name: str, settings: PipelineSettings) -> list[OwnTopic]:
    roles = output_topics(name, settings)._asdict() | {"state": state_topic(app, name)}
    if settings.key and settings.routing != "never":
        roles["routed"] = routed_topic(app, name)
    return [OwnTopic(*each) for each in roles.items()]


def room_for(largest: str | None) -> dict[str, str]:
    """The setting for a topic that holds copies of messages, given their own topic's max.message.bytes."""
    return {"max.message.bytes": str(min(int(largest) + _HEADER_ROOM, 2**31 - 1))} if largest else {}


@dataclass(frozen=True)
class PipelineTopics:
    source: Topic
    scores: Topic
    alerts: Topic
    dead_letters: Topic
    state: Topic
    routed: Topic | None

    @property
    def homes(self) -> int:
        """How many partitions routed messages are spread over."""
        return min(self.source.partitions, self.routed.partitions) if self.routed else 0


Layout = dict[str, PipelineTopics]  # by pipeline


class TopicKeeper:
    def __init__(self, cluster: Cluster, app: str, source: str, pipelines: Mapping[str, PipelineSettings]):
        self.source = source
        self.routing: set[str] = set()  # the pipelines that some partition has routed a message for
        self._cluster = cluster
        self._app = app
        self._pipelines = pipelines
        self._compacted: set[Topic] = set()
        self._offered: set[str] = set()
        self._waiting = False

    async def layout(self) -> Layout | None:
        """The topics as they are now, or None while there is no input topic."""
        needed, optional = [self.source], set()
        for name, settings in self._pipelines.items():
            needed += [topic.name for topic in own_topics(self._app, name, settings)]
            # A pipeline that has begun to route goes on, whatever its settings are by now.
            optional |= {routed_topic(self._app, name), settings.feedback.topic_of(name)}
        found = await self._cluster.topics(needed, optional=optional - {*needed})
        if self.source not in found:
            if not self._waiting:
                _log.warning("the topic %s does not exist; waiting for it", self.source)
            self._waiting = True
            return None
        self._waiting = False
        return {name: await self._complete(name, found) for name in self._pipelines}

    async def _complete(self, name: str, found: dict[str, Topic]) -> PipelineTopics:
        settings, source = self._pipelines[name], found[self.source]
        scores, alerts, dead_letters = output_topics(name, settings)
        state, routed = state_topic(self._app, name), routed_topic(self._app, name)
        for own in own_topics(self._app, name, settings):
            if own.name not in found:
                room = (
                    await self._cluster.setting(self.source, "max.message.bytes") if own.holds_input else None
                )
                await self._cluster.create(
                    own.name, source.partitions, source.replicas, {**own.settings, **room_for(room)}
                )
                found[own.name] = await self._await(own.name, 1)
                _log.info("created the topic %s", own.name)
        await self._offer_labels_topic(settings.feedback.topic_of(name), found)

        await self._require_compaction(found[state])
        growing = [state]
        if routed in found and name not in self.routing:
            partitions = range(found[routed].partitions)
            if any(await asyncio.gather(*(self._cluster.end_of(routed, each) for each in partitions))):
                self.routing.add(name)  # from now on it keeps its size, so that keys keep their partition
            else:
                growing.append(routed)
        for topic in growing:
            if found[topic].partitions < source.partitions:
                await self._cluster.grow(topic, source.partitions)
                found[topic] = await self._await(topic, source.partitions)
        return PipelineTopics(
            source, found[scores], found[alerts], found[dead_letters], found[state], found.get(routed)
        )

    async def _await(self, name: str, partitions: int) -> Topic:
        """Brokers learn of a change a moment after the controller has made it."""
        while not (topic := (await self._cluster.topics([name])).get(name)) or topic.partitions < partitions:
            await asyncio.sleep(0.05)
        return topic

    async def _offer_labels_topic(self, name: str, found: dict[str, Topic]) -> None:
        """Workers never use it, so they try once and do without."""
        if name not in found and name not in self._offered:
            self._offered.add(name)
            try:
                await self._cluster.create(name, 1, found[self.source].replicas, LABELS_TOPIC_SETTINGS)
            except UserError:
                _log.info("this login may not create the topic %s, which only `stream-ad label` needs", name)

    async def _require_compaction(self, state: Topic) -> None:
        if state not in self._compacted:
            policy = await self._cluster.setting(state.name, "cleanup.policy")
            if policy not in (None, "compact"):
                raise UserError(f"the topic {state.name} needs cleanup.policy=compact, or snapshots expire")
            self._compacted.add(state)
