"""What the engine is fed, whether it came from Kafka or from a file."""

from collections.abc import Sequence
from dataclasses import dataclass

NO_TIME = -(2**62)


@dataclass(frozen=True, slots=True)
class MessageBatch:
    """Consecutive messages of one partition, as parallel columns.

    `partitions` and `offsets` name the source, also for messages that were routed through another topic.
    """

    values: Sequence[bytes | None]  # None is a tombstone
    partitions: Sequence[int]
    offsets: Sequence[int]
    timestamps: Sequence[int]  # milliseconds since 1970, or NO_TIME

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, span: slice) -> "MessageBatch":
        return MessageBatch(
            self.values[span], self.partitions[span], self.offsets[span], self.timestamps[span]
        )

    @classmethod
    def numbered(cls, values: Sequence[bytes | None], first_offset: int = 0) -> "MessageBatch":
        """Messages from outside Kafka: partition 0, counted offsets and no time."""
        count = len(values)
        return cls(values, [0] * count, range(first_offset, first_offset + count), [NO_TIME] * count)


@dataclass(frozen=True, slots=True)
class DeadLetter:
    message: int  # position in its MessageBatch
    cause: str  # one of a few fixed words, so it can be a metric label
    detail: str  # never quotes the message's values


class Unreadable(Exception):
    """A message that cannot become an event."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail
