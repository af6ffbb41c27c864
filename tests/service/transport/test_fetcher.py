import asyncio
import time
from contextlib import asynccontextmanager

import pytest
from aiokafka import TopicPartition

from stream_ad.service.connection import Connection
from stream_ad.service.transport import fetcher
from tests.support.operator import Operator
from tests.support.workers import PATIENCE


@asynccontextmanager
async def fetching(broker):
    made = fetcher.Fetcher(Connection((broker,)))
    await made.start()
    try:
        async with asyncio.timeout(PATIENCE):
            yield made
    finally:
        await made.close()


async def read_all(made, partition, offset=0):
    batches = [await made.fetch(partition, offset, PATIENCE)]
    while batches[-1].next_offset < batches[-1].partition_end:
        batches.append(await made.fetch(partition, batches[-1].next_offset, PATIENCE))
    return batches


def test_it_reads_from_inside_a_batch_in_bounded_pieces(broker, unique):
    kafka, values = Operator(broker), [b"%d" % at for at in range(10_000)]
    kafka.create(unique)
    kafka.send(unique, [(None, it) for it in values], headers=[("h", b"1")])

    async def read():
        async with fetching(broker) as made:
            with pytest.raises(fetcher.OffsetOutOfRange):
                await made.fetch(TopicPartition(unique, 0), 10_001, PATIENCE)
            return await read_all(made, TopicPartition(unique, 0), 7)

    batches = asyncio.run(read())
    found = [(it.offset, it.value, it.headers) for batch in batches for it in batch.messages]
    assert found == [(at, it, [("h", b"1")]) for at, it in enumerate(values)][7:]
    assert max(len(it.messages) for it in batches) < 4_300


def test_aborted_transactions_are_left_out(broker, unique):
    kafka = Operator(broker)
    kafka.create(unique)
    producer = kafka.producer(**{"transactional.id": unique})
    producer.init_transactions()
    for value in (b"kept", b"aborted", b"kept too", b"aborted"):
        producer.begin_transaction()
        producer.produce(unique, value)
        producer.flush()
        (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)()

    async def read():
        async with fetching(broker) as made:
            return await read_all(made, TopicPartition(unique, 0))

    assert [it.value for batch in asyncio.run(read()) for it in batch.messages] == [b"kept", b"kept too"]


def test_a_long_poll_holds_up_neither_another_partition_nor_its_own_message(broker, unique, monkeypatch):
    monkeypatch.setattr(fetcher, "_LONG_POLL_MILLIS", 60_000)
    monkeypatch.setattr(fetcher, "REQUEST_SECONDS", PATIENCE)
    kafka, (idle, busy) = Operator(broker), (TopicPartition(unique, it) for it in range(2))
    kafka.create(unique, 2)

    async def read():
        async with fetching(broker) as made:
            while (await made.fetch(idle, 0, 0.2)).partition_end is None:
                pass
            began, values = time.monotonic(), []
            for partition, offset in ((busy, 0), (busy, 1), (idle, 0)):
                waiting = asyncio.create_task(made.fetch(partition, offset, PATIENCE))
                await asyncio.to_thread(kafka.send, unique, [(None, b"x")], partition=partition.partition)
                values += [it.value for it in (await waiting).messages]
            waiting = asyncio.create_task(made.fetch(idle, 1, PATIENCE))
            await asyncio.sleep(0)
            made.withdraw(idle)
            assert not (await waiting).messages
            return values, time.monotonic() - began

    values, seconds = asyncio.run(read())
    assert values == [b"x"] * 3 and seconds < 45


def test_a_batch_larger_than_a_partitions_share_of_a_response_gets_through(broker, unique):
    kafka, large = Operator(broker), b"x" * 3 * 2**20
    kafka.create(unique, 3, max_message_bytes=2**23)
    for partition in range(3):
        kafka.send(unique, [(None, large)] * 2, partition=partition)

    async def read():
        async with fetching(broker) as made:
            return await asyncio.gather(*(read_all(made, TopicPartition(unique, it)) for it in range(3)))

    values = [it.value for batches in asyncio.run(read()) for batch in batches for it in batch.messages]
    assert values == [large] * 6
