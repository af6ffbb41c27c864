"""Where the demo's topics live, for as long as it runs."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiokafka.admin import AIOKafkaAdminClient
from confluent_kafka import Producer

from stream_ad.service.connection import Connection
from stream_ad.service.tools.clients import CONNECT_SECONDS, create_topic, partition_counts, started


@asynccontextmanager
async def in_memory(topics: Sequence[str]) -> AsyncIterator[Connection]:
    """librdkafka's mock cluster, on loopback. It makes a topic when a client first asks for it."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    try:
        for topic in topics:
            host.list_topics(topic, timeout=CONNECT_SECONDS)
        (broker,) = host.list_topics(timeout=CONNECT_SECONDS).brokers.values()
        yield Connection((f"{broker.host}:{broker.port}",))
    finally:
        del host  # the cluster ends with it


@asynccontextmanager
async def borrowed(connection: Connection, app: str, topics: Sequence[str]) -> AsyncIterator[Connection]:
    """The user's cluster. The topics named after `app`, which is unique to this run, are deleted after."""
    await create_topic(connection, topics[0], 1)
    try:
        for topic in topics[1:]:
            await create_topic(connection, topic, 1)
        yield connection
    finally:
        ours = [topic for topic in await partition_counts(connection) if topic.startswith(app)]
        async with started(AIOKafkaAdminClient, connection) as admin:
            await admin.delete_topics(ours)
