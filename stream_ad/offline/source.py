"""The input of a backtest or a training run: a file, or a topic's partitions."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from stream_ad.inputs.files import BATCH_MESSAGES
from stream_ad.inputs.files.reading import input_name
from stream_ad.inputs.messages import MessageBatch
from stream_ad.limits import KEYS_PER_PARTITION

KeysOf = Callable[[MessageBatch], list[str | None]]
_Message = tuple[bytes | None, int, int, int]  # one from each column of a MessageBatch


@dataclass(frozen=True)
class Source:
    name: str
    batches: Callable[[int], Iterator[MessageBatch]]  # of one partition; only a topic can be read twice
    partitions: int = 1
    path: Path | None = None
    sample: MessageBatch | None = None  # a file's first messages
    home: Callable[[str], int] = lambda key: 0  # the partition that a worker routes a key to


def file_source(path: Path, batches: Iterator[MessageBatch]) -> Source:
    first = next(batches, MessageBatch.numbered([]))
    return Source(input_name(path), lambda _: chain([first], batches), 1, path, first)


def by_partition(source: Source) -> Iterator[tuple[int, MessageBatch]]:
    for partition in range(source.partitions):
        for batch in source.batches(partition):
            yield partition, batch


def merged(source: Source) -> Iterator[MessageBatch]:
    """All partitions as one sequence, by Kafka time stamp. Each keeps its own order."""
    if source.partitions == 1:
        yield from source.batches(0)
        return
    streams = (_messages(source.batches(partition)) for partition in range(source.partitions))
    messages = heapq.merge(*streams, key=itemgetter(3))
    while batch := list(islice(messages, BATCH_MESSAGES)):
        yield MessageBatch(*map(list, zip(*batch, strict=True)))


def by_key(source: Source, keys_of: KeysOf) -> Iterator[tuple[int, MessageBatch]]:
    """As a worker routes them: all of a key's events go to one partition."""
    for batch in merged(source):
        routed: dict[int, list[int]] = {}
        for position, key in enumerate(keys_of(batch)):
            home = batch.partitions[position] if key is None else source.home(key)
            routed.setdefault(home, []).append(position)
        for partition, positions in routed.items():
            yield partition, take(batch, positions)


def take(batch: MessageBatch, positions: list[int]) -> MessageBatch:
    columns: list[Any] = [batch.values, batch.partitions, batch.offsets, batch.timestamps]
    return MessageBatch(*([column[position] for position in positions] for column in columns))


def keys_are_spread(source: Source, keys_of: KeysOf, advance: Callable[[int], None]) -> bool:
    homes: dict[str | None, int] = {}
    for partition, batch in by_partition(source):
        has_room = len(homes) < KEYS_PER_PARTITION * (partition + 1)
        for key in set(keys_of(batch)) - {None}:
            if (homes.setdefault if has_room else homes.get)(key, partition) != partition:
                return True
        advance(len(batch))
    return False


def _messages(batches: Iterable[MessageBatch]) -> Iterator[_Message]:
    for batch in batches:
        yield from zip(batch.values, batch.partitions, batch.offsets, batch.timestamps, strict=True)
