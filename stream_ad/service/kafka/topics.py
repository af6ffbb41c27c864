"""The topics that belong to one input topic's pipelines, made when they are missing."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass

from stream_ad.errors import UserError
from stream_ad.service.kafka.cluster import Cluster, Topic
from stream_ad.service.routing import routed_topic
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
        self._waiting = False

    async def layout(self) -> Layout | None:
        """The topics as they are now, or None while there is no input topic."""
        names = [self.source, *(topic for name in self._pipelines for topic in self._names(name))]
        found = await self._cluster.topics(names)
        if self.source not in found:
            if not self._waiting:
                _log.warning("the topic %s does not exist; waiting for it", self.source)
            self._waiting = True
            return None
        self._waiting = False
        return {name: await self._complete(name, found) for name in self._pipelines}

    def _names(self, name: str) -> tuple[str, ...]:
        outputs = output_topics(name, self._pipelines[name])
        return *outputs, state_topic(self._app, name), routed_topic(self._app, name)

    async def _complete(self, name: str, found: dict[str, Topic]) -> PipelineTopics:
        settings, source = self._pipelines[name], found[self.source]
        scores, alerts, dead_letters, state, routed = self._names(name)
        wanted = [scores, alerts, dead_letters, state]
        if settings.key and settings.routing != "never":
            wanted.append(routed)
        for topic in wanted:
            if topic not in found:
                topic_settings = _STATE_SETTINGS if topic == state else {}
                if topic in (dead_letters, routed):
                    topic_settings = await self._room_for_input()
                await self._cluster.create(topic, source.partitions, source.replicas, topic_settings)
                found[topic] = await self._await(topic, 1)
                _log.info("created the topic %s", topic)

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

    async def _room_for_input(self) -> dict[str, str]:
        largest = await self._cluster.setting(self.source, "max.message.bytes")
        return {"max.message.bytes": str(min(int(largest) + _HEADER_ROOM, 2**31 - 1))} if largest else {}

    async def _require_compaction(self, state: Topic) -> None:
        if state not in self._compacted:
            policy = await self._cluster.setting(state.name, "cleanup.policy")
            if policy not in (None, "compact"):
                raise UserError(f"the topic {state.name} needs cleanup.policy=compact, or snapshots expire")
            self._compacted.add(state)
