"""What a pipeline's task has to work with on one partition."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from stream_ad.errors import Unavailable
from stream_ad.feedback.live import FeedbackTable
from stream_ad.inputs.messages import MessageBatch
from stream_ad.service import metrics
from stream_ad.service.admin import Admin, TopicInfo
from stream_ad.service.checkpoint.schedule import SnapshotTurns
from stream_ad.service.concurrency import Result
from stream_ad.service.executor import PipelineExecutor
from stream_ad.service.follower import TopicFollower
from stream_ad.service.memory import MemoryBudget
from stream_ad.service.series_sampler import SeriesSampler
from stream_ad.service.topics import PipelineTopics
from stream_ad.service.transport.kafka import Transport
from stream_ad.topology.schema import KafkaSettings

_RETRY_SECONDS = 1
_log = logging.getLogger(__name__)


class RestartTask(Exception):
    """The partition's tasks are to be closed, and restored from their checkpoints."""


@dataclass(frozen=True)
class TaskContext:
    executor: PipelineExecutor
    topics: PipelineTopics
    partition: int
    kafka: KafkaSettings
    admin: Admin
    transport: Transport
    commit: Callable[[], Awaitable[None]]  # for all the pipelines on the partition
    confirm_ownership: Callable[[], Awaitable[None]]
    closing: Callable[[], asyncio.Event]  # the event that a rebalance or a stop will set
    feedback: TopicFollower[FeedbackTable]
    sampler: SeriesSampler | None  # for `remote_write`
    console: str | None  # its address, for links
    memory: MemoryBudget
    snapshot_turns: SnapshotTurns

    @property
    def name(self) -> str:
        return self.executor.name

    @property
    def holder(self) -> tuple[str, int]:
        return self.name, self.partition

    def log(self, level: int, text: str, error: Exception | None = None) -> None:
        _log.log(level, "%s/%d: %s", self.name, self.partition, text, exc_info=error)

    def report_disruption(self, kind: str, text: str) -> None:
        metrics.DISRUPTED.labels(self.name, kind).inc()
        self.log(logging.WARNING, text)

    async def offset_range(self, topic: TopicInfo) -> range:
        """Raises RestartTask if the topic was made anew, since its offsets would pass for a truncation."""
        span = await self.admin.offset_range(topic.name, self.partition)
        found = (await self.admin.topics([topic.name])).get(topic.name)
        if found is None or found.id != topic.id:
            await asyncio.sleep(_RETRY_SECONDS)  # the worker is about to notice, and to replace the task
            raise RestartTask
        return span

    def training_callback(self) -> Callable[[float], None]:
        """Keeps a training from counting as stuck, and gives it up for a rebalance or a stop."""
        closing, tenths = self.closing(), -1

        def on_progress(share: float) -> None:
            nonlocal tenths
            if closing.is_set():
                raise RestartTask
            self.executor.heartbeat()
            if int(share * 10) > tenths:
                tenths = int(share * 10)
                self.log(logging.INFO, f"training on the first events, {tenths / 10:.0%} done")

        return on_progress

    def decode_with_retry(self, decode: Callable[[MessageBatch], Result], batch: MessageBatch) -> Result:
        """Waits out a schema registry's outage, in the executor's thread, until a rebalance or a stop."""
        executor, closing = self.executor, self.closing()
        while True:
            try:
                result = decode(batch)
            except Unavailable as outage:
                if executor.outage is None:
                    self.log(logging.WARNING, f"{outage}; trying again")
                executor.outage = str(outage)
                if closing.is_set():
                    raise RestartTask from None
                executor.heartbeat()
                time.sleep(_RETRY_SECONDS)
            else:
                if executor.outage is not None:
                    self.log(logging.INFO, "messages can be read again")
                executor.outage = None
                return result
