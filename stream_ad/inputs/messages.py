"""What the engine is fed, whether it came from Kafka or from a file."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import repeat
from operator import itemgetter
from typing import Any, Self, TypeVar

NO_TIME = -(2**62)

Headers = Sequence[tuple[str, bytes | None]]
Item = TypeVar("Item")


@dataclass(frozen=True, slots=True)
class MessageBatch:
    """Consecutive messages of one partition, as parallel columns. A file's messages have only the first four.

    `partitions` and `offsets` name the source, also for messages that were routed through another topic.
    """

    values: Sequence[bytes | None]  # None is a tombstone
    partitions: Sequence[int]
    offsets: Sequence[int]
    timestamps: Sequence[int]  # milliseconds since 1970, or NO_TIME
    keys: Sequence[bytes | None] | None = None
    headers: Sequence[Headers | None] | None = None
    # Of a message that was routed to several partitions, the indexes of the events that belong here.
    picks: Sequence[Collection[int] | None] | None = None
    arrivals: Sequence[int] | None = None  # of routed messages: when each reached the routed topic

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, span: slice) -> "MessageBatch":
        columns: list[Any] = [None if column is None else column[span] for column in self._columns()]
        return MessageBatch(*columns)

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """Each message, as one value from each column."""
        return zip(*(repeat(None) if column is None else column for column in self._columns()), strict=False)

    def _columns(self) -> list[Sequence[Any] | None]:
        return [getattr(self, column.name) for column in fields(self)]

    @classmethod
    def of_rows(cls, rows: Iterable[tuple[Any, ...]]) -> "MessageBatch":
        columns: list[Any] = list(map(list, zip(*rows, strict=True))) or [[], [], [], []]
        optional: list[Any] = [None if it.count(None) == len(it) else it for it in columns[4:]]
        return cls(*columns[:4], *optional)

    @classmethod
    def numbered(cls, values: Sequence[bytes | None], first_offset: int = 0) -> "MessageBatch":
        """Messages from outside Kafka: partition 0, counted offsets and no time."""
        count = len(values)
        return cls(values, [0] * count, range(first_offset, first_offset + count), [NO_TIME] * count)


def of_sources(column: Sequence[Item], sources: Sequence[int]) -> Sequence[Item]:
    """A batch's column, with an item for each of these positions."""
    return itemgetter(*sources)(column) if len(sources) > 1 else [column[at] for at in sources]


@dataclass(frozen=True, slots=True)
class Rejection:
    message: int  # position in its MessageBatch
    cause: str  # one of a few fixed words, so it can be a metric label
    detail: str  # never quotes the message's values


class Unreadable(Exception):
    """A message that cannot become an event."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause
        self.detail = detail


class BadRow(bytes):
    """A row that is no record, in its own bytes. It is not a JSON object, so it ends as a dead letter."""

    detail: str

    @classmethod
    def of(cls, text: str, detail: str) -> Self:
        row = cls(to_bytes(text.rstrip("\r\n")))
        row.detail = detail
        return row


def to_bytes(text: str) -> bytes:
    """UTF-8, in which bytes that could not be decoded are themselves again."""
    return text.encode(errors="surrogateescape")
