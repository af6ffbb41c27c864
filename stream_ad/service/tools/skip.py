"""An operator's request to leave out the message that a partition has halted on."""

import asyncio

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient

from stream_ad.errors import UserError
from stream_ad.service.connection import Connection
from stream_ad.service.kafka.cluster import Cluster, Topic
from stream_ad.service.kafka.retrying import Retrier
from stream_ad.service.routing import routed_topic
from stream_ad.service.saving.marks import progress_of
from stream_ad.service.saving.store import SKIP_KEY, skip_request
from stream_ad.service.tools.clients import started
from stream_ad.service.topics import state_topic
from stream_ad.topology.schema import Topology

WAIT_SECONDS = 15


async def request_skip(
    connection: Connection, topology: Topology, name: str, partition: int, offset: int
) -> bool:
    """Whether a worker took it up in time. If not, the next one that halts on the message will."""
    app = topology.app
    async with (
        started(AIOKafkaAdminClient, connection) as admin,
        started(AIOKafkaProducer, connection, acks="all") as producer,
    ):
        cluster = Cluster(producer.client, Retrier())
        topics = await cluster.topics([topology.pipelines[name].topic, routed_topic(app, name)])

        async def halt() -> tuple[Topic, int] | None:
            commits = await admin.list_consumer_group_offsets(app)
            for topic in topics.values():
                mark = progress_of(name, commits.get(TopicPartition(topic.name, partition)), topic.id).mark
                if mark and mark.halted_at is not None:
                    return topic, mark.halted_at
            return None

        halted = await halt()
        if halted is None:
            raise UserError(f"partition {partition} of {name} has not halted on a message")
        if halted[1] != offset:
            raise UserError(f"partition {partition} of {name} has halted at offset {halted[1]}, not {offset}")
        request = skip_request(halted[0].id, offset)
        await producer.send_and_wait(state_topic(app, name), request, SKIP_KEY.encode(), partition)
        for _ in range(4 * WAIT_SECONDS):
            await asyncio.sleep(0.25)
            if await halt() != halted:
                return True
    return False
