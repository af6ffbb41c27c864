"""An operator's request to leave out the message that a partition has halted on."""

import asyncio

from aiokafka import AIOKafkaProducer, TopicPartition

from stream_ad.errors import UserError
from stream_ad.service.admin import TopicInfo, connect_admin
from stream_ad.service.checkpoint.formats import SKIP_KEY, decode_commit, encode_skip_request
from stream_ad.service.connection import Connection
from stream_ad.service.routing import routed_topic
from stream_ad.service.tools.clients import offsets_client, started
from stream_ad.service.topics import state_topic
from stream_ad.topology.schema import Topology

WAIT_SECONDS = 15


async def request_skip(
    connection: Connection, topology: Topology, name: str, partition: int, offset: int
) -> bool:
    """Whether a worker took it up in time. If not, the next one that halts on the message will."""
    app, admin = topology.app, await connect_admin(connection)
    topics = await admin.topics([topology.pipelines[name].topic, routed_topic(app, name)])
    async with (
        offsets_client(connection) as groups,
        started(AIOKafkaProducer, connection, acks="all") as producer,
    ):

        async def halts() -> dict[int, TopicInfo]:
            """By offset. A routed pipeline can halt on its input and on its routed topic."""
            commits, found = await groups.list_consumer_group_offsets(app), {}
            for topic in topics.values():
                commit = decode_commit(
                    name, commits.get(TopicPartition(topic.name, partition)), topic.id
                ).pipeline
                if commit and commit.halted_at is not None:
                    found[commit.halted_at] = topic
            return found

        halted = await halts()
        if not halted:
            raise UserError(f"partition {partition} of {name} has not halted on a message")
        if offset not in halted:
            raise UserError(
                f"partition {partition} of {name} has halted at offset {min(halted)}, not {offset}"
            )
        request = encode_skip_request(halted[offset].id, offset)
        await producer.send_and_wait(state_topic(app, name), request, SKIP_KEY.encode(), partition)
        for _ in range(4 * WAIT_SECONDS):
            await asyncio.sleep(0.25)
            if (await halts()).get(offset) != halted[offset]:
                return True
    return False
