"""Topics written and read with librdkafka, so that a test does not rest on the product's own clients."""

import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic


def admin(broker):
    return AdminClient({"bootstrap.servers": broker, "log_level": 0})


def topic_names(broker):
    return set(admin(broker).list_topics(timeout=10).topics)


def make_topic(broker, topic, partitions=1, **config):
    client = admin(broker)
    settings = {name.replace("_", "."): str(value) for name, value in config.items()}
    client.create_topics([NewTopic(topic, partitions, config=settings)])[topic].result()
    while topic not in client.list_topics(timeout=10).topics:
        time.sleep(0.02)


def write(broker, topic, values, **options):
    producer = Producer({"bootstrap.servers": broker, "max.in.flight": 1, "log_level": 0})
    for value in values:
        producer.produce(topic, value, **options)
    assert producer.flush(30) == 0


def read(broker, topic):
    """Every message of a topic that has no transactions, by partition and then offset."""
    consumer = Consumer({"bootstrap.servers": broker, "group.id": "unused", "fetch.wait.max.ms": 20})
    messages = []
    for number in sorted(consumer.list_topics(topic, timeout=10).topics[topic].partitions):
        source = TopicPartition(topic, number, OFFSET_BEGINNING)
        first, end = consumer.get_watermark_offsets(source, timeout=10)
        consumer.assign([source])
        messages += [consumer.poll(10) for _ in range(first, end)]
    consumer.close()
    return messages
