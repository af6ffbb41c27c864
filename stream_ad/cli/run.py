"""`stream-ad run`: a worker."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from stream_ad.cli.logs import log_to_terminal
from stream_ad.cli.options import Broker, KafkaConfig
from stream_ad.cli.terminal import say
from stream_ad.errors import UserError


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
    remote_write: Annotated[
        str | None, typer.Option(metavar="URL", help="The Prometheus to send each series' values to.")
    ] = None,
    console: Annotated[
        str | None, typer.Option(metavar="URL", help="Where people reach the console, for links in alerts.")
    ] = None,
) -> None:
    """Score a topology's topics until stopped. Start more workers for more capacity."""
    import asyncio

    from stream_ad.service.connection import Connection, resolve_connection
    from stream_ad.service.process import WorkerProcess
    from stream_ad.topology.addresses import with_addresses
    from stream_ad.topology.loading import load_topology
    from stream_ad.topology.schema import Topology

    def load() -> tuple[Topology, Connection]:
        loaded = with_addresses(load_topology(topology), alertmanager, remote_write, console)
        return loaded, resolve_connection(loaded.kafka, broker, kafka_config)

    process = WorkerProcess(topology, load)
    log_to_terminal()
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
