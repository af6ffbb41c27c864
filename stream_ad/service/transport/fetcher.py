"""Fetches the committed messages of many partitions, each when its task asks for them.

aiokafka's own fetcher has one request in flight to a broker, so its wait for idle partitions either holds up
the busy ones or has to be renewed all the time. Here each broker has two connections: one for partitions that
have just been asked for, and one for long polls of those that had nothing.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, dropwhile, islice
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from stream_ad.service.connection import REQUEST_SECONDS, Connection
from stream_ad.service.records import FetchedBatch, FetchedMessage, Message
from stream_ad.service.transport.corrections import is_abort_marker

_SHORT_POLL_MILLIS, _LONG_POLL_MILLIS = 10, 1_000
_PARTITION_BYTES, _RESPONSE_BYTES = 2**20, 16 * 2**20
_BATCH_BYTES, _BATCH_MESSAGES = 2 * 2**20, 4_096  # handed out at once, decompressed
_RETRY_SECONDS, _LOOKUP_SECONDS = 0.1, 3


class OffsetOutOfRange(Exception):
    """The partition no longer has the offset."""


# After any other, the partition's leader is looked up and asked again.
_LASTING_ERRORS = {
    errors.OffsetOutOfRangeError.errno: OffsetOutOfRange,
    errors.TopicAuthorizationFailedError.errno: errors.TopicAuthorizationFailedError,
}


class _Response:
    """One partition's record batches, which are unpacked as they are needed."""

    def __init__(self, data: bytes, aborted: list[tuple[int, int]] | None, offset: int) -> None:
        """`aborted` has the producer and the first offset of each aborted transaction among them."""
        self.next_offset = offset
        self._aborted = sorted(aborted or (), key=lambda it: it[1], reverse=True)
        records = chain.from_iterable(self._committed(MemoryRecords(data)))
        first = islice(dropwhile(lambda it: it.offset < offset, records), 1)  # a batch may begin earlier
        self._records = chain(first, records)

    def take(self, partition: int) -> tuple[list[Message], bool]:
        """As many as make a batch, and whether any may be left."""
        messages: list[Message] = []
        size, step = 0, 16
        while size < _BATCH_BYTES and len(messages) < _BATCH_MESSAGES:
            more: list[Message] = [
                FetchedMessage(partition, it.offset, it.timestamp, it.key, it.value, it.headers or ())
                for it in islice(self._records, step)
            ]
            messages += more
            if len(more) < step:
                return messages, False
            size += sum([len(it.value or b"") + len(it.key or b"") for it in more])
            step = 128 if size < 2**10 * len(messages) else 4
        self.next_offset = messages[-1].offset + 1
        return messages, True

    def _committed(self, batches: Any) -> Iterator[Any]:
        aborting = set()
        while batches.has_next():
            batch = batches.next_batch()
            if not batch.validate_crc():
                raise errors.CorruptRecordException("a batch fails its checksum")
            while self._aborted and self._aborted[-1][1] <= batch.base_offset:
                aborting.add(self._aborted.pop()[0])
            if batch.is_control_batch:
                if is_abort_marker(batch):
                    aborting.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in aborting):
                yield batch
            self.next_offset = max(self.next_offset, batch.next_offset)  # compaction may leave a gap


@dataclass(eq=False)
class _Fetch:
    """Stands until there are messages at its offset, however often its task stops waiting."""

    offset: int
    partition_end: int | None
    # None if it is withdrawn.
    answer: asyncio.Future[_Response | Exception | None] = field(default_factory=asyncio.Future)
    broker: int | None = None
    was_empty: bool = False
    is_long_polled: bool = False
    has_timed_out: bool = False
    failure: Exception | None = None  # until a broker serves it

    def belongs_to(self, broker: int | None, is_long: bool) -> bool:
        is_open = self.broker == broker and not self.answer.done()
        return is_open and (self.was_empty if is_long else not self.is_long_polled)


class Fetcher:
    def __init__(self, connection: Connection) -> None:
        self._client = AIOKafkaClient(
            **connection.aiokafka_options() | {"request_timeout_ms": REQUEST_SECONDS * 1000}
        )
        # The oldest first, since only the first in a request gets a batch of any size.
        self._fetches: dict[TopicPartition, _Fetch] = {}
        self._polls: dict[tuple[int | None, bool], asyncio.Task[None]] = {}
        self._next_lookup = 0.0

    async def start(self) -> None:
        await self._client.bootstrap()

    async def close(self) -> None:
        for poll in self._polls.values():
            poll.cancel()
        await self._client.close()

    async def fetch(self, partition: TopicPartition, offset: int, seconds: float) -> FetchedBatch:
        """Waits so long for messages. Until it is called again, it holds one response at most.

        A partition that no broker serves must not pass for idle, so that raises. But the first wait never
        does, which lets a caller that retries for ever give up its turn, or end after `withdraw`.
        """
        fetch = self._fetches.get(partition)
        if fetch is None or fetch.offset != offset:
            fetch = self._ask(partition, offset, None)
        if not fetch.answer.done():
            await asyncio.wait([fetch.answer], timeout=seconds)
        if not fetch.answer.done():
            if fetch.failure and fetch.has_timed_out:
                raise fetch.failure.with_traceback(None)
            fetch.has_timed_out = True
        if (answer := fetch.answer.result() if fetch.answer.done() else None) is None:
            return FetchedBatch(partition, [], offset, fetch.partition_end)
        self._fetches.pop(partition, None)
        if isinstance(answer, Exception):
            raise answer
        try:
            messages, has_more = answer.take(partition.partition)
        except UnicodeDecodeError:
            raise errors.CorruptRecordException("a header's name is not UTF-8") from None
        batch = FetchedBatch(partition, messages, answer.next_offset, fetch.partition_end)
        if has_more:
            fetch.offset, self._fetches[partition] = batch.next_offset, fetch
        elif batch.has_backlog:  # otherwise what comes in the meantime would wait behind a small response
            self._ask(partition, batch.next_offset, fetch.partition_end)
        return batch

    def withdraw(self, partition: TopicPartition) -> None:
        """Ends any wait for its messages, and drops those that it holds."""
        if (fetch := self._fetches.pop(partition, None)) and not fetch.answer.done():
            fetch.answer.set_result(None)

    def _ask(self, partition: TopicPartition, offset: int, partition_end: int | None) -> _Fetch:
        self.withdraw(partition)
        self._client.add_topic(partition.topic)
        fetch = self._fetches[partition] = _Fetch(offset, partition_end)
        self._send_to_leader(partition, fetch)
        return fetch

    def _send_to_leader(self, partition: TopicPartition, fetch: _Fetch) -> None:
        fetch.broker = self._client.cluster.leader_for_partition(partition)
        fetch.was_empty = fetch.is_long_polled = False
        self._keep_polling(fetch.broker, is_long=False)

    def _keep_polling(self, broker: int | None, is_long: bool) -> None:
        if (poll := self._polls.get((broker, is_long))) is None or poll.done():
            self._polls[broker, is_long] = asyncio.create_task(self._poll(broker, is_long))

    async def _poll(self, broker: int | None, is_long: bool) -> None:
        while fetches := {at: it for at, it in self._fetches.items() if it.belongs_to(broker, is_long)}:
            for fetch in fetches.values():
                fetch.is_long_polled = is_long
            try:
                failed = await self._request(broker, is_long, fetches)
            except (errors.KafkaError, OSError) as error:
                failed = fetches
                for fetch in fetches.values():
                    fetch.failure = error
            except Exception as error:  # or the tasks would wait for ever
                failed = {}
                for fetch in (it for it in fetches.values() if not it.answer.done()):
                    fetch.answer.set_result(error)
            if failed:
                await self._find_leaders(failed)

    async def _request(
        self, broker: int | None, is_long: bool, fetches: dict[TopicPartition, _Fetch]
    ) -> dict[TopicPartition, _Fetch]:
        """Returns those that this broker cannot serve."""
        if broker is None or broker < 0:
            raise errors.LeaderNotAvailableError
        if time.monotonic() > self._next_lookup:  # a former leader goes on answering, late or with nothing
            self._next_lookup = time.monotonic() + _LOOKUP_SECONDS
            self._client.force_metadata_update()
        by_topic = defaultdict(list)
        for (topic, number), fetch in fetches.items():
            by_topic[topic].append((number, fetch.offset, _PARTITION_BYTES))
        wait = _LONG_POLL_MILLIS if is_long else _SHORT_POLL_MILLIS
        request = FetchRequest(wait, 1, _RESPONSE_BYTES, READ_COMMITTED, list(by_topic.items()))
        connection = ConnectionGroup.COORDINATION if is_long else ConnectionGroup.DEFAULT
        unserved = dict(fetches)
        for topic, answers in (await self._client.send(broker, request, group=connection)).topics:
            for number, code, _, end, *rest, data in answers:
                fetch = fetches[partition := TopicPartition(topic, number)]
                fetch.failure = errors.for_code(code)() if code else None
                if code and code not in _LASTING_ERRORS:
                    continue
                del unserved[partition]
                if fetch.answer.done():
                    continue
                if code:
                    fetch.answer.set_result(_LASTING_ERRORS[code](topic))
                    continue
                fetch.partition_end = end
                if data and MemoryRecords(data).has_next():
                    # Beside the aborted transactions, each version of the response has other numbers.
                    aborted = next((it for it in rest if isinstance(it, list)), None)
                    fetch.answer.set_result(_Response(data, aborted, fetch.offset))
                elif self._client.cluster.leader_for_partition(partition) != broker:
                    self._send_to_leader(partition, fetch)
                else:
                    fetch.was_empty = True
                    self._keep_polling(broker, is_long=True)
        return unserved

    async def _find_leaders(self, fetches: dict[TopicPartition, _Fetch]) -> None:
        await self._client.force_metadata_update()
        cluster = self._client.cluster
        if all(cluster.leader_for_partition(at) == it.broker for at, it in fetches.items()):
            await asyncio.sleep(_RETRY_SECONDS)
        for partition, fetch in fetches.items():
            self._send_to_leader(partition, fetch)
