"""aiokafka clients that fail quickly, and in one line."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.conn import create_conn
from aiokafka.errors import (
    KafkaError,
    SaslAuthenticationFailed,
    TopicAlreadyExistsError,
    UnsupportedSaslMechanismError,
    for_code,
)
from aiokafka.protocol.metadata import MetadataRequest

from stream_ad.errors import UserError
from stream_ad.service.connection import Connection

CONNECT_SECONDS = 5
CLOSE_SECONDS = 2

Item = TypeVar("Item")

# Without a handler, Python prints each retry that aiokafka logs.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
# aiokafka complains of its own connection when Ctrl-C cancels the opening of one.
logging.getLogger("asyncio").addFilter(lambda entry: not entry.getMessage().startswith("Unclosed AIOKafka"))


async def reach(connection: Connection) -> None:
    """Raises a UserError that says why, unless a broker answers. aiokafka's own error gives no cause."""
    answer = await _first_answer(connection, connection.servers, f"cannot reach Kafka at {connection}")
    advertised = tuple(f"{host}:{port}" for _, host, port, *_ in answer.brokers)
    if advertised and not set(advertised) & set(connection.servers):
        problem = f"Kafka at {connection} sends clients on to {advertised[0]} (its advertised.listeners)"
        await _first_answer(connection, advertised, problem)


async def _first_answer(connection: Connection, servers: tuple[str, ...], problem: str) -> Any:
    attempts = [asyncio.create_task(_ask(connection, server)) for server in servers]
    causes = []
    try:
        for attempt in asyncio.as_completed(attempts, timeout=CONNECT_SECONDS):
            try:
                return await attempt
            except (OSError, KafkaError, ValueError) as error:
                causes.append(_cause(connection, error))
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    raise UserError(f"{problem}: {'; '.join(dict.fromkeys(causes))}")


async def _ask(connection: Connection, server: str) -> Any:
    host, _, port = server.rpartition(":")
    link = await create_conn(host.strip("[]"), int(port), **connection.security_options())
    try:
        return await link.send(MetadataRequest([]))
    finally:
        link.close()


def _cause(connection: Connection, error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')})"
    if isinstance(error, socket.gaierror):
        return "the host name is not known"
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_SECONDS} seconds"
    if connection.login and isinstance(error, SaslAuthenticationFailed | UnsupportedSaslMechanismError):
        return f"it refused the {connection.login.mechanism} login; check the mechanism, user and password"
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError | ConnectionResetError):
        # With several addresses for one name, asyncio joins their errors and gives no number.
        return os.strerror(error.errno).lower() if error.errno else "the connection failed"
    certificate = " and the client certificate" if connection.tls else ""
    return f"it closed the connection; check the port, and security.protocol{certificate} in --kafka-config"


@asynccontextmanager
async def started(kind: Any, connection: Connection, **options: Any) -> AsyncIterator[Any]:
    """A running aiokafka client of this kind. Kafka's errors leave the block as UserErrors."""
    await reach(connection)
    client = kind(client_id="stream-ad", **connection.client_options(), **options)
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
async def reader(connection: Connection, skip_expired: bool = False) -> AsyncIterator[AIOKafkaConsumer]:
    """A consumer of committed messages that joins no group."""
    async with started(
        AIOKafkaConsumer,
        connection,
        enable_auto_commit=False,
        isolation_level="read_committed",
        auto_offset_reset="earliest" if skip_expired else "none",
        fetch_max_wait_ms=100,
    ) as consumer:
        yield consumer


async def partition_counts(connection: Connection) -> dict[str, int]:
    """Every topic that this login may see. Asking for one by name would create it on some clusters."""
    async with started(AIOKafkaAdminClient, connection) as admin:
        topics = await admin.describe_topics()
    return {topic["topic"]: len(topic["partitions"]) for topic in topics if topic["partitions"]}


async def create_topic(connection: Connection, name: str, partitions: int) -> None:
    """With the cluster's default replication. A topic that exists by now is left as it is."""
    async with started(AIOKafkaAdminClient, connection) as admin:
        answer = await admin.create_topics([NewTopic(name, partitions, -1, replica_assignments={})])
    _, code, explanation = answer.topic_errors[0]
    if code not in (0, TopicAlreadyExistsError.errno):
        raise UserError(f"cannot create the topic {name}: {explanation or for_code(code).message}")


async def topic_setting(connection: Connection, topic: str, name: str) -> str | None:
    """None where the login may not read it."""
    async with started(AIOKafkaAdminClient, connection) as admin:
        (answer,) = await admin.describe_configs(
            [ConfigResource(ConfigResourceType.TOPIC, topic, {name: None})]
        )
    return next((str(entry[1]) for entry in answer.resources[0][-1]), None)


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
