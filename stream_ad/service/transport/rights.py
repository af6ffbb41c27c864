"""Tries to write and to read topics, with no effect.

A broker checks the login's right before it looks for the partition. So a request for a partition that no
topic has is either denied, or told that there is none. It needs no topic, creates none, and holds no record.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from aiokafka.errors import KafkaError, TopicAuthorizationFailedError
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.produce import ProduceRequest

from stream_ad.service.connection import Connection
from stream_ad.service.transport.probe import CONNECT_SECONDS, request

_NO_PARTITION = 2**31 - 1


async def denied_topics(connection: Connection, topics: Collection[str], right: str) -> set[str]:
    """The topics on which "Write" or "Read" is denied. Any other answer, or none, tells nothing."""
    if right == "Write":
        trial = ProduceRequest(
            None, 1, CONNECT_SECONDS * 1000, [(it, [(_NO_PARTITION, b"")]) for it in topics]
        )
    else:
        trial = FetchRequest(0, 0, 1, 0, [(it, [(_NO_PARTITION, 0, 1)]) for it in topics])
    for server in connection.servers:
        with suppress(OSError, KafkaError, ValueError):
            answers = (await asyncio.wait_for(request(connection, server, trial), CONNECT_SECONDS)).topics
            denied = TopicAuthorizationFailedError.errno
            return {topic for topic, partitions in answers if any(it[1] == denied for it in partitions)}
    return set()
