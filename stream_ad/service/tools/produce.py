"""Sends messages to a topic, in order and each one acknowledged, for `stream-ad produce` and the demo."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import lru_cache
from itertools import chain
from typing import Any

import msgspec
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError
from aiokafka.partitioner import murmur2

from stream_ad.errors import UserError
from stream_ad.inputs.messages import MessageBatch
from stream_ad.inputs.paths import Path, format_path, leaves, lookup
from stream_ad.service.connection import Connection
from stream_ad.service.tools.clients import create_topic, partition_counts, started
from stream_ad.settings.section import suggestion

ACKNOWLEDGE_SECONDS = 30
ROUND_BYTES = 2**18
ROUNDS_A_SECOND = 20  # at a set rate
_RECORD_OVERHEAD = 32

KeyValue = tuple[bytes | None, bytes | None]  # key and value

_hash = lru_cache(maxsize=2**16)(murmur2)


class BatchSender:
    """Sends in rounds of one batch for each partition. A failure so leaves no gap before later messages."""

    def __init__(self, producer: AIOKafkaProducer, topic: str, partitions: int, rate: float | None) -> None:
        self._producer = producer
        self._topic = topic
        self._rate = rate
        self._due = 0.0
        self.partitions = partitions
        self.sent = 0

    def rounds(self, messages: Sequence[KeyValue]) -> Iterator[Sequence[KeyValue]]:
        most = max(1, int(self._rate / ROUNDS_A_SECOND)) if self._rate else len(messages)
        start = size = 0
        for index, (key, value) in enumerate(messages):
            length = len(key or b"") + len(value or b"") + _RECORD_OVERHEAD
            if index > start and (index - start == most or size + length > ROUND_BYTES):
                yield messages[start:index]
                start, size = index, 0
            size += length
        if messages:
            yield messages[start:]

    async def send(self, messages: Sequence[KeyValue]) -> None:
        """Sends one of `rounds`, and returns when every replica in sync has it."""
        await self._pace(len(messages))
        try:
            async with asyncio.timeout(ACKNOWLEDGE_SECONDS):
                await self._deliver(messages)
        except MessageSizeTooLargeError:
            what = "message" if len(messages) == 1 else "batch"
            size = sum(len(value or b"") for _, value in messages)
            raise self._failure(f"a {what} of {size:,} bytes is over its max.message.bytes") from None
        except TimeoutError:
            raise self._failure(f"Kafka did not answer in {ACKNOWLEDGE_SECONDS} seconds") from None
        except KafkaError as error:
            raise self._failure(f"Kafka answered {error}") from None
        self.sent += len(messages)

    async def _pace(self, count: int) -> None:
        if self._rate:
            now = time.monotonic()
            # Time lost waiting for input is not made up in a burst.
            due = max(self._due, now - 1 / ROUNDS_A_SECOND)
            self._due = due + count / self._rate
            await asyncio.sleep(due - now)

    async def _deliver(self, messages: Sequence[KeyValue]) -> None:
        batches: defaultdict[int, Any] = defaultdict(self._producer.create_batch)
        for number, (key, value) in enumerate(messages, self.sent):
            # A key goes where Kafka's Java client would put it.
            partition = (number if key is None else _hash(key) & 0x7FFFFFFF) % self.partitions
            if batches[partition].append(key=key, value=value, timestamp=None) is None:
                raise ValueError("more messages than fit in a round")
        receipts = [
            await self._producer.send_batch(batch, self._topic, partition=partition)
            for partition, batch in batches.items()
        ]
        await asyncio.gather(*receipts)

    def _failure(self, cause: str) -> UserError:
        return UserError(f"cannot write to {self._topic}: {cause}; the first {self.sent:,} were acknowledged")


@asynccontextmanager
async def open_sender(
    connection: Connection, topic: str, rate: float | None = None
) -> AsyncIterator[BatchSender]:
    """A sender to a topic that exists, at up to `rate` messages a second."""
    async with started(
        AIOKafkaProducer, connection, enable_idempotence=True, max_batch_size=2 * ROUND_BYTES
    ) as producer:
        yield BatchSender(producer, topic, len(await producer.partitions_for(topic)), rate)


def produce(
    connection: Connection,
    topic: str,
    batches: Iterable[MessageBatch],
    notify: Callable[[str], None],
    key: Path | None = None,
    partitions: int | None = None,
    rate: float | None = None,
) -> Iterator[int]:
    """Yields counts of messages as Kafka acknowledges them."""
    # The input is read outside the event loop, so that Ctrl-C interrupts a wait on a pipe.
    with asyncio.Runner() as runner:
        existing = runner.run(partition_counts(connection)).get(topic)
        if existing and partitions and partitions != existing:
            raise UserError(f"--partitions is {partitions}, but {topic} exists and has {existing}")
        filled = filter(None, batches)
        if (first := next(filled, None)) is None:
            raise UserError("the input holds no messages")
        if key:
            _require_field(first.values, key)
        if not existing:
            runner.run(create_topic(connection, topic, partitions or 1))
            notify(f"Created the topic {topic}")
        clients = AsyncExitStack()
        try:
            sender = runner.run(clients.enter_async_context(open_sender(connection, topic, rate)))
            if sender.partitions > 1 and not key:
                notify(f"Without --key, the messages take turns over the {sender.partitions} partitions")
            for batch in chain([first], filled):
                for messages in sender.rounds(_keyed(batch.values, key)):
                    runner.run(sender.send(messages))
                    yield len(messages)
        finally:
            runner.run(clients.aclose())


def _keyed(values: Sequence[bytes | None], key: Path | None) -> list[KeyValue]:
    return [(_key_of(value, key) if key else None, value) for value in values]


def _key_of(value: bytes | None, key: Path) -> bytes | None:
    found = lookup(_document(value), key)
    if found is None:
        return None
    return found.encode() if isinstance(found, str) else msgspec.json.encode(found)


def _document(value: bytes | None) -> Any:
    try:
        return msgspec.json.decode(value or b"")
    except (ValueError, RecursionError):
        return None  # it is sent all the same, and becomes the pipeline's dead letter


def _require_field(values: Sequence[bytes | None], key: Path) -> None:
    if any(_key_of(value, key) is not None for value in values):
        return
    records = (document for document in map(_document, values[:100]) if isinstance(document, dict))
    names = {format_path(path) for record in records for path, _ in leaves(record)}
    if (name := format_path(key)) not in names:
        raise UserError(f"--key: the input has no field {name!r}; {suggestion(name, sorted(names))}")
