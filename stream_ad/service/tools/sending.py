"""Messages to a topic, in order, each one acknowledged."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from functools import lru_cache

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder

from stream_ad.errors import UserError
from stream_ad.service.connection import Connection
from stream_ad.service.tools.clients import started

ACKNOWLEDGE_SECONDS = 30
ROUND_BYTES = 2**18
ROUNDS_A_SECOND = 20  # at a set rate
_RECORD_OVERHEAD = 32

Message = tuple[bytes | None, bytes | None]  # key and value

_hash = lru_cache(maxsize=2**16)(murmur2)


class Sender:
    """Sends in rounds of one batch for each partition. A failure so leaves no gap before later messages."""

    def __init__(self, producer: AIOKafkaProducer, topic: str, partitions: int, rate: float | None) -> None:
        self._producer = producer
        self._topic = topic
        self._rate = rate
        self._due = 0.0
        self.partitions = partitions
        self.sent = 0

    def rounds(self, messages: Sequence[Message]) -> Iterator[Sequence[Message]]:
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

    async def send(self, messages: Sequence[Message]) -> None:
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

    async def _deliver(self, messages: Sequence[Message]) -> None:
        batches: defaultdict[int, BatchBuilder] = defaultdict(self._producer.create_batch)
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
async def sending(connection: Connection, topic: str, rate: float | None = None) -> AsyncIterator[Sender]:
    """A sender to a topic that exists, at up to `rate` messages a second."""
    async with started(
        AIOKafkaProducer, connection, enable_idempotence=True, max_batch_size=2 * ROUND_BYTES
    ) as producer:
        yield Sender(producer, topic, len(await producer.partitions_for(topic)), rate)
