"""Fills an empty kernel cache before a worker joins its group, so that no partition waits for that."""

import logging
from collections.abc import Iterable, Iterator

from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.messages import MessageBatch
from stream_ad.service.connection import Connection
from stream_ad.service.executor import PipelineExecutor
from stream_ad.service.tools.history import read_topic

SAMPLE_MESSAGES = 6_000  # past the warm-up, after which other kernels run
_log = logging.getLogger(__name__)


def precompile(executor: PipelineExecutor, connection: Connection) -> None:
    """Scores the topic's latest messages. Which kernels are needed depends on them."""

    def steps() -> Iterator[MessageBatch]:
        sample = read_topic(connection, executor.settings.topic).sample(SAMPLE_MESSAGES)
        for start in range(0, len(sample), executor.step_size):
            executor.heartbeat()
            yield sample[start : start + executor.step_size]

    try:
        dry_run(executor.models.newest[1], steps())
    except Exception as error:  # the partition's task will meet it too, and knows what to do
        _log.debug("%s is not precompiled (%s)", executor.name, type(error).__name__)


def dry_run(pipeline: Pipeline, batches: Iterable[MessageBatch]) -> None:
    """Scores, saves, restores and idles as a partition's task does, and keeps nothing."""
    partition, batch = pipeline.start(ran_before=True), MessageBatch.numbered([])
    for batch in batches:
        partition.apply(pipeline.prepare(batch))
    partition = pipeline.take_over(partition)
    partition.apply(pipeline.prepare(batch[-1:]))
    if batch.arrivals:
        partition.rest(batch.partitions[-1], batch.arrivals[-1])
    if (due := partition.next_silence()) is not None:
        partition.pass_time(due, 0, 0)
