"""A topology's alerts, read from their topics as they come."""

import asyncio
import heapq
import time
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable

import msgspec
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition

from stream_ad.alerting.alerts import Alert
from stream_ad.errors import UserError
from stream_ad.service.connection import Connection
from stream_ad.service.tools.clients import first_offsets, partition_counts, reader
from stream_ad.settings.pipeline import output_topics
from stream_ad.topology.schema import Topology

REMEMBERED_ALERTS = 100_000
REFRESH_SECONDS_WHILE_WAITING = 1
REFRESH_SECONDS = 15


class AlertFollower:
    def __init__(
        self, connection: Connection, topology: Topology, since_ms: int | None, notify: Callable[[str], None]
    ) -> None:
        self._connection = connection
        self._pipelines = set(topology.pipelines)
        self._topics = {output_topics(*pipeline).alerts for pipeline in topology.pipelines.items()}
        self._since_ms = since_ms
        self._notify = notify
        self._positions: dict[TopicPartition, int] = {}
        self._seen: OrderedDict[int, None] = OrderedDict()
        self._reported: set[str] = set()
        self._finishing = False

    def finish(self) -> None:
        """End `alerts` once it has given all that the topics hold."""
        self._finishing = True

    async def alerts(self) -> AsyncGenerator[Alert, None]:
        async with reader(self._connection, skip_expired=True) as consumer:
            next_refresh = 0.0
            while not self._finishing:
                if time.monotonic() >= next_refresh:
                    next_refresh = time.monotonic() + await self._try_refresh(consumer)
                for alert in await self._fetch(consumer):
                    yield alert
            for topic in await self._refresh(consumer):
                self._notify(f"There is no topic {topic} yet; `stream-ad run` creates it")
            ends = await consumer.end_offsets(list(self._positions)) if self._positions else {}
            while any(self._positions[partition] < end for partition, end in ends.items()):
                for alert in await self._fetch(consumer):
                    yield alert

    async def _try_refresh(self, consumer: AIOKafkaConsumer) -> float:
        """Says once what is amiss. Returns how long to go on before looking again."""
        try:
            problems = {
                f"Waiting for the topic {topic}, which `stream-ad run` creates"
                for topic in await self._refresh(consumer)
            }
        except UserError as error:
            problems = {f"Still trying, but {error}"}
        for problem in sorted(problems - self._reported):
            self._notify(problem)
        self._reported = problems
        return REFRESH_SECONDS_WHILE_WAITING if problems else REFRESH_SECONDS

    async def _refresh(self, consumer: AIOKafkaConsumer) -> list[str]:
        """Takes up new topics and partitions. Returns the topics that are missing."""
        counts = await partition_counts(self._connection)
        partitions = [TopicPartition(topic, n) for topic in self._topics for n in range(counts.get(topic, 0))]
        if set(partitions) != set(self._positions):
            consumer.unsubscribe()
            positions = {}
            if partitions:
                consumer.assign(partitions)
                starts = await first_offsets(consumer, await consumer.end_offsets(partitions), self._since_ms)
                positions = {
                    partition: self._positions.get(partition, starts[partition]) for partition in partitions
                }
            for partition, position in positions.items():
                consumer.seek(partition, position)
            self._positions = positions
        return sorted(self._topics - counts.keys())

    async def _fetch(self, consumer: AIOKafkaConsumer) -> list[Alert]:
        if not self._positions:
            await asyncio.sleep(0.1)
            return []
        fetched = await consumer.getmany(timeout_ms=100)
        for partition in self._positions:
            self._positions[partition] = await consumer.position(partition)
        records = heapq.merge(*fetched.values(), key=lambda record: record.timestamp)
        return [alert for record in records if (alert := self._new_alert(record))]

    def _new_alert(self, record: ConsumerRecord) -> Alert | None:
        if record.value is None or hash(record.value) in self._seen:  # a worker that crashed repeats some
            return None
        self._seen[hash(record.value)] = None
        if len(self._seen) > REMEMBERED_ALERTS:
            self._seen.popitem(last=False)
        try:
            alert = msgspec.json.decode(record.value, type=Alert)
        except (ValueError, RecursionError):
            self._notify(f"Skipped {record.topic}/{record.partition}/{record.offset}, which is not an alert")
            return None
        return alert if alert.pipeline in self._pipelines else None
