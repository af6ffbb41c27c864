"""Lets live messages gather, since a step costs much the same for one message as for hundreds."""

import asyncio
import time
from collections.abc import Sequence

from stream_ad.service.executor import PipelineExecutor

# From one step of a topic's partitions to the next. Series report at intervals, and can wait longer.
_STEP_SECONDS, _SERIES_STEP_SECONDS = 0.003, 0.04
_BURST = 8  # steps. Partitions that go together share their requests
_LONGEST_ROUND = 1.0  # seconds, for all the partitions


class Linger:
    """The partitions of a topic take turns. While messages are few, nobody waits."""

    def __init__(self) -> None:
        self._next_turn = 0.0

    async def wait(self, executors: Sequence[PipelineExecutor], partitions: int) -> None:
        """After a step that has left no backlog."""
        gap = _SERIES_STEP_SECONDS if all(it.settings.is_series for it in executors) else _STEP_SECONDS
        gap, now = min(gap, _LONGEST_ROUND / partitions), time.monotonic()
        turn = max(self._next_turn, now - _BURST * gap)
        self._next_turn = turn + gap
        if turn > now:
            await asyncio.sleep(turn - now)
