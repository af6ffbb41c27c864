"""`stream-ad alerts`."""

from typing import Annotated

import typer

from stream_ad.cli.options import Broker, KafkaConfig, TopologyFile
from stream_ad.cli.terminal import alert_line, incident_lines, say, show
from stream_ad.errors import UserError


def command(
    topology_file: TopologyFile,
    since: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Only alerts sent since: a time, a length such as 15m, or now."),
    ] = None,
    follow: Annotated[bool, typer.Option(help="Go on waiting for new alerts.")] = True,
    open_: Annotated[
        bool, typer.Option("--open", help="Print the incidents that are firing now, and end.")
    ] = False,
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Print a topology's alerts, and follow new ones until Ctrl-C."""
    from stream_ad.service.connection import resolve_connection
    from stream_ad.service.tools.alerts import AlertFollower
    from stream_ad.service.tools.clients import blocking
    from stream_ad.service.tools.incidents import open_incidents
    from stream_ad.settings.time_options import parse_time_option
    from stream_ad.topology.loading import load_topology

    topology = load_topology(topology_file)
    connection = resolve_connection(topology.kafka, broker, kafka_config)
    if open_:
        if since:
            raise UserError("--open shows what is firing now: leave --since out")
        lines = [
            line for it in blocking(open_incidents(connection, topology.app)) for line in incident_lines(it)
        ]
        for line in lines:
            show(line)
        if not lines:
            say("Nothing is firing")
        return
    follower = AlertFollower(connection, topology, parse_time_option("--since", since), say)
    if not follow:
        follower.finish()
    shown = False
    for alert in blocking(follower.alerts()):
        show(alert_line(alert))
        shown = True
    if not shown:
        say("No alerts")
