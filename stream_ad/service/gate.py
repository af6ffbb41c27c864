"""All of a process's engine work passes one gate, so that a suspect message can be tried alone."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent import futures
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from stream_ad.service.concurrency import Result


class Gate:
    """A readers-writer lock. Work counts until its thread ends, even if nobody waits for it any more."""

    def __init__(self) -> None:
        self._running = 0
        self._holder: asyncio.Task[Any] | None = None
        self._turn, self._open, self._idle = asyncio.Lock(), asyncio.Event(), asyncio.Event()

    async def run(self, threads: futures.Executor, work: Callable[[], Result], block: float = 0) -> Result:
        """The event loop stands still for up to `block` seconds of the work.

        Otherwise the two would hand the interpreter's lock to and fro at every kernel and every socket call.
        """
        while self._holder not in (None, asyncio.current_task()):
            await self._open.wait()
        future, loop = threads.submit(work), asyncio.get_running_loop()
        if block and futures.wait([future], block).done:
            return future.result()
        self._running += 1
        self._idle.clear()
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(self._finished))
        return await asyncio.wrap_future(future)

    @asynccontextmanager
    async def alone(self, patience: float) -> AsyncIterator[bool]:
        """Lets only this task's work through. Yields False if the other work did not end in time."""
        async with AsyncExitStack() as held:
            is_alone = False
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await held.enter_async_context(self._turn)
                    held.callback(self.reopen)
                    self._holder = asyncio.current_task()
                    self._open.clear()
                    await self.idle()
                    is_alone = True
            yield is_alone

    def reopen(self) -> None:
        self._holder = None
        self._open.set()

    async def idle(self) -> None:
        while self._running:
            await self._idle.wait()

    def _finished(self) -> None:
        self._running -= 1
        if not self._running:
            self._idle.set()


GATE = Gate()
