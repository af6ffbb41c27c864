"""A worker's process: its signals, its health endpoints, and changes to its topology."""

import asyncio
import ctypes
import gc
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from stream_ad.errors import DeviceError, UserError
from stream_ad.service import metrics
from stream_ad.service.connection import Connection
from stream_ad.service.gate import GATE
from stream_ad.service.health import Health, serve_http
from stream_ad.service.worker import Worker
from stream_ad.topology.schema import Topology

Setup = tuple[Topology, Connection]

_FILE_POLL_SECONDS = 2
_TRIM_SECONDS = 10
_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT
_log = logging.getLogger(__name__)


class WorkerProcess:
    """A changed topology gets a new `Worker`, which takes over as one in another process would."""

    def __init__(self, path: Path, load: Callable[[], Setup]) -> None:
        """`load` reads the topology at `path`, and raises UserError."""
        self._path, self._load, self._version = path, load, _version_of(path)
        self._setup = load()
        self._next: tuple[Setup, Worker] | None = None
        self._fallback: Setup | None = None  # until a changed topology has worked
        self._is_stopping, self._hung_up = False, asyncio.Event()

    async def run(self, host: str, port: int) -> None:
        """Returns after SIGTERM or SIGINT, once all is committed. A second signal ends it at once."""
        self._worker, loop = Worker(*self._setup), asyncio.get_running_loop()
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, self._stop)
        loop.add_signal_handler(signal.SIGHUP, self._hung_up.set)
        # A batch makes thousands of short-lived objects, and each few hundred would start a collection.
        gc.freeze()
        gc.set_threshold(100_000)

        health = Health(lambda: self._worker)
        serve_http(health, host, port)
        work = health.heartbeat(), _return_freed_memory(), self._watch_topology()
        background = list(map(asyncio.create_task, work))
        try:
            await self._run_workers()
        finally:
            for task in background:
                task.cancel()
        _log.info("stopped")

    async def _run_workers(self) -> None:
        while not self._is_stopping:
            try:
                await self._worker.run()
            except DeviceError as error:
                _exit_for(error)
            except UserError as error:  # such as a topic that the login may not use
                if self._fallback is None:
                    raise
                _refuse(error)
                self._next, self._fallback = (self._fallback, Worker(*self._fallback)), None
            else:
                self._fallback = self._fallback or self._setup
            if self._next and not self._is_stopping:
                await (
                    GATE.idle()
                )  # the watchdog sees work that hangs only while this worker is the current one
                await self._worker.close()
                (self._setup, self._worker), self._next = self._next, None

    def _stop(self) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        self._is_stopping = True
        self._worker.stop()

    async def _watch_topology(self) -> None:
        seen = self._version
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hung_up.wait(), _FILE_POLL_SECONDS)
            if not self._worker.readiness_problems():
                self._fallback = None
            # Only once it has stayed the same for a while, or half of a file might be taken.
            last, seen = seen, _version_of(self._path)
            if self._hung_up.is_set() or self._version != seen == last:
                is_asked, self._version = self._hung_up.is_set(), seen
                self._hung_up.clear()
                await self._reload(is_asked)

    async def _reload(self, is_asked: bool) -> None:
        try:
            setup = await asyncio.to_thread(self._load)
            if setup[0].app != self._setup[0].app:
                raise UserError("another `app` takes a restart")
            if is_asked or setup[0] != (self._next[0] if self._next else self._setup)[0]:
                self._next = setup, await asyncio.to_thread(Worker, *setup)
                _log.info("applying the topology %s", self._path)
                self._worker.stop()
            metrics.TOPOLOGY_REFUSED.set(0)
        except DeviceError as error:
            _exit_for(error)
        except Exception as error:  # whatever is wrong with it, the old one works
            _refuse(error)


def _exit_for(error: DeviceError) -> NoReturn:
    """With the status of a failure that a restart may mend, and not that of a mistake in the set-up."""
    _log.error("%s; exiting, so that its partitions move", error)
    os._exit(1)


def _refuse(error: Exception) -> None:
    cause = str(error) if isinstance(error, UserError) else type(error).__name__
    _log.error("the changed topology is refused, and the old one goes on: %s", cause)
    metrics.TOPOLOGY_REFUSED.set(1)


def _version_of(path: Path) -> tuple[int, ...] | None:
    """Kubernetes changes a mounted file by a link, so the inode counts too."""
    with suppress(OSError):
        status = path.stat()
        return (status.st_ino, status.st_mtime_ns, status.st_size) if path.is_file() else None
    return None


async def _return_freed_memory() -> None:
    """glibc keeps what evicted keys, snapshots and departed partitions have freed, unless it is asked."""
    while trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(trim, 0)
