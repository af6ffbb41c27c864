"""Fills an empty kernel cache before a worker joins its group, so that no partition waits for that."""

import logging

from stream_ad.service.connection import Connection
from stream_ad.service.executor import PipelineExecutor
from stream_ad.service.tools.history import read_topic

_SAMPLE_MESSAGES = 6_000  # past the warm-up, after which other kernels run
_log = logging.getLogger(__name__)


def precompile(executor: PipelineExecutor, connection: Connection) -> None:
    """Scores the topic's latest messages and keeps nothing. Which kernels are needed depends on them."""
    pipeline = executor.models.newest[1]
    try:
        sample = read_topic(connection, executor.settings.topic).sample(_SAMPLE_MESSAGES)
        partition = pipeline.start(ran_before=True)
        for start in range(0, len(sample), executor.step_size):
            executor.heartbeat()
            partition.apply(pipeline.prepare(sample[start : start + executor.step_size]))
    except Exception as error:  # the partition's task will meet it too, and knows what to do
        _log.debug("%s is not precompiled (%s)", executor.name, type(error).__name__)
