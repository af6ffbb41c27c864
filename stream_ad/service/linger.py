"""Lets live messages gather, since a step costs much the same for one message as for hundreds."""

import asyncio
import time
from collections.abc import Sequence

from stream_ad.service.executor import PipelineExecutor

# From one step of a topic's partitions to the next. Series report at intervals, and can wait longer.
_STEP_SECONDS, _SERIES_STEP_SECONDS = 0.004, 0.04
_LONGEST_ROUND = 1.0  # seconds, for all the partitions


class Linger:
    """The partitions of a topic take turns. While messages are few, nobody waits."""

    def __init__(self) -> None:
        self._next_turn = 0.0

    async def wait(self, executors: Sequence[PipelineExecutor], partitions: int) -> None:
        """After a step that has left no backlog."""
        gap = _SERIES_STEP_SECONDS if all(it.settings.is_series for it in executors) else _STEP_SECONDS
        # What is fetched before the engine is free only grows old in its queue. Networks share their batches.
        busy = [
            1.25 * it.step_seconds for it in executors if partitions > 1 and not it.settings.uses_a_network
        ]
        now = time.monotonic()
        turn = max(self._next_turn, now)
        self._next_turn = turn + min(max([gap, *busy]), _LONGEST_ROUND / partitions)
        if turn > now:
            await asyncio.sleep(turn - now)
