"""The topics and rights that a topology's workers need, and which of them this login lacks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaError

from stream_ad.service.admin import Admin, connect_admin
from stream_ad.service.connection import Connection
from stream_ad.service.topics import managed_topics
from stream_ad.service.transport.rights import denied_topics
from stream_ad.topology.schema import Topology

_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)


@dataclass
class RequiredAccess:
    resource: str  # "topic" or "group"
    name: str
    rights: list[str]  # each implies Describe
    lacking: list[str] = field(default_factory=list)
    to_create: str | None = None  # its size and settings, if it is missing and this login cannot create it

    def describe(self) -> str:
        lacks = f"; this login lacks {' and '.join(self.lacking)}" if self.lacking else ""
        create = f"; to be created with {self.to_create}" if self.to_create else ""
        return f"{self.resource} {self.name}: {' and '.join(self.rights)}{lacks}{create}"


async def required_access(connection: Connection, topology: Topology) -> list[RequiredAccess]:
    """Changes nothing: Kafka is only asked whether it would create, write and read the topics."""
    admin = await connect_admin(connection)
    lacking = _lacking(["Read"], await admin.describe_group(topology.app))
    topics = await _topics(admin, topology)
    # Many clusters do not list a login's rights, and none does for a topic that is still to be made.
    for right in ("Read", "Write"):
        denied = await denied_topics(connection, [it.name for it in topics if right in it.rights], right)
        for topic in (it for it in topics if it.name in denied):
            topic.lacking = sorted({*topic.lacking, right})
    return [RequiredAccess("group", topology.app, ["Read"], lacking), *topics]


def _lacking(rights: list[str], description: Any) -> list[str]:
    """None where the resource is missing, or the cluster does not tell."""
    if isinstance(description, KafkaError):
        return rights if description.code() in _DENIED else []
    granted = {operation.name.title() for operation in description.authorized_operations or ()}
    return [right for right in rights if granted and right not in granted]


async def _topics(admin: Admin, topology: Topology) -> list[RequiredAccess]:
    rights = dict(_topic_rights(topology))
    found = await admin.describe(rights, with_rights=True)
    required = {
        name: RequiredAccess("topic", name, each, _lacking(each, found[name]))
        for name, each in rights.items()
    }
    for name, pipeline in topology.pipelines.items():
        partitions = [] if isinstance(source := found[pipeline.topic], KafkaError) else source.partitions
        counts = (len(partitions), len(partitions[0].replicas)) if partitions else (-1, -1)
        size = f"partitions={len(partitions)}" if partitions else f"as many partitions as {pipeline.topic}"
        for topic in managed_topics(topology.app, name, pipeline):
            if isinstance(found[topic.name], KafkaError):
                settings = await topic.settings(admin, pipeline.topic)
                access = required[topic.name]
                own, own_size = ((1, counts[1]), "partitions=1") if topic.is_ordered else (counts, size)
                if access.lacking or await admin.try_create(topic.name, *own, settings, dry_run=True):
                    access.to_create = ", ".join([own_size, *map("=".join, settings.items())])
    return list(required.values())


def _topic_rights(topology: Topology) -> Iterator[tuple[str, list[str]]]:
    for name, settings in topology.pipelines.items():
        yield settings.topic, ["Read"]
        for topic in managed_topics(topology.app, name, settings):
            read = topic.role in ("state", "routed") or topic.is_ordered
            yield topic.name, ["Read"] * read + ["Write"] * (topic.role != "feedback")
