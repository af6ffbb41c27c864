"""Reads partitions outside any group, a record batch at a time. Aborted transactions are not left out."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from aiokafka import TopicPartition, codec, errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.memory_records import MemoryRecords

from stream_ad.service.concurrency import Retrier
from stream_ad.service.connection import REQUEST_SECONDS, Connection

# Of a record batch: its first offset, its length from there on, its attributes, its last offset's delta and
# its latest time stamp.
_HEADER = struct.Struct(">qi9xhi8xq18x")
_BEFORE_LENGTH, _CODEC_BITS = 12, 7
_DECODERS: list[Callable[[bytes], Any]] = [
    bytes,
    codec.gzip_decode,
    codec.snappy_decode,
    codec.lz4_decode,
    codec.zstd_decode,
]


class RawBatch(NamedTuple):
    offsets: range
    timestamp: int
    codec: int
    payload: bytes

    def content(self) -> bytes:
        """Its records, one after another with their framing."""
        return bytes(_DECODERS[self.codec](self.payload))


class BatchReader:
    def __init__(self, connection: Connection, retrier: Retrier) -> None:
        options = connection.aiokafka_options() | {"request_timeout_ms": REQUEST_SECONDS * 1000}
        self._client, self._retrier = AIOKafkaClient(**options), retrier

    async def start(self) -> None:
        await self._retrier.retry("reach Kafka", self._client.bootstrap)

    async def close(self) -> None:
        await self._client.close()

    async def records(self, partition: TopicPartition, offset: int, size: int = 1) -> tuple[list[Any], int]:
        """At least one batch and about `size` bytes, and the next offset."""
        batches = MemoryRecords(await self._fetch(partition, offset, size))
        records, next_offset = [], offset
        while batches.has_next():
            batch = batches.next_batch()
            records += [record for record in batch if record.offset >= offset and not batch.is_control_batch]
            next_offset = batch.next_offset
        return records, next_offset

    async def batches(self, partition: TopicPartition, offset: int, size: int = 1) -> list[RawBatch]:
        """As `records`, but not unpacked."""
        data, at, batches = await self._fetch(partition, offset, size), 0, []
        while at + _HEADER.size <= len(data):
            first, length, attributes, last, timestamp = _HEADER.unpack_from(data, at)
            if (end := at + _BEFORE_LENGTH + length) > len(data):  # the broker cuts the last one short
                break
            offsets, payload = range(first, first + last + 1), data[at + _HEADER.size : end]
            batches.append(RawBatch(offsets, timestamp, attributes & _CODEC_BITS, payload))
            at = end
        return batches

    async def _fetch(self, partition: TopicPartition, offset: int, size: int) -> bytes:
        """Nothing for an offset that the partition does not have."""
        request = FetchRequest(0, 0, size, 0, [(partition.topic, [(partition.partition, offset, size)])])
        client = self._client

        async def attempt() -> bytes:
            await client.add_topic(partition.topic)
            try:
                leader = client.cluster.leader_for_partition(partition)
                if client.cluster.broker_metadata(leader) is None:
                    raise errors.LeaderNotAvailableError(partition.topic)
                _, code, *_, batches = (await client.send(leader, request)).topics[0][1][0]
                if code not in (0, errors.OffsetOutOfRangeError.errno):
                    raise errors.for_code(code)()
            except errors.KafkaError:
                await client.force_metadata_update()
                raise
            return batches or b""

        return await self._retrier.retry(f"read {partition.topic}", attempt)
