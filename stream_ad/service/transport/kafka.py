"""A worker's way to Kafka: `fetch`, `send` and `commit`, each on whole batches.

Left to itself, Faust starts four asyncio tasks for each message, commits what an agent has merely seen, and
reads aborted transactions. So its fetcher, conductor and commits are left out. Its consumer thread keeps the
group membership, and its agents consume the batches that `fetch` returns.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.codec import lz4_encode
from aiokafka.record._crecords import default_records
from aiokafka.structs import OffsetAndMetadata
from faust.transport.drivers import aiokafka as driver

from stream_ad.errors import UserError
from stream_ad.service import metrics
from stream_ad.service.admin import TopicInfo
from stream_ad.service.concurrency import Result, Retrier
from stream_ad.service.connection import REQUEST_SECONDS, Connection
from stream_ad.service.records import FetchedBatch, ProducerRecord
from stream_ad.service.transport.admission import Pipelines, Verdict
from stream_ad.service.transport.assignor import StickyAssignor
from stream_ad.service.transport.fetcher import Fetcher
from stream_ad.service.transport.reader import BatchReader
from stream_ad.topology.schema import KafkaSettings

Commits = dict[TopicPartition, tuple[int, str]]  # an offset and its metadata

POLL_SECONDS = 0.25
PRODUCE_BYTES = 512 * 2**10  # in one batch
_REBALANCE_SECONDS = 60
_CLOSE_SECONDS = 5

# aiokafka has no setting for this. Its level 9 takes nine times as long, to save a seventh of the bytes.
default_records.lz4_encode = partial(lz4_encode, level=1)


class Fenced(Exception):
    """The group has moved on, and the partition may have another owner."""


class RecordTooLarge(Exception):
    """The topic has no room for the record at `index`. Those before it are written."""

    def __init__(self, index: int) -> None:
        self.index = index


class Transport:
    """Every request is tried until it succeeds. Declare agents on `app` before `start`."""

    def __init__(
        self,
        group: str,
        connection: Connection,
        settings: KafkaSettings,
        retrier: Retrier,
        on_assigned: Callable[[set[TopicPartition], int], None],
        on_revoked: Callable[[], Awaitable[None]],
        pipelines: Pipelines | None = None,
    ) -> None:
        """`on_assigned` also gets the group's generation. A rebalance waits for `on_revoked`."""
        self._group, self._retrier = group, retrier
        self._assignor = StickyAssignor(pipelines or {})
        self._started = AsyncExitStack()
        options = connection.aiokafka_options() | {"request_timeout_ms": REQUEST_SECONDS * 1000}
        compression = None if settings.compression == "none" else settings.compression
        # Not idempotent: after one rejected batch, aiokafka's sequence numbers have all later ones rejected.
        self._producer = AIOKafkaProducer(
            **options, acks="all", compression_type=compression, max_batch_size=PRODUCE_BYTES
        )
        self._fetcher = Fetcher(connection)
        self.reader = BatchReader(connection, retrier)  # so that restoring state holds up no fetch or send
        # The app needs no login: its consumer comes from `_new_consumer`, and its producer is never started.
        self.app: Any = _App(
            group, broker=[f"kafka://{each}" for each in connection.servers], web_enabled=False
        )
        self.app.new_kafka_consumer = partial(
            _new_consumer, group, connection, settings.session_timeout, self._assignor
        )
        self.app.handle_assigned, self.app.handle_revoked = on_assigned, on_revoked
        self.app.transport = _Driver(self.app.conf.broker, self.app)

    @property
    def verdict(self) -> Verdict:
        """How `pipelines` compared with those of the other members, at the last rebalance."""
        return self._assignor.verdict

    async def start(self) -> None:
        for close in (self.reader.close, self._fetcher.close, self._producer.stop):
            self._started.push_async_callback(_briefly, close)
        await self.reader.start()
        await self._retrier.retry("reach Kafka", self._fetcher.start)
        await self._retrier.retry("reach Kafka", self._producer.start)
        self.app.flow_control.resume()
        await self.app.start()
        self._started.push_async_callback(_briefly, partial(self._with_consumer, AIOKafkaConsumer.stop))

    async def stop(self) -> None:
        """Leaves the group, so that the other workers need not wait for the session to time out."""
        await self._started.aclose()

    async def subscribe(self, added: Mapping[str, list[str]]) -> None:
        """Adds input topics, each with the routed topics whose partitions go along with its own."""
        sources = {**self._assignor.subscription.sources, **added}
        if sources != self._assignor.subscription.sources:
            self._assignor.subscription.sources = sources
            await self.app.consumer.subscribe(
                {*sources, *(each for name in sources for each in sources[name])}
            )

    async def check_membership(self) -> None:
        """Raises an error that ended the membership. Left alone, the process would live on and do nothing."""

        async def check(consumer: Any) -> None:
            consumer._coordinator.check_errors()

        try:
            await self._with_consumer(check)
        except errors.InvalidSessionTimeoutError:
            raise UserError("the broker does not allow this kafka.session_timeout") from None
        except errors.InconsistentGroupProtocolError:
            raise UserError(f"another program uses the group {self._group}: change `app`") from None
        except errors.KafkaError as error:
            if not error.retriable:
                raise UserError(f"cannot take part in the group {self._group}: {error}") from None

    async def fetch(
        self, partition: TopicPartition, offset: int, seconds: float = POLL_SECONDS
    ) -> FetchedBatch:
        """Waits so long for messages. Raises OffsetOutOfRange."""
        fetch = partial(self._fetcher.fetch, partition, offset, seconds)
        return await self._retrier.retry(f"read {partition.topic}", fetch)

    def stop_fetching(self, partition: TopicPartition) -> None:
        """A `fetch` that waits returns at once."""
        self._fetcher.withdraw(partition)

    async def send(
        self,
        topic: TopicInfo,
        partition: int,
        records: Sequence[ProducerRecord],
        can_give_up: Callable[[ProducerRecord], bool] = lambda _: False,
    ) -> list[int]:
        """Returns the records' offsets, once all are acknowledged.

        One batch is in flight at a time, so a retry leaves no gap. A record that is too large is tried
        for ever, unless `can_give_up` allows `RecordTooLarge`.
        """
        partition %= topic.partitions
        offsets: list[int] = []
        at_once = len(records)

        async def attempt() -> None:
            nonlocal at_once
            while True:
                batch = self._build_batch(records[len(offsets) : len(offsets) + at_once])
                try:
                    first = await self._send_batch(batch, topic.name, partition)
                except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
                    if batch.record_count() > 1:
                        at_once = batch.record_count() // 2
                        continue
                    if can_give_up(records[len(offsets)]):
                        raise RecordTooLarge(len(offsets)) from None
                    raise
                offsets.extend(range(first, first + batch.record_count()))
                at_once = min(at_once + at_once // 8 + 1, len(records))
                return

        while len(offsets) < len(records):
            await self._retrier.retry(f"write to {topic.name}", attempt)
        return offsets

    async def send_or_shrink(
        self,
        topic: TopicInfo,
        partition: int,
        records: list[ProducerRecord],
        shrink: Callable[[ProducerRecord], ProducerRecord],
    ) -> None:
        """Like `send`, but a record that is too large goes out as `shrink` makes it."""
        while records:
            try:
                await self.send(topic, partition, records, lambda record: shrink(record) != record)
                return
            except RecordTooLarge as error:
                records = [shrink(records[error.index]), *records[error.index + 1 :]]

    async def commit(self, commits: Commits, generation: int) -> None:
        """Raises `Fenced` unless the group is still in the generation in which the work was assigned."""
        commit = partial(_commit, commits=commits, generation=generation)
        await self._retrier.retry("commit offsets", lambda: self._with_consumer(commit))

    async def committed(self, partitions: Iterable[TopicPartition]) -> Commits:
        wanted = list(partitions)

        async def ask(consumer: Any) -> Commits:
            return dict(await consumer._coordinator.fetch_committed_offsets(wanted))

        return await self._retrier.retry("read the group's offsets", lambda: self._with_consumer(ask))

    def _build_batch(self, records: Sequence[ProducerRecord]) -> Any:
        batch = self._producer.create_batch()
        # The public `append` costs far more than the compiled one that it wraps.
        append, now, count = batch._builder.append, int(time.time() * 1000), 0
        for key, value, headers, timestamp in records:
            if append(count, timestamp or now, key, value, [*headers]) is None:
                break
            count += 1
        batch._relative_offset = count
        return batch

    async def _send_batch(self, batch: Any, topic: str, partition: int) -> int:
        if partition not in await self._producer.partitions_for(topic):
            await self._producer.client.force_metadata_update()
            raise errors.UnknownTopicOrPartitionError(topic)
        acknowledgement = await self._producer.send_batch(batch, topic, partition=partition)
        return int((await acknowledgement).offset)

    async def _with_consumer(self, work: Callable[[Any], Coroutine[Any, Any, Result]]) -> Result:
        """In Faust's consumer thread. Its `call_thread` runs two calls at a time, and cannot cancel one."""
        thread = self.app.consumer._thread
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(work(thread._ensure_consumer()), thread.thread_loop)
        )


class _App(faust.App):
    new_kafka_consumer: Callable[[], Any]
    handle_assigned: Callable[[set[TopicPartition], int], None]
    handle_revoked: Callable[[], Awaitable[None]]

    def on_init_dependencies(self) -> Any:
        return [self.consumer, self.agents]

    async def on_first_start(self) -> None:
        """Faust would make folders for its tables."""

    async def on_started(self) -> None:
        """Faust would wait for its tables to recover."""

    def on_rebalance_start(self) -> None:
        """Faust would have its tables pause."""


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    app: _App

    async def on_start(self) -> None:
        """Faust would give up if the broker is away just now."""
        self._consumer = consumer = self.app.new_kafka_consumer()
        await Retrier(metrics.KAFKA_ERRORS.inc).retry("reach Kafka", consumer.start)
        await consumer._fetcher.close()  # or it would read the partitions too


class _Consumer(driver.Consumer):
    """Keeps rebalances from the app, which would have its streams drop the batches that are queued."""

    app: _App

    def _new_consumer_thread(self) -> Any:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_revoked(self, revoked: Any) -> None:
        await self.app.handle_revoked()

    async def on_partitions_assigned(self, assigned: Any, generation_id: int = 0) -> None:
        self.app.handle_assigned({TopicPartition(*each) for each in assigned}, generation_id)

    async def verify_all_partitions_active(self) -> None:
        """The watchdog does this. Faust would take a halted partition for a dead consumer."""

    async def on_stop(self) -> None:
        """The worker has made its last commits by now."""


class _Driver(driver.Transport):
    Consumer = _Consumer


def _new_consumer(
    group: str, connection: Connection, session_seconds: float, assignor: StickyAssignor
) -> Any:
    session_ms = int(session_seconds * 1000)
    return AIOKafkaConsumer(
        **connection.aiokafka_options(),
        group_id=group,
        partition_assignment_strategy=[assignor],
        enable_auto_commit=False,
        session_timeout_ms=session_ms,
        heartbeat_interval_ms=min(session_ms // 5, 1_000),
        rebalance_timeout_ms=_REBALANCE_SECONDS * 1000,
        request_timeout_ms=max(session_ms, _REBALANCE_SECONDS * 1000) + REQUEST_SECONDS * 1000,
        max_poll_interval_ms=math.inf,  # it is never polled, and must not leave the group for that
        metadata_max_age_ms=3_000,
    )


async def _commit(consumer: Any, commits: Commits, generation: int) -> None:
    """aiokafka's own commit would use whatever generation is current, and so accept stale work."""
    coordinator = consumer._coordinator
    await coordinator.ensure_coordinator_known()
    if coordinator.generation != generation:
        raise Fenced
    offsets = {partition: OffsetAndMetadata(*commit) for partition, commit in commits.items()}
    try:
        await coordinator._do_commit_offsets(None, offsets)
    except (errors.UnknownMemberIdError, errors.IllegalGenerationError, errors.RebalanceInProgressError):
        raise Fenced from None
    except errors.OffsetMetadataTooLargeError:
        raise UserError("too many pipelines read one topic: move some to another `app`") from None


async def _briefly(close: Callable[[], Awaitable[None]]) -> None:
    """Without a broker, closing a client would wait for ever."""
    await asyncio.wait([asyncio.ensure_future(close())], timeout=_CLOSE_SECONDS)
