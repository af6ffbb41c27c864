"""A pipeline's labels topic, and the events that its labels name."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from aiokafka import AIOKafkaProducer

from stream_ad.feedback.labels import EventId, Labels, label_message, read_labels
from stream_ad.inputs.messages import MessageBatch
from stream_ad.service.admin import connect_admin
from stream_ad.service.checkpoint.formats import decode_commit
from stream_ad.service.connection import Connection
from stream_ad.service.routing import routed_topic
from stream_ad.service.tools.clients import offsets_client, partition_counts, started
from stream_ad.service.tools.history import TopicHistory, read_topic
from stream_ad.service.topics import state_topic
from stream_ad.settings.pipeline import LABELS_TOPIC_SETTINGS

_AROUND, _FEWEST_AROUND = 100_000, 2_000  # messages on each side of a label: in all, and in one partition


def has_topic(connection: Connection, topic: str) -> bool:
    return topic in asyncio.run(partition_counts(connection))


async def input_topics(connection: Connection, pipeline: str) -> list[str]:
    """One for each app whose workers have scored a pipeline of this name, as their commits say."""
    suffix = state_topic("", pipeline)
    found: list[str] = []
    admin = await connect_admin(connection)
    apps = [it.removesuffix(suffix) for it in await admin.partition_counts() if it.endswith(suffix)]
    async with offsets_client(connection) as groups:
        for app in apps:
            commits = await groups.list_consumer_group_offsets(app)
            names = {at.topic for at in commits} - {routed_topic(app, pipeline)}
            topics = await admin.topics(names) if names else {}
            found += {
                at.topic
                for at, commit in commits.items()
                if at.topic in topics and decode_commit(pipeline, commit, topics[at.topic].id).pipeline
            }
    return found


async def send_labels(connection: Connection, topic: str, labels: Labels, stamp: int | None = None) -> None:
    """Creates the topic if it is missing."""
    admin = await connect_admin(connection)
    if topic not in await admin.partition_counts():
        await admin.create(topic, 1, -1, LABELS_TOPIC_SETTINGS)
    async with started(AIOKafkaProducer, connection, enable_idempotence=True) as producer:
        for event, label in labels.items():
            await producer.send_and_wait(topic, label_message(event, label), str(event).encode(), None, stamp)


def labels_on(
    connection: Connection, topic: str, pipeline: str, notify: Callable[[str], None]
) -> tuple[Labels, int]:
    """And the time stamp of the latest."""
    if not has_topic(connection, topic):
        return {}, 0
    history = read_topic(connection, topic)
    batches = [batch for partition in range(history.partitions) for batch in history.batches(partition)]
    messages = [pair for batch in batches for pair in zip(batch.timestamps, batch.values, strict=True)]
    if history.partitions > 1:
        messages.sort(key=lambda message: message[0])
    latest = max((stamp for stamp, _ in messages), default=0)
    return read_labels((value for _, value in messages), pipeline, topic, notify), latest


def _part(history: TopicHistory, partition: int, start: int, stop: int) -> Iterator[MessageBatch]:
    held = history.spans[partition]
    span = range(max(start, held.start), min(stop, held.stop))
    return replace(history, spans=(span,) * history.partitions).batches(partition)


def message_of(history: TopicHistory, event: EventId) -> MessageBatch:
    """Empty where compaction or an aborted transaction has left a gap."""
    [batch] = list(_part(history, event.partition, event.offset, event.offset + 1)) or [
        MessageBatch.numbered([])
    ]
    return batch


def around(history: TopicHistory, events: Collection[EventId], partition: int) -> Iterator[MessageBatch]:
    """The messages near these events, and the latest. The rest of a long topic would add nothing."""
    reach, done = max(_AROUND // history.partitions, _FEWEST_AROUND), 0
    # A key's events may be spread over the partitions, at about the same offsets.
    for offset in sorted({event.offset for event in events} | {history.spans[partition].stop}):
        yield from _part(history, partition, max(offset - reach, done), offset + reach)
        done = offset + reach
