"""Finds scores in their topic, which has no index.

A partition is in rough order of time, so bisection finds a moment. From there its record batches are searched
as bytes, which is many times quicker than unpacking them. Each search has a time limit.
"""

import asyncio
import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, cycle
from statistics import median_low
from typing import NamedTuple

import msgspec
from aiokafka import TopicPartition

from stream_ad.engine.outputs import Score
from stream_ad.engine.scores import CROWDED
from stream_ad.feedback.labels import EventId
from stream_ad.inputs.times import to_millis
from stream_ad.service.admin import TopicInfo
from stream_ad.service.routing import likely_partitions
from stream_ad.service.tools.cluster import Cluster
from stream_ad.service.transport.reader import RawBatch

_FIRST_STEP, _LONGEST_STEP = 512, 2**16  # offsets
_FIRST_TURNS = 3
_LARGEST_FETCH = 8 * 2**20
# In a string a quotation mark is escaped, so these match only a score's own members.
_START, _SECOND_MEMBER = b'{"id":"', b',"pipeline":"'
_TIME = re.compile(rb'"time":"([^"]+)"')
_OFFSET = re.compile(rb',"offset":(\d+),"key"')
_HIGH = re.compile(rb'"score":(?:[3-9]|\d\d)')
_KEY = re.compile(rb',"key":("[^"\\]*+(?:\\.[^"\\]*+)*+"),"time":[^,]*+,"status":"(\w)')
_NO_ROOM = CROWDED.reason.encode()
_decoder = json.JSONDecoder()


class Moment(NamedTuple):
    time: int | None  # event time
    written: int | None = None  # when the score was, by Kafka's time stamps. That is surer, where it is known
    event: EventId | None = None  # at that moment


@dataclass
class Stretch:
    """A key's scores around a moment."""

    scores: list[Score] = field(default_factory=list)  # the earliest first
    searched: int = 0  # of all keys
    is_cut_short: bool = False  # by the time limit


def time_of(score: Score) -> int | None:
    return to_millis(score.time) if score.time else None


class _Cursor:
    """Reads one partition from an offset, forwards or backwards, in steps that grow."""

    def __init__(
        self, cluster: Cluster, partition: TopicPartition, span: range, start: int, is_forward: bool
    ):
        self.partition, self.read = partition, 0
        self.reached: int | None = None  # in event time
        self._reader, self._span, self._offset, self.is_forward = cluster.reader, span, start, is_forward
        self._step, self._bytes_each = _FIRST_STEP, 64.0

    @property
    def is_done(self) -> bool:
        return self._offset >= self._span.stop if self.is_forward else self._offset <= self._span.start

    async def step(self, visit: Callable[[bytes], None]) -> None:
        """Visits the content of the batches that begin in the next offsets, the nearest first."""
        span, step, self._step = self._span, self._step, min(4 * self._step, _LONGEST_STEP)
        if self.is_forward:
            wanted = range(self._offset, min(self._offset + step, span.stop))
        else:
            wanted = range(max(self._offset - step, span.start), self._offset)
        batches: list[RawBatch] = []
        offset = wanted.start
        while offset < wanted.stop:
            size = min(int(1.1 * self._bytes_each * (wanted.stop - offset)) + 1, _LARGEST_FETCH)
            if not (more := await self._reader.batches(self.partition, offset, size)):
                break
            batches += [it for it in more if it.offsets.start < wanted.stop]
            offset = more[-1].offsets.stop
            self._bytes_each = sum(len(it.payload) + 64 for it in more) / (offset - more[0].offsets.start)
        ends = [
            wanted.start,
            wanted.stop,
            *(end for it in batches for end in (it.offsets.start, it.offsets.stop)),
        ]
        self._offset = max(ends) if self.is_forward else min(ends)
        self.read += sum(len(it.offsets) for it in batches)
        if batches:
            await asyncio.to_thread(self._visit, batches if self.is_forward else batches[::-1], visit)

    def _visit(self, batches: list[RawBatch], visit: Callable[[bytes], None]) -> None:
        for batch in batches:
            visit(content := batch.content())
        self.reached = _typical_time(content)


class ScoreTopic:
    def __init__(self, cluster: Cluster, topic: TopicInfo, pipeline: str) -> None:
        self._cluster, self._topic, self._pipeline = cluster, topic, pipeline

    async def of_key(self, key: str | None, moment: Moment, each_side: int, seconds: float) -> Stretch:
        """Up to so many before the moment, and after it, from one partition."""
        search = _KeySearch(self._scores_in, key, moment, each_side, time.monotonic() + seconds)
        source = moment.event.partition if moment.event else None
        count, opened = self._topic.partitions, dict[int, list[_Cursor]]()
        likely = ([] if source is None else [source % count]) + (likely_partitions(key, count) if key else [])
        possible = list(dict.fromkeys([*likely, *(range(count) if key or source is None else ())]))

        def is_done(partition: int) -> bool:
            return partition in opened and all(it.is_done for it in opened[partition])

        # A producer may have a partitioner of its own, so the others get their turns after a while.
        for partition in chain(likely * _FIRST_TURNS, cycle(possible)):
            if not search.has_time or all(map(is_done, possible)):
                break
            if partition not in opened:
                opened[partition] = await self._cursors(partition, moment)
            await asyncio.gather(*map(search.step, opened[partition]))
            if search.found:
                possible = [partition]
                await asyncio.gather(*map(search.finish, opened[partition]))
                break
        is_whole = all(it in opened and all(map(search.is_through, opened[it])) for it in possible)
        return Stretch(search.scores(), sum(it.read for two in opened.values() for it in two), not is_whole)

    async def highest(self, moment: Moment, within: int, seconds: float) -> tuple[list[Score], int]:
        """The scores from 3 on within so many milliseconds of the moment, and how many were searched."""
        found: list[Score] = []
        searched = await self._sweep(
            moment, within, seconds, lambda it: found.extend(self._scores_in(it, _HIGH))
        )
        return [it for it in found if _is_within(time_of(it), moment, within)], searched

    async def keys(self, moment: Moment | None, enough: int, seconds: float) -> tuple[dict[str, str], int]:
        """The keys of so many scores near the moment, or of the latest, and how many were searched.

        Each key is `scored` if one of its events was, and else `warming_up` or `not_watched`.
        """
        seen: set[tuple[bytes, bytes]] = set()
        crowded: set[str | None] = set()
        own = f'{_SECOND_MEMBER.decode()}{self._pipeline}"'.encode()

        def visit(content: bytes) -> None:
            if own in content:  # a batch is of one pipeline
                seen.update(_KEY.findall(content))
                crowded.update(it.key for it in self._scores_in(content, _NO_ROOM))

        searched = await self._sweep(moment, None, seconds, visit, enough)
        states = {}
        for text, status in sorted(seen, reverse=True):
            with suppress(ValueError):
                key = json.loads(text)
                states[key] = (
                    "scored" if status == b"s" else "not_watched" if key in crowded else "warming_up"
                )
        return states, searched

    async def _sweep(
        self,
        moment: Moment | None,
        within: int | None,
        seconds: float,
        visit: Callable[[bytes], None],
        enough: float = float("inf"),
    ) -> int:
        """Outwards from the moment, in all partitions by turns."""
        deadline, cursors = time.monotonic() + seconds, list[_Cursor]()
        for partition in range(self._topic.partitions):
            if time.monotonic() < deadline:
                cursors += await self._cursors(partition, moment)
                await asyncio.gather(*(it.step(visit) for it in cursors[-2:] if not it.is_done))
        while sum(it.read for it in cursors) < enough and time.monotonic() < deadline:
            going = [it for it in cursors if not it.is_done and _is_within(it.reached, moment, within)]
            if not going:
                break
            await min(going, key=lambda it: it.read).step(visit)
        return sum(it.read for it in cursors)

    async def _cursors(self, number: int, moment: Moment | None) -> list[_Cursor]:
        """One backwards and one forwards from the moment, or from the end."""
        partition = TopicPartition(self._topic.name, number)
        span = await self._cluster.admin.offset_range(*partition)
        low, high = span.start if moment else span.stop, span.stop
        while moment and low < high:
            if not (batches := await self._cluster.reader.batches(partition, middle := (low + high) // 2)):
                high = middle
            elif _is_before(batches[0], moment):
                low = batches[0].offsets.stop
            else:
                high = min(batches[0].offsets.start, middle)
        return [_Cursor(self._cluster, partition, span, low, is_forward) for is_forward in (False, True)]

    def _scores_in(self, content: bytes, pattern: re.Pattern[bytes] | bytes) -> Iterator[Score]:
        for at in _matches(content, pattern):
            start, end = content.rfind(_START, 0, at), content.find(_SECOND_MEMBER, at)
            with suppress(ValueError, RecursionError):  # not from a worker
                text = content[start : end if end > 0 else None].decode(errors="replace")
                score = msgspec.convert(_decoder.raw_decode(text)[0], Score)
                if score.pipeline == self._pipeline:
                    yield score


class _KeySearch:
    def __init__(
        self,
        scores_in: Callable[[bytes, bytes], Iterator[Score]],
        key: str | None,
        moment: Moment,
        each_side: int,
        deadline: float,
    ) -> None:
        self._scores_in, self._each_side, self._deadline = scores_in, each_side, deadline
        self._time, self._id = moment.time, str(moment.event) if moment.event else None
        self._is_missing = {
            False: bool(self._id),
            True: bool(self._id),
        }  # whether it may yet come on that side
        self._needle = b',"key":%s,' % msgspec.json.encode(key)
        self.found: dict[_Cursor, list[list[Score]]] = {}  # of each batch, the nearest first
        self._seen: set[tuple[str, str | None]] = set()
        self._counts = {False: 0, True: 0}  # by whether they are later than the moment

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    async def step(self, cursor: _Cursor) -> None:
        def visit(content: bytes) -> None:
            if not self._has_enough(cursor) and (scores := list(self._scores_in(content, self._needle))):
                self.found.setdefault(cursor, []).append(scores)
                for score in scores:
                    self._count(score, cursor)

        if not cursor.is_done:
            await cursor.step(visit)

    async def finish(self, cursor: _Cursor) -> None:
        while self.has_time and not self.is_through(cursor):
            await self.step(cursor)

    def is_through(self, cursor: _Cursor) -> bool:
        return cursor.is_done or self._has_enough(cursor)

    def scores(self) -> list[Score]:
        cursors = sorted(self.found, key=lambda it: it.is_forward)
        batches = (scores for it in cursors for scores in self.found[it][:: 1 if it.is_forward else -1])
        once = {(it.id, it.time): it for it in chain.from_iterable(batches)}
        scores = sorted(once.values(), key=lambda it: it.time or "")
        middle = next((at + 1 for at, it in enumerate(scores) if it.id == self._id), self._counts[False])
        return scores[max(middle - self._each_side, 0) : middle + self._each_side]

    def _count(self, score: Score, cursor: _Cursor) -> None:
        if (score.id, score.time) in self._seen:  # a repeat
            return
        self._seen.add((score.id, score.time))
        when = time_of(score)
        is_later = cursor.is_forward
        if when is not None and self._time not in (None, when):
            is_later = when > (self._time or 0)
            self._is_missing[is_later] = False
        if score.id == self._id:
            self._is_missing = {False: False, True: False}
        self._counts[is_later] += 1

    def _has_enough(self, cursor: _Cursor) -> bool:
        """The nearest batch always counts, since the moment may lie within it."""
        side = cursor.is_forward
        return cursor in self.found and self._counts[side] >= self._each_side and not self._is_missing[side]


def _matches(content: bytes, pattern: re.Pattern[bytes] | bytes) -> Iterator[int]:
    if isinstance(pattern, bytes):
        at = -1
        while (at := content.find(pattern, at + 1)) >= 0:
            yield at
    else:
        yield from (it.start() for it in pattern.finditer(content))


def _typical_time(content: bytes) -> int | None:
    """The median of a few, since some clocks are wrong."""
    found = (_TIME.search(content, len(content) * part // 5) for part in range(5))
    with suppress(ValueError):
        return median_low(to_millis(it[1].decode()) for it in found if it)
    return None


def _is_before(batch: RawBatch, moment: Moment) -> bool:
    if moment.written is not None:
        return batch.timestamp < moment.written
    if moment.time is None and moment.event and (offset := _OFFSET.search(batch.content())):
        return int(offset[1]) <= moment.event.offset
    return (_typical_time(batch.content()) or batch.timestamp) < (moment.time or 0)


def _is_within(when: int | None, moment: Moment | None, within: int | None) -> bool:
    return (
        when is None
        or within is None
        or not moment
        or moment.time is None
        or abs(when - moment.time) <= within
    )
