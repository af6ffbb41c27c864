"""`stream-ad check`."""

import os
from typing import TYPE_CHECKING

from stream_ad.cli.options import Broker, KafkaConfig, TopologyFile
from stream_ad.cli.terminal import show
from stream_ad.errors import UserError
from stream_ad.wording import counted

if TYPE_CHECKING:
    from stream_ad.service.connection import Connection
    from stream_ad.topology.schema import Topology


def command(
    topology_file: TopologyFile,
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Validate a topology and its models and, with a broker, its topics and their latest messages.

    The login's rights are tried with empty requests, which write no message and create no topic.
    The exit status is 2 if there is a problem.
    """
    import asyncio

    from stream_ad.service.alertmanager import alertmanager_clients
    from stream_ad.service.connection import resolve_connection
    from stream_ad.service.remote_write import RemoteWriter
    from stream_ad.service.tools.clients import partition_counts
    from stream_ad.topology.loading import load_topology

    topology = load_topology(topology_file)
    connection = resolve_connection(topology.kafka, broker, kafka_config)
    alertmanager_clients(topology.alertmanager)  # its secrets and certificates must be readable
    if topology.remote_write:
        RemoteWriter(topology.app, topology.remote_write)

    from stream_ad.cli.inspection import Inspection  # the engine is slow to import

    inspections = [Inspection(topology, name) for name in topology.pipelines]
    show(f"{topology_file} is valid: app {topology.app}, {counted(len(inspections), 'pipeline')}")

    topics = None
    if broker or kafka_config:
        topics = asyncio.run(partition_counts(connection))
    elif "brokers" not in topology.kafka.model_fields_set and not os.environ.get("KAFKA_BROKERS"):
        show("Topics were not checked: add --broker")
    else:
        try:
            topics = asyncio.run(partition_counts(connection))
        except UserError as error:
            # A topology is also checked where its cluster is out of reach, as in CI.
            show(f"Topics were not checked: {error}")

    problems = [] if topics is None else _missing_rights(connection, topology)
    for inspection in inspections:
        show("")
        show(inspection.heading())
        for line in () if topics is None else inspection.examine(connection, topics):
            show(f"  {line}")
        for problem in inspection.problems:
            show(f"  PROBLEM: {problem}")
    problems += [f"{each.name}: {problem}" for each in inspections for problem in each.problems]
    if problems:
        more = f" (and {len(problems) - 1} more, shown above)" if len(problems) > 1 else ""
        raise UserError(f"{problems[0]}{more}")


def _missing_rights(connection: "Connection", topology: "Topology") -> list[str]:
    """Shows the whole list if anything is missing, to be handed to whoever runs the cluster."""
    import asyncio

    from stream_ad.service.tools.acls import required_access

    needed = asyncio.run(required_access(connection, topology))
    if not (unmet := [need for need in needed if need.lacking or need.to_create]):
        return []
    show("")
    show("The workers need these topics and rights:")
    for need in needed:
        show(f"  {need.describe()}")
    return [f"this Kafka login cannot use or create {', '.join(need.name for need in unmet)}"]
