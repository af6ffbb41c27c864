"""Kafka clients for commands: they fail quickly, and in one line."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from stream_ad.errors import UserError
from stream_ad.service.admin import connect_admin
from stream_ad.service.connection import Connection
from stream_ad.service.transport.probe import probe

CLOSE_SECONDS = 2

Item = TypeVar("Item")


@asynccontextmanager
async def started(kind: Any, connection: Connection, **options: Any) -> AsyncIterator[Any]:
    """A running aiokafka client of this kind. Kafka's errors leave the block as UserErrors."""
    await probe(connection)
    client = kind(**connection.aiokafka_options(), **options)
    try:
        await client.start()
        yield client
    except KafkaError as error:
        raise UserError(f"Kafka at {connection} failed a request: {error}") from None
    finally:
        # A producer would wait for ever to flush to a broker that has gone.
        with suppress(TimeoutError):
            await asyncio.wait_for(
                client.close() if kind is AIOKafkaAdminClient else client.stop(), CLOSE_SECONDS
            )


@asynccontextmanager
async def reader(
    connection: Connection, skip_expired: bool = False, wait_millis: int = 100
) -> AsyncIterator[AIOKafkaConsumer]:
    """A consumer of committed messages that joins no group."""
    async with started(
        AIOKafkaConsumer,
        connection,
        enable_auto_commit=False,
        isolation_level="read_committed",
        auto_offset_reset="earliest" if skip_expired else "none",
        fetch_max_wait_ms=wait_millis,
    ) as consumer:
        yield consumer


async def records_so_far(consumer: AIOKafkaConsumer, topic: str) -> AsyncIterator[ConsumerRecord]:
    """Those of the first partition. The consumer is left to go on from there."""
    partition = TopicPartition(topic, 0)
    consumer.unsubscribe()
    consumer.assign([partition])
    end = (await consumer.end_offsets([partition]))[partition]
    while await consumer.position(partition) < end:
        for record in (await consumer.getmany(timeout_ms=500, max_records=500)).get(partition, ()):
            yield record
        await asyncio.sleep(0)  # a long topic must not hold up the event loop


@asynccontextmanager
async def offsets_client(connection: Connection) -> AsyncIterator[AIOKafkaAdminClient]:
    """For `list_consumer_group_offsets`. librdkafka's crashes while a group has no coordinator."""
    async with started(AIOKafkaAdminClient, connection) as client:
        yield client


async def partition_counts(connection: Connection) -> dict[str, int]:
    """Of every topic that this login may see."""
    return await (await connect_admin(connection)).partition_counts()


async def create_topic(connection: Connection, name: str, partitions: int) -> None:
    """With the cluster's default replication. A topic that exists by now is left as it is."""
    await (await connect_admin(connection)).create(name, partitions, -1, {}, advice="")


async def topic_setting(connection: Connection, topic: str, name: str) -> str | None:
    """None where the login may not read it."""
    return await (await connect_admin(connection)).setting(topic, name)


async def first_offsets(
    consumer: AIOKafkaConsumer, ends: dict[TopicPartition, int], since_ms: int | None
) -> dict[TopicPartition, int]:
    """Where the messages from `since_ms` on begin, which is the end if there are none."""
    if since_ms is None:
        return dict(await consumer.beginning_offsets(list(ends)))
    found = await consumer.offsets_for_times(dict.fromkeys(ends, max(since_ms, 0)))
    return {source: at.offset if (at := found[source]) else end for source, end in ends.items()}


def blocking(items: AsyncGenerator[Item, None]) -> Iterator[Item]:
    """An async generator as a plain one, for callers that have no event loop."""

    async def advance() -> Item:
        return await anext(items)

    async def close() -> None:
        await items.aclose()

    with asyncio.Runner() as runner:
        try:
            while True:
                yield runner.run(advance())
        except StopAsyncIteration:
            return
        finally:
            runner.run(close())
