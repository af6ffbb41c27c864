"""Small additions to asyncio."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def first_error_group() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that raises its first error as it is, so that callers can catch it by type."""
    try:
        async with asyncio.TaskGroup() as tasks:
            yield tasks
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def unless_set(event: asyncio.Event, work: Coroutine[Any, Any, Any], grace: float = 0) -> bool:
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
