"""`stream-ad console`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stream_ad.cli.logs import log_to_terminal
from stream_ad.cli.options import Broker, KafkaConfig, TopologyFile
from stream_ad.cli.terminal import say


def command(
    topology_file: TopologyFile,
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes a free one.")] = 9465,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs a token.")
    ] = "127.0.0.1",
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Holds the token to sign in with.  [default: $STREAM_AD_CONSOLE_TOKEN]"
        ),
    ] = None,
) -> None:
    """Serve web pages on a topology's incidents, scores and health, until Ctrl-C."""
    import asyncio
    import signal

    from stream_ad.console.access import Access
    from stream_ad.console.server import listen, serving
    from stream_ad.service.connection import resolve_connection
    from stream_ad.settings.web import read_secret
    from stream_ad.topology.loading import load_topology

    topology = load_topology(topology_file)
    connection = resolve_connection(topology.kafka, broker, kafka_config)
    token = read_secret(token_file) if token_file else os.environ.get("STREAM_AD_CONSOLE_TOKEN") or None
    access = Access(host, token and token.strip())
    listener, url = listen(host, port)

    async def serve() -> None:
        stopping = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        async with serving(topology, connection, access, listener):
            say(f"The console of {topology.app} is at {url}")
            await stopping.wait()

    log_to_terminal()
    asyncio.new_event_loop().run_until_complete(serve())
    os._exit(0)  # Python would wait for a thread that is still learning
