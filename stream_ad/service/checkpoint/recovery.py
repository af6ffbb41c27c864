"""Where a task goes on, given what is committed, what is saved and what Kafka still has."""

import logging
import time
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from stream_ad.engine.pipeline import Partition
from stream_ad.errors import CorruptState
from stream_ad.service import metrics
from stream_ad.service.admin import TopicInfo
from stream_ad.service.checkpoint.formats import (
    NO_ID,
    Backfill,
    BudgetSplit,
    CheckpointManifest,
    Committed,
    PipelineCommit,
    SnapshotRef,
)
from stream_ad.service.checkpoint.store import CheckpointStore, SnapshotError, restore_snapshot
from stream_ad.service.context import TaskContext
from stream_ad.service.processor import Processor

# With no snapshot to go by, a model learns from this many earlier offsets before it gives output.
REBUILD_OFFSETS = 1_000_000


@dataclass(frozen=True)
class RestoredTask:
    topic: TopicInfo  # the input, or the routed topic
    manifest: CheckpointManifest
    replay_offset: int
    commit: PipelineCommit  # where output begins
    takeover_offset: int  # no earlier owner has sent output for anything from here on
    inherited: PipelineCommit | None  # the last owner's commit
    processor: Processor | None = None
    snapshot: SnapshotRef | None = None  # that the state equals
    error: Exception | None = None  # why there is no processor


@dataclass
class ResumePoint:
    """The first offset that is owed an output."""

    offset: int
    replaced: bool = False  # earlier offsets belong to another topic
    jumped: bool = False  # an operator moved it forwards, perhaps to get past a harmful message
    expired: int = 0
    disruptions: list[tuple[str, str]] = field(default_factory=list)  # a kind, and what to say

    def report(self, context: TaskContext) -> None:
        metrics.EXPIRED.labels(context.name).inc(self.expired)
        for disruption in self.disruptions:
            context.report_disruption(*disruption)


async def restore_task(
    context: TaskContext,
    store: CheckpointStore,
    manifest: CheckpointManifest,
    topic: TopicInfo,
    committed: Committed,
    saved: bool,
) -> RestoredTask:
    """Loads the best snapshot, and reports what is not as it was left.

    The manifest was either `saved` by an earlier owner, or has just been made.
    """
    began, commit = time.monotonic(), committed.pipeline
    span = await context.offset_range(topic)
    saved_offset = manifest.replay_offset if saved else None
    resume = resume_point(committed, saved_offset, manifest.topic_id != topic.id, topic, span)
    resume.report(context)
    takeover = span.stop if commit else resume.offset
    try:
        snapshot, state, resets = await _load_snapshot(context, store, manifest, resume)
    except SnapshotError as error:
        begins = commit or PipelineCommit(resume.offset)
        return RestoredTask(topic, manifest, resume.offset, begins, takeover, commit, error=error)

    wanted = snapshot.offset if snapshot else manifest.first_offset
    manifest = rebased(manifest, snapshot, resume, topic, span)
    start = manifest.replay_offset
    assert start is not None
    exact = start == wanted and not resume.replaced
    if snapshot and not exact and not (resume.replaced or resume.jumped or resume.expired):
        text = f"Kafka has deleted offsets {wanted} to {start - 1}, which came after the last snapshot"
        context.report_disruption("history_changed", f"{text}; they were scored, but the models lack them")
    elif snapshot and exact and snapshot.merge and snapshot.merge.held and manifest.snapshots[0] != snapshot:
        text = f"Kafka has deleted messages of {topic.name} that were held back for a backlog"
        context.report_disruption(
            "history_changed", f"{text}; the models lack them, and some may have no score"
        )
    elif not snapshot and not exact and (saved or (commit and commit.manifest)):
        text = f"no snapshot fits; the models start anew at offset {start}"
        context.report_disruption("history_changed", text)

    routed = manifest.routed_from is not None
    partitions = context.topics.routed_partitions if routed else topic.partitions
    if (splits := manifest.entries(BudgetSplit)) and splits[-1].partitions != partitions:
        text = f"from offset {takeover} on, {partitions} partitions share the false-alarm budget"
        context.report_disruption("partitions_added", f"{text}; keys that move start as young keys")
    manifest = context.executor.models.with_first_switch(with_budget_split(manifest, partitions, takeover))

    if state is None:
        state = await _new_state(context, manifest, start, saved)
    processor = Processor(
        context,
        state,
        manifest.backfill,
        messages=snapshot.messages if snapshot else 0,
        source_offsets=dict(snapshot.source_offsets if snapshot else ()) if routed else None,
    )

    metrics.RESTORE_SECONDS.labels(context.name).observe(time.monotonic() - began)
    replay = f", after replaying from {start}" if start < resume.offset else ""
    basis = "a snapshot" if snapshot else "new models"
    context.log(logging.INFO, f"scoring {topic.name} from offset {resume.offset} with {basis}{replay}")
    messages = commit.messages if exact and commit and commit.offset == resume.offset else None
    begins, base = PipelineCommit(resume.offset, messages=messages), None if resets else snapshot
    return RestoredTask(topic, manifest, start, begins, takeover, commit, processor, base)


async def _load_snapshot(
    context: TaskContext, store: CheckpointStore, manifest: CheckpointManifest, resume: ResumePoint
) -> tuple[SnapshotRef | None, Partition | None, list[str]]:
    # A state that has seen a message would find it ordinary, so one ahead of the output is of no use.
    for snapshot in (each for each in manifest.snapshots if resume.replaced or each.offset <= resume.offset):
        pipeline = await context.executor.models.at_offset(manifest, snapshot.offset)
        try:
            async with context.memory.restoring:
                state, resets = await restore_snapshot(context.executor, pipeline, store, snapshot)
        except CorruptState as damage:
            text = f"the snapshot at offset {snapshot.offset} is damaged ({damage})"
            context.report_disruption(
                "corrupt_snapshot", f"{text}; rebuilding the state from an earlier point"
            )
        else:
            for reset in resets:
                context.report_disruption("topology_changed", reset)
            return snapshot, state, resets
    return None, None, []


async def _new_state(
    context: TaskContext, manifest: CheckpointManifest, offset: int, saved: bool
) -> Partition:
    executor = context.executor
    pipeline = await executor.models.at_offset(manifest, offset)
    splits = [each for each in manifest.entries(BudgetSplit) if each.offset <= offset]
    ran_before = saved or manifest.backfill.started != executor.started
    state = await executor.run(partial(pipeline.start, splits[-1].partitions, ran_before=ran_before))
    if pipeline.settings.learn is False and not (pipeline.model and pipeline.model.reference):
        text = "this partition has learned nothing, so it finds nothing until `learn: false` is taken out"
        context.log(logging.WARNING, text)
    return state


def resume_point(
    committed: Committed, saved: int | None, replaced: bool, topic: TopicInfo, span: range
) -> ResumePoint:
    """`saved` is the offset to fall back on when nothing is committed; `span` is what the partition holds."""
    choices = [
        committed.pipeline.offset if committed.pipeline else None,
        committed.group_offset if committed.was_reset else None,
        None if replaced else saved,
        committed.group_offset,
        span.start,
    ]
    result = ResumePoint(next(offset for offset in choices if offset is not None), replaced)

    if result.offset > span.stop and topic.id == NO_ID:
        result = ResumePoint(span.start, replaced=True)
    if result.replaced:
        text = f"{topic.name} is not the topic that was read before; reading from offset {result.offset}"
        result.disruptions.append(("topic_replaced", f"{text}, and keeping what was learned"))
    elif saved is not None and committed.was_reset:
        result.jumped = result.offset > saved
        result.disruptions.append(("offsets_reset", f"the group's offset was reset to {result.offset}"))
    elif saved is not None and committed.pipeline is None and saved > span.start:
        text = f"no offset is committed; carrying on from offset {saved}"
        result.disruptions.append(("offsets_reset", text))

    if result.offset > span.stop:
        text = f"{topic.name} now ends before offset {result.offset}; carrying on from {span.stop}"
        result.disruptions.append(("history_changed", text))
        result.offset = span.stop
    elif result.offset < span.start:
        text = f"Kafka deleted offsets {result.offset} to {span.start - 1} of {topic.name} unread"
        result.disruptions.append(("input_expired", text))
        result.expired, result.offset = span.start - result.offset, span.start
    return result


def rebased(
    manifest: CheckpointManifest,
    snapshot: SnapshotRef | None,
    resume: ResumePoint,
    topic: TopicInfo,
    span: range,
) -> CheckpointManifest:
    """The manifest to go on with, whose `replay_offset` Kafka still has."""
    if resume.replaced:
        manifest = replace(manifest, topic_id=topic.id, first_offset=None, journal=())
        if manifest.routed_from is None:  # without topic ids, nothing else shows that the history is gone
            manifest = replace(manifest, backfill=Backfill(topic.id, manifest.backfill.started))
    if snapshot is None:
        earliest = resume.offset if resume.jumped else max(span.start, resume.offset - REBUILD_OFFSETS)
        first = manifest.first_offset
        first = max(first, earliest) if first is not None and first <= resume.offset else earliest
        return replace(manifest, first_offset=first, snapshots=())
    if resume.replaced or resume.jumped:
        moved = replace(snapshot, offset=resume.offset, merge=None)
        return replace(manifest, first_offset=None, snapshots=(moved,))
    if (kept := _within(snapshot, span)) != snapshot:
        return replace(manifest, first_offset=None, snapshots=(kept,))
    return replace(manifest, snapshots=manifest.snapshots[manifest.snapshots.index(snapshot) :])


def _within(snapshot: SnapshotRef, span: range) -> SnapshotRef:
    """Without what it refers to that Kafka no longer has."""
    merge = snapshot.merge
    if merge and span.start <= merge.read_to <= span.stop:
        held = ((source, max(first, span.start), last) for source, first, last in merge.held)
        merge = replace(merge, held=tuple(each for each in held if each[1] <= each[2]))
    else:
        merge = None
    return replace(snapshot, offset=max(snapshot.offset, span.start), merge=merge)


def with_budget_split(
    manifest: CheckpointManifest, partitions: int, takeover_offset: int
) -> CheckpointManifest:
    """An earlier owner may have sent output up to `takeover_offset`, and a repeat must not differ from it."""
    splits = manifest.entries(BudgetSplit)
    if not splits:
        return manifest.with_entry(BudgetSplit(0, partitions))
    if splits[-1].partitions == partitions:
        return manifest
    return manifest.with_entry(BudgetSplit(max(takeover_offset, splits[-1].offset), partitions))


async def plan_backfill(
    context: TaskContext, committed: Committed, started: int
) -> tuple[CheckpointManifest, Committed]:
    """For a partition that the pipeline has never read. `started` is when the pipeline first ran anywhere.

    Where the history begins and ends depends on the clock, so the manifest keeps it.
    """
    source, settings = context.topics.source, context.executor.settings.warm_up
    span = await context.offset_range(source)

    async def offset_before_start(seconds: float) -> int:
        if seconds * 1000 >= started:
            return span.start
        found = await context.admin.offset_for_time(
            source.name, context.partition, started - int(seconds * 1000)
        )
        return span.stop if found is None else min(found, span.stop)

    first = await offset_before_start(settings.history_seconds)
    if settings.messages is not None:
        first = max(first, await offset_before_start(0) - settings.messages)

    if committed.group_offset is None:
        committed = Committed(first)
        if passed := first - span.start:
            metrics.PASSED_OVER.labels(context.name).inc(passed)
            text = f"offsets {span.start} to {first - 1} lie before `warm_up`, and are not read"
            context.log(logging.INFO, text)
    assert committed.group_offset is not None
    scores_from = alerts_from = min(committed.group_offset, span.stop)
    if not committed.was_reset:  # whoever sets an offset by hand wants all that follows it
        alerts_from = max(scores_from, await offset_before_start(settings.alert_seconds))
    if first < alerts_from:
        context.log(logging.INFO, f"warming up on the topic's history; alerts begin at offset {alerts_from}")
    backfill = Backfill(source.id, started, scores_from if first < scores_from else 0, alerts_from)
    return CheckpointManifest(source.id, min(first, scores_from), backfill=backfill), committed


def with_valid_backfill(
    manifest: CheckpointManifest, topic_id: str, committed: Committed
) -> CheckpointManifest:
    """A topic made anew has no history, and offsets that were reset are owed their scores."""
    backfill = manifest.backfill
    if backfill.topic_id != topic_id:
        backfill = Backfill(topic_id, backfill.started)
    elif committed.was_reset:
        backfill = replace(backfill, scores_from=min(backfill.scores_from, committed.group_offset or 0))
    return replace(manifest, backfill=backfill)
