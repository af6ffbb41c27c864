"""The threads that run one pipeline's engine in a worker, and what else its tasks share."""

import threading
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

from stream_ad.kinds.registry import kind_for
from stream_ad.service.concurrency import Result
from stream_ad.service.gate import GATE
from stream_ad.service.model_versions import ModelVersions
from stream_ad.settings.pipeline import PipelineSettings

_STEP_SECONDS, _SHORT_SECONDS = 0.5, 0.1
_NETWORK_THREADS = 8  # partitions that wait for a network at the same time share its batches


class PipelineExecutor:
    def __init__(self, name: str, settings: PipelineSettings) -> None:
        self.name = name
        self.settings = settings
        self.models = ModelVersions(name, settings)
        self.started = int(time.time() * 1000)
        self.build = zlib.crc32(f"{version('stream-ad')} {settings.model_dump_json()}".encode())
        self.last_heartbeat = 0.0
        self.outage: str | None = None  # what keeps messages from being read just now
        self.partitions = 0  # how many partitions this worker has
        self.event_times: dict[int, int] = {}  # how far each partition has come
        self.shares_memory = bool(settings.key) and settings.memory is None  # the worker's
        self.routing = settings.routing == "always"  # also set once any worker has begun to route
        self._step_sizes = kind_for(settings).batch_sizes
        self.step_size = 8 * self._step_sizes[0]  # how many messages to score at once
        self._has_short_steps = False
        self._busy: dict[int, float] = {}  # when each working thread last showed progress
        self._threads = ThreadPoolExecutor(_NETWORK_THREADS if settings.uses_a_network else 1, name)
        self._side_threads = ThreadPoolExecutor(thread_name_prefix=f"{name}-side")

    @property
    def busy_since(self) -> float | None:
        return min(self._busy.copy().values(), default=None)

    def heartbeat(self) -> None:
        """For long work to call from its thread, so that it does not count as stuck."""
        self._busy[threading.get_ident()] = self.last_heartbeat = time.monotonic()

    def adapt_step_size(self, messages: int, seconds: float) -> None:
        """Keeps steps short, so that a slow detector does not hold up commits, other partitions or a stop."""
        self._has_short_steps = seconds < _SHORT_SECONDS and not self.settings.uses_a_network
        if seconds > _STEP_SECONDS:
            self.step_size = max(self._step_sizes[0], int(messages * _STEP_SECONDS / seconds))
        elif messages >= self.step_size:
            self.step_size = min(2 * self.step_size, self._step_sizes[-1])

    async def timed(self, work: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
        """For a step. The result, and the seconds that it took once its turn had come."""
        block = _SHORT_SECONDS if self._has_short_steps else 0
        return await GATE.run(self._threads, partial(self._watched, work, *arguments), block)

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """The work may need the event loop, as a restore does."""
        return (await GATE.run(self._threads, partial(self._watched, work, *arguments)))[0]

    def _watched(self, work: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
        self._busy[threading.get_ident()] = began = time.monotonic()
        try:
            return work(*arguments), time.monotonic() - began
        finally:
            del self._busy[threading.get_ident()]

    async def run_aside(self, work: Callable[[], Result]) -> Result:
        """For short work that should not queue behind a batch of every other partition."""
        return await GATE.run(self._side_threads, work)
