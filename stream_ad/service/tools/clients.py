"""aiokafka clients that fail quickly, and in one line."""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from stream_ad.errors import UserError
from stream_ad.service.connection import Connection

CONNECT_SECONDS = 5

Item = TypeVar("Item")

# Without a handler, Python prints each retry that aiokafka logs.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())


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
    if connection.login and "Sasl" in type(error).__name__:
        return f"it refused the {connection.login.mechanism} login; check the mechanism, user and password"
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError | ConnectionResetError):
        # With several addresses for one name, asyncio joins their errors and gives no number.
        return os.strerror(error.errno).lower() if error.errno else "the connection failed"
    return "it closed the connection; check the port, and security.protocol in --kafka-config"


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
        await (client.close() if kind is AIOKafkaAdminClient else client.stop())


@asynccontextmanager
async def reader(connection: Connection) -> AsyncIterator[AIOKafkaConsumer]:
    """A consumer of committed messages that joins no group, and never skips expired ones unnoticed."""
    async with started(
        AIOKafkaConsumer,
        connection,
        enable_auto_commit=False,
        isolation_level="read_committed",
        auto_offset_reset="none",
        fetch_max_wait_ms=100,
    ) as consumer:
        yield consumer


async def partition_counts(connection: Connection) -> dict[str, int]:
    """Every topic that this login may see. Asking for one by name would create it on some clusters."""
    async with started(AIOKafkaAdminClient, connection) as admin:
        topics = await admin.describe_topics()
    return {topic["topic"]: len(topic["partitions"]) for topic in topics if topic["partitions"]}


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
