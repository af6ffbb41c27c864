"""Kafka messages as a worker reads and writes them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol

from stream_ad.inputs.messages import NO_TIME, MessageBatch

Headers = Sequence[tuple[str, bytes | None]]
Record = tuple[bytes | None, bytes | None, Headers, int | None]  # key, value, headers, time stamp or now


class Message(Protocol):
    partition: int
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass(slots=True)
class SourceMessage:
    partition: int
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass(frozen=True, slots=True)
class Fetched:
    """A stretch of one partition. Transactions and compaction leave offsets without a message."""

    messages: list[Message]
    end: int  # the next offset to read
    available: int | None = None  # the partition's end

    def between(self, start: int, stop: int) -> list[Message]:
        first, last = (bisect_left(self.messages, at, key=attrgetter("offset")) for at in (start, stop))
        return self.messages[first:last]


def to_batch(messages: Sequence[Message]) -> MessageBatch:
    return MessageBatch(
        [message.value for message in messages],
        [message.partition for message in messages],
        [message.offset for message in messages],
        [NO_TIME if (time := message.timestamp) is None or time < 0 else time for message in messages],
    )
