"""A worker as a process: its signals, its health endpoints and its end."""

import asyncio
import ctypes
import gc
import logging
import signal

from stream_ad.service import health
from stream_ad.service.connection import Connection
from stream_ad.service.worker import Worker
from stream_ad.topology.schema import Topology

_TRIM_SECONDS = 10
_log = logging.getLogger(__name__)


async def run_worker(topology: Topology, connection: Connection, host: str, port: int) -> None:
    """Returns after SIGTERM or SIGINT, once all is committed. A second signal ends the process at once."""
    worker = Worker(topology, connection)
    loop, signals = asyncio.get_running_loop(), (signal.SIGTERM, signal.SIGINT)

    def stop() -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        worker.stop()

    for number in signals:
        loop.add_signal_handler(number, stop)
    # A batch makes thousands of short-lived objects, and each few hundred would start a collection.
    gc.freeze()
    gc.set_threshold(100_000)

    status = health.Health(worker, topology.kafka.stuck_timeout)
    health.serve(status, host, port)
    chores = [asyncio.create_task(chore) for chore in (status.beat(), _return_freed_memory())]
    try:
        await worker.run()
    finally:
        for chore in chores:
            chore.cancel()
    _log.info("stopped")


async def _return_freed_memory() -> None:
    """glibc keeps what evicted keys, snapshots and departed partitions have freed, unless it is asked."""
    while trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        await asyncio.sleep(_TRIM_SECONDS)
        await asyncio.to_thread(trim, 0)
