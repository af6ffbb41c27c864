"""A worker: it reaches Kafka, joins the group, runs a task for each partition, and leaves."""

import asyncio
import gc
import logging
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack

from aiokafka import TopicPartition
from pydantic import ByteSize

from stream_ad import kernels
from stream_ad.errors import UserError
from stream_ad.feedback.live import FeedbackTable
from stream_ad.service import metrics
from stream_ad.service.admin import Admin, TopicInfo, connect_admin
from stream_ad.service.alertmanager import Notifier
from stream_ad.service.concurrency import Retrier, first_error_group, run_until
from stream_ad.service.connection import Connection
from stream_ad.service.executor import PipelineExecutor
from stream_ad.service.follower import TopicFollower
from stream_ad.service.incidents import IncidentPublisher, IncidentTopics
from stream_ad.service.memory import MemoryBudget
from stream_ad.service.partition_task import PartitionTask, WorkerContext
from stream_ad.service.pipeline_task import PipelineAgent
from stream_ad.service.precompile import precompile
from stream_ad.service.remote_write import RemoteWriter
from stream_ad.service.topics import TopicManager, TopicsByPipeline
from stream_ad.service.transport.admission import pipelines_of
from stream_ad.service.transport.kafka import Transport
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.topology.schema import Topology

_CLOSE_SECONDS = 20  # Kubernetes allows 30 by default
_TOPIC_POLL_SECONDS = 2
_MODEL_POLL_SECONDS = 1
_COMPILING = "compiling kernels"
_log = logging.getLogger(__name__)


class Worker:
    def __init__(self, topology: Topology, connection: Connection) -> None:
        self.executors = {name: PipelineExecutor(name, each) for name, each in topology.pipelines.items()}
        self._topology, self._connection = topology, connection
        self.stuck_seconds = topology.kafka.stuck_timeout
        self._feedback = TopicFollower(FeedbackTable)
        self._notifier = Notifier(topology, self._muted)
        self._remote_writer = topology.remote_write and RemoteWriter(topology.app, topology.remote_write)
        self._retrier = Retrier(metrics.KAFKA_ERRORS.inc)
        self._managers: list[TaskManager] = []
        self._assignments: asyncio.Queue[tuple[set[TopicPartition], int, asyncio.Event]] = asyncio.Queue()
        self._revoked: asyncio.Event | None = None
        self._stopping = asyncio.Event()
        self._precompiling = False
        self.conflict: str | None = None  # how the topologies in the group differ
        for name in self.executors:
            metrics.start_at_zero(name)
        if any(settings.uses_a_network for settings in topology.pipelines.values()):
            from stream_ad.neural import devices  # torch is slow to import, and may not be installed

            metrics.GPU_MEMORY.set_function(devices.gpu_memory_bytes)
            metrics.GPU_UTILIZATION.set_function(devices.gpu_utilization)

    async def run(self) -> None:
        async with AsyncExitStack() as cleanup:
            if await run_until(self._stopping, self._connect(cleanup)):
                work = [manager.watch_topics() for manager in self._managers]
                work += [self._run_assignments(), self._watch_membership()]
                work += [_watch_models(executor) for executor in self.executors.values()]
                work.append(self._feedback.run(self._admin, self._transport.reader, self._feedback_topic))
                work += [self._remote_writer.run()] if self._remote_writer else []
                console = self._topology.console
                publisher = IncidentPublisher(self._connection, self._transport, self._notifier, console)
                work.append(publisher.run_while_elected(self._incident_topics))
                async with first_error_group() as group:
                    background = list(map(group.create_task, work))
                    await self._stopping.wait()
                    _log.info("stopping")
                    await self._on_revoked()
                    for task in background:
                        task.cancel()

    def stop(self) -> None:
        self._stopping.set()

    async def close(self) -> None:
        """After `run`, where the process goes on."""
        if self._managers:
            await self._transport.app.stop()
        # Faust keeps its app for good, and that refers to this worker.
        self._managers, self.executors = [], {}
        gc.collect()

    def halts(self) -> list[str]:
        halted = [each for task in self._tasks() for each in task.pipeline_tasks if each.halted]
        return [f"{task.context.name}/{task.context.partition}: {task.halted}" for task in halted]

    def readiness_problems(self) -> list[str]:
        """Why this worker is not scoring all that it should."""
        if not self._managers:
            return [_COMPILING if self._precompiling else "waiting for Kafka"]
        found = [f"cannot {purpose}" for purpose in self._retrier.failing]
        found += [f"waiting for the topic {each.source}" for each in self._managers if not each.topics]
        found += [
            f"{each.name}: {each.outage}"
            for each in self.executors.values()
            if each.outage and each.partitions
        ]
        if self._revoked is None or self._revoked.is_set():
            found.append("waiting for partitions")
        elif not all(it.is_running(self._revoked) for it in self._managers):
            found.append("restoring state")
        if kernels.is_compiling():
            found.append(_COMPILING)
        return found + self.halts()

    def _incident_topics(self) -> IncidentTopics | None:
        """If the group has elected this worker, by giving it partition 0 of the first input topic."""
        first = min((it for it in self._managers if it.topics), key=lambda it: it.source, default=None)
        if first is None or 0 not in first.tasks:
            return None
        topics = next(iter(first.tasks[0].topics.values()))
        return IncidentTopics(topics.grouping, topics.incidents)

    def _muted(self) -> tuple[str, ...]:
        return self._feedback.table.muted(time.time()) if self._feedback.table else ()

    def _feedback_topic(self) -> TopicInfo | None:
        return next((it.feedback for each in self._managers for it in (each.topics or {}).values()), None)

    def _tasks(self) -> list[PartitionTask]:
        return [task for manager in self._managers for task in manager.tasks.values()]

    async def _connect(self, cleanup: AsyncExitStack) -> None:
        app, kafka = self._topology.app, self._topology.kafka
        self._admin = admin = await self._wait_for_kafka()
        if kernels.is_cache_empty():
            await self._precompile()
        self._transport = transport = Transport(
            app,
            self._connection,
            kafka,
            self._retrier,
            self._on_assigned,
            self._on_revoked,
            pipelines_of(self._topology),
        )
        agents = {name: PipelineAgent(transport.app, name) for name in self.executors}
        cleanup.push_async_callback(transport.stop)
        await transport.start()

        sampler = self._remote_writer.sampler if self._remote_writer else None
        console, memory = self._topology.console, MemoryBudget(self._topology.memory_budget)
        _log.info("the state may take %s of memory", ByteSize(memory.total).human_readable())
        context = WorkerContext(
            kafka, admin, transport, self.executors, agents, self._feedback, sampler, console, memory
        )
        by_source: dict[str, dict[str, PipelineSettings]] = {}
        for name, settings in self._topology.pipelines.items():
            by_source.setdefault(settings.topic, {})[name] = settings
        self._managers = [TaskManager(context, app, *each) for each in by_source.items()]
        _log.info("joining the group %s on %s", app, self._connection)

    async def _wait_for_kafka(self) -> Admin:
        logged = set()
        while True:
            try:
                return await connect_admin(self._connection, self._retrier)
            except UserError as error:
                if str(error) not in logged:
                    _log.warning("%s; trying again until it answers", error)
                logged.add(str(error))
                await asyncio.sleep(1)

    async def _precompile(self) -> None:
        _log.info("%s, as none is cached", _COMPILING)
        self._precompiling = True
        for executor in self.executors.values():
            if not executor.settings.uses_a_network:  # a sample could set off its training
                await executor.run(precompile, executor, self._connection)
        self._precompiling = False

    def _on_assigned(self, assigned: set[TopicPartition], generation: int) -> None:
        if not self._stopping.is_set():
            metrics.REBALANCES.inc()
            self._revoked = asyncio.Event()
            self._assignments.put_nowait((assigned, generation, self._revoked))

    async def _on_revoked(self) -> None:
        """The group waits for this, so the next owner finds the last checkpoint."""
        if self._revoked:
            self._revoked.set()
        await self._assignments.join()

    async def _run_assignments(self) -> None:
        while True:
            assigned, generation, revoked = await self._assignments.get()
            self._report_assignment(assigned)
            try:
                async with first_error_group() as group:
                    for manager in self._managers:
                        group.create_task(manager.run(assigned, generation, revoked))
            finally:
                self._assignments.task_done()

    def _report_assignment(self, assigned: set[TopicPartition]) -> None:
        verdict = self._transport.verdict
        if verdict.admitted:
            named = ", ".join(f"{topic}/{partition}" for topic, partition in sorted(assigned))
            _log.info("assigned %s", named or "no partition: there are more workers than partitions")
        if conflict := verdict.describe():
            _log.warning("%s. Unless a deploy is under way, give each topology its own `app`", conflict)
        elif self.conflict:
            _log.info("the group runs one topology again")
        self.conflict = conflict

    async def _watch_membership(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self._transport.check_membership()


class TaskManager:
    """Keeps a task running for each assigned partition of one input topic."""

    def __init__(
        self, worker: WorkerContext, app: str, source: str, pipelines: Mapping[str, PipelineSettings]
    ) -> None:
        self.source = source
        self.tasks: dict[int, PartitionTask] = {}
        self.topics: TopicsByPipeline | None = None
        self._worker, self._pipelines = worker, pipelines
        self._topic_manager = TopicManager(worker.admin, app, source, pipelines)
        self._refreshing = asyncio.Lock()
        self._closing = asyncio.Event()
        self._revoked: asyncio.Event | None = None  # of the assignment that `tasks` belong to

    def is_running(self, revoked: asyncio.Event) -> bool:
        """Whether all tasks of that assignment are."""
        return self._revoked is revoked and all(task.running for task in self.tasks.values())

    async def run(self, assigned: set[TopicPartition], generation: int, revoked: asyncio.Event) -> None:
        """Until `revoked` is set. A change in the topics closes the tasks, and starts new ones."""
        while not revoked.is_set():
            # Partitions may have been added since the last refresh.
            await run_until(revoked, self._refresh_topics())
            self._closing = closing = asyncio.Event()
            self._update_tasks(assigned)
            self._revoked = revoked
            async with first_error_group() as group:
                for task in self.tasks.values():
                    group.create_task(self._run_task(task, generation, closing, revoked))
                await run_until(revoked, closing.wait())
                closing.set()

    async def watch_topics(self) -> None:
        """They may be made, deleted, grown, or routed by another worker."""
        while True:
            await self._refresh_topics()
            await asyncio.sleep(_TOPIC_POLL_SECONDS)

    async def _run_task(
        self, task: PartitionTask, generation: int, closing: asyncio.Event, revoked: asyncio.Event
    ) -> None:
        if not revoked.is_set() and not await run_until(
            closing, task.run(generation, closing), _CLOSE_SECONDS
        ):
            text = "%s/%d: Kafka did not take the last outputs in time; they will be sent again"
            _log.warning(text, self.source, task.partition)

    async def _refresh_topics(self) -> None:
        async with self._refreshing:
            topics = await self._topic_manager.ensure_topics()
            for name in self._topic_manager.routing:
                self._worker.executors[name].routing = True
            if topics != self.topics:
                self.topics = topics
                self._closing.set()
            if topics:
                routed = [each.routed.name for each in topics.values() if each.routed]
                await self._worker.transport.subscribe(self.source, routed)

    def _update_tasks(self, assigned: set[TopicPartition]) -> None:
        previous, topics, self.tasks = self.tasks, self.topics, {}
        for topic, partition in sorted(assigned):
            if topics and topic == self.source and _is_fully_assigned(topics, partition, assigned):
                task = previous.get(partition)
                if task is None or task.topics != topics:
                    task = PartitionTask(self._worker, topics, partition)
                self.tasks[partition] = task
        for name in self._pipelines:
            executor = self._worker.executors[name]
            executor.partitions = len(self.tasks)
            self._worker.memory.assign(name, self.tasks, executor.shares_memory)
            if sampler := self._worker.sampler:
                sampler.keep_only(name, self.tasks)


def _is_fully_assigned(topics: TopicsByPipeline, partition: int, assigned: set[TopicPartition]) -> bool:
    """False while the assignment lags behind the topics, in which case a rebalance is on its way."""
    return all(
        partition < each.source.partitions
        and (
            each.routed is None
            or partition >= each.routed_partitions
            or (each.routed.name, partition) in assigned
        )
        for each in topics.values()
    )


async def _watch_models(executor: PipelineExecutor) -> None:
    while executor.settings.model:
        await asyncio.sleep(_MODEL_POLL_SECONDS)
        await asyncio.to_thread(executor.models.refresh)
