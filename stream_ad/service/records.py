"""Kafka records as a worker reads and writes them, dead letters included."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Protocol, cast

import msgspec
from aiokafka import TopicPartition

from stream_ad import limits
from stream_ad.inputs.messages import NO_TIME, MessageBatch

Headers = Sequence[tuple[str, bytes | None]]
ProducerRecord = tuple[bytes | None, bytes | None, Headers, int | None]  # key, value, headers, time or now

POINTER_HEADER = "stream-ad.pointer"
_ERROR_PREFIX = "__connect.errors."
TIME_HEADER = "stream-ad.timestamp"
_ADDED_HEADERS = 8
_OBJECT_BYTES = 500  # that Python takes for a message
SKIP_DETAILS = {
    "skipped": "an operator skipped it after a fault",
    "scoring_error": "scoring it raised an exception, whose place the worker's log gives",
    "fatal": "it killed or hung the workers that tried it alone",
}


class Message(Protocol):
    """What aiokafka's ConsumerRecord and FetchedMessage have in common."""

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


class MergedMessage(FetchedMessage):
    """One of a routed topic, whose `offset` is its place in the merged sequence."""

    stored_at: int  # its own offset
    in_order: bool  # no source has an earlier message still to come


class RoutedMessage(FetchedMessage):
    """One that came through a routed topic, as it was in its source."""

    event_indexes: Sequence[int] | None = None  # which of its events, unless all, belong to this partition
    arrival: int | None = None  # its time stamp in the routed topic, unless it comes in order


@dataclass(frozen=True, slots=True, eq=False)
class FetchedBatch:
    """One fetch from one partition. Transactions and compaction leave offsets without a message."""

    topic_partition: TopicPartition
    messages: list[Message]
    next_offset: int
    partition_end: int | None = None

    @property
    def has_backlog(self) -> bool:
        """Messages are flowing, and the next fetch will not have to wait."""
        return bool(self.messages) and (self.partition_end or 0) > self.next_offset

    def remainder(self, start: int) -> "FetchedBatch":
        messages = self.between(start, self.next_offset)
        return FetchedBatch(self.topic_partition, messages, self.next_offset, self.partition_end)

    def between(self, start: int, stop: int) -> list[Message]:
        first, last = (bisect_left(self.messages, at, key=attrgetter("offset")) for at in (start, stop))
        return self.messages[first:last]


def to_batch(messages: Sequence[Message]) -> MessageBatch:
    is_routed = messages and isinstance(messages[0], RoutedMessage)
    routed = cast(Sequence[RoutedMessage], messages) if is_routed else None
    return MessageBatch(
        [message.value for message in messages],
        [message.partition for message in messages],
        [message.offset for message in messages],
        [NO_TIME if (stamp := message.timestamp) is None or stamp < 0 else stamp for message in messages],
        [message.key for message in messages],
        [message.headers for message in messages],
        [message.event_indexes for message in routed] if routed else None,
        [message.arrival or 0 for message in routed] if routed and routed[0].arrival is not None else None,
    )


def size_of(message: Message) -> int:
    """About the memory that it takes."""
    size = _OBJECT_BYTES + len(message.key or b"") + len(message.value or b"")
    for _, value in message.headers:
        size += len(value or b"")
    return size


def dead_letter(pipeline: str, topic: str, message: Message, cause: str, detail: str) -> ProducerRecord:
    """In Kafka Connect's form: the original message, with headers that say what was wrong."""
    context = {
        "topic": topic,
        "partition": str(message.partition),
        "offset": str(message.offset),
        "connector.name": pipeline,
        "stage": "TASK_PUT" if cause in SKIP_DETAILS else "VALUE_CONVERTER",
        "exception.class.name": cause,
        "exception.message": detail[:1_000],
    }
    headers = [(_ERROR_PREFIX + name, text.encode(errors="replace")) for name, text in context.items()]
    # On the record, an old time stamp would have it expire at once, or be refused.
    sent = TIME_HEADER, str(-1 if message.timestamp is None else message.timestamp).encode()
    letter = message.key, message.value, [*message.headers, sent, *headers], None
    return as_pointer(letter) if len(message.value or b"") > limits.MESSAGE_BYTES else letter


def context_of(headers: Headers) -> dict[str, str]:
    """What `dead_letter` has written there."""
    own = ((name, value or b"") for name, value in headers if name.startswith(_ERROR_PREFIX))
    return {name.removeprefix(_ERROR_PREFIX): value.decode(errors="replace") for name, value in own}


def as_pointer(letter: ProducerRecord) -> ProducerRecord:
    """The dead letter of a message that cannot be copied. The headers still say where it is."""
    _, _, headers, timestamp = letter
    if headers[-1][0] == POINTER_HEADER:
        return letter
    return None, b"", [*headers[-_ADDED_HEADERS:], (POINTER_HEADER, b"true")], timestamp
