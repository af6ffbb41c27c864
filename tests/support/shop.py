"""The setting of most service tests."""

import asyncio
from itertools import islice

from aiokafka import AIOKafkaConsumer

from tests.support.audit import audit, caught_up
from tests.support.operator import Operator
from tests.support.workers import Deployment
from tests.support.workloads import payments


class Shop(Deployment):
    """A deployment with one input topic, and by default one pipeline `p` on it."""

    def __init__(self, folder, broker, app):
        super().__init__(folder, broker, app)
        self.kafka, self.topic = Operator(broker), f"{app}.in"
        self._traffic = {keyed: payments(keyed=keyed) for keyed in (True, False)}
        self.pipelines(p={})

    def pipelines(self, kafka=None, alertmanager=None, top=None, **pipelines):
        common = {"topic": self.topic, "alerts": {"false_alarms": "0.002"}}
        self.define(
            {name: common | settings for name, settings in pipelines.items()},
            alertmanager,
            top,
            **(kafka or {}),
        )

    def create(self, partitions=1, **settings):
        self.kafka.create(self.topic, partitions, **settings)

    def send(self, count, keyed=True, **options):
        self.kafka.send(self.topic, islice(self._traffic[keyed], count), **options)

    def send_values(self, *values, **options):
        self.kafka.send(self.topic, [(None, value) for value in values], **options)

    def commit(self, commits):
        """Not with librdkafka, which adds a zero byte to the metadata."""

        async def commit():
            options = {"bootstrap_servers": self.broker, "group_id": self.app, "enable_auto_commit": False}
            async with AIOKafkaConsumer(**options) as group:
                group.assign(list(commits))
                await group.commit(commits)

        asyncio.run(commit())

    def settle(self):
        caught_up(self.kafka, self)

    def work(self, **options):
        """Runs a worker until it has caught up, and stops it."""
        worker = self.start(**options).ready()
        self.settle()
        worker.stop()
        return worker

    def output(self, role, name="p"):
        return list(self.kafka.read(f"{self.app}.{name}.{role}"))

    def letters(self, name="p"):
        """The partition, offset and cause of each dead letter."""
        fields = [f"__connect.errors.{each}" for each in ("partition", "offset", "exception.class.name")]
        found = (map(dict(each.headers()).get, fields) for each in self.output("dead_letters", name))
        return sorted({(int(partition), int(offset), cause.decode()) for partition, offset, cause in found})

    def audit(self, *arguments, **options):
        result = audit(self.kafka, self, *arguments, **options)
        assert result.clean, result
        return result
