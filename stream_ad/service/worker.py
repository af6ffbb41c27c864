"""A worker's life: reach Kafka, join the group, serve each assignment, and leave in good order."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from aiokafka import AIOKafkaProducer
from aiokafka.client import AIOKafkaClient

from stream_ad.errors import UserError
from stream_ad.service import metrics
from stream_ad.service.alertmanager import alertmanager_clients, notify_while_elected
from stream_ad.service.connection import Connection
from stream_ad.service.kafka.assignor import Place
from stream_ad.service.kafka.cluster import REQUEST_MS, Cluster
from stream_ad.service.kafka.group import Group
from stream_ad.service.kafka.outbox import PRODUCER_OPTIONS, Outbox
from stream_ad.service.kafka.retrying import Retrier
from stream_ad.service.partition.runner import Runner
from stream_ad.service.partition.shard import Links
from stream_ad.service.source import Source
from stream_ad.service.tools.clients import reach
from stream_ad.service.waiting import first_error_group, unless_set
from stream_ad.topology.schema import Topology

_LEAVE_SECONDS = 5
_MODEL_POLL_SECONDS = 1
_log = logging.getLogger(__name__)


class Worker:
    def __init__(self, topology: Topology, connection: Connection) -> None:
        self.runners = {name: Runner(name, settings) for name, settings in topology.pipelines.items()}
        self._topology, self._connection = topology, connection
        self._replicas = alertmanager_clients(topology.alertmanager)
        self._retrier = Retrier()
        self._sources: list[Source] = []
        self._assignments: asyncio.Queue[tuple[set[Place], int, asyncio.Event]] = asyncio.Queue()
        self._revoked: asyncio.Event | None = None
        self._stopping = asyncio.Event()
        for name in self.runners:
            metrics.start_at_zero(name)
        if any(settings.uses_a_network for settings in topology.pipelines.values()):
            from stream_ad.neural import devices  # torch is slow to import, and may not be installed

            metrics.GPU_MEMORY.set_function(devices.gpu_memory_bytes)
            metrics.GPU_UTILIZATION.set_function(devices.gpu_utilization)

    def stop(self) -> None:
        self._stopping.set()

    def halts(self) -> list[str]:
        shards = [shard for source in self._sources for shard in source.shards.values()]
        lanes = [lane for shard in shards for lane in shard.lanes if lane.halted]
        return [f"{lane.station.name}/{lane.station.partition}: {lane.halted}" for lane in lanes]

    def obstacles(self) -> list[str]:
        """Why this worker is not scoring all that it should."""
        if not self._sources:
            return ["waiting for Kafka"]
        found = [f"cannot {purpose}" for purpose in self._retrier.failing]
        found += [f"waiting for the topic {source.topic}" for source in self._sources if not source.layout]
        found += [
            f"{name}: {each.outage}" for name, each in self.runners.items() if each.outage and each.lanes
        ]
        if self._revoked is None or self._revoked.is_set():
            found.append("waiting for partitions")
        elif not all(shard.running for source in self._sources for shard in source.shards.values()):
            found.append("restoring state")
        return found + self.halts()

    async def run(self) -> None:
        async with AsyncExitStack() as clients:
            if await unless_set(self._stopping, self._connect(clients)):
                async with first_error_group() as tasks:
                    chores = [tasks.create_task(source.watch()) for source in self._sources]
                    chores += [tasks.create_task(self._serve()), tasks.create_task(self._check_group())]
                    chores += [tasks.create_task(_watch_models(runner)) for runner in self.runners.values()]
                    chores += [tasks.create_task(self._notify(source)) for source in self._sources]
                    await self._stopping.wait()
                    _log.info("stopping")
                    await self._on_revoked()
                    for chore in chores:
                        chore.cancel()

    async def _connect(self, clients: AsyncExitStack) -> None:
        options = self._connection.client_options() | {
            "client_id": "stream-ad",
            "request_timeout_ms": REQUEST_MS,
        }
        client, producer = AIOKafkaClient(**options), AIOKafkaProducer(**options, **PRODUCER_OPTIONS)
        for close in (client.close, producer.stop):
            clients.push_async_callback(_briefly, close)
        await self._await_kafka()
        await self._retrier.persist("reach Kafka", client.bootstrap)
        await self._retrier.persist("reach Kafka", producer.start)

        app, kafka = self._topology.app, self._topology.kafka
        self._group = Group(
            app,
            self.runners,
            self._connection,
            kafka.session_timeout,
            self._retrier,
            self._on_assigned,
            self._on_revoked,
        )
        await self._group.start()
        clients.push_async_callback(_briefly, self._group.stop)
        links = Links(kafka, Cluster(client, self._retrier), Outbox(producer, self._retrier), self._group)
        by_topic: dict[str, dict[str, Runner]] = {}
        for name, runner in self.runners.items():
            by_topic.setdefault(runner.settings.topic, {})[name] = runner
        self._sources = [Source(links, app, topic, runners) for topic, runners in by_topic.items()]
        _log.info("joining the group %s on %s", app, self._connection)

    async def _await_kafka(self) -> None:
        said = set()
        while True:
            try:
                return await reach(self._connection)
            except UserError as error:
                if str(error) not in said:
                    _log.warning("%s; trying again until it answers", error)
                said.add(str(error))
                await asyncio.sleep(1)

    def _on_assigned(self, places: set[Place], generation: int) -> None:
        if not self._stopping.is_set():
            metrics.REBALANCES.inc()
            self._revoked = asyncio.Event()
            self._assignments.put_nowait((places, generation, self._revoked))

    async def _on_revoked(self) -> None:
        """The group waits for this, so the next owner finds the last snapshot and commit."""
        if self._revoked:
            self._revoked.set()
        await self._assignments.join()

    async def _serve(self) -> None:
        while True:
            places, generation, revoked = await self._assignments.get()
            named = ", ".join(f"{topic}/{partition}" for topic, partition in sorted(places))
            _log.info("assigned %s", named or "no partition: there are more workers than partitions")
            try:
                async with first_error_group() as tasks:
                    for source in self._sources:
                        tasks.create_task(source.serve(places, generation, revoked))
            finally:
                self._assignments.task_done()

    async def _notify(self, source: Source) -> None:
        await notify_while_elected(self._topology, self._connection, self._replicas, source.alert_topics)

    async def _check_group(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self._group.check()


async def _watch_models(runner: Runner) -> None:
    while runner.settings.model:
        await asyncio.sleep(_MODEL_POLL_SECONDS)
        await asyncio.to_thread(runner.versions.look)


async def _briefly(close: Callable[[], Awaitable[None]]) -> None:
    """Without a broker, closing a client would wait for ever."""
    await asyncio.wait([asyncio.ensure_future(close())], timeout=_LEAVE_SECONDS)
