"""A worker as a process: its signals, its health endpoints and its end."""

import asyncio
import gc
import logging
import signal

from stream_ad.service import health
from stream_ad.service.connection import Connection
from stream_ad.service.worker import Worker
from stream_ad.topology.schema import Topology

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
    beating = asyncio.create_task(status.beat())
    try:
        await worker.run()
    finally:
        beating.cancel()
    _log.info("stopped")
