"""Writing to Kafka in whole batches, in order, until the broker has acknowledged them.

Every use of private parts of aiokafka's producer is in this module.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

from aiokafka import AIOKafkaProducer
from aiokafka.codec import lz4_encode
from aiokafka.errors import MessageSizeTooLargeError, RecordListTooLargeError, UnknownTopicOrPartitionError
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record._crecords import default_records

from stream_ad.service.kafka.cluster import Topic
from stream_ad.service.kafka.retrying import Retrier
from stream_ad.service.records import Record

BATCH_BYTES = 512 * 2**10
# Not idempotent: after one rejected batch, aiokafka's sequence numbers would have all later ones rejected.
PRODUCER_OPTIONS = {"acks": "all", "compression_type": "lz4", "max_batch_size": BATCH_BYTES}

_TOO_LARGE = (MessageSizeTooLargeError, RecordListTooLargeError)

# aiokafka has no setting for this. Its level 9 takes nine times as long, to save a seventh of the bytes.
default_records.lz4_encode = partial(lz4_encode, level=1)


class TooLarge(Exception):
    """The topic has no room for the record at `position`. Those before it are written."""

    def __init__(self, position: int) -> None:
        self.position = position


class Outbox:
    def __init__(self, producer: AIOKafkaProducer, retrier: Retrier) -> None:
        self._producer = producer
        self._retrier = retrier

    async def send(
        self,
        topic: Topic,
        partition: int,
        records: Sequence[Record],
        can_give_up: Callable[[Record], bool] = lambda _: False,
    ) -> list[int]:
        """Returns the records' offsets. One batch is in flight at a time, so a retry leaves no gap."""
        partition %= topic.partitions
        offsets: list[int] = []
        at_once = len(records)

        async def attempt() -> None:
            nonlocal at_once
            while True:
                batch = self._fill(records[len(offsets) : len(offsets) + at_once])
                try:
                    first = await self._deliver(batch, topic.name, partition)
                except _TOO_LARGE:
                    if batch.record_count() > 1:
                        at_once = batch.record_count() // 2
                        continue
                    if can_give_up(records[len(offsets)]):
                        raise TooLarge(len(offsets)) from None
                    raise
                offsets.extend(range(first, first + batch.record_count()))
                at_once = min(at_once + at_once // 8 + 1, len(records))
                return

        while len(offsets) < len(records):
            await self._retrier.persist(f"write to {topic.name}", attempt)
        return offsets

    async def send_or_shrink(
        self, topic: Topic, partition: int, records: list[Record], shrink: Callable[[Record], Record]
    ) -> None:
        """Like `send`, but a record that is too large goes out as `shrink` makes it."""
        while records:
            try:
                await self.send(topic, partition, records, lambda record: shrink(record) != record)
                return
            except TooLarge as refusal:
                records = [shrink(records[refusal.position]), *records[refusal.position + 1 :]]

    def _fill(self, records: Sequence[Record]) -> BatchBuilder:
        batch = self._producer.create_batch()
        # The public `append` costs far more than the compiled one that it wraps.
        append, now, count = batch._builder.append, int(time.time() * 1000), 0
        for key, value, headers, timestamp in records:
            if append(count, timestamp or now, key, value, [*headers]) is None:
                break
            count += 1
        batch._relative_offset = count
        return batch

    async def _deliver(self, batch: BatchBuilder, topic: str, partition: int) -> int:
        if partition not in await self._producer.partitions_for(topic):
            await self._producer.client.force_metadata_update()
            raise UnknownTopicOrPartitionError(topic)
        acknowledgement = await self._producer.send_batch(batch, topic, partition=partition)
        return int((await acknowledgement).offset)
