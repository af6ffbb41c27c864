"""Retries, and small additions to asyncio."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from aiokafka.errors import KafkaError

from stream_ad.errors import Unavailable

Result = TypeVar("Result")

_QUIET_SECONDS = 1  # a new leader or a new topic needs a moment
_log = logging.getLogger(__name__)


class Retrier:
    """A worker tries Kafka requests until they succeed, since giving up would lose or reorder events."""

    def __init__(self, on_error: Callable[[], None] = lambda: None, give_up_after: float = math.inf) -> None:
        """With `give_up_after` seconds, as for a command, it logs nothing and raises the last error."""
        self.failing: Counter[str] = Counter()  # what cannot be done just now
        self._on_error, self._give_up_after = on_error, give_up_after
        self._quiet_seconds = _QUIET_SECONDS if math.isinf(give_up_after) else math.inf

    async def retry(self, purpose: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """Logs one line when `purpose`, such as "write to scores", starts to fail, and one when it works."""
        began, backoff, reported = time.monotonic(), 0.05, False
        try:
            while True:
                try:
                    result = await attempt()
                except (KafkaError, OSError, Unavailable) as error:
                    self._on_error()
                    if (elapsed := time.monotonic() - began) >= self._give_up_after:
                        raise
                    if not reported and elapsed >= self._quiet_seconds:
                        if purpose not in self.failing:
                            _log.warning("cannot %s (%s); trying again", purpose, str(error) or "timed out")
                        self.failing[purpose] += 1
                        reported = True
                    await asyncio.sleep(backoff)
                    backoff = min(2 * backoff, 1)
                else:
                    if reported and self.failing[purpose] == 1:
                        _log.info("can %s again", purpose)
                    return result
        finally:
            if reported:
                self.failing -= Counter([purpose])


@asynccontextmanager
async def first_error_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that raises its first error as it is, so that callers can catch it by type."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def run_until(event: asyncio.Event, work: Coroutine[Any, Any, Any], grace: float = 0) -> bool:
    """Runs `work`, but for no longer than `grace` seconds once the event is set. True if it finished."""
    task, signal = asyncio.create_task(work), asyncio.create_task(event.wait())
    try:
        await asyncio.wait([task, signal], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([task], timeout=grace)
    finally:
        signal.cancel()
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return not task.cancelled()
