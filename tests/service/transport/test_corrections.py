"""Kafka as it is configured elsewhere than in these tests' shared broker."""

import asyncio
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition, errors
from aiokafka.protocol.commit import OffsetFetchResponse_v2
from confluent_kafka import Producer

from stream_ad.service.transport import corrections
from tests.support import kafka_data
from tests.support.broker import LocalBroker, missing_tools
from tests.support.shop import Shop
from tests.support.transport import joined
from tests.support.workers import until


@pytest.fixture(scope="module")
def lenient_broker(require):
    require(missing_tools(), "Apache Kafka")
    settings = {"auto.create.topics.enable": "true", "log.cleaner.backoff.ms": 100}
    with LocalBroker(settings) as broker:
        yield broker.address


def test_deleted_topics_are_made_again_by_the_worker_and_not_on_demand(lenient_broker, unique, tmp_path):
    with Shop(tmp_path, lenient_broker, unique) as shop:
        shop.create(partitions=2)
        shop.send(100)
        worker = shop.start().ready()
        shop.settle()
        for role in ("state", "scores"):
            shop.kafka.delete(f"{unique}.p.{role}")
        shop.send(100)
        until(lambda: worker.metric("disruptions_total", kind="topic_deleted") == 2, "two warnings")
        shop.settle()
        assert worker.alive and shop.kafka.partitions(f"{unique}.p.scores") == 2


def test_a_transactions_marker_that_compaction_has_emptied_is_passed(lenient_broker, unique, monkeypatch):
    cleaning = {"segment_ms": 100, "delete_retention_ms": 0, "min_cleanable_dirty_ratio": 0}
    kafka_data.make_topic(lenient_broker, unique, cleanup_policy="compact", **cleaning)
    options = {"bootstrap.servers": lenient_broker, "transactional.id": unique, "log_level": 0}
    producer = Producer(options)
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(unique, b"old", b"key")
    producer.flush()
    Producer(options).init_transactions()  # which aborts that, with a marker that is all of its epoch
    emptied = []
    monkeypatch.setattr(corrections, "next", lambda *it: next(*it) or emptied.append(1), raising=False)

    async def read():
        async with joined(lenient_broker, unique) as (transport, _), asyncio.timeout(40):
            while True:
                await asyncio.to_thread(kafka_data.write, lenient_broker, unique, [b"new"], key=b"key")
                await asyncio.sleep(0.3)
                batch = await transport.fetch(TopicPartition(unique, 0), 0)
                if emptied and batch.messages:
                    return {it.value for it in batch.messages}

    assert asyncio.run(read()) == {b"new"}


def test_an_error_of_the_whole_group_is_not_read_as_nothing_committed(monkeypatch):
    async def moved(*_):
        return OffsetFetchResponse_v2([], errors.NotCoordinatorForGroupError.errno)

    monkeypatch.setattr(corrections, "_send_to_coordinator", moved)
    dead, group = [], corrections.GroupCoordinator
    coordinator = SimpleNamespace(group_id="g", coordinator_dead=lambda: dead.append(1))
    coordinator._send_req = group._send_req.__get__(coordinator)
    with pytest.raises(errors.NotCoordinatorForGroupError):
        asyncio.run(group._do_fetch_commit_offsets(coordinator, [TopicPartition("in", 0)]))
    assert dead
