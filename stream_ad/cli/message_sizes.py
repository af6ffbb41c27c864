"""What `check` says of message sizes, for a kind whose messages can outgrow Kafka's default limit."""

import asyncio
from collections.abc import Iterator, Mapping

from stream_ad.limits import MESSAGE_BYTES
from stream_ad.service.connection import Connection
from stream_ad.service.tools.clients import topic_setting

_CAMERA_BYTES = 8 * 2**20
_NEAR = 0.8  # of a limit


class MessageSizes:
    def __init__(self, connection: Connection, existing: Mapping[str, int], topic: str) -> None:
        self._connection, self._existing, self._topic = connection, existing, topic
        self._limit = self._limit_of(topic)

    def describe(self, largest: int, by_path: bool, dead_letters: str) -> Iterator[str]:
        """`largest` is of the sample. `by_path` is whether messages may name files."""
        sampled = f"; the largest in the sample has {largest:,}" if largest else ""
        taken = "an unknown number of" if self._limit is None else f"up to {self._limit:,}"
        yield f"Message size: the topic takes {taken} bytes, and a worker up to {MESSAGE_BYTES:,}{sampled}"
        if self._limit is None:
            return
        if self._limit > MESSAGE_BYTES * 1.01:
            yield "  A message between those sizes becomes a dead letter"
        elif largest > _NEAR * self._limit or (self._limit < _CAMERA_BYTES and not by_path):
            yield (
                "  A camera's file can be larger, and base64 adds a third: "
                "raise the topic's max.message.bytes and the producer's max.request.size, "
                "or send paths and set images.folder"
            )
        if (room := self._smaller(dead_letters)) is not None:
            yield f"  {dead_letters} takes up to {room:,}: a larger dead letter only points to its message"

    def problems(self, routed: str) -> Iterator[str]:
        if (room := self._smaller(routed)) is not None:
            yield f"{routed} takes only {room:,} bytes, less than the input: raise its max.message.bytes"

    def _smaller(self, topic: str) -> int | None:
        limit = self._limit_of(topic)
        return limit if limit and self._limit and limit < min(self._limit, MESSAGE_BYTES) else None

    def _limit_of(self, topic: str) -> int | None:
        if topic not in self._existing:
            return None
        limit = asyncio.run(topic_setting(self._connection, topic, "max.message.bytes"))
        return int(limit) if limit else None
