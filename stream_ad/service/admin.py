"""Admin and metadata requests, through confluent-kafka's AdminClient."""

# confluent_kafka.admin neither declares its exports nor types OffsetSpec.
# mypy: disable-error-code="attr-defined,no-untyped-call"

import asyncio
import struct
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from aiokafka.errors import for_code
from confluent_kafka import KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic, OffsetSpec

from stream_ad.errors import Unavailable, UserError
from stream_ad.service.checkpoint.formats import NO_ID
from stream_ad.service.concurrency import Retrier
from stream_ad.service.connection import REQUEST_SECONDS, Connection
from stream_ad.service.tokens import NoToken
from stream_ad.service.transport.probe import probe

_QUERY_SECONDS = 5  # librdkafka waits this long for a broker that is down, before the worker can say so
_COMMAND_SECONDS = 5  # how long a command goes on trying
_CHANGE_TIMEOUTS = {"request_timeout": 2 * REQUEST_SECONDS, "operation_timeout": REQUEST_SECONDS}
_ADVICE = "; `stream-ad check` lists the topics and rights needed"


@dataclass(frozen=True)
class TopicInfo:
    name: str
    id: str  # in hex; it tells a topic from an earlier one of the same name
    partitions: int
    replicas: int = field(default=1, compare=False)


class Admin:
    """Made by `connect_admin`. Its connections close when it is dropped."""

    auto_create = False

    def __init__(self, connection: Connection, retrier: Retrier) -> None:
        self._retrier = retrier
        self._client: Any = AdminClient(
            connection.librdkafka_options()
            | {
                "allow.auto.create.topics": self.auto_create,
                "enable.metrics.push": False,
                "log_level": 0,  # or it prints every failed connection to the terminal
                "reconnect.backoff.max.ms": 1_000,
            }
        )

    async def topics(self, names: Iterable[str], optional: Collection[str] = ()) -> dict[str, TopicInfo]:
        """Those that exist. An `optional` one that this login may not see counts as missing."""
        found = {}
        for name, topic in (await self.describe({*names, *optional})).items():
            if not isinstance(topic, KafkaError):
                halves = (
                    topic.topic_id.get_most_significant_bits(),
                    topic.topic_id.get_least_significant_bits(),
                )
                topic_id, replicas = struct.pack(">qq", *halves).hex(), len(topic.partitions[0].replicas)
                found[name] = TopicInfo(name, topic_id, len(topic.partitions), replicas)
            elif topic.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED and name not in optional:
                raise UserError(f"this Kafka login may not use the topic {name}{_ADVICE}")
            elif topic.code() == KafkaError.TOPIC_EXCEPTION:
                raise UserError(f"Kafka does not allow a topic named {name}")
        return found

    async def describe(self, names: Collection[str], with_rights: bool = False) -> dict[str, Any]:
        """Each topic's TopicDescription, or the KafkaError that says why it has none."""
        return await self._request(
            "reach Kafka",
            min(names),
            lambda: self._client.describe_topics(
                TopicCollection(sorted(names)),
                include_authorized_operations=with_rights,
                request_timeout=_QUERY_SECONDS,
            ),
            may_be_missing=True,
        )

    async def describe_group(self, name: str) -> Any:
        """Its ConsumerGroupDescription with this login's rights, or a KafkaError."""

        async def attempt() -> Any:
            futures = self._client.describe_consumer_groups(
                [name], include_authorized_operations=True, request_timeout=REQUEST_SECONDS
            )
            return _unless_retriable(await self._answers(futures))[name]

        return await self._retrier.retry("reach Kafka", attempt)

    async def group_size(self, name: str) -> int | None:
        """None where the cluster does not tell."""
        group = await self.describe_group(name)
        if isinstance(group, KafkaError):
            return 0 if group.code() == KafkaError.GROUP_ID_NOT_FOUND else None
        return len(group.members)

    async def partition_counts(self) -> dict[str, int]:
        """Of every topic that this login may see."""
        topics = (
            await self._retrier.retry("reach Kafka", lambda: self._metadata(None, REQUEST_SECONDS))
        ).topics
        return {name: len(topic.partitions) for name, topic in topics.items() if topic.partitions}

    async def setting(self, topic: str, name: str) -> str | None:
        """None where the cluster does not tell."""
        resource = ConfigResource("topic", topic)
        answers = await self._request(
            "reach Kafka",
            topic,
            lambda: self._client.describe_configs([resource], request_timeout=_QUERY_SECONDS),
            may_be_missing=True,
        )
        entries = answers[resource]
        return None if isinstance(entries, KafkaError) or name not in entries else entries[name].value

    async def create(
        self, name: str, partitions: int, replicas: int, settings: Mapping[str, str], advice: str = _ADVICE
    ) -> None:
        """A count of -1 is the cluster's default. A topic that exists by now is left as it is."""
        if refusal := await self.try_create(name, partitions, replicas, settings):
            raise UserError(f"cannot create the topic {name}: {refusal}{advice}")

    async def try_create(
        self, name: str, partitions: int, replicas: int, settings: Mapping[str, str], dry_run: bool = False
    ) -> str | None:
        """Returns why Kafka refuses, if it does."""
        topic = NewTopic(name, partitions, replicas, config=dict(settings))
        answers = await self._request(
            f"create the topic {name}",
            name,
            lambda: self._client.create_topics([topic], validate_only=dry_run, **_CHANGE_TIMEOUTS),
        )
        error = answers[name]
        return error.str() if error and error.code() != KafkaError.TOPIC_ALREADY_EXISTS else None

    async def grow(self, name: str, partitions: int) -> None:
        purpose = f"give {name} {partitions} partitions"
        answers = await self._request(
            purpose,
            name,
            lambda: self._client.create_partitions([NewPartitions(name, partitions)], **_CHANGE_TIMEOUTS),
        )
        # Kafka calls the count invalid when another worker was quicker.
        if (error := answers[name]) and error.code() != KafkaError.INVALID_PARTITIONS:
            raise UserError(f"cannot {purpose}: {error.str()}{_ADVICE}")

    async def delete(self, names: list[str]) -> None:
        """As far as this login may."""
        await self._request(
            "delete topics",
            names[0],
            lambda: self._client.delete_topics(names, **_CHANGE_TIMEOUTS),
            may_be_missing=True,
        )

    async def start_offset(self, topic: str, partition: int) -> int:
        return await self._offset(topic, partition, OffsetSpec.earliest())

    async def end_offset(self, topic: str, partition: int) -> int:
        return await self._offset(topic, partition, OffsetSpec.latest())

    async def end_offsets(self, topic: TopicInfo) -> list[int]:
        return await self._offsets(topic.name, range(topic.partitions), OffsetSpec.latest())

    async def offset_range(self, topic: str, partition: int) -> range:
        return range(await self.start_offset(topic, partition), await self.end_offset(topic, partition))

    async def offset_for_time(self, topic: str, partition: int, milliseconds: int) -> int | None:
        """The first offset whose time stamp is at least this, if there is one."""
        offset = await self._offset(topic, partition, OffsetSpec.for_timestamp(milliseconds))
        return offset if offset >= 0 else None

    async def _offset(self, topic: str, partition: int, which: Any) -> int:
        return (await self._offsets(topic, [partition], which))[0]

    async def _offsets(self, topic: str, partitions: Sequence[int], which: Any) -> list[int]:
        async def attempt() -> list[int]:
            request = {TopicPartition(topic, it): which for it in partitions}
            answers = await self._answers(self._client.list_offsets(request, request_timeout=_QUERY_SECONDS))
            for error in (it for it in answers.values() if isinstance(it, KafkaError)):
                await self._metadata(topic)  # the partition may be new, or have a new leader
                raise Unavailable(error.str())
            found = {place.partition: int(answer.offset) for place, answer in answers.items()}
            return [found[it] for it in partitions]

        return await self._retrier.retry(f"read {topic}", attempt)

    async def _request(
        self,
        purpose: str,
        topic: str,
        send: Callable[[], Mapping[Any, Future[Any]]],
        may_be_missing: bool = False,
    ) -> dict[Any, Any]:
        """Sends a request about `topic`, perhaps among others, to the controller."""

        async def attempt() -> dict[Any, Any]:
            await self._metadata(topic)  # or librdkafka waits for a controller that has since gone
            return _unless_retriable(await self._answers(send()), may_be_missing)

        return await self._retrier.retry(purpose, attempt)

    async def _metadata(self, topic: str | None, seconds: float = _QUERY_SECONDS) -> Any:
        """Asks any broker, which also renews what librdkafka has cached of the cluster."""
        await asyncio.to_thread(self._poll)
        try:
            return await asyncio.to_thread(self._client.list_topics, topic, seconds)
        except KafkaException as error:
            raise Unavailable(error.args[0].str()) from None

    def _poll(self) -> None:
        """Renews a login's token when that is due, and drops the queued reports of failed connections."""
        try:
            self._client.poll(0)
        except NoToken as error:
            raise Unavailable(str(error)) from None

    async def _answers(self, futures: Mapping[Any, Future[Any]]) -> dict[Any, Any]:
        """A result or a KafkaError for each."""
        results = await asyncio.gather(*map(asyncio.wrap_future, futures.values()), return_exceptions=True)
        answers = {}
        for key, result in zip(futures, results, strict=True):
            if isinstance(result, BaseException) and not isinstance(result, KafkaException):
                raise result
            answers[key] = result.args[0] if isinstance(result, KafkaException) else result
        return answers


class MockClusterAdmin(Admin):
    """For librdkafka's mock cluster, on which the demo runs. It has no controller to take admin requests."""

    auto_create = True

    async def topics(self, names: Iterable[str], optional: Collection[str] = ()) -> dict[str, TopicInfo]:
        counts = await self.partition_counts()
        return {name: TopicInfo(name, NO_ID, counts[name]) for name in counts.keys() & {*names, *optional}}

    async def group_size(self, name: str) -> int | None:
        return None

    async def setting(self, topic: str, name: str) -> str | None:
        return None

    async def try_create(
        self, name: str, partitions: int, replicas: int, settings: Mapping[str, str], dry_run: bool = False
    ) -> str | None:
        if not dry_run:
            await self._retrier.retry(f"create the topic {name}", lambda: self._metadata(name))
        return None


async def connect_admin(connection: Connection, retrier: Retrier | None = None) -> Admin:
    """Raises a UserError unless a broker answers. Without a `retrier`, requests give up after a while."""
    kind = MockClusterAdmin if (await probe(connection)).startswith("mockCluster") else Admin
    return kind(connection, retrier or Retrier(give_up_after=_COMMAND_SECONDS))


def _unless_retriable(answers: dict[Any, Any], may_be_missing: bool = False) -> dict[Any, Any]:
    """Raises an error that will pass, so that the request is tried again."""
    for error in (answer for answer in answers.values() if isinstance(answer, KafkaError)):
        if _is_retriable(error) and not (may_be_missing and error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART):
            raise Unavailable(error.str())
    return answers


def _is_retriable(error: KafkaError) -> bool:
    """librdkafka marks no admin error as retriable. Its own codes, such as a time-out's, are negative."""
    if error.code() < KafkaError.UNKNOWN:
        return error.code() != KafkaError._UNSUPPORTED_FEATURE
    # A cluster that is still starting refuses a topic with the code of a wrong replication factor.
    return bool(for_code(error.code()).retriable) or "currently fenced" in error.str()
