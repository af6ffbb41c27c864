"""A real transport in the test's own process."""

import asyncio
from contextlib import asynccontextmanager

from stream_ad.service.concurrency import Retrier
from stream_ad.service.connection import Connection
from stream_ad.service.transport.kafka import Transport
from stream_ad.topology.schema import KafkaSettings


@asynccontextmanager
async def joined(broker, topic, declare_agents=lambda app: None, **settings):
    """Yields a transport that has all of the topic's partitions, and its group's generation."""
    generations = asyncio.Queue()

    def on_assigned(_, generation):
        generations.put_nowait(generation)

    async def on_revoked():
        """There is no work to finish."""

    transport = Transport(
        topic, Connection((broker,)), KafkaSettings(**settings), Retrier(), on_assigned, on_revoked
    )
    declare_agents(transport.app)
    await transport.start()
    try:
        await transport.subscribe({topic: []})
        yield transport, await generations.get()
    finally:
        await transport.stop()
        await transport.app.stop()
