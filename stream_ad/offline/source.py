"""The input of a backtest or a training run: a file, or a topic's partitions."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

from stream_ad.inputs.events import EventReader, Routes
from stream_ad.inputs.files.reader import BATCH_MESSAGES
from stream_ad.inputs.files.streams import input_name
from stream_ad.inputs.messages import MessageBatch
from stream_ad.limits import KEYS_PER_PARTITION

RoutesOf = Callable[[MessageBatch, Callable[[str], int]], list[Routes]]


@dataclass(frozen=True)
class BatchSource:
    name: str
    batches: Callable[[int], Iterator[MessageBatch]]  # of one partition; only a topic can be read twice
    partitions: int = 1
    path: Path | None = None
    sample: MessageBatch | None = None  # a file's first messages
    home: Callable[[str], int] = lambda key: 0  # the partition that a worker routes a key to


def file_source(path: Path, batches: Iterator[MessageBatch]) -> BatchSource:
    first = next(batches, MessageBatch.numbered([]))
    return BatchSource(input_name(path), lambda _: chain([first], batches), 1, path, first)


def by_partition(source: BatchSource) -> Iterator[tuple[int, MessageBatch]]:
    for partition in range(source.partitions):
        for batch in source.batches(partition):
            yield partition, batch


def merged(source: BatchSource) -> Iterator[MessageBatch]:
    """All partitions as one sequence, by Kafka time stamp. Each keeps its own order."""
    if source.partitions == 1:
        yield from source.batches(0)
        return
    streams = (
        chain.from_iterable(map(MessageBatch.rows, source.batches(it))) for it in range(source.partitions)
    )
    messages = heapq.merge(*streams, key=itemgetter(3))
    while batch := list(islice(messages, BATCH_MESSAGES)):
        yield MessageBatch.of_rows(batch)


def by_key(source: BatchSource, routes_of: RoutesOf) -> Iterator[tuple[int, MessageBatch]]:
    """As a worker routes them: all of a key's events go to one partition."""
    for batch in merged(source):
        routed: dict[int, dict[int, list[int] | None]] = {}
        for position, routes in enumerate(routes_of(batch, source.home)):
            for home, picks in (routes or {batch.partitions[position]: None}).items():
                routed.setdefault(home, {})[position] = picks
        for partition, shares in routed.items():
            yield partition, replace(take(batch, list(shares)), picks=list(shares.values()))


def take(batch: MessageBatch, positions: list[int]) -> MessageBatch:
    return MessageBatch.of_rows(map(list(batch.rows()).__getitem__, positions))


def keys_are_spread(source: BatchSource, reader: EventReader, advance: Callable[[int], None]) -> bool:
    homes: dict[str | None, int] = {}
    for partition, batch in by_partition(source):
        has_room = len(homes) < KEYS_PER_PARTITION * (partition + 1)
        for key in set(reader.read(batch).events.keys) - {None}:
            if (homes.setdefault if has_room else homes.get)(key, partition) != partition:
                return True
        advance(len(batch))
    return False
