"""Takes one partition's next messages from the buffer of aiokafka's consumer, by its private parts."""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import FetchResult

from stream_ad.service.kafka.assignor import Place
from stream_ad.service.records import Fetched, FetchedMessage, Message

POLL_SECONDS = 0.25
_BATCH_BYTES = 2 * 2**20  # once decompressed
_BATCH_MESSAGES = 4_096


class OutOfRange(Exception):
    """The partition no longer has the offset."""


async def fetch(consumer: Any, place: Place, offset: int) -> Fetched:
    partition, fetcher = TopicPartition(*place), consumer._fetcher
    assignment = consumer._subscription.subscription.assignment
    if assignment is None or not assignment.active or partition not in assignment.tps:
        await asyncio.sleep(POLL_SECONDS)
        return Fetched([], offset)
    state = assignment.state_value(partition)
    if not state.has_valid_position or state.position != offset:
        consumer.seek(partition, offset)

    messages: list[Message] = []
    size, step, wait = 0, 16, POLL_SECONDS
    # The outer time-out ends the wait for a rebalance, which in turn waits for this fetch.
    with suppress(TimeoutError):
        async with asyncio.timeout(POLL_SECONDS):
            while size < _BATCH_BYTES and len(messages) < _BATCH_MESSAGES:
                if not (more := await _take(fetcher, partition, wait, step)):
                    break
                messages += more
                size += sum([len(each.value or b"") + len(each.key or b"") for each in more])
                step, wait = (128 if size < 2**10 * len(messages) else 4), 0
    if not assignment.active:
        return Fetched([], offset)
    return Fetched(messages, state.position, state.lso)


async def _take(fetcher: Any, partition: TopicPartition, seconds: float, most: int) -> list[Message]:
    try:
        if not isinstance(buffered := fetcher._records.get(partition), FetchResult):
            return list((await fetcher.fetched_records([partition], seconds, most)).get(partition, ()))
        # What `fetched_records` would do, less its look at every other partition.
        buffered._partition_records._consumer_record = _as_message
        messages: list[Message] = buffered.getall(most)
        if not buffered.has_more():
            del fetcher._records[partition]
            fetcher._notify(fetcher._wait_consume_future)
        return messages or await _take(fetcher, partition, seconds, most)
    except errors.OffsetOutOfRangeError:
        raise OutOfRange from None
    except UnicodeDecodeError:
        raise errors.CorruptRecordException("a header's name is not UTF-8") from None


def _as_message(place: TopicPartition, record: Any) -> FetchedMessage:
    """Far quicker to make than aiokafka's own ConsumerRecord."""
    return FetchedMessage(
        place[1], record.offset, record.timestamp, record.key, record.value, tuple(record.headers)
    )
