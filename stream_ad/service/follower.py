"""Keeps a table up to date with a topic of one partition."""

import asyncio
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from aiokafka import TopicPartition

from stream_ad.service.admin import Admin, TopicInfo
from stream_ad.service.transport.reader import BatchReader

_POLL_SECONDS = 0.5
_READ_BYTES = 2**18


class _Table(Protocol):
    def add(self, key: bytes | None, value: bytes | None, timestamp: int) -> None: ...


Table = TypeVar("Table", bound=_Table)


class TopicFollower(Generic[Table]):
    def __init__(self, new_table: Callable[[], Table]) -> None:
        self.table: Table | None = None  # until all of the topic has been read
        self.new_table = new_table

    async def run(self, admin: Admin, reader: BatchReader, topic_now: Callable[[], TopicInfo | None]) -> None:
        """A topic that is made anew gets a new table."""
        while True:
            if topic := topic_now():
                table, partition = self.new_table(), TopicPartition(topic.name, 0)
                offset = await admin.start_offset(*partition)
                while topic_now() == topic:
                    records, following = await reader.records(partition, offset, _READ_BYTES)
                    for record in records:
                        table.add(record.key, record.value, record.timestamp)
                    if following == offset:
                        self.table = table
                        await asyncio.sleep(_POLL_SECONDS)
                    offset = following
            await asyncio.sleep(_POLL_SECONDS)
