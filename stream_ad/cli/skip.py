"""`stream-ad skip`: get a halted partition going again."""

from pathlib import Path
from typing import Annotated

import typer

from stream_ad.cli.options import Broker, KafkaConfig
from stream_ad.cli.terminal import show
from stream_ad.errors import UserError


def command(
    topology: Annotated[Path, typer.Argument(metavar="TOPOLOGY", help="The topology file.")],
    partition: Annotated[int, typer.Option(min=0, help="The partition that has halted.")],
    offset: Annotated[int, typer.Option(min=0, help="Where it has halted, as the log and /healthz say.")],
    pipeline: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if there are several.")] = None,
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Send the message that has halted a partition to the dead letters, and go on."""
    import asyncio

    from stream_ad.service.connection import resolve_connection
    from stream_ad.service.tools.skip import request_skip
    from stream_ad.settings.section import suggestion
    from stream_ad.topology.loading import load_topology

    loaded = load_topology(topology)
    if pipeline is None and len(loaded.pipelines) == 1:
        (pipeline,) = loaded.pipelines
    if pipeline not in loaded.pipelines:
        raise UserError(f"--pipeline must name a pipeline; {suggestion(pipeline or '', loaded.pipelines)}")
    connection = resolve_connection(loaded.kafka, broker, kafka_config)
    if asyncio.run(request_skip(connection, loaded, pipeline, partition, offset)):
        show(f"{pipeline}/{partition} skips offset {offset} and goes on.")
    else:
        show(f"The next worker that takes {pipeline}/{partition} will skip offset {offset}.")
