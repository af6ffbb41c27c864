"""Reads a routed partition so that a backlog comes out merged across its source partitions.

While any source has a backlog, sources send low watermarks (`pacing.py`): all that sorts before one is in the
routed topic. Later messages are held back until a watermark passes them, or a marker ends the backlog.

The nth message to come out takes the partition's nth offset. So commits, the journal and lag count as they do
in any topic, and with nothing held a message has its own offset. A record is taken in only when none can come
out, which makes the sequence a function of the partition's records alone, however they are fetched.
"""

import heapq
from collections import deque

from aiokafka import TopicPartition

from stream_ad.engine.merge_order import FIRST_KEY, MergeKey
from stream_ad.inputs.messages import NO_TIME
from stream_ad.service import metrics, routing
from stream_ad.service.checkpoint.formats import LowWatermark, MergeState
from stream_ad.service.context import TaskContext
from stream_ad.service.pacing import HELD_BYTES, Stopwatch, patience, source_commits
from stream_ad.service.records import FetchedBatch, MergedMessage, Message, size_of
from stream_ad.service.transport.kafka import POLL_SECONDS

_BATCH_MESSAGES = 4_096
_CHECK_SECONDS = 2
_LIVE_MILLIS = (
    30_000  # for so long after a live message, its source may have events from before the backlog's
)

_Held = tuple[LowWatermark, Message, int, bool]  # its place in the order, its size, whether of a backlog


class Merger:
    """No I/O and no clock."""

    def __init__(self, saved: MergeState, most_bytes: int = HELD_BYTES) -> None:
        self._read_to, self._watermark, self._live_at = saved.read_to, saved.watermark, saved.live_at
        self._most_bytes = most_bytes
        self._queues: dict[int, deque[_Held]] = {}  # by source
        self._heads: list[LowWatermark] = []  # a heap of the place of each queue's first
        self.held = self._bytes = 0
        self.watermarks = 0  # how many have come
        self._to_reload = {source: range(first, last + 1) for source, first, last in saved.held}
        self._reloaded_to = 0

    @property
    def wanted(self) -> int:
        """The offset to read on from. After a restore, that is first where the held messages are."""
        starts = (max(it.start, self._reloaded_to) for it in self._to_reload.values())
        return min(starts, default=self._read_to)

    @property
    def is_reloading(self) -> bool:
        return bool(self._to_reload)

    @property
    def is_holding(self) -> bool:
        return self._watermark is not None

    @property
    def next_offset(self) -> int:
        return self._read_to - self.held

    def state(self) -> MergeState:
        held = [(source, queue[0][1].offset, queue[-1][1].offset) for source, queue in self._queues.items()]
        return MergeState(self._read_to, tuple(sorted(held)), self._watermark, self._live_at)

    def reload(self, batch: FetchedBatch) -> None:
        for message in batch.between(self.wanted, batch.next_offset):
            source, key, is_of_backlog = routing.place_of(message)
            if message.offset in self._to_reload.get(source, ()) and not routing.is_watermark(message):
                self._hold(message, source, key, is_of_backlog)
        self._reloaded_to = batch.next_offset
        self._to_reload = {at: it for at, it in self._to_reload.items() if it.stop > batch.next_offset}

    def merge(self, batch: FetchedBatch) -> list[Message]:
        """What can come out now, up to a batch's worth. What it has not taken in begins at `wanted`."""
        arrived = batch.between(self._read_to, batch.next_offset)
        if not (self.held or self.is_holding or any(map(routing.is_of_backlog, arrived))):
            self._read_to = max(self._read_to, batch.next_offset)
            self._live_at = next((it.timestamp or 0 for it in reversed(arrived) if it.value), self._live_at)
            return arrived
        merged: list[Message] = []
        waiting = iter(arrived)
        while len(merged) < _BATCH_MESSAGES:
            if self._can_release():
                merged.append(self._release())
            elif message := next(waiting, None):
                self._take_in(message)
            else:
                self._read_to = max(self._read_to, batch.next_offset)
                break
        return merged

    def _take_in(self, message: Message) -> None:
        self._read_to = message.offset + 1
        source, key, is_of_backlog = routing.place_of(message)
        if not is_of_backlog and routing.is_watermark(message):
            self._watermark = routing.watermark_of(message)
            self.watermarks += 1
            return
        if message.value and not is_of_backlog:
            self._live_at = message.timestamp or 0
        self._hold(message, source, key, is_of_backlog)

    def _hold(self, message: Message, source: int, key: MergeKey, is_of_backlog: bool) -> None:
        place, size = (*key, source), size_of(message)
        if source not in self._queues:
            self._queues[source] = deque()
            heapq.heappush(self._heads, place)
        self._queues[source].append((place, message, size, is_of_backlog))
        self.held += 1
        self._bytes += size

    def _can_release(self) -> bool:
        if not self._heads:
            return False
        first, watermark = self._heads[0], self._watermark
        return (
            watermark is None
            or first <= watermark
            or first[:2] == FIRST_KEY
            or self._bytes > self._most_bytes
        )

    def _release(self) -> Message:
        queue = self._queues[source := self._heads[0][2]]
        _, message, size, is_of_backlog = queue.popleft()
        if queue:
            heapq.heapreplace(self._heads, queue[0][0])
        else:
            heapq.heappop(self._heads)
            del self._queues[source]
        offset = self._read_to - self.held
        self.held -= 1
        self._bytes -= size
        in_order = is_of_backlog and (message.timestamp or 0) - self._live_at > _LIVE_MILLIS
        content = message.timestamp, message.key, message.value, message.headers
        return MergedMessage(message.partition, offset, *content, message.offset, in_order)


class MergingReader:
    """Fetches for a `Merger`."""

    def __init__(self, context: TaskContext, saved: MergeState | None, position: int) -> None:
        routed = context.topics.routed
        assert routed is not None
        self._context, self._routed = context, routed
        self._before = saved or MergeState(position, (), None, NO_TIME)  # as it was before the last batch
        self._merger = Merger(self._before)
        self._fetched = self._merged = FetchedBatch(TopicPartition(routed.name, context.partition), [], 0)
        self._unheard, self._check_after = Stopwatch(), _CHECK_SECONDS  # since the last watermark

    @property
    def is_holding(self) -> bool:
        return self._merger.is_holding

    def state_for(self, position: int) -> MergeState:
        """From which the messages from `position` on come out again."""
        merger = self._merger
        return self._before if merger.is_reloading or position < merger.next_offset else merger.state()

    async def fetch(self, position: int, seconds: float) -> FetchedBatch:
        if position < self._merged.next_offset:  # a rebalance came before the task was through with it
            return self._merged.remainder(position)
        merger, partition = self._merger, self._fetched.topic_partition
        if merger.is_reloading:
            merger.reload(await self._context.transport.fetch(partition, merger.wanted))
            return FetchedBatch(partition, [], position)
        self._before, watermarks = merger.state(), merger.watermarks
        if not (messages := merger.merge(self._fetched)):
            wait = POLL_SECONDS if merger.is_holding else seconds
            self._fetched = await self._context.transport.fetch(partition, merger.wanted, wait)
            messages = merger.merge(self._fetched)
        self._fetched = self._fetched.remainder(merger.wanted)
        metrics.HELD.labels(self._context.name, self._context.partition).set(merger.held)
        if not merger.is_holding or merger.watermarks > watermarks or self._fetched.has_backlog:
            self._unheard, self._check_after = Stopwatch(), _CHECK_SECONDS
        elif self._unheard.seconds() > self._check_after:
            self._check_after += _CHECK_SECONDS
            await self._end_abandoned_backlog()
        self._merged = FetchedBatch(partition, messages, merger.next_offset, self._fetched.partition_end)
        return self._merged

    async def _end_abandoned_backlog(self) -> None:
        """The source that should end it may have halted, or its former owner may have had the last word."""
        context = self._context
        commits = (await source_commits(context)).values()
        is_going_on = any(each.watermark and each.halted_at is None for each in commits)
        if not is_going_on or self._unheard.seconds() > patience(context):
            await context.confirm_ownership()
            await context.transport.send(self._routed, context.partition, [routing.watermark_marker(None)])
