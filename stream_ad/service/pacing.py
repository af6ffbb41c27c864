"""Keeps the source partitions of a routed pipeline abreast while any of them has a backlog.

Each commits its watermark: the merge key of the last message that it has routed. The lowest of those that are
behind is the low watermark. Sources pass it on to the routed partitions, which release what lies before it
(`merge.py`), and route only a few megabytes beyond it, which bounds what is held there.
"""

import asyncio
import logging
import math
import time
from collections import deque

from aiokafka import TopicPartition

from stream_ad.engine.merge_order import FIRST_KEY, MergeKey
from stream_ad.inputs.messages import NO_TIME
from stream_ad.service.checkpoint.formats import LowWatermark, PipelineCommit, Watermark, decode_commit
from stream_ad.service.context import TaskContext
from stream_ad.service.records import FetchedBatch
from stream_ad.stats.calendar import MINUTE

HELD_BYTES = 64 * 2**20  # in one routed partition, past which the earliest messages go on unmerged
POLL_SECONDS = 0.02
_LEAST_WINDOW, _MOST_WINDOW = 2**20, 4 * 2**20
# Live traffic has its bursts and pauses. A backlog is more offsets than this, or has waited longer.
_BACKLOG_OFFSETS, BACKLOG_SECONDS = 20_000, 5
# History that is being loaded has no lag, but its events are old and their times run fast.
_HISTORY_AGE, _HISTORY_STEP = 10 * MINUTE, MINUTE
_LOADING_SECONDS = 1  # within which its producer gets round to each partition


def patience(context: TaskContext) -> float:
    """For how long a source is waited for that does not move. By then even a stuck worker is replaced."""
    return context.kafka.stuck_timeout + 3 * context.kafka.session_timeout


async def source_commits(context: TaskContext) -> dict[int, PipelineCommit]:
    source = context.topics.source
    found = await context.transport.committed(
        TopicPartition(source.name, each) for each in range(source.partitions)
    )
    commits = {at.partition: decode_commit(context.name, it, source.id) for at, it in found.items()}
    return {partition: it.pipeline for partition, it in commits.items() if it.pipeline}


class Stopwatch:
    """Counts only while it is read often, so not while the broker is away or the process is paused."""

    def __init__(self) -> None:
        self._seconds, self._read_at = 0.0, time.monotonic()

    def seconds(self) -> float:
        before, self._read_at = self._read_at, time.monotonic()
        self._seconds += min(self._read_at - before, 1)
        return self._seconds


class SourceProgress:
    """What the group has committed for all of a pipeline's sources. A worker's pacers share one."""

    def __init__(self) -> None:
        self._ends: list[int] = []  # when the latest backlog began; what came later is live
        self._behind: dict[int, LowWatermark] = {}
        self._stalled: dict[int, int | None] = {}  # at these offsets
        self._awaited: tuple[int, int | None] | None = None  # the lowest source, and its offset
        self._waited = Stopwatch()
        self._ends_at = self._read_at = -math.inf
        self._reading = asyncio.Lock()

    async def any_backlog(self, context: TaskContext) -> bool:
        commits = await source_commits(context)
        return any(
            it.watermark
            and it.watermark.is_behind
            and it.halted_at is None
            and self._stalled.get(source) != it.offset
            for source, it in commits.items()
        )

    async def lowest_of_others(self, context: TaskContext, since: float) -> LowWatermark | None:
        """None once every other source has routed all that it had at the time `since`."""
        source = context.topics.source
        async with self._reading:
            if self._ends_at < since or len(self._ends) != source.partitions:
                began = time.monotonic()
                self._ends = await context.admin.end_offsets(source)
                self._ends_at, self._read_at = began, -math.inf
            if time.monotonic() - self._read_at >= POLL_SECONDS:
                self._update(context, await source_commits(context))
                self._read_at = time.monotonic()
        return min((it for at, it in self._behind.items() if at != context.partition), default=None)

    def _update(self, context: TaskContext, commits: dict[int, PipelineCommit]) -> None:
        offsets = {source: it.offset for source, it in commits.items()}
        self._stalled = {at: offset for at, offset in self._stalled.items() if offsets.get(at) == offset}
        self._behind = {}
        for source, end in enumerate(self._ends):
            commit = commits.get(source, PipelineCommit(0))
            watermark = commit.watermark or Watermark(FIRST_KEY, False)
            is_behind = watermark.is_behind or commit.offset < end
            if is_behind and commit.halted_at is None and source not in self._stalled:
                self._behind[source] = (*watermark.key, source)

        lowest = min(self._behind.values(), default=None)
        awaited = lowest and (lowest[2], offsets.get(lowest[2]))
        if awaited is None or awaited != self._awaited:
            self._awaited, self._waited = awaited, Stopwatch()
        elif self._waited.seconds() > patience(context):
            text = f"partition {awaited[0]} of {context.topics.source.name} is not being routed"
            context.log(logging.WARNING, f"{text}; the others go on, and its backlog will come out of order")
            # Others may be stuck with it. Those that only waited for it count again as soon as they move.
            self._stalled |= {source: offsets.get(source) for source in self._behind}
            self._behind = {}


class Pacer:
    """One source's part in a backlog, from when it joins until no source is behind."""

    def __init__(self, context: TaskContext, progress: SourceProgress, watermark: Watermark | None) -> None:
        self.watermark = watermark  # None in live traffic
        self._context, self._progress = context, progress
        sources = context.topics.source.partitions
        self._window = min(max(HELD_BYTES // (2 * sources), _LEAST_WINDOW), _MOST_WINDOW)
        self._ahead: deque[tuple[LowWatermark, int]] = deque()  # each step's last key, and its bytes
        self._unchecked = 0  # bytes of live traffic since the last look at the other sources
        self._joined_at, self._observed_at = time.monotonic(), -math.inf
        self._event_time, self._loading_until, self._gathering_until = NO_TIME, -math.inf, -math.inf
        self.is_enabled = sources > 1 and context.executor.settings.routing != "never"

    @property
    def is_loading(self) -> bool:
        return time.monotonic() < self._loading_until

    def note_times(self, first: int, last: int) -> None:
        """Of a batch's first and last message. Only the latest time so far counts: some clocks are slow."""
        before, self._event_time = self._event_time, max(self._event_time, first, last)
        is_old = first != NO_TIME and 1000 * time.time() - max(before, first) > _HISTORY_AGE
        if is_old and self._event_time - before > _HISTORY_STEP:
            self._loading_until = time.monotonic() + _LOADING_SECONDS

    async def observe(self, batch: FetchedBatch, position: int, routed_to: int) -> None:
        """Before anything of the batch is routed. What lies between the two offsets is read and waits."""
        if not self.is_enabled or batch.partition_end is None:
            return
        now, lag = time.monotonic(), batch.partition_end - routed_to
        was_away, self._observed_at = now - self._observed_at > BACKLOG_SECONDS, now
        is_late = (
            batch.has_backlog and time.time() - (batch.messages[0].timestamp or 0) / 1000 > BACKLOG_SECONDS
        )
        is_behind = lag > _BACKLOG_OFFSETS or is_late or (was_away and position < batch.partition_end)
        if (is_behind or self.is_loading) and not (self.watermark and self.watermark.is_behind):
            if self.is_loading and self.watermark is None:
                self._gathering_until = self._loading_until
            self.watermark = Watermark(self.watermark.key if self.watermark else FIRST_KEY, True)
        elif self.watermark is None and self._unchecked > self._window:
            self._unchecked = 0
            if not await self._progress.any_backlog(self._context):
                return
            self.watermark = Watermark(FIRST_KEY, False)
        else:
            return
        self._joined_at = now
        await self._context.commit()  # so that the next owner ends the backlog if this one cannot

    async def low_watermark(self) -> LowWatermark | None:
        """None if no source is behind."""
        assert self.watermark is not None
        if time.monotonic() < self._gathering_until:  # the others may not have got their first messages yet
            return (*FIRST_KEY, self._context.partition)
        lowest = await self._progress.lowest_of_others(self._context, self._joined_at)
        own = (*self.watermark.key, self._context.partition)
        return min(own, lowest or own) if self.watermark.is_behind else lowest

    def room(self, low: LowWatermark) -> int:
        """How many bytes may be routed now."""
        while self._ahead and self._ahead[0][0] <= low:
            self._ahead.popleft()
        return self._window - sum(size for _, size in self._ahead)

    def routed_live(self, size: int) -> None:
        self._unchecked += size

    def routed_backlog(self, last: MergeKey, size: int) -> None:
        assert self.watermark is not None
        self.watermark = Watermark(last, self.watermark.is_behind)
        self._ahead.append(((*last, self._context.partition), size))

    def caught_up(self) -> None:
        assert self.watermark is not None
        if not self.is_loading:
            self.watermark = Watermark(self.watermark.key, False)

    def leave(self) -> None:
        self.watermark = None
        self._ahead.clear()
