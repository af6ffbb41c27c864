"""Passes one input partition on to the routed topic, each message to the partition of its key."""

import logging
import math
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, repeat
from typing import NamedTuple

import numpy as np
from aiokafka import TopicPartition

from stream_ad.engine.merge_order import LOOKAHEAD, MergeKey, merge_keys, message_times
from stream_ad.errors import DeviceError
from stream_ad.inputs.events import Routes
from stream_ad.inputs.messages import NO_TIME, MessageBatch
from stream_ad.service import metrics, routing
from stream_ad.service.admin import TopicInfo
from stream_ad.service.checkpoint.formats import (
    Backfill,
    CheckpointManifest,
    Committed,
    LowWatermark,
    PipelineCommit,
    SkipCause,
)
from stream_ad.service.checkpoint.recovery import resume_point
from stream_ad.service.checkpoint.store import CheckpointStore
from stream_ad.service.concurrency import first_error_group
from stream_ad.service.context import RestartTask, TaskContext
from stream_ad.service.isolation import FaultIsolator
from stream_ad.service.pacing import Pacer, SourceProgress
from stream_ad.service.pipeline_task import produce
from stream_ad.service.processor import OutputBatch
from stream_ad.service.records import (
    SKIP_DETAILS,
    FetchedBatch,
    Message,
    ProducerRecord,
    dead_letter,
    size_of,
    to_batch,
)
from stream_ad.service.transport.kafka import POLL_SECONDS, RecordTooLarge

_IDLE_AFTER = 3  # session time-outs, by when a dead worker's partitions are repartitioned again
_REMINDER_SECONDS = 5  # the routed partitions must keep hearing that there is a backlog


class _Decoded(NamedTuple):
    message: Message
    routes: Routes
    time: int  # NO_TIME, unless there is a backlog


class Repartitioner:
    def __init__(
        self,
        context: TaskContext,
        store: CheckpointStore,
        routed: TopicInfo,
        position: int,
        backfill: Backfill,
        isolator: FaultIsolator,
        pacer: Pacer,
    ) -> None:
        self.context, self.topic, self.isolator = context, context.topics.source, isolator
        self.position = position  # the next offset to decode
        self.is_paced = False  # it waits for the other sources
        self._store, self._routed, self._backfill, self._pacer = store, routed, backfill, pacer
        self._waiting: list[_Decoded] = []  # only in a backlog are any left after a step
        self._requested_skip: int | None = None
        self._targets = range(context.topics.routed_partitions)
        self._told: LowWatermark | None = None  # to all targets
        self._told_at = -math.inf
        # Windows and silences wait for every source partition, unless it says that it is idle.
        settings = context.executor.settings
        self._marks_idle = settings.window is not None or settings.watches_silence
        # For each routed partition that has not been told so.
        self._last_sent = dict.fromkeys(self._targets, time.monotonic())

    @classmethod
    async def restore(
        cls,
        context: TaskContext,
        store: CheckpointStore,
        routed: TopicInfo,
        progress: SourceProgress,
        committed: Committed,
        manifest: CheckpointManifest | None,
    ) -> "Repartitioner":
        source, routed_from = context.topics.source, manifest.routed_from if manifest else None
        topic_id, first = routed_from or (source.id, None)
        replaced = topic_id != source.id and committed.pipeline is None
        span = await context.offset_range(source)
        resume = resume_point(committed, first, replaced, source, span)
        resume.report(context)
        if committed.was_reset and routed_from:
            text = f"messages that were routed before are dropped; to score them again, reset {routed.name}"
            context.log(logging.WARNING, text)
        isolator = FaultIsolator(context, store, source, committed.pipeline, span.stop)
        pacer = Pacer(context, progress, committed.pipeline.watermark if committed.pipeline else None)
        backfill = manifest.backfill if manifest else Backfill()
        return cls(context, store, routed, resume.offset, backfill, isolator, pacer)

    @property
    def halted(self) -> str | None:
        return self.isolator.halted

    @property
    def to_commit(self) -> PipelineCommit:
        commit = PipelineCommit(self._routed_to, self._store.head, watermark=self._pacer.watermark)
        return self.isolator.annotate(commit)

    @property
    def _routed_to(self) -> int:
        return self._waiting[0].message.offset if self._waiting else self.position

    async def fetch(self, partition: TopicPartition, seconds: float) -> FetchedBatch:
        wait = POLL_SECONDS if self._pacer.watermark else seconds  # the other sources may be waiting
        return await self.context.transport.fetch(partition, self.position, wait)

    async def process(self, batch: FetchedBatch) -> None:
        context = self.context
        if self.halted:
            self._requested_skip = await self.isolator.requested_skip()
            if self._requested_skip is not None:
                await context.commit()
        else:
            await self._pacer.observe(batch, self.position, self._routed_to)
            if len(self._waiting) <= LOOKAHEAD:
                await self._decode_step(batch)
            if self._pacer.is_loading:  # which only decoding shows
                await self._pacer.observe(batch, self.position, self._routed_to)
            if self._pacer.watermark:
                await self._route_backlog(batch)
            else:
                self._pacer.routed_live(sum([size_of(each.message) for each in self._waiting]))
                await self._route(len(self._waiting))
        if batch.partition_end is not None:
            lag = max(batch.partition_end - self._routed_to, 0)
            metrics.ROUTING_LAG.labels(context.name, context.partition).set(lag)
            if self._marks_idle and not lag:
                await self._send_idle_markers()

    async def _decode_step(self, batch: FetchedBatch) -> None:
        fetched = batch.between(self.position, batch.next_offset)
        if messages := self.isolator.next_step(fetched):
            if messages[0].offset == self._requested_skip or self.isolator.is_fatal(messages[0]):
                await self._give_up(messages[0])
                return
            work = partial(self.context.executor.run, self._decode, messages)
            if (decoded := await self.isolator.attempt(messages, work)) is None:
                return
            self._waiting += decoded
        rest = fetched[len(messages) :]
        self.position = rest[0].offset if rest else max(self.position, batch.next_offset)
        self.isolator.reached(self.position)

    def _decode(self, messages: Sequence[Message]) -> list[_Decoded]:
        if self.context.executor.settings.routing == "never":
            return [_Decoded(message, {}, NO_TIME) for message in messages]
        (_, pipeline), pacer = self.context.executor.models.newest, self._pacer
        partitioner = partial(routing.partition_for_key, partitions=len(self._targets))

        def decode(batch: MessageBatch) -> list[_Decoded]:
            read = pipeline.read(batch)
            times = message_times(pipeline, batch, read.events).tolist()
            if pacer.is_enabled:
                pacer.note_times(times[0], times[-1])
            is_backlog = pacer.watermark or pacer.is_loading
            routes = pipeline.routes(read, partitioner)
            return list(map(_Decoded, messages, routes, times if is_backlog else repeat(NO_TIME)))

        try:
            return self.context.decode_with_retry(decode, to_batch(messages))
        except (RestartTask, DeviceError):
            raise
        except Exception:
            # The task that scores the message meets the same error, and makes a dead letter of it.
            if len(messages) == 1:
                return [_Decoded(messages[0], {}, NO_TIME)]
            return [self._decode([each])[0] for each in messages]

    async def _give_up(self, message: Message) -> None:
        """Only the commit records this. Until one has passed the message, every owner decides the same."""
        cause: SkipCause = "skipped" if message.offset == self._requested_skip else "fatal"
        await self._route(len(self._waiting), self._keys())
        self.position = message.offset
        if cause == "fatal" and not self.isolator.may_skip(message.offset):
            await self.isolator.halt_at(message.offset, None)
            return
        self.isolator.log_skip(message.offset, cause)
        await self._reject(message, cause, SKIP_DETAILS[cause])
        self.position += 1
        self.isolator.reached(self.position)
        await self.context.commit()

    async def _route_backlog(self, batch: FetchedBatch) -> None:
        """Routes as much as the other sources' progress allows."""
        pacer, before = self._pacer, self._pacer.watermark
        assert before is not None
        if (low := await pacer.low_watermark()) is None:
            await self._route(len(self._waiting), self._keys())
            await self._route(0, marker=routing.watermark_marker(None), to_all=True)
            pacer.leave()
            self.is_paced, self._told, self._told_at = False, None, -math.inf
            return

        is_at_end = batch.partition_end is not None and self.position >= batch.partition_end
        count = len(self._waiting) if is_at_end else max(len(self._waiting) - LOOKAHEAD, 0)
        room = pacer.room(low)
        self.is_paced = count > 0 and room <= 0
        keys: list[MergeKey] = []
        if count and not self.is_paced:
            sizes = list(accumulate(size_of(each.message) for each in self._waiting[:count]))
            count = min(bisect_left(sizes, room) + 1, count)
            keys, size = self._keys()[:count], sizes[count - 1]
        to_all = (bool(keys) and low != self._told) or time.monotonic() - self._told_at > _REMINDER_SECONDS
        await self._route(len(keys), keys, routing.watermark_marker(low), to_all)
        if to_all:
            self._told, self._told_at = low, time.monotonic()
        if keys:
            pacer.routed_backlog(keys[-1], size)
        if is_at_end and not self._waiting:
            pacer.caught_up()
        if before.is_behind and pacer.watermark != before:  # the others may be waiting for this
            await self.context.commit()

    def _keys(self) -> list[MergeKey]:
        """Of the waiting messages, in a backlog."""
        if not (self._waiting and self._pacer.watermark):
            return []
        times = np.array([each.time for each in self._waiting])
        stamps = np.array([each.message.timestamp or 0 for each in self._waiting])
        return merge_keys(times, stamps, self._pacer.watermark.key)

    async def _route(
        self,
        count: int,
        keys: Sequence[MergeKey] = (),
        marker: ProducerRecord | None = None,
        to_all: bool = False,
    ) -> None:
        """Sends the first waiting messages. The marker goes before them, and `to_all` also where none go."""
        if not (count or to_all):
            return
        context, phase = self.context, self._backfill.phase
        here: Routes = {context.partition % len(self._targets): None}
        shares: dict[int, list[tuple[Message, ProducerRecord]]] = defaultdict(list)
        for (message, routes, _), key in zip(self._waiting[:count], keys or repeat(None), strict=False):
            for target, indexes in (routes or here).items():
                record = routing.wrap(message, self.topic.id, phase(message.offset), indexes, key)
                shares[target].append((message, record))
        await context.confirm_ownership()
        async with first_error_group() as sending:
            for target in self._targets if to_all else shares:
                sending.create_task(self._send(target, marker, shares.get(target, [])))
        self._last_sent |= dict.fromkeys(shares, time.monotonic())
        metrics.ROUTED.labels(context.name).inc(count)
        del self._waiting[:count]

    async def _send(
        self, target: int, marker: ProducerRecord | None, share: list[tuple[Message, ProducerRecord]]
    ) -> None:
        first = [marker] if marker else []
        while records := first + [record for _, record in share]:
            try:
                await self.context.transport.send(self._routed, target, records, lambda it: it is not marker)
                return
            except RecordTooLarge as error:
                index = error.index - len(first)
                detail = f"it is larger than max.message.bytes of {self._routed.name}"
                await self._reject(share[index][0], "too_large", detail)
                first, share = [], share[index + 1 :]

    async def _reject(self, message: Message, cause: str, detail: str) -> None:
        letter = dead_letter(self.context.name, self.topic.name, message, cause, detail)
        await produce(self.context, OutputBatch(dead_letters=[letter], causes=[cause], messages=1))

    async def _send_idle_markers(self) -> None:
        context = self.context
        since = time.monotonic() - _IDLE_AFTER * context.kafka.session_timeout
        for target in [target for target, sent in self._last_sent.items() if sent < since]:
            await context.confirm_ownership()
            await context.transport.send(self._routed, target, [routing.idle_marker(context.partition)])
            del self._last_sent[target]
