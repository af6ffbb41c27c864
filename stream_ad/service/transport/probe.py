"""Finds out whether a broker answers, and why not. The clients' own errors give no cause."""

import asyncio
import logging
import os
import socket
import ssl
from typing import Any

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError, SaslAuthenticationFailed, UnsupportedSaslMechanismError
from aiokafka.protocol.metadata import MetadataRequest

from stream_ad.errors import UserError
from stream_ad.service.connection import Connection
from stream_ad.service.tokens import NoToken

CONNECT_SECONDS = 5

# Without a handler, Python prints each retry that aiokafka logs.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
# aiokafka complains of its own connection when Ctrl-C cancels the opening of one.
logging.getLogger("asyncio").addFilter(lambda entry: not entry.getMessage().startswith("Unclosed AIOKafka"))


async def probe(connection: Connection) -> str:
    """Returns the cluster's id, or raises a UserError that says why no broker can be used."""
    answer = await _first_answer(connection, connection.servers, f"cannot reach Kafka at {connection}")
    advertised = tuple(f"{host}:{port}" for _, host, port, *_ in answer.brokers)
    if advertised and not set(advertised) & set(connection.servers):
        problem = f"Kafka at {connection} sends clients on to {advertised[0]} (its advertised.listeners)"
        await _first_answer(connection, advertised, problem)
    return str(answer.cluster_id)


async def _first_answer(connection: Connection, servers: tuple[str, ...], problem: str) -> Any:
    attempts = [asyncio.create_task(request(connection, server, MetadataRequest([]))) for server in servers]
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


async def request(connection: Connection, server: str, message: Any) -> Any:
    """The answer to one request, on a connection of its own."""
    host, _, port = server.rpartition(":")
    broker = await create_conn(host.strip("[]"), int(port), **connection.security_options())
    try:
        return await broker.send(message)
    finally:
        broker.close()


def _cause(connection: Connection, error: Exception) -> str:
    if isinstance(error, NoToken):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')})"
    if isinstance(error, socket.gaierror):
        return "the host name is not known"
    if isinstance(error, TimeoutError):
        return f"no answer in {CONNECT_SECONDS} seconds"
    if connection.login and isinstance(error, SaslAuthenticationFailed | UnsupportedSaslMechanismError):
        what = "and what the token is for" if connection.login.tokens else "user and password"
        return f"it refused the {connection.login.mechanism} login; check the mechanism, {what}"
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError | ConnectionResetError):
        # With several addresses for one name, asyncio joins their errors and gives no number.
        return os.strerror(error.errno).lower() if error.errno else "the connection failed"
    certificate = " and the client certificate" if connection.tls else ""
    return f"it closed the connection; check the port, and security.protocol{certificate} in --kafka-config"
