import asyncio
import select
import socket
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress

import pytest
from aiokafka import TopicPartition, errors
from confluent_kafka.admin import AdminClient, NewTopic

from stream_ad.service.connection import Connection
from stream_ad.service.transport import fetcher
from tests.support.broker import LocalBroker, free_port, missing_tools
from tests.support.operator import Operator
from tests.support.shop import Shop
from tests.support.workers import PATIENCE, until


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


def test_a_partition_that_no_broker_serves_raises_from_the_second_wait_until_it_is_served(broker, unique):
    kafka, partition = Operator(broker), TopicPartition(unique, 0)

    async def read():
        async with fetching(broker) as made:
            for _ in range(2):
                made.withdraw(partition)
                assert not (await made.fetch(partition, 0, 0.5)).messages
                with pytest.raises(errors.LeaderNotAvailableError):
                    await made.fetch(partition, 0, 0.1)
            await asyncio.to_thread(kafka.create, unique)
            while True:
                with suppress(errors.KafkaError):
                    return await made.fetch(partition, 0, 0.1)

    assert asyncio.run(read()).partition_end == 0


@pytest.mark.slow
def test_a_worker_is_not_ready_while_it_cannot_read_and_then_loses_nothing(own_broker, tmp_path):
    with Shop(tmp_path, own_broker.address, "shop") as shop:
        shop.create(partitions=2)
        shop.send(300)
        worker = shop.start().ready()
        shop.settle()
        own_broker.kill()
        until(lambda: f"cannot read {shop.topic}\n" in worker.get("/readyz")[1], "the worker to notice")
        own_broker.start()
        shop.send(300)
        shop.settle()
        worker.ready().stop()
        shop.audit()


@contextmanager
def relay(port, to_port):
    """Yields a function that cuts the link for good."""
    other_ends, is_cut = {}, threading.Event()

    def forward():
        with socket.create_server(("127.0.0.1", port)) as server:
            while not is_cut.is_set():
                for ready in select.select([server, *other_ends], [], [], 0.05)[0]:
                    if ready is server:
                        near, far = server.accept()[0], socket.create_connection(("127.0.0.1", to_port))
                        other_ends.update({near: far, far: near})
                    elif data := ready.recv(2**16):
                        other_ends[ready].sendall(data)
                    else:
                        other_ends.pop(ready).shutdown(socket.SHUT_WR)
        for end in other_ends:
            end.close()

    threading.Thread(target=forward, daemon=True).start()
    try:
        yield is_cut.set
    finally:
        is_cut.set()


@pytest.mark.slow
def test_it_leaves_a_leader_that_is_cut_off_from_its_cluster(require):
    require(missing_tools(), "Apache Kafka")
    port, link, partition = free_port(), free_port(), TopicPartition("in", 0)
    advertised = f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{link}"
    with (
        LocalBroker({"advertised.listeners": advertised}, port=port) as first,
        relay(link, first.controller_port) as cut,
        first.peer(controller_port=link),
    ):
        admin = AdminClient({"bootstrap.servers": first.address})
        admin.create_topics([NewTopic("in", 1, replica_assignment=[[2, 1]])])["in"].result(PATIENCE)

        def leader():
            """Only a new client is sure to ask the first broker."""
            topics = AdminClient({"bootstrap.servers": first.address}).list_topics(timeout=PATIENCE).topics
            return "in" in topics and topics["in"].partitions[0].leader

        def fail_over():
            assert leader() == 2
            cut()
            until(lambda: leader() == 1, "a new leader")
            Operator(first.address).send("in", [(None, b"after")])

        async def read():
            async with fetching(first.address) as made:
                await asyncio.to_thread(Operator(first.address).send, "in", [(None, b"before")])
                await read_all(made, partition)
                return (await asyncio.gather(read_all(made, partition, 1), asyncio.to_thread(fail_over)))[0]

        assert [it.value for batch in asyncio.run(read()) for it in batch.messages] == [b"after"]
