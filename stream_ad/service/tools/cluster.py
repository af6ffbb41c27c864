"""A lasting connection for a program that looks at an app's topics, and joins no group."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from stream_ad.errors import Unavailable
from stream_ad.service.admin import Admin, TopicInfo, connect_admin
from stream_ad.service.checkpoint.formats import PipelineCommit, decode_commit
from stream_ad.service.concurrency import Retrier
from stream_ad.service.connection import Connection
from stream_ad.service.records import Headers
from stream_ad.service.tools.clients import offsets_client, started
from stream_ad.service.transport.reader import BatchReader

_PATIENCE_SECONDS = 2
_LARGEST_RECORD = 16 * 2**20  # before compression. The topic has its own limit


class Progress(NamedTuple):
    """Of a pipeline on one partition."""

    lag: int
    commit: PipelineCommit | None


@contextmanager
def kafka_errors(connection: Connection) -> Iterator[None]:
    """They leave the block as Unavailable."""
    try:
        yield
    except (KafkaError, OSError) as error:
        raise Unavailable(f"Kafka at {connection} failed a request: {error or 'it timed out'}") from None


class Cluster:
    def __init__(self, connection: Connection, admin: Admin, reader: BatchReader) -> None:
        self.connection, self.admin, self.reader = connection, admin, reader

    async def spans(self, topic: TopicInfo) -> list[range]:
        """The offsets that each partition holds."""
        ranges = (self.admin.offset_range(topic.name, each) for each in range(topic.partitions))
        return await asyncio.gather(*ranges)

    async def progress(self, app: str, pipeline: str, topic: TopicInfo) -> list[Progress]:
        places = [TopicPartition(topic.name, each) for each in range(topic.partitions)]
        async with offsets_client(self.connection) as groups:
            found = await groups.list_consumer_group_offsets(app, partitions=places)
        commits = (decode_commit(pipeline, found.get(at), topic.id).pipeline for at in places)
        return [
            Progress(max(span.stop - max(it.offset if it else 0, span.start), 0), it)
            for span, it in zip(await self.spans(topic), commits, strict=True)
        ]

    async def latest(self, topic: TopicInfo, most: int) -> tuple[int, list[tuple[int, Headers]]]:
        """How many offsets the topic holds, and the time stamps and headers of the latest."""
        spans, kept = await self.spans(topic), []
        for partition, span in enumerate(spans):
            offset = max(span.stop - max(most // len(spans), 1), span.start)
            while offset < span.stop:
                records, following = await self.reader.records(
                    TopicPartition(topic.name, partition), offset, 2**20
                )
                kept += [(it.timestamp, it.headers) for it in records]
                offset = following if following > offset else span.stop
        return sum(map(len, spans)), kept

    async def write(self, topic: str, values: Mapping[str, bytes | None]) -> None:
        """By key, in order, to the first partition. None deletes a key."""
        options = {"compression_type": "gzip", "max_request_size": _LARGEST_RECORD, "acks": "all"}
        async with started(AIOKafkaProducer, self.connection, **options) as producer:
            for key, value in values.items():
                await producer.send_and_wait(topic, value, key.encode(), partition=0)


@asynccontextmanager
async def connect(connection: Connection) -> AsyncIterator[Cluster]:
    """Its requests give up within seconds."""
    retrier = Retrier(give_up_after=_PATIENCE_SECONDS)
    admin, reader = await connect_admin(connection, retrier), BatchReader(connection, retrier)
    try:
        await reader.start()
        yield Cluster(connection, admin, reader)
    finally:
        await reader.close()
