"""Kafka requests are tried until they succeed, since giving up on one would lose or reorder events."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import TypeVar

from aiokafka.errors import KafkaError

from stream_ad.service import metrics

Result = TypeVar("Result")

_QUIET_SECONDS = 1  # a new leader or a new topic needs a moment
_log = logging.getLogger(__name__)


class Retrier:
    def __init__(self) -> None:
        self.failing: Counter[str] = Counter()  # what cannot be done just now

    async def persist(self, purpose: str, attempt: Callable[[], Awaitable[Result]]) -> Result:
        """Logs one line when `purpose`, such as "write to scores", starts to fail, and one when it works."""
        began, pause, reported = time.monotonic(), 0.05, False
        try:
            while True:
                try:
                    result = await attempt()
                except (KafkaError, OSError) as error:
                    metrics.KAFKA_ERRORS.inc()
                    if not reported and time.monotonic() - began >= _QUIET_SECONDS:
                        if purpose not in self.failing:
                            _log.warning("cannot %s (%s); trying again", purpose, str(error) or "timed out")
                        self.failing[purpose] += 1
                        reported = True
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, 1)
                else:
                    if reported and self.failing[purpose] == 1:
                        _log.info("can %s again", purpose)
                    return result
        finally:
            if reported:
                self.failing -= Counter([purpose])
