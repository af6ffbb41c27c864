"""A topic's past messages, read without joining a group or creating anything."""

import asyncio
import difflib
import time
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass
from itertools import chain

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from stream_ad.errors import UserError
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.service.connection import Connection
from stream_ad.service.records import Message, to_batch
from stream_ad.service.tools.clients import blocking, first_offsets, partition_counts, reader

STALL_SECONDS = 30
_SAMPLED_PARTITIONS = 8
_SAMPLE_BYTES = 8 * 2**20


@dataclass(frozen=True)
class TopicHistory:
    connection: Connection
    topic: str
    spans: tuple[range, ...]  # the offsets to read, for each partition
    times: range  # of the Kafka time stamps to keep

    @property
    def partitions(self) -> int:
        return len(self.spans)

    @property
    def size(self) -> int:
        """The most messages there can be: transactions and compaction leave gaps between offsets."""
        return sum(map(len, self.spans))

    def batches(self, partition: int) -> Iterator[MessageBatch]:
        """One partition's committed messages, in order. It can be read again, with the same result."""
        return map(to_batch, blocking(self.read(partition, self.spans[partition])))

    def latest(self, partition: int, count: int) -> list[Message]:
        return list(chain.from_iterable(blocking(self.read(partition, self.spans[partition][-count:]))))

    def sample(self, count: int) -> MessageBatch:
        """About so many of the latest messages, one partition after another. Fewer, when they are large."""
        filled = [partition for partition, span in enumerate(self.spans) if span][:_SAMPLED_PARTITIONS]
        largest = max((len(it.value or b"") for it in self.latest(filled[0], 8)), default=0) if filled else 0
        each = min(count, _SAMPLE_BYTES // (largest + 1)) // max(len(filled), 1) + 2
        return to_batch([message for partition in filled for message in self.latest(partition, each)])

    async def read(self, partition: int, span: range) -> AsyncGenerator[list[Message], None]:
        if not span:
            return
        source = TopicPartition(self.topic, partition)
        async with reader(self.connection) as consumer:
            consumer.assign([source])
            consumer.seek(source, span.start)
            position, deadline = span.start, time.monotonic() + STALL_SECONDS
            while position < span.stop:
                try:
                    fetched = await consumer.getmany(timeout_ms=200)
                except OffsetOutOfRangeError:
                    raise UserError(f"{self.topic}: messages expired while they were being read") from None
                records = [
                    record
                    for record in fetched.get(source, ())
                    if record.offset < span.stop and record.timestamp in self.times
                ]
                if records:
                    yield records
                if (reached := await consumer.position(source)) > position:
                    position, deadline = reached, time.monotonic() + STALL_SECONDS
                elif time.monotonic() > deadline:
                    raise UserError(f"Kafka at {self.connection} stopped sending {self.topic}")


def read_topic(
    connection: Connection, topic: str, since_ms: int | None = None, until_ms: int | None = None
) -> TopicHistory:
    """What the topic holds now, stamped from `since_ms` up to but not including `until_ms`."""
    spans = asyncio.run(_spans(connection, topic, since_ms))
    # Time stamps need not rise with offsets, so `until_ms` filters and cannot end the reading early.
    times = range(NO_TIME if since_ms is None else since_ms, -NO_TIME if until_ms is None else until_ms)
    return TopicHistory(connection, topic, spans, times)


async def _spans(connection: Connection, topic: str, since_ms: int | None) -> tuple[range, ...]:
    counts = await partition_counts(connection)
    if topic not in counts:
        hint = "".join(f"; did you mean {name}?" for name in difflib.get_close_matches(topic, counts, 1, 0.8))
        raise UserError(f"Kafka at {connection} has no topic {topic}{hint}")
    sources = [TopicPartition(topic, partition) for partition in range(counts[topic])]
    async with reader(connection) as consumer:
        consumer.assign(sources)
        ends = await consumer.end_offsets(sources)
        starts = await first_offsets(consumer, ends, since_ms)
    return tuple(range(starts[source], ends[source]) for source in sources)
