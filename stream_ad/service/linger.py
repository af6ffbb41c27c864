"""Lets live messages gather, since a step costs much the same for one message as for hundreds."""

import asyncio
import time
from collections.abc import Iterable

from stream_ad.settings.pipeline import PipelineSettings

# From one step of a topic's partitions to the next. Series report at intervals, and can wait longer.
_STEP_SECONDS, _SERIES_STEP_SECONDS = 0.004, 0.025
_LONGEST_ROUND = 1.0  # seconds, for all the partitions


class Linger:
    """The partitions of a topic take turns. While messages are few, nobody waits."""

    def __init__(self) -> None:
        self._next_turn = 0.0

    async def wait(self, pipelines: Iterable[PipelineSettings], partitions: int) -> None:
        """After a step that has left no backlog."""
        gap = _SERIES_STEP_SECONDS if all(it.is_series for it in pipelines) else _STEP_SECONDS
        now = time.monotonic()
        turn = max(self._next_turn, now)
        self._next_turn = turn + min(gap, _LONGEST_ROUND / partitions)
        if turn > now:
            await asyncio.sleep(turn - now)
