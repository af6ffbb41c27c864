"""`stream-ad run`: a worker."""

import logging
import os
import time
import traceback
from pathlib import Path
from typing import Annotated

import typer

from stream_ad.cli.options import Broker, KafkaConfig
from stream_ad.cli.terminal import say
from stream_ad.errors import UserError
from stream_ad.wording import safe


class LogFormat(logging.Formatter):
    """One line an entry. A fault shows its type and place but not its text, which may quote a message."""

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        lines = [f"{when} {record.levelname.lower()}: {record.getMessage()}"]
        if record.exc_info and (fault := record.exc_info[1]):
            fault = fault.__cause__ or fault
            frames = traceback.extract_tb(fault.__traceback__)
            lines += [f"    in {frame.name}, {frame.filename}:{frame.lineno}" for frame in frames]
            lines.append(f"    {type(fault).__name__}")
        return "\n".join(map(safe, lines))


def command(
    topology: Annotated[Path, typer.Argument(metavar="TOPOLOGY", help="The topology file.")],
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
    port: Annotated[
        int, typer.Option(min=0, max=65_535, help="For metrics and health; 0 takes a free one.")
    ] = 9464,
    host: Annotated[str, typer.Option(help="The address that metrics and health listen on.")] = "127.0.0.1",
    alertmanager: Annotated[
        str | None, typer.Option(metavar="URL", help="Where to send alerts, with commas between replicas.")
    ] = None,
) -> None:
    """Score a topology's topics until stopped. Start more workers for more capacity."""
    import asyncio

    from stream_ad.service.connection import Connection, resolve_connection
    from stream_ad.service.process import WorkerProcess
    from stream_ad.topology.alertmanager import with_urls
    from stream_ad.topology.loading import load_topology
    from stream_ad.topology.schema import Topology

    def load() -> tuple[Topology, Connection]:
        loaded = load_topology(topology)
        if alertmanager:
            loaded = loaded.model_copy(update={"alertmanager": with_urls(loaded.alertmanager, alertmanager)})
        return loaded, resolve_connection(loaded.kafka, broker, kafka_config)

    process = WorkerProcess(topology, load)
    _log_to_terminal()
    log, status = logging.getLogger("stream_ad"), 0
    try:
        asyncio.new_event_loop().run_until_complete(process.run(host, port))
    except UserError as error:
        say(f"error: {error}")
        status = 2
    except Exception as error:
        log.exception("the worker failed (%s); nothing is lost, and it can be started again", error)
        status = 1
    # Python would wait for Faust's thread, and for any batch that was given up on.
    os._exit(status)


def _log_to_terminal() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormat())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("stream_ad").setLevel(logging.INFO)
    # They log every retry, and Faust does so also under the name of the module that subclasses it.
    # The worker says once what it cannot do, and why.
    for library in ("aiokafka", "faust", "mode", "asyncio", "stream_ad.service.transport.kafka"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
