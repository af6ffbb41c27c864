"""One input topic in a worker: keeps a shard running for each partition that the group has given it."""

import asyncio
import logging
from collections.abc import Mapping

from stream_ad.service.kafka.assignor import Place
from stream_ad.service.kafka.cluster import Topic
from stream_ad.service.partition.runner import Runner
from stream_ad.service.partition.shard import Links, Shard
from stream_ad.service.topics import Layout, TopicKeeper
from stream_ad.service.waiting import first_error_group, unless_set

CLOSE_SECONDS = 20  # Kubernetes allows 30 by default
_LOOK_SECONDS = 2
_log = logging.getLogger(__name__)


class Source:
    def __init__(self, links: Links, app: str, topic: str, runners: Mapping[str, Runner]) -> None:
        self.topic = topic
        self.shards: dict[int, Shard] = {}
        self.layout: Layout | None = None
        self._links, self._runners = links, runners
        settings = {name: runner.settings for name, runner in runners.items()}
        self._keeper = TopicKeeper(links.cluster, app, topic, settings)
        self._looking = asyncio.Lock()
        self._closing = asyncio.Event()

    async def watch(self) -> None:
        """Follows the topics: made, deleted, grown, or routed by another worker."""
        while True:
            await self._look()
            await asyncio.sleep(_LOOK_SECONDS)

    def alert_topics(self) -> dict[str, Topic]:
        """Those that this worker passes on to Alertmanager: the group elects it by giving it partition 0."""
        return (
            {name: topics.alerts for name, topics in self.shards[0].layout.items()}
            if 0 in self.shards
            else {}
        )

    async def serve(self, places: set[Place], generation: int, revoked: asyncio.Event) -> None:
        while not revoked.is_set():
            # Partitions may have been added since the last look.
            await unless_set(revoked, self._look())
            self._closing = closing = asyncio.Event()
            self._keep_shards(places)
            async with first_error_group() as tasks:
                for shard in self.shards.values():
                    tasks.create_task(self._run(shard, generation, closing, revoked))
                await unless_set(revoked, closing.wait())
                closing.set()

    async def _run(
        self, shard: Shard, generation: int, closing: asyncio.Event, revoked: asyncio.Event
    ) -> None:
        if not revoked.is_set() and not await unless_set(
            closing, shard.run(generation, closing), CLOSE_SECONDS
        ):
            text = "%s/%d: Kafka did not take the last outputs in time; they will be sent again"
            _log.warning(text, self.topic, shard.partition)

    async def _look(self) -> None:
        async with self._looking:
            layout = await self._keeper.layout()
            for name in self._keeper.routing:
                self._runners[name].routing = True
            if layout != self.layout:
                self.layout = layout
                self._closing.set()
            if layout:
                routed = [topics.routed.name for topics in layout.values() if topics.routed]
                await self._links.group.subscribe(self.topic, routed)

    def _keep_shards(self, places: set[Place]) -> None:
        kept, layout, self.shards = self.shards, self.layout, {}
        for topic, partition in sorted(places):
            if layout and topic == self.topic and _whole(layout, partition, places):
                shard = kept.get(partition)
                if shard is None or shard.layout != layout:
                    shard = Shard(self._links, self._runners, layout, partition)
                self.shards[partition] = shard
        for runner in self._runners.values():
            runner.lanes = len(self.shards)


def _whole(layout: Layout, partition: int, places: set[Place]) -> bool:
    """False while the assignment lags behind the topics, in which case a rebalance is on its way."""
    return all(
        partition < topics.source.partitions
        and (topics.routed is None or partition >= topics.homes or (topics.routed.name, partition) in places)
        for topics in layout.values()
    )
