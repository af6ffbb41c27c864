"""Kafka messages as a worker reads and writes them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol, cast

import msgspec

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


class FetchedMessage(msgspec.Struct, gc=False):
    partition: int
    offset: int
    timestamp: int | None
    key: bytes | None
    value: bytes | None
    headers: Headers


class SourceMessage(FetchedMessage):
    """One that came through a routed topic, as it was in its source."""

    picks: Sequence[int] | None = None  # which of its events, unless all, belong to this partition
    arrival: int = 0  # its time stamp in the routed topic


@dataclass(frozen=True, slots=True)
class Fetched:
    """A stretch of one partition. Transactions and compaction leave offsets without a message."""

    messages: list[Message]
    end: int  # the next offset to read
    available: int | None = None  # the partition's end

    @property
    def more_to_come(self) -> bool:
        """Messages are flowing, and the next fetch will not have to wait."""
        return bool(self.messages) and (self.available or 0) > self.end

    def since(self, start: int) -> "Fetched":
        return Fetched(self.between(start, self.end), self.end, self.available)

    def between(self, start: int, stop: int) -> list[Message]:
        first, last = (bisect_left(self.messages, at, key=attrgetter("offset")) for at in (start, stop))
        return self.messages[first:last]


def to_batch(messages: Sequence[Message]) -> MessageBatch:
    routed = (
        cast(Sequence[SourceMessage], messages)
        if messages and isinstance(messages[0], SourceMessage)
        else None
    )
    return MessageBatch(
        [message.value for message in messages],
        [message.partition for message in messages],
        [message.offset for message in messages],
        [NO_TIME if (time := message.timestamp) is None or time < 0 else time for message in messages],
        [message.key for message in messages],
        [message.headers for message in messages],
        [message.picks for message in routed] if routed else None,
        [message.arrival for message in routed] if routed else None,
    )
