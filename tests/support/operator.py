"""What an operator does to Kafka. It uses librdkafka, so it shares no client code with the worker."""

import base64
import time
from functools import cached_property

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from tests.support.workers import PATIENCE, until


def _done(futures):
    return {name: future.result(PATIENCE) for name, future in futures.items()}


def _retried(request):
    """A new topic or a restarted broker refuses requests for a moment."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            answer = request()
            return _done(answer) if isinstance(answer, dict) else answer
        except KafkaException:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


class Operator:
    def __init__(self, broker):
        self._options = {"bootstrap.servers": broker, "log_level": 0, "reconnect.backoff.max.ms": 200}
        self._admin, self._groups = AdminClient(self._options | {"allow.auto.create.topics": False}), {}

    def producer(self, **options):
        defaults = {"enable.idempotence": True, "message.max.bytes": 2**26, "retry.backoff.max.ms": 200}
        return Producer(self._options | defaults | options)

    def create(self, topic, partitions=1, **settings):
        settings = {name.replace("_", "."): str(value) for name, value in settings.items()}
        _done(self._admin.create_topics([NewTopic(topic, partitions, config=settings)]))
        until(lambda: self.partitions(topic) == partitions, f"{topic} to appear")
        self.ends(topic)

    def delete(self, topic):
        _done(self._admin.delete_topics([topic]))
        until(lambda: not self.partitions(topic), f"{topic} to go")

    def grow(self, topic, partitions):
        _done(self._admin.create_partitions([NewPartitions(topic, partitions)]))
        until(lambda: self.partitions(topic) == partitions, f"{topic} to grow")
        self.ends(topic)

    def configure(self, topic, **settings):
        entries = [
            ConfigEntry(name.replace("_", "."), str(value), incremental_operation=AlterConfigOpType.SET)
            for name, value in settings.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        _retried(lambda: self._admin.incremental_alter_configs([resource]))

    def expire(self, topic, partition, before):
        _retried(lambda: self._admin.delete_records([TopicPartition(topic, partition, before)]))

    def reset(self, group, topic, partition, offset):
        wanted = [ConsumerGroupTopicPartitions(group, [TopicPartition(topic, partition, offset)])]

        def accepted():
            answer = _retried(lambda: self._admin.alter_consumer_group_offsets(wanted))
            return answer[group].topic_partitions[0].error is None

        until(accepted, "the group to be empty")

    def topic_id(self, topic):
        """In hex, from its base64."""
        text = str(_done(self._admin.describe_topics(TopicCollection([topic])))[topic].topic_id)
        return base64.b64decode(f"{text}==").hex()

    def delete_group(self, group):
        _retried(lambda: self._admin.delete_consumer_groups([group]))

    def partitions(self, topic):
        found = self._admin.list_topics(topic, PATIENCE).topics[topic]
        return len(found.partitions)

    def ends(self, topic):
        places = {TopicPartition(topic, each): OffsetSpec.latest() for each in range(self.partitions(topic))}
        answers = _retried(lambda: self._admin.list_offsets(places)) if places else {}
        return {place.partition: answer.offset for place, answer in answers.items()}

    def committed(self, group, topic):
        # Not the admin client's call, which crashes librdkafka while the group has no coordinator.
        if group not in self._groups:
            self._groups[group] = Consumer(self._options | {"group.id": group, "enable.auto.commit": False})
        places = [TopicPartition(topic, each) for each in range(self.partitions(topic))]
        places = _retried(lambda: self._groups[group].committed(places, PATIENCE)) if places else []
        return {place.partition: place.offset for place in places if place.offset >= 0}

    def lag(self, group, topic):
        ends, committed = self.ends(topic), self.committed(group, topic)
        return sum(abs(end - committed.get(partition, 0)) for partition, end in ends.items())

    def send(self, topic, messages, **options):
        """`messages` are pairs of key and value; the options, such as `partition`, hold for each."""
        producer, failures = self.producer(), []
        producer.list_topics(topic, PATIENCE)  # or it asks for its id only at a later tick, a second on
        for key, value in messages:
            while len(producer) > 50_000:
                producer.poll(0.05)
            producer.produce(
                topic, value, key, on_delivery=lambda error, _: error and failures.append(error), **options
            )
        assert producer.flush(PATIENCE) == 0 and not failures, failures

    def read(self, topic, partition=None):
        """Yields each committed message, one partition after the other. One read goes on at a time."""
        for each in range(self.partitions(topic)) if partition is None else [partition]:
            self._consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING)])
            while not (message := self._consumer.poll(PATIENCE)).error():
                yield message
            assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
            self._consumer.unassign()

    @cached_property
    def _consumer(self):
        options = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
        return Consumer(self._options | options | {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10})
