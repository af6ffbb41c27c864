"""The input of a backtest or a training run: a file, or a topic's partitions."""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from stream_ad.engine.merge_order import FIRST_KEY, LOOKAHEAD, MergeKey, merge_keys, message_times
from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.events import EventReader
from stream_ad.inputs.files.reader import BATCH_MESSAGES
from stream_ad.inputs.files.streams import input_name
from stream_ad.inputs.messages import MessageBatch
from stream_ad.limits import KEYS_PER_PARTITION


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


def merged(source: BatchSource, pipeline: Pipeline) -> Iterator[MessageBatch]:
    """All partitions as one sequence, in the order in which workers merge a backlog."""
    if source.partitions == 1:
        yield from source.batches(0)
        return
    streams = (_with_merge_keys(source.batches(it), pipeline) for it in range(source.partitions))
    messages = map(itemgetter(1), heapq.merge(*streams, key=itemgetter(0)))
    while batch := list(islice(messages, BATCH_MESSAGES)):
        yield MessageBatch.of_rows(batch)


def _with_merge_keys(
    batches: Iterator[MessageBatch], pipeline: Pipeline
) -> Iterator[tuple[MergeKey, tuple[Any, ...]]]:
    rows: list[tuple[Any, ...]] = []
    times, stamps, last = np.empty(0, np.int64), np.empty(0, np.int64), FIRST_KEY
    for batch in batches:
        rows += batch.rows()
        times, stamps = np.append(times, message_times(pipeline, batch)), np.append(stamps, batch.timestamps)
        if keys := merge_keys(times, stamps, last)[:-LOOKAHEAD]:
            yield from zip(keys, rows, strict=False)
            rows, times, stamps, last = rows[-LOOKAHEAD:], times[-LOOKAHEAD:], stamps[-LOOKAHEAD:], keys[-1]
    yield from zip(merge_keys(times, stamps, last), rows, strict=True)


def by_key(source: BatchSource, pipeline: Pipeline) -> Iterator[tuple[int, MessageBatch]]:
    """As a worker routes them: all of a key's events go to one partition."""
    for batch in merged(source, pipeline):
        routed: dict[int, dict[int, list[int] | None]] = {}
        for position, routes in enumerate(pipeline.routes(pipeline.read(batch), source.home)):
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
