"""A pipeline's Faust agent, and its task on each partition: score, produce, checkpoint, in that order."""

import asyncio
import logging
import math
import time
from functools import partial
from typing import Any, Protocol

import faust
import msgspec
from aiokafka import TopicPartition
from msgspec.structs import replace

from stream_ad.engine.merge_order import FIRST_KEY
from stream_ad.errors import CorruptState
from stream_ad.feedback.live import Feedback
from stream_ad.service import metrics
from stream_ad.service.checkpoint.formats import (
    BudgetSplit,
    CheckpointManifest,
    FeedbackChange,
    IdleTime,
    JournalEntry,
    MemoryLimit,
    ModelSwitch,
    PipelineCommit,
    SkipCause,
    SkippedOffset,
    Watermark,
)
from stream_ad.service.checkpoint.recovery import RestoredTask
from stream_ad.service.checkpoint.store import CheckpointStore, SnapshotError, Snapshotter
from stream_ad.service.concurrency import first_error_group
from stream_ad.service.context import RestartTask, TaskContext
from stream_ad.service.idleness import IdleClock
from stream_ad.service.isolation import FaultIsolator
from stream_ad.service.merge import MergingReader
from stream_ad.service.model_versions import without_old_switches
from stream_ad.service.processor import OutputBatch, Processor
from stream_ad.service.records import FetchedBatch, Message, ProducerRecord, as_pointer
from stream_ad.service.routing import PartitionerCheck

BATCHES_AT_ONCE = 8  # in one agent; all but one of them wait for the broker
_LONGEST_COPIED_KEY, _SMALL = 16 * 2**10, 8 * 2**10
_MEMORY_STEP = 1.05  # a share that has changed by less is not worth a manifest
_DETAILS = "values", "expected", "reasons", "keys", "sessions"


class BatchTask(Protocol):
    """A `PipelineTask`, or the `Repartitioner` that feeds one."""

    async def process(self, batch: FetchedBatch) -> None: ...


class PipelineAgent:
    """The Faust agent of one pipeline. Each event of its stream is a batch from one partition."""

    def __init__(self, app: faust.App, name: str) -> None:
        self.tasks: dict[TopicPartition, BatchTask] = {}
        self._queued: dict[FetchedBatch, asyncio.Future[asyncio.Task[None]]] = {}
        self._channel: Any = app.channel()
        app.agent(self._channel, name=name, concurrency=BATCHES_AT_ONCE)(self.consume)

    async def consume(self, stream: faust.StreamT[FetchedBatch]) -> None:
        async for batch in stream:
            started = self._queued.pop(batch, None)
            if started and not started.cancelled():
                # An error or a cancellation goes to `submit`. Here it would make Faust restart the agent,
                # which skips the batch.
                processing = asyncio.create_task(self.tasks[batch.topic_partition].process(batch))
                started.set_result(processing)
                await asyncio.wait([processing])

    async def submit(self, batch: FetchedBatch) -> None:
        """Puts a batch on the stream, and waits until it is processed. Cancelling this withdraws it."""
        started = self._queued[batch] = asyncio.get_running_loop().create_future()
        try:
            # Not `send`, whose events Faust drops in silence when the group's generation has changed.
            await self._channel.put(batch)
            await (await started)
        finally:
            if not self._queued.pop(batch, None) and not started.cancelled():
                started.result().cancel()


class PipelineTask:
    """One pipeline on one partition."""

    is_paced = False

    def __init__(self, context: TaskContext, store: CheckpointStore, restored: RestoredTask) -> None:
        self.context, self.store = context, store
        self.topic = restored.topic
        self.position = restored.replay_offset  # the next offset that the state takes in
        self.isolator = FaultIsolator(
            context, store, self.topic, restored.inherited, restored.takeover_offset
        )
        self._manifest = restored.manifest
        self._merging = None
        if self._manifest.routed_from:
            saved = self._manifest.snapshots[0].merge if self._manifest.snapshots else None
            self._merging = MergingReader(context, saved, self.position)
        self._processor = restored.processor  # None once an error has spoilt the state
        self._produced = restored.commit  # ahead of `position` while replaying
        self._takeover_offset = restored.takeover_offset
        self._pending_entries = list(restored.manifest.journal)
        self._snapshotter = Snapshotter(context, store, restored.snapshot)
        self._partitioner_check = PartitionerCheck(context.partition, self.topic.partitions)
        self._idle_clock = IdleClock(context.executor.event_times, context.partition)
        self._keys: int | None = None
        self._key_bytes, self._measured_work = 0, 0.0
        if restored.error:
            self._halt_on_state(restored.error)

    @property
    def halted(self) -> str | None:
        return self.isolator.halted

    @property
    def to_commit(self) -> PipelineCommit:
        # The offset does not show a history that is yet to be read, and that other sources have to wait for.
        may_route_history = self._is_replaying and self._is_new() and self._may_route()
        watermark = Watermark(FIRST_KEY, True) if may_route_history else None
        commit = replace(self._produced, manifest=self.store.head, watermark=watermark, keys=self._keys)
        return self.isolator.annotate(commit)

    async def start(self) -> None:
        """Makes the manifest durable, before any output that depends on it."""
        self.measure_state()
        if self.context.executor.shares_memory and not self._manifest.entries(MemoryLimit):
            self._expect(first := MemoryLimit(0, self.context.memory.share_of(self.context.holder)))
            self._manifest = self._manifest.with_entry(first)
        await self._commit_manifest(self._manifest)

    async def fetch(self, partition: TopicPartition, seconds: float) -> FetchedBatch:
        if self._merging:
            return await self._merging.fetch(self.position, seconds)
        return await self.context.transport.fetch(partition, self.position, seconds)

    async def process(self, batch: FetchedBatch) -> None:
        """Takes one step through the batch: all of it, unless scoring is slow or something changes."""
        if processor := self._processor:
            await self._journal_new_model()
            await self._journal_new_feedback(processor)
            await self._apply_journal(processor)
        if (processor := self._processor) and self.context.executor.shares_memory:
            await self._journal_new_memory(processor, is_idle=not batch.messages)
            await self._apply_journal(processor)
        if processor := self._processor:  # a model switch takes a checkpoint, which can fail
            if self._must_route():
                await self._start_routing(processor)
            elif self.position < batch.next_offset:
                await self._step(processor, batch)
                if self._processor and (reached := processor.state.time):
                    self._idle_clock.heard(reached)
            elif self._has_caught_up(batch):
                await self._journal_idle_time(processor)
        elif self.halted and (offset := await self.isolator.requested_skip()) is not None:
            await self._journal_skip(offset, "skipped")
            raise RestartTask
        self._update_gauges(batch)
        if self._processor and self._snapshotter.due():
            await self.checkpoint()

    async def checkpoint(self) -> None:
        """Runs between steps, so every output before `position` is flushed: `produce` has waited for it."""
        if self._processor and self._snapshotter.dirty:
            try:
                merge = self._merging.state_for(self.position) if self._merging else None
                snapshot = await self._snapshotter.take(self._processor, self.position, merge)
            except SnapshotError as error:
                self._halt_on_state(error)
            else:
                await self._commit_manifest(self._manifest.with_snapshot(snapshot))

    async def last_checkpoint(self) -> None:
        if self._processor and self.context.snapshot_turns.has_time_for(self._processor.state.state_bytes):
            await self.checkpoint()

    async def _commit_manifest(self, manifest: CheckpointManifest) -> None:
        """The commit makes it the one that the next owner loads. Only then may older records go."""
        self._manifest = manifest
        await self.store.write_manifest(manifest)
        await self.context.commit()
        await self.store.delete_superseded()

    async def _step(self, processor: Processor, batch: FetchedBatch) -> None:
        """Takes in messages up to the next offset at which something changes."""
        skips = {entry.offset: entry.cause for entry in self._manifest.entries(SkippedOffset)}
        boundaries = [self._produced.offset, self._takeover_offset, batch.next_offset]
        boundaries += [entry.offset for entry in self._pending_entries] + [offset + 1 for offset in skips]
        stop = min(offset for offset in boundaries if offset > self.position)
        waiting = batch.between(self.position, stop)
        messages = self.isolator.next_step(waiting[: self.context.executor.step_size], self._is_replaying)
        if len(messages) < len(waiting):
            stop = waiting[len(messages)].offset
        if not messages:
            self._advance(processor, stop)
        elif cause := skips.get(messages[0].offset):
            await self._skip(processor, messages[0], cause)
        elif self.isolator.is_fatal(messages[0]):
            self._advance(processor, messages[0].offset)
            await self._give_up("fatal", None)
        else:
            await self._score(processor, messages, stop)

    async def _score(self, processor: Processor, messages: list[Message], stop: int) -> None:
        context, replaying = self.context, self._is_replaying
        check_keys = (
            (not replaying or self._is_new()) and self._may_route() and processor.state.partitions > 1
        )
        if check_keys and self._partitioner_check.looks_mixed(messages):
            context.executor.routing = True
        if sampler := context.sampler:  # Prometheus has had what is replayed
            observer = sampler.observer(processor.pipeline, context.partition)
            processor.state.observers = [] if replaying else [observer]
        work = partial(context.executor.timed, processor.process, messages, check_keys)
        if (result := await self.isolator.attempt(messages, work, replaying)) is None:
            return
        output, seconds = result
        self._snapshotter.add_work(seconds)
        context.executor.adapt_step_size(len(messages), seconds)
        if replaying:
            metrics.REPLAYED.labels(context.name).inc(output.messages)
        else:
            metrics.BATCH_SECONDS.labels(context.name).observe(seconds)
            metrics.BATCH_MESSAGES.labels(context.name).observe(len(messages))
            await produce(context, output, messages[0].timestamp)
        self._advance(processor, stop if output.stopped_at is None else output.stopped_at)
        if output.error:
            await self._handle_error(output.error, [it for it in messages if it.offset >= self.position])
        elif output.stopped_at is not None:
            await self._start_routing(processor)

    def _has_caught_up(self, batch: FetchedBatch) -> bool:
        if self._merging and self._merging.is_holding:
            return False
        return self.position >= max(self._takeover_offset, self._produced.offset, batch.partition_end or 0)

    @property
    def _is_replaying(self) -> bool:
        return self.position < self._produced.offset

    def _advance(self, processor: Processor, offset: int) -> None:
        self.position = offset
        self.isolator.reached(offset)
        if offset == self._produced.offset and self._produced.messages not in (None, processor.messages):
            text = f"compaction of {self.topic.name} has removed messages since the last snapshot"
            self.context.report_disruption("history_changed", f"{text}; the models lack them")
        if offset >= self._produced.offset:
            self._produced = PipelineCommit(offset, messages=processor.messages)

    async def _apply_journal(self, processor: Processor) -> None:
        """Applying an entry twice is harmless, and the last of a kind outweighs the earlier ones."""
        due = [entry for entry in self._pending_entries if entry.offset <= self.position]
        del self._pending_entries[: len(due)]
        for entry in due:
            if isinstance(entry, IdleTime) and entry.offset == self.position:
                await self._pass_time(processor, entry)
            elif isinstance(entry, FeedbackChange) and entry.revision > processor.state.feedback_revision:
                await self._use_feedback(processor, entry)
            elif isinstance(entry, MemoryLimit) and self.context.executor.shares_memory:
                await self._limit_memory(processor, entry)
        for entry in {type(entry): entry for entry in due}.values():
            if isinstance(entry, ModelSwitch):
                await self._switch_model(processor, entry)
            elif isinstance(entry, BudgetSplit) and processor.state.partitions != entry.partitions:
                processor.state.share_budget(entry.partitions)
        if due:
            self.measure_state()

    async def _limit_memory(self, processor: Processor, limit: MemoryLimit) -> None:
        processor.state.memory = limit.bytes
        if limit.offset == self.position and processor.state.key_bytes > limit.bytes:
            output, seconds = await self.context.executor.timed(processor.shed_keys, limit.offset)
            self._snapshotter.add_work(seconds)
            await produce(self.context, output)  # also in a replay, where the limit may be new

    async def _journal_new_memory(self, processor: Processor, is_idle: bool) -> None:
        """Evictions change scores, so a change waits until no output is repeated, unless memory is short."""
        context, state = self.context, processor.state
        share = context.memory.share_of(context.holder)
        if min(self._key_bytes, state.memory) > _MEMORY_STEP * share:
            limit = MemoryLimit(self.position, share)
            if self.position < self._first_unsent:
                text = f"the state is too large for `memory`, so keys are evicted at offset {self.position}"
                context.report_disruption("history_changed", f"{text}; a repeated score may differ")
        elif is_idle or MemoryLimit in map(type, self._pending_entries):
            return
        elif not 1 / _MEMORY_STEP < share / state.memory < _MEMORY_STEP:
            limit = MemoryLimit(self._first_unsent, share)
        else:
            return
        await self._commit_manifest(self._manifest.with_memory_limit(limit))
        self._pending_entries = [it for it in self._pending_entries if not isinstance(it, MemoryLimit)]
        self._expect(limit)

    async def _journal_idle_time(self, processor: Processor) -> None:
        if (now := self._idle_clock.now()) > 0 and (due := processor.state.next_silence()) and due <= now:
            await self._commit_manifest(self._manifest.with_entry(entry := IdleTime(self.position, due)))
            await self._pass_time(processor, entry)

    async def _pass_time(self, processor: Processor, entry: IdleTime) -> None:
        output, seconds = await self.context.executor.timed(processor.pass_time, entry)
        self._snapshotter.add_work(seconds)
        if not self._is_replaying:
            await produce(self.context, output)

    @property
    def _first_unsent(self) -> int:
        """Nothing may change before this offset, since a repeat must equal the first answer."""
        return max(self.position, self._produced.offset, self._takeover_offset)

    def _expect(self, entry: JournalEntry) -> None:
        self._pending_entries = sorted([*self._pending_entries, entry], key=lambda each: each.offset)

    async def _journal_new_feedback(self, processor: Processor) -> None:
        table = self.context.feedback.table
        wanted = table.of(self.context.name, time.time()) if table else None
        if wanted in (None, processor.state.feedback) or FeedbackChange in map(type, self._pending_entries):
            return
        revisions = [it.revision for it in self._manifest.entries(FeedbackChange)]
        revision = max([processor.state.feedback_revision, *revisions]) + 1
        chunks = await self.store.write_part(msgspec.json.encode(wanted))
        change = FeedbackChange(self._first_unsent, revision, tuple(chunks))
        await self._commit_manifest(self._manifest.with_entry(change))
        self._expect(change)

    async def _use_feedback(self, processor: Processor, change: FeedbackChange) -> None:
        context = self.context
        try:
            feedback = msgspec.json.decode(await self.store.read_part(change.chunks), type=Feedback)
        except CorruptState:
            text = f"the feedback from offset {change.offset} on is damaged; the latest will take its place"
            context.report_disruption("corrupt_snapshot", text)
            return
        output, seconds = await context.executor.timed(processor.use_feedback, change, feedback)
        self._snapshotter.add_work(seconds)
        metrics.FEEDBACK_CHANGES.labels(context.name).inc()
        if not self._is_replaying:
            await produce(context, output)

    async def _journal_new_model(self) -> None:
        if switch := self.context.executor.models.next_switch(self._manifest, self._first_unsent):
            await self._commit_manifest(without_old_switches(self._manifest).with_entry(switch))
            self._expect(switch)
            self.context.log(
                logging.INFO, f"the model {switch.version} scores from offset {switch.offset} on"
            )

    async def _switch_model(self, processor: Processor, switch: ModelSwitch) -> None:
        context, models = self.context, self.context.executor.models
        if (pipeline := await asyncio.to_thread(models.find, switch)) is None:
            newest, pipeline = models.newest
            assert newest is not None
            text = f"the model {switch.version} is gone or no longer fits; {newest.version} takes its place"
            context.report_disruption("model_missing", f"{text} from offset {self.position} on")
            await self._commit_manifest(self._manifest.with_entry(newest.at(self.position)))
        if pipeline is not processor.pipeline:
            processor.state, seconds = await context.executor.timed(pipeline.take_over, processor.state)
            self._snapshotter.add_work(seconds)
            metrics.MODEL_SWITCHES.labels(context.name).inc()
            await self.checkpoint()  # after which the old version may be deleted

    def _may_route(self) -> bool:
        settings = self.context.executor.settings
        return self._manifest.routed_from is None and bool(settings.key) and settings.routing != "never"

    def _is_new(self) -> bool:
        """True if no owner can have sent any output, as when the pipeline was just added to a running app."""
        return self._takeover_offset <= self._manifest.backfill.scores_from

    def _must_route(self) -> bool:
        """Not before the takeover offset: what an earlier owner has scored would be scored twice."""
        direct = self._manifest.routed_from is None and self.context.topics.routed is not None
        wanted = direct and self.context.executor.routing
        return wanted and (self.position >= self._takeover_offset or self._is_new())

    async def _start_routing(self, processor: Processor) -> None:
        """From here on the input is repartitioned, and this state is fed from the routed topic."""
        context, routed = self.context, self.context.topics.routed
        assert routed is not None
        start = await context.admin.start_offset(routed.name, context.partition)
        try:
            snapshot = await self._snapshotter.take(processor, start)
        except SnapshotError as error:
            self._halt_on_state(error)
            return
        self._processor = None
        if self._is_replaying:  # the rest of the history is routed too
            self._produced = PipelineCommit(self.position)
        routed_from, backfill = (self.topic.id, self.position), self._manifest.backfill
        await self._commit_manifest(
            CheckpointManifest(routed.id, snapshots=(snapshot,), routed_from=routed_from, backfill=backfill)
        )
        text = f"from offset {self.position} on, messages pass through {routed.name}"
        context.report_disruption("routing_started", f"{text}, so that each key has one model")
        raise RestartTask

    async def _handle_error(self, error: Exception, messages: list[Message]) -> None:
        """The state is spoilt, so the task restarts: to try fewer messages at a time, or to skip the one."""
        self._processor = None
        if isinstance(error, RestartTask):  # a training or a wait was given up
            raise error
        if self.isolator.is_alone(messages[0]):
            await self._give_up("scoring_error", error)
        else:
            text = (
                f"a fault at offsets {messages[0].offset} to {messages[-1].offset}; looking for its message"
            )
            self.context.log(logging.WARNING, f"{text} ({type(error).__name__})")
            self.isolator.suspect(messages)
        if not self.halted:
            raise RestartTask

    async def _give_up(self, cause: SkipCause, error: Exception | None) -> None:
        """On the message at `position`."""
        if self.isolator.may_skip(self.position):
            await self._journal_skip(self.position, cause, error)
        else:
            self._processor = None
            await self.isolator.halt_at(self.position, error)

    async def _journal_skip(self, offset: int, cause: SkipCause, error: Exception | None = None) -> None:
        await self._commit_manifest(self._manifest.with_entry(SkippedOffset(offset, cause)))
        self.isolator.log_skip(offset, cause, error)

    async def _skip(self, processor: Processor, message: Message, cause: SkipCause) -> None:
        output, seconds = await self.context.executor.timed(processor.skip, [message], cause)
        self._snapshotter.add_work(seconds)
        if not self._is_replaying:
            await produce(self.context, output)
        self._advance(processor, message.offset + 1)

    def _halt_on_state(self, error: Exception) -> None:
        self._processor = None
        self.isolator.halt("halted by a fault in saving or loading its state", "a restart tries again", error)

    def _update_gauges(self, batch: FetchedBatch) -> None:
        labels = self.context.holder
        if batch.partition_end is not None:
            metrics.LAG.labels(*labels).set(max(batch.partition_end - self._produced.offset, 0))
        if self._processor:
            metrics.SNAPSHOT_AGE.labels(*labels).set(self._snapshotter.age)
        if self._snapshotter.all_work > self._measured_work:
            self.measure_state()

    def measure_state(self) -> None:
        """For the gauges and the memory budget."""
        if self._processor is None:
            return
        state, labels, size = self._processor.state, self.context.holder, self._processor.state.state_bytes
        self._keys, self._key_bytes = state.keys or None, state.key_bytes
        self._measured_work = self._snapshotter.all_work
        self.context.memory.report(labels, size, self._key_bytes)
        metrics.KEYS.labels(*labels).set(state.keys)
        metrics.THRESHOLD.labels(*labels).set(-math.log10(state.threshold))
        metrics.OPEN_INCIDENTS.labels(*labels).set(state.open_incidents)
        metrics.STATE_BYTES.labels(*labels).set(size)
        version = state.pipeline.model.name if state.pipeline.model else ""
        metrics.MODEL_VERSION.labels(*labels).set(int("".join(filter(str.isdecimal, version)) or 0))


async def produce(context: TaskContext, output: OutputBatch, sent_at: int | None = None) -> None:
    """Returns once Kafka has acknowledged all of it. `sent_at` is the time stamp of its first message."""
    await context.confirm_ownership()
    transport, topics, partition = context.transport, context.topics, context.partition
    # A copy of a message could hold a value that is never to be quoted.
    letters = (
        list(map(as_pointer, output.dead_letters))
        if context.executor.settings.redact
        else output.dead_letters
    )
    async with first_error_group() as sending:  # together, so that one request can take them all
        for topic, records, shrink in (
            (topics.alerts, output.alert_records(context.console), _shrunk),
            (topics.scores, output.scores, _shrunk),
            (topics.dead_letters, letters, as_pointer),
        ):
            if records:
                sending.create_task(transport.send_or_shrink(topic, partition, records, shrink))
        if output.grouping:
            sending.create_task(transport.send(topics.grouping, 0, output.grouping_records()))

    for notice in output.notices:
        context.log(logging.INFO, notice)
    _count(context.name, output, sent_at)


def _shrunk(record: ProducerRecord) -> ProducerRecord:
    """A score or an alert that its topic has no room for: without a huge key, or else without its details."""
    key, value, headers, timestamp = record
    if len(key or b"") > _LONGEST_COPIED_KEY:
        return None, value, headers, timestamp
    if value is None or len(value) <= _SMALL:  # then the topic is at fault, and may be mended
        return record
    fields = msgspec.json.decode(value)
    emptied = {name: type(it)() for name, it in fields.items() if name in _DETAILS and it}
    return key, msgspec.json.encode(fields | emptied | {"truncated": True}), headers, timestamp


def _count(pipeline: str, output: OutputBatch, sent_at: int | None) -> None:
    metrics.MESSAGES.labels(pipeline).inc(output.messages - output.repeats - output.learned_only)
    metrics.REPLAYED.labels(pipeline).inc(output.learned_only)
    metrics.HISTORY.labels(pipeline).inc(output.scored_only)
    metrics.SCORES.observe(pipeline, output.event_scores)
    metrics.REPEATS.labels(pipeline).inc(output.repeats)
    metrics.count_events(pipeline, output.counts)
    for alert in output.alerts:
        metrics.ALERTS.labels(pipeline, alert.status, alert.severity).inc()
        if alert.cause:
            metrics.RESOLVED.labels(pipeline, alert.cause).inc()
    for cause in output.causes:
        metrics.DEAD_LETTERS.labels(pipeline, cause).inc()
    if sent_at is not None and sent_at > 0:
        metrics.LATENCY_SECONDS.labels(pipeline).observe(max(0, time.time() - sent_at / 1000))
