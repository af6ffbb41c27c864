import socket
import time

import pytest
from confluent_kafka import Producer, TopicPartition

from stream_ad.errors import UserError
from stream_ad.service.connection import resolve_connection
from stream_ad.service.tools.history import read_topic
from stream_ad.service.transport import probe
from tests.support.broker import free_port
from tests.support.kafka_data import admin, make_topic, topic_names, write


def values(history, partition=0):
    return [value for batch in history.batches(partition) for value in batch.values]


def history_of(broker, topic, *bounds):
    return read_topic(resolve_connection(broker=broker), topic, *bounds)


def test_each_partition_is_read_in_order_up_to_its_end_at_the_start(broker, unique):
    make_topic(broker, unique, 3)
    many = [b"%0200d" % number for number in range(20_000)]
    write(broker, unique, many, partition=0)
    write(broker, unique, [b"a", None], partition=2)
    client = admin(broker)
    groups = len(client.list_consumer_groups().result().valid)

    history = history_of(broker, unique)
    write(broker, unique, [b"later"], partition=2)

    assert (history.partitions, history.size) == (3, 20_002)
    assert (values(history, 0), values(history, 1)) == (many, [])
    (batch,) = history.batches(2)
    assert (batch.values, batch.partitions, batch.offsets) == ([b"a", None], [2, 2], [0, 1])
    assert len(client.list_consumer_groups().result().valid) <= groups


def test_aborted_and_open_transactions_are_left_out(broker, unique):
    make_topic(broker, unique)
    producer = Producer({"bootstrap.servers": broker, "transactional.id": unique, "log_level": 0})
    producer.init_transactions()
    for value, end in (
        (b"kept", producer.commit_transaction),
        (b"aborted", producer.abort_transaction),
        (b"open", producer.flush),
    ):
        producer.begin_transaction()
        producer.produce(unique, value)
        producer.flush()
        end()
    assert values(history_of(broker, unique)) == [b"kept"]


def test_time_bounds_hold_when_time_stamps_are_out_of_order(broker, unique):
    make_topic(broker, unique, retention_ms=-1)
    for stamp in (1000, 2000, 9000, 3000, 1500, 4000):
        write(broker, unique, [b"%d" % stamp], timestamp=stamp)
    assert values(history_of(broker, unique, 2000, 4000)) == [b"2000", b"3000"]
    assert values(history_of(broker, unique, 10_000)) == []


def test_messages_that_expire_before_they_are_read_are_not_skipped_silently(broker, unique):
    make_topic(broker, unique)
    write(broker, unique, [b"1", b"2", b"3"])
    history, client = history_of(broker, unique), admin(broker)
    for deletion in client.delete_records([TopicPartition(unique, 0, 2)]).values():
        deletion.result()
    with pytest.raises(UserError, match="expired"):
        values(history)


def test_a_missing_topic_gets_the_nearest_name_and_is_not_created(broker, unique):
    make_topic(broker, unique)
    with pytest.raises(UserError, match=f"no topic {unique}x; did you mean {unique}"):
        history_of(broker, f"{unique}x")
    assert f"{unique}x" not in topic_names(broker)


def test_a_broker_that_is_down_is_reported_at_once():
    started = time.monotonic()
    with pytest.raises(UserError, match=r"cannot reach Kafka at 127.0.0.1:\d+: connection refused"):
        history_of(f"127.0.0.1:{free_port()}", "any")
    assert time.monotonic() - started < 2


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(probe, "CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UserError, match="no answer"):
        history_of(f"127.0.0.1:{silent.getsockname()[1]}", "any")


def test_one_live_broker_among_those_listed_is_enough(broker, unique):
    make_topic(broker, unique)
    assert history_of(f"127.0.0.1:{free_port()},{broker}", unique).partitions == 1
