"""The topics and rights that a topology's workers need, and which of them this login lacks."""

# mypy: disable-error-code="misc"

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from aiokafka import errors
from aiokafka.client import AIOKafkaClient
from aiokafka.protocol.admin import CreateTopicsRequest, DescribeGroupsRequest_v3, DescribeGroupsResponse_v3
from aiokafka.protocol.api import Request
from aiokafka.protocol.coordination import FindCoordinatorRequest

from stream_ad.errors import UserError
from stream_ad.service.connection import Connection
from stream_ad.service.kafka.cluster import REQUEST_MS
from stream_ad.service.kafka.topic_ids import TopicsRequest
from stream_ad.service.tools.clients import reach, topic_setting
from stream_ad.service.topics import own_topics, room_for
from stream_ad.topology.schema import Topology

_BITS = {"Read": 3, "Write": 4}  # in Kafka's sets of authorized operations; either implies Describe
_COORDINATOR_TRIES = 25  # a new cluster has none until it is first asked
_UNTOLD = -(2**31)


class _Request3(DescribeGroupsRequest_v3):
    RESPONSE_TYPE = DescribeGroupsResponse_v3  # aiokafka reads version 2, which lacks the rights


class _GroupRequest(Request[_Request3]):
    API_KEY = 15

    def __init__(self, name: str) -> None:
        self._name = name

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([self._name], True)


@dataclass
class Need:
    resource: str  # "topic" or "group"
    name: str
    rights: list[str]
    lacking: list[str] = field(default_factory=list)
    to_create: str | None = None  # its size and settings, if it is missing and this login cannot create it

    def describe(self) -> str:
        lacks = f"; this login lacks {' and '.join(self.lacking)}" if self.lacking else ""
        create = f"; to be created with {self.to_create}" if self.to_create else ""
        return f"{self.resource} {self.name}: {' and '.join(self.rights)}{lacks}{create}"


async def required_access(connection: Connection, topology: Topology) -> list[Need]:
    """Changes nothing: Kafka is only asked whether it would create the missing topics."""
    await reach(connection)
    client = AIOKafkaClient(client_id="stream-ad", **connection.client_options())
    try:
        await client.bootstrap()
        return [await _group(client, topology.app), *await _topics(client, connection, topology)]
    except errors.KafkaError as error:
        raise UserError(f"Kafka at {connection} failed a request: {error}") from None
    finally:
        await client.close()


def _lacking(rights: list[str], granted: int) -> list[str]:
    return [] if granted == _UNTOLD else [right for right in rights if not granted >> _BITS[right] & 1]


async def _group(client: AIOKafkaClient, name: str) -> Need:
    need = Need("group", name, ["Read"])
    for _ in range(_COORDINATOR_TRIES):
        found = await client.send(client.get_random_node(), FindCoordinatorRequest(name, 0))
        if found.error_code != errors.GroupCoordinatorNotAvailableError.errno:
            break
        await asyncio.sleep(0.2)
    if found.error_code == errors.GroupAuthorizationFailedError.errno:
        need.lacking = need.rights
    elif not found.error_code:
        answer = await client.send(found.coordinator_id, _GroupRequest(name))
        need.lacking = _lacking(need.rights, answer.groups[0][-1])
    return need


async def _topics(client: AIOKafkaClient, connection: Connection, topology: Topology) -> list[Need]:
    wanted = {name: Need("topic", name, rights) for name, rights in _rights(topology)}
    answer = (await client.send(client.get_random_node(), TopicsRequest([*wanted], False, True))).to_object()
    found = {topic["topic"]: topic for topic in answer["topics"]}
    for need in wanted.values():
        topic = found[need.name]
        if topic["error_code"] == errors.TopicAuthorizationFailedError.errno:
            need.lacking = need.rights
        elif not topic["error_code"]:
            need.lacking = _lacking(need.rights, topic.get("topic_authorized_operations", _UNTOLD))

    for name, settings in topology.pipelines.items():
        partitions = found[settings.topic]["partitions"]
        missing = [
            each for each in own_topics(topology.app, name, settings) if found[each.name]["error_code"]
        ]
        room = (
            room_for(await topic_setting(connection, settings.topic, "max.message.bytes")) if missing else {}
        )
        for topic in missing:
            topic_settings = {**topic.settings, **(room if topic.holds_input else {})}
            need = wanted[topic.name]
            if need.lacking or not await _may_create(client, topic.name, partitions, topic_settings):
                size = (
                    f"partitions={len(partitions)}"
                    if partitions
                    else f"as many partitions as {settings.topic}"
                )
                need.to_create = ", ".join([size, *map("=".join, topic_settings.items())])
    return list(wanted.values())


def _rights(topology: Topology) -> Iterator[tuple[str, list[str]]]:
    for name, settings in topology.pipelines.items():
        yield settings.topic, ["Read"]
        for topic in own_topics(topology.app, name, settings):
            read = topic.role in ("state", "routed") or (topic.role == "alerts" and topology.alertmanager)
            yield topic.name, ["Read", "Write"] if read else ["Write"]


async def _may_create(
    client: AIOKafkaClient, name: str, like: list[Any], settings: Mapping[str, str]
) -> bool:
    size = (len(like), len(like[0]["replicas"])) if like else (-1, -1)
    request = CreateTopicsRequest([(name, *size, [], [*settings.items()])], REQUEST_MS, True)
    code = (await client.send(client.get_random_node(), request)).topic_errors[0][1]
    # A cluster with ZooKeeper answers only through its controller.
    return code in (0, errors.TopicAlreadyExistsError.errno, errors.NotControllerError.errno)
