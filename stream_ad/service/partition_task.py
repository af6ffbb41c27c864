"""A worker's task for one input partition: it fetches batches for the pipelines' agents, and commits."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from aiokafka import TopicPartition
from msgspec.structs import replace

from stream_ad.errors import DeviceError
from stream_ad.feedback.live import FeedbackTable
from stream_ad.service import metrics, pacing
from stream_ad.service.admin import Admin, TopicInfo
from stream_ad.service.checkpoint import recovery
from stream_ad.service.checkpoint.formats import CheckpointManifest, Committed, decode_commit, encode_commit
from stream_ad.service.checkpoint.schedule import SnapshotTurns
from stream_ad.service.checkpoint.store import CheckpointStore
from stream_ad.service.concurrency import first_error_group, run_until
from stream_ad.service.context import RestartTask, TaskContext
from stream_ad.service.executor import PipelineExecutor
from stream_ad.service.follower import TopicFollower
from stream_ad.service.linger import Linger
from stream_ad.service.memory import MemoryBudget
from stream_ad.service.pipeline_task import BATCHES_AT_ONCE, PipelineAgent, PipelineTask
from stream_ad.service.records import FetchedBatch
from stream_ad.service.repartitioner import Repartitioner
from stream_ad.service.series_sampler import SeriesSampler
from stream_ad.service.topics import TopicsByPipeline
from stream_ad.service.transport.fetcher import OffsetOutOfRange
from stream_ad.service.transport.kafka import POLL_SECONDS, Commits, Fenced, Transport
from stream_ad.topology.schema import KafkaSettings

Subtask = PipelineTask | Repartitioner

_COMMIT_SECONDS, _LAST_COMMIT_SECONDS = 0.5, 2
# An idle task still has things to look at. The more there are, the less often each does.
_IDLE_SECONDS_EACH = 0.06
_LONGEST_IDLE_SECONDS = pacing.BACKLOG_SECONDS - 1  # or the next message would pass for a backlog


@dataclass(frozen=True)
class WorkerContext:
    """What all of a worker's partition tasks share."""

    kafka: KafkaSettings
    admin: Admin
    transport: Transport
    executors: Mapping[str, PipelineExecutor]
    agents: Mapping[str, PipelineAgent]
    feedback: TopicFollower[FeedbackTable]
    sampler: SeriesSampler | None
    console: str | None
    memory: MemoryBudget
    snapshot_turns: SnapshotTurns = field(default_factory=SnapshotTurns)
    lingers: Mapping[str, Linger] = field(default_factory=lambda: defaultdict(Linger))  # by input topic
    # By topic. Partitions with a backlog take turns, so that only a few hold unpacked messages.
    backlog_slots: Mapping[str, asyncio.Semaphore] = field(
        default_factory=lambda: defaultdict(lambda: asyncio.Semaphore(BATCHES_AT_ONCE))
    )
    # By pipeline and input.
    source_progress: Mapping[tuple[str, TopicInfo], pacing.SourceProgress] = field(
        default_factory=lambda: defaultdict(pacing.SourceProgress)
    )


class PartitionTask:
    """Covers every pipeline that reads the partition, and the routed partitions of the same number."""

    def __init__(self, worker: WorkerContext, topics: TopicsByPipeline, partition: int) -> None:
        self.topics, self.partition = topics, partition
        self.running = False
        self._worker = worker
        self._subtasks: dict[TopicInfo, list[Subtask]] = {}  # by the topic that they read
        self._generation = -1
        self._committed: Commits = {}
        self._confirmed_at = 0.0
        self._committing = asyncio.Lock()
        self._closing, self._stepped = asyncio.Event(), asyncio.Event()

    @property
    def pipeline_tasks(self) -> list[Subtask]:
        return [task for tasks in self._subtasks.values() for task in tasks]

    @property
    def _scoring_tasks(self) -> list[PipelineTask]:
        return [task for task in self.pipeline_tasks if isinstance(task, PipelineTask)]

    async def run(self, generation: int, closing: asyncio.Event) -> None:
        """Until `closing` is set. If it is run again and nobody else had the partition, its state is kept."""
        self._generation, self._confirmed_at, self._closing = generation, 0.0, closing
        try:
            while not closing.is_set():
                await run_until(closing, self._restore())
                if self._subtasks and not closing.is_set():
                    await self._process()
        except BaseException as error:
            self._drop_state()
            if not isinstance(error, Fenced):
                raise
        finally:
            for name in self.topics:
                metrics.forget_partition(name, self.partition)

    async def _process(self) -> None:
        """Until the task is closed or has to restart. Ends with a checkpoint of each pipeline."""
        restarting = asyncio.Event()
        self.running = True
        self._set_closed(False)
        for task in self._scoring_tasks:
            task.measure_state()
        try:
            async with first_error_group() as group:
                background = [group.create_task(task.store.delete_orphans()) for task in self._scoring_tasks]
                background.append(group.create_task(self._commit_periodically()))
                background += [group.create_task(self._interrupt(it)) for it in (self._closing, restarting)]
                await asyncio.gather(
                    *(group.create_task(self._poll(each, restarting)) for each in self._subtasks)
                )
                for each in background:
                    each.cancel()
        except DeviceError:  # the worker ends, and the next owner must not suspect a message of that
            self._set_closed(True)
            with suppress(Fenced, TimeoutError):
                await asyncio.wait_for(self._commit(), _LAST_COMMIT_SECONDS)
            raise
        finally:
            self.running = False
        self._set_closed(True)
        await self._commit()
        for task in self._scoring_tasks:
            await task.last_checkpoint()
        if restarting.is_set():
            self._drop_state()

    async def _interrupt(self, when: asyncio.Event) -> None:
        await when.wait()
        for topic in self._subtasks:
            self._worker.transport.stop_fetching(TopicPartition(topic.name, self.partition))

    def _set_closed(self, is_closed: bool) -> None:
        for task in self.pipeline_tasks:
            task.isolator.is_closed = is_closed

    async def _poll(self, topic: TopicInfo, restarting: asyncio.Event) -> None:
        """Fetches the next batch only when every agent is through with the last. So lag takes no memory."""
        partition = TopicPartition(topic.name, self.partition)
        agents = {self._worker.agents[task.context.name]: task for task in self._subtasks[topic]}

        async def submit(agent: PipelineAgent, batch: FetchedBatch) -> None:
            try:
                await agent.submit(batch)
            except RestartTask:
                restarting.set()
            self._stepped.set()

        for agent, task in agents.items():
            agent.tasks[partition] = task
        batch = nothing = FetchedBatch(partition, [], 0)
        backlog, wait = False, POLL_SECONDS
        try:
            while not self._closing.is_set() and not restarting.is_set():
                halted = [task for task in agents.values() if task.halted]
                async with self._worker.backlog_slots[topic.name] if backlog else nullcontext():
                    batch = await self._next_batch(topic, batch, _aligned(wait))
                    if self._closing.is_set():
                        break
                    async with first_error_group() as group:
                        for agent in agents:
                            group.create_task(submit(agent, batch))
                slowest, backlog, is_live = self._slowest(topic), batch.has_backlog, bool(batch.messages)
                wait = POLL_SECONDS if is_live else self._longer(wait)
                # What a slow pipeline has left goes back on the stream, behind the other partitions' batches.
                # One that goes on after a halt needs earlier messages.
                has_resumed = not all(task.halted for task in halted)
                batch = batch.remainder(slowest.position) if slowest and not has_resumed else nothing
                if slowest and slowest.is_paced:
                    await asyncio.sleep(pacing.POLL_SECONDS)  # here, where it keeps no agent waiting
                elif is_live and not (backlog or batch.messages):
                    await self._linger()
        except OffsetOutOfRange:
            restarting.set()
        finally:
            self._worker.transport.stop_fetching(partition)
            for agent in agents:
                del agent.tasks[partition]

    def _longer(self, wait: float) -> float:
        partitions = sum(it.partitions for it in self._worker.executors.values())
        return max(min(2 * wait, _IDLE_SECONDS_EACH * partitions, _LONGEST_IDLE_SECONDS), POLL_SECONDS)

    async def _linger(self) -> None:
        executors = [self._worker.executors[name] for name in self.topics]
        partitions = max(executors[0].partitions, 1) * len(self._subtasks)
        await self._worker.lingers[executors[0].settings.topic].wait(executors, partitions)

    async def _next_batch(self, topic: TopicInfo, remainder: FetchedBatch, wait: float) -> FetchedBatch:
        partition = remainder.topic_partition
        if (slowest := self._slowest(topic)) is None:  # halted tasks still report lag and look for a skip
            await asyncio.sleep(2 * POLL_SECONDS)
            return FetchedBatch(partition, [], 0, await self._worker.admin.end_offset(*partition))
        return remainder if slowest.position < remainder.next_offset else await slowest.fetch(partition, wait)

    def _slowest(self, topic: TopicInfo) -> Subtask | None:
        running = (task for task in self._subtasks[topic] if not task.halted)
        return min(running, key=lambda task: task.position, default=None)

    async def _commit(self) -> None:
        """One commit for all the pipelines. Each one's offset and manifest are in its metadata."""
        async with self._committing:
            commits, began = self._to_commit(), time.monotonic()
            await self._worker.transport.commit(commits, self._generation)
            self._committed, self._confirmed_at = commits, began

    def _to_commit(self) -> Commits:
        return {
            TopicPartition(topic.name, self.partition): encode_commit(
                {task.context.name: task.to_commit for task in tasks}, topic.id, self._generation
            )
            for topic, tasks in self._subtasks.items()
        }

    async def _commit_periodically(self) -> None:
        while True:
            self._stepped.clear()
            if self._to_commit() != self._committed:
                await self._commit()
            await asyncio.sleep(_COMMIT_SECONDS)
            await self._stepped.wait()

    async def _confirm_ownership(self) -> None:
        """A commit counts as a heartbeat, so for a while after one the partition has no other owner."""
        if time.monotonic() - self._confirmed_at > self._worker.kafka.session_timeout / 2:
            await self._commit()

    async def _restore(self) -> None:
        topics = {each.source for each in self.topics.values()} | {
            each.routed
            for each in self.topics.values()
            if each.routed and self.partition < each.routed_partitions
        }
        commits = await self._worker.transport.committed(
            TopicPartition(each.name, self.partition) for each in topics
        )
        if self._subtasks and self._committed.items() <= commits.items():
            return
        self._drop_state()
        try:
            subtasks = [task for name in self.topics for task in await self._restore_pipeline(name, commits)]
            for subtask in subtasks:
                self._subtasks.setdefault(subtask.topic, []).append(subtask)
            for task in self._scoring_tasks:
                await task.start()
        except BaseException as error:
            self._drop_state()
            if not isinstance(error, RestartTask):
                raise

    async def _restore_pipeline(self, name: str, commits: Commits) -> list[Subtask]:
        """Its task, which a routed pipeline has on the routed topic, behind a repartitioner on the input."""
        worker, topics, partition = self._worker, self.topics[name], self.partition
        context = TaskContext(
            worker.executors[name],
            topics,
            partition,
            worker.kafka,
            worker.admin,
            worker.transport,
            self._commit,
            self._confirm_ownership,
            lambda: self._closing,
            worker.feedback,
            worker.sampler,
            worker.console,
            worker.memory,
            worker.snapshot_turns,
        )
        source, routed = topics.source, topics.routed
        store = CheckpointStore(worker.admin, worker.transport, topics.state, partition)
        on_source, progress = (
            _committed(name, commits, source, partition),
            worker.source_progress[name, source],
        )
        if routed and partition >= topics.routed_partitions:
            return [await Repartitioner.restore(context, store, routed, progress, on_source, None)]

        on_routed = _committed(name, commits, routed, partition) if routed else Committed()
        commit = on_source.pipeline or on_routed.pipeline
        manifest, damaged = await store.load_manifest(commit.manifest if commit else None)
        manifest = manifest and manifest.with_topic_ids(source.id, (routed or source).id)
        if damaged:
            context.report_disruption("corrupt_snapshot", "the newest list of snapshots is damaged or gone")
        if manifest is None and routed and on_routed.pipeline:
            manifest = CheckpointManifest(routed.id, routed_from=(source.id, on_source.group_offset or 0))
        saved = manifest is not None
        if manifest is None and commit is None:
            manifest, on_source = await recovery.plan_backfill(
                context, on_source, await self._first_start(context)
            )
        manifest = recovery.with_valid_backfill(
            manifest or CheckpointManifest(source.id), source.id, on_source
        )

        subtasks: list[Subtask] = []
        if manifest.routed_from and routed:
            repartitioner = await Repartitioner.restore(context, store, routed, progress, on_source, manifest)
            if manifest.routed_from[0] != source.id:
                manifest = replace(manifest, routed_from=(source.id, repartitioner.position))
            subtasks.append(repartitioner)
            restored = await recovery.restore_task(context, store, manifest, routed, on_routed, saved)
        else:
            manifest = replace(manifest, routed_from=None)
            restored = await recovery.restore_task(context, store, manifest, source, on_source, saved)
        return [*subtasks, PipelineTask(context, store, restored)]

    async def _first_start(self, context: TaskContext) -> int:
        """As partition 0 has it, so that what comes to a partition added later does not pass for history."""
        source = context.topics.source
        commits = await context.transport.committed([TopicPartition(source.name, 0)])
        if commit := _committed(context.name, commits, source, 0).pipeline:
            store = CheckpointStore(context.admin, context.transport, context.topics.state, 0)
            manifest, _ = await store.load_manifest(commit.manifest)
            if manifest:
                return manifest.backfill.started
        return context.executor.started

    def _drop_state(self) -> None:
        self._subtasks = {}


def _aligned(wait: float) -> float:
    """Idle tasks that wake together cost far less than one by one."""
    return wait if wait <= POLL_SECONDS else wait - time.monotonic() % wait


def _committed(pipeline: str, commits: Commits, topic: TopicInfo, partition: int) -> Committed:
    return decode_commit(pipeline, commits.get(TopicPartition(topic.name, partition)), topic.id)
