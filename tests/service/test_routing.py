import json
import zlib
from itertools import islice

import msgspec
import pytest
from aiokafka.partitioner import murmur2

from stream_ad.service import routing
from stream_ad.service.records import RoutedMessage
from tests.support.workloads import payments

pytestmark = pytest.mark.slow


def keyed_pipeline(shop, partitions=3, **settings):
    shop.create(partitions)
    shop.pipelines(p={"key": "shop"} | settings)


def send_unkeyed(shop, count):
    for partition in range(shop.kafka.partitions(shop.topic)):
        shop.send(count, keyed=False, partition=partition)


def partitions_by_key(shop):
    found = {}
    for message in shop.output("scores"):
        found.setdefault(json.loads(message.value())["key"], set()).add(message.partition())
    return found


def test_unkeyed_messages_reach_one_model_for_each_key_though_the_topic_was_empty_at_first(shop):
    keyed_pipeline(shop)
    workers = [shop.start().ready() for _ in range(2)]
    send_unkeyed(shop, 1_500)
    shop.send_values(b"{", None)
    shop.settle()
    workers[0].kill()
    send_unkeyed(shop, 500)
    shop.settle()

    result = shop.audit()
    assert (result.scores, result.dead_letters, result.routed) == (6_000, 1, 6_002)
    assert [len(partitions) for partitions in partitions_by_key(shop).values()] == [1] * 12


def test_nothing_is_routed_when_the_topic_is_keyed_or_has_one_partition(shop):
    shop.create(partitions=3)
    shop.kafka.create(f"{shop.topic}.single")
    shop.pipelines(p={"key": "shop"}, single={"key": "shop", "topic": f"{shop.topic}.single"})
    shop.send(1_000)
    shop.kafka.send(f"{shop.topic}.single", [(None, b'{"shop": "a", "amount": 1}')])
    shop.work()

    result = shop.audit()
    assert (result.scores, result.routed) == (1_001, 0)


def test_one_unkeyed_message_makes_every_partition_route_and_loses_nothing(shop):
    keyed_pipeline(shop)
    shop.send(1_500)
    worker = shop.start().ready()
    shop.settle()
    shop.send(1, keyed=False, partition=0)
    for partition in range(3):
        worker.says(f"p/{partition}: from offset")
    shop.send(1_500)
    shop.settle()

    scores = [json.loads(message.value()) for message in shop.output("scores")]
    assert len(scores) == len({score["id"] for score in scores}) == 3_001
    assert worker.metric("routed_messages_total") == 1_501


def test_producers_whose_partitioners_disagree_start_routing(shop):
    keyed_pipeline(shop)
    for partitioner in ("murmur2_random", "consistent_random"):
        producer = shop.kafka.producer(partitioner=partitioner)
        for key, value in islice(payments(shops=50), 300):
            producer.produce(shop.topic, value, key)
        producer.flush()

    assert "so that each key has one model" in shop.work().log


def test_neither_one_partitioner_nor_a_custom_one_looks_mixed():
    keys = [b"key-%d" % number for number in range(200)]
    for rule in (lambda key: murmur2(key) & 0x7FFFFFFF, zlib.crc32, sum):
        here = [RoutedMessage(1, 0, 0, key, b"", []) for key in keys if rule(key) % 4 == 1]
        assert not routing.PartitionerCheck(1, 4).looks_mixed(here)


def test_messages_that_are_forwarded_twice_are_scored_once(shop):
    keyed_pipeline(shop, routing="always")
    shop.send(1_500)
    shop.work()
    shop.kafka.reset(shop.app, shop.topic, 0, 0)
    worker = shop.start().ready()
    shop.settle()

    assert worker.metric("dropped_repeats_total") == shop.kafka.ends(shop.topic)[0] > 0
    assert shop.audit().repeats == 0


def test_routed_keys_keep_their_partition_when_the_input_grows(shop):
    keyed_pipeline(shop, partitions=2)
    send_unkeyed(shop, 500)
    shop.work()
    shop.kafka.grow(shop.topic, 4)
    send_unkeyed(shop, 500)
    shop.work()

    assert len(shop.output("scores")) == 3_000
    assert [len(partitions) for partitions in partitions_by_key(shop).values()] == [1] * 12


def test_never_leaves_each_message_on_its_partition(shop):
    keyed_pipeline(shop, routing="never")
    send_unkeyed(shop, 300)
    shop.work()

    assert shop.kafka.partitions(f"{shop.app}.p.routed") == 0
    assert [len(partitions) for partitions in partitions_by_key(shop).values()] == [3] * 12


def test_unwrapping_gives_back_the_original_once_and_tells_topics_of_one_name_apart():
    original = RoutedMessage(2, 7, 1_234, b"key", b"value", [("trace", b"1")])

    def routed(topic_id):
        key, value, headers, _ = routing.wrap(original, topic_id)
        return RoutedMessage(0, 0, 9_999, key, value, headers)

    foreign = RoutedMessage(0, 1, 0, None, b"{}", [(routing.ORIGIN_HEADER, b"short")])
    arrived = [routed("a" * 32), routed("a" * 32), foreign, routed("b" * 32)]
    back = msgspec.structs.replace(original, arrival=9_999)
    assert routing.unwrap(arrived, {}) == ([back, back], [foreign])
