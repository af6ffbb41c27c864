import json
import time

import pytest
from confluent_kafka import Producer

from stream_ad.errors import UserError
from stream_ad.inputs.messages import MessageBatch
from stream_ad.service.connection import resolve_connection
from stream_ad.service.tools import clients
from stream_ad.service.tools.produce import produce
from tests.support.kafka_data import make_topic, read, topic_names


def records(count):
    return [json.dumps({"n": n, "user": {"id": f"u{n % 17}"}}).encode() for n in range(count)]


def send(broker, topic, values, **options):
    connection = resolve_connection(broker=broker)
    return sum(produce(connection, topic, [MessageBatch.numbered(values)], print, **options))


def test_a_new_topic_holds_the_input_in_order(broker, unique):
    values = [*records(20_000), b"not json", b"x" * 900_000]
    assert send(broker, unique, values) == len(values)
    assert [message.value() for message in read(broker, unique)] == values


def test_a_key_stays_in_order_in_the_partition_that_java_clients_choose(broker, unique):
    send(broker, unique, records(500), key=("user", "id"), partitions=5)
    make_topic(broker, f"{unique}-java", 5)
    java = Producer({"bootstrap.servers": broker, "partitioner": "murmur2"})
    for value in records(500):
        java.produce(f"{unique}-java", value, json.loads(value)["user"]["id"])
    java.flush()

    ours, theirs = (
        [(message.partition(), message.key(), message.value()) for message in read(broker, topic)]
        for topic in (unique, f"{unique}-java")
    )
    assert ours == sorted(theirs, key=lambda message: (message[0], json.loads(message[2])["n"]))
    assert len({partition for partition, _, _ in ours}) > 1


def test_messages_without_the_key_are_still_sent(broker, unique):
    send(broker, unique, [b'{"id": 7}', b"{}", b"\xff", b'{"id": "\xc3\xa4"}'], key=("id",))
    assert [message.key() for message in read(broker, unique)] == [b"7", None, None, "ä".encode()]


def test_a_misspelt_key_is_refused_before_the_topic_is_made(broker, unique):
    with pytest.raises(UserError, match=r"did you mean 'user\.id'"):
        send(broker, unique, records(5), key=("usr", "id"))
    assert unique not in topic_names(broker)


def test_partitions_that_an_existing_topic_does_not_have_are_refused(broker, unique):
    make_topic(broker, unique, 2)
    with pytest.raises(UserError, match="exists and has 2"):
        send(broker, unique, records(5), partitions=3)


def test_a_message_that_kafka_refuses_stops_the_rest(broker, unique):
    with pytest.raises(UserError, match=r"2,000,000 bytes .* the first 3 were acknowledged"):
        send(broker, unique, [*records(3), b"x" * 2_000_000, *records(3)])
    assert [message.value() for message in read(broker, unique)] == records(3)


def test_the_rate_spreads_the_messages_over_time(broker, unique):
    send(broker, unique, records(200), rate=200)
    stamps = [message.timestamp()[1] for message in read(broker, unique)]
    assert stamps[-1] - stamps[0] > 800
    assert len(set(stamps)) >= 15


def test_a_broker_that_dies_is_an_error_and_not_a_wait(own_broker, monkeypatch):
    monkeypatch.setattr(clients, "CLOSE_SECONDS", 0.2)
    connection = resolve_connection(broker=own_broker.address)
    counts = produce(connection, "events", [MessageBatch.numbered(records(3))] * 2, print)
    assert next(counts) == 3
    monkeypatch.setattr("stream_ad.service.tools.produce.ACKNOWLEDGE_SECONDS", 0.5)
    own_broker.kill()
    started = time.monotonic()
    with pytest.raises(UserError, match="the first 3 were acknowledged"):
        next(counts)
    assert time.monotonic() - started < 5
