"""Passes one input partition on to the routed topic, each message to the partition of its key."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from stream_ad.inputs.events import Routes
from stream_ad.service import metrics, routing
from stream_ad.service.admin import TopicInfo
from stream_ad.service.checkpoint.formats import Backfill, CheckpointManifest, Committed, PipelineCommit
from stream_ad.service.checkpoint.recovery import resume_point
from stream_ad.service.checkpoint.store import CheckpointStore
from stream_ad.service.concurrency import first_error_group
from stream_ad.service.context import RestartTask, TaskContext
from stream_ad.service.pipeline_task import produce
from stream_ad.service.processor import OutputBatch
from stream_ad.service.records import FetchedBatch, Message, dead_letter, to_batch
from stream_ad.service.transport.kafka import RecordTooLarge

# A message, and which of its events, unless all, go to one partition.
Selection = tuple[Message, Sequence[int] | None]

_IDLE_AFTER = 3  # session time-outs, by when a dead worker's partitions are repartitioned again


class Repartitioner:
    halted = None

    def __init__(
        self,
        context: TaskContext,
        store: CheckpointStore,
        routed: TopicInfo,
        position: int,
        backfill: Backfill,
    ) -> None:
        self.context, self.topic, self.position = context, context.topics.source, position
        self._store, self._routed, self._backfill = store, routed, backfill
        # Windows and silences wait for every source partition, unless it says that it is idle.
        settings = context.executor.settings
        self._marks_idle = settings.window is not None or settings.watches_silence
        # For each routed partition that has not been told so.
        self._last_sent = dict.fromkeys(range(context.topics.routed_partitions), time.monotonic())

    @classmethod
    async def restore(
        cls,
        context: TaskContext,
        store: CheckpointStore,
        routed: TopicInfo,
        committed: Committed,
        manifest: CheckpointManifest | None,
    ) -> "Repartitioner":
        source, routed_from = context.topics.source, manifest.routed_from if manifest else None
        topic_id, first = routed_from or (source.id, None)
        replaced = topic_id != source.id and committed.pipeline is None
        span = await context.admin.offset_range(source.name, context.partition)
        resume = resume_point(committed, first, replaced, source, span)
        resume.report(context)
        if committed.was_reset and routed_from:
            text = f"messages that were routed before are dropped; to score them again, reset {routed.name}"
            context.log(logging.WARNING, text)
        return cls(context, store, routed, resume.offset, manifest.backfill if manifest else Backfill())

    @property
    def to_commit(self) -> PipelineCommit:
        return PipelineCommit(self.position, self._store.head)

    async def process(self, batch: FetchedBatch) -> None:
        context = self.context
        if messages := batch.between(self.position, batch.next_offset):
            targets = await context.executor.run(self._by_target, messages)
            await context.confirm_ownership()
            async with first_error_group() as sending:
                for target, selections in targets.items():
                    sending.create_task(self._send(target, selections))
            self._last_sent |= dict.fromkeys(targets, time.monotonic())
            metrics.ROUTED.labels(context.name).inc(len(messages))
        self.position = max(self.position, batch.next_offset)
        if batch.partition_end is not None:
            lag = max(batch.partition_end - self.position, 0)
            metrics.ROUTING_LAG.labels(context.name, context.partition).set(lag)
            if self._marks_idle and not lag:
                await self._send_idle_markers()

    def _by_target(self, messages: list[Message]) -> dict[int, list[Selection]]:
        partitions = self.context.topics.routed_partitions
        here = self.context.partition % partitions
        if self.context.executor.settings.routing == "never":
            return {here: [(message, None) for message in messages]}
        targets: dict[int, list[Selection]] = defaultdict(list)
        for message, routes in zip(messages, self._routes(messages, partitions), strict=True):
            for target, event_indexes in (routes or {here: None}).items():
                targets[target].append((message, event_indexes))
        return targets

    def _routes(self, messages: Sequence[Message], partitions: int) -> list[Routes]:
        _, pipeline = self.context.executor.models.newest
        partitioner = partial(routing.partition_for_key, partitions=partitions)
        try:
            return self.context.decode_with_retry(
                lambda batch: pipeline.routes(batch, partitioner), to_batch(messages)
            )
        except RestartTask:
            raise
        except Exception:
            # The task that scores the message meets the same error, and can halt on it and skip it.
            return [self._routes([each], partitions)[0] for each in messages] if len(messages) > 1 else [{}]

    async def _send(self, target: int, selections: list[Selection]) -> None:
        context, phase = self.context, self._backfill.phase
        messages = [message for message, _ in selections]
        records = [
            routing.wrap(each, self.topic.id, phase(each.offset), indexes) for each, indexes in selections
        ]
        while records:
            try:
                await context.transport.send(self._routed, target, records, lambda _: True)
                return
            except RecordTooLarge as error:
                detail = f"it is larger than max.message.bytes of {self._routed.name}"
                letter = dead_letter(
                    context.name, self.topic.name, messages[error.index], "too_large", detail
                )
                await produce(context, OutputBatch(dead_letters=[letter], causes=["too_large"], messages=1))
                messages, records = messages[error.index + 1 :], records[error.index + 1 :]

    async def _send_idle_markers(self) -> None:
        context = self.context
        since = time.monotonic() - _IDLE_AFTER * context.kafka.session_timeout
        for target in [target for target, sent in self._last_sent.items() if sent < since]:
            await context.confirm_ownership()
            await context.transport.send(self._routed, target, [routing.idle_marker(context.partition)])
            del self._last_sent[target]
