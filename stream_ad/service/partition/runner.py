"""What the partitions of one pipeline share in a worker, above all the thread that runs its engine."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from stream_ad.engine.pipeline import Pipeline
from stream_ad.models.folder import model_for
from stream_ad.topology.schema import PipelineSettings

Result = TypeVar("Result")

_STEP_SECONDS = 0.5
_SHORTEST_STEP = 32


class Runner:
    def __init__(self, name: str, settings: PipelineSettings) -> None:
        self.name = name
        self.settings = settings
        self.pipeline = Pipeline(name, settings, model_for(settings.model))
        self.lanes = 0  # how many partitions this worker has
        self.routing = settings.routing == "always"  # also set once any worker has begun to route
        self.step = 256  # how many messages to score at once
        self.busy_since: float | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=name)

    def pace(self, messages: int, seconds: float) -> None:
        """Keeps steps short, so that a slow detector does not hold up commits, other partitions or a stop."""
        if seconds > _STEP_SECONDS:
            self.step = max(_SHORTEST_STEP, int(messages * _STEP_SECONDS / seconds))
        elif messages >= self.step:
            self.step *= 2

    async def timed(self, work: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
        """The result, and the seconds that it took once its turn had come."""

        def watched() -> tuple[Result, float]:
            self.busy_since = began = time.monotonic()
            try:
                return work(*arguments), time.monotonic() - began
            finally:
                self.busy_since = None

        return await asyncio.get_running_loop().run_in_executor(self._thread, watched)

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return (await self.timed(work, *arguments))[0]
