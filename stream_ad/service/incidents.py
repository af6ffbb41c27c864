"""The elected worker's job: it groups all alerts into incidents, and publishes those.

Every task writes its alerts to the grouping topic, whose one partition gives them an order. Nothing else is
stored: whoever takes over reads that topic again, and so comes to the same incidents.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from msgspec.structs import replace

from stream_ad.alerting.alerts import Member
from stream_ad.alerting.incidents import GroupingRecord, Incident, IncidentGrouper
from stream_ad.service import metrics
from stream_ad.service.admin import TopicInfo
from stream_ad.service.alertmanager import Notifier
from stream_ad.service.concurrency import first_error_group
from stream_ad.service.connection import Connection
from stream_ad.service.records import ProducerRecord
from stream_ad.service.tools.clients import reader, records_so_far
from stream_ad.service.tools.incidents import track_firing
from stream_ad.service.transport.kafka import Transport
from stream_ad.topology.console import incident_path

_POLL_MILLIS, _RECORDS_AT_ONCE = 500, 500
_LONGEST_WAIT = 2.0  # seconds for a lull, so that an outage's many alerts make few messages
_RETRY_SECONDS = 2
_PROGRESS = "grouped-until"  # a header: the grouping topic's id, and the offset up to which all is published
_log = logging.getLogger(__name__)
_decode = msgspec.json.Decoder(GroupingRecord).decode


class IncidentTopics(NamedTuple):
    grouping: TopicInfo
    incidents: TopicInfo


class IncidentPublisher:
    def __init__(
        self, connection: Connection, transport: Transport, notifier: Notifier, console: str | None
    ) -> None:
        self._connection, self._transport, self._notifier = connection, transport, notifier
        self._console = console

    async def run_while_elected(self, elected: Callable[[], IncidentTopics | None]) -> None:
        while True:
            topics = elected()
            async with first_error_group() as group:
                work = [self._keep_grouping(topics), self._notifier.run()] if topics else []
                tasks = list(map(group.create_task, work))
                while elected() == topics:
                    await asyncio.sleep(_POLL_MILLIS / 1000)
                for task in tasks:
                    task.cancel()
            metrics.FIRING_INCIDENTS.set(0)
            metrics.INCIDENTS.show([])

    async def _keep_grouping(self, topics: IncidentTopics) -> None:
        _log.info("grouping the alerts of all workers into %s", topics.incidents.name)
        logged = None
        while True:
            try:
                await self._group(topics)
            except Exception as error:  # whatever it is, scoring goes on
                if str(error) != logged:
                    _log.warning("cannot group alerts into incidents: %s; trying again", error)
                logged = str(error)
            self._notifier.active.live = False
            await asyncio.sleep(_RETRY_SECONDS)

    async def _group(self, topics: IncidentTopics) -> None:
        grouper, active = IncidentGrouper(), self._notifier.new_alerts()

        def add(record: ConsumerRecord) -> None:
            if (item := _read(record)) and (group := grouper.add(item)):
                assert isinstance(item, Member)
                active.add(group.id, item, record.timestamp / 1000, time.time())

        async with reader(self._connection, skip_expired=True, wait_millis=_POLL_MILLIS) as consumer:
            published, firing = 0, dict[str, Incident]()
            async for record in records_so_far(consumer, topics.incidents.name):
                track_firing(firing, record)
                topic_id, _, offset = dict(record.headers).get(_PROGRESS, b"").decode().rpartition("/")
                published = int(offset) if offset and topic_id == topics.grouping.id else published

            # An incident that is over must not fire again just because its end has not been read yet.
            position = 0
            async for record in records_so_far(consumer, topics.grouping.name):
                add(record)
                if (position := record.offset + 1) <= published:
                    grouper.skip()
            self._notifier.active, active.live = active, True
            told = grouper.take()
            known = {it.id for it in told} | {it.id for it in grouper.groups.values() if it.open}
            lost = [it for it in firing.values() if it.id not in known]  # Kafka has deleted their alerts
            told += [replace(it, status="resolved", revision=it.revision + 1, cause="expired") for it in lost]

            shown = None
            while True:
                await self._publish(topics, told, position)
                if shown != position:
                    shown = position
                    metrics.FIRING_INCIDENTS.set(grouper.open)
                    metrics.INCIDENTS.show([it for it in grouper.groups.values() if it.open])
                began, partition = time.monotonic(), TopicPartition(topics.grouping.name, 0)
                while time.monotonic() - began < _LONGEST_WAIT:
                    fetched = await consumer.getmany(timeout_ms=_POLL_MILLIS, max_records=_RECORDS_AT_ONCE)
                    if not fetched:
                        break
                    for record in fetched[partition]:
                        add(record)
                        position = record.offset + 1
                    await asyncio.sleep(0)
                told = grouper.take()

    async def _publish(self, topics: IncidentTopics, incidents: Sequence[Incident], position: int) -> None:
        """Only the last message tells the progress, so that a crash in between repeats them all."""
        progress = [(_PROGRESS, f"{topics.grouping.id}/{position}".encode())]
        if console := self._console:
            incidents = [replace(it, url=console + incident_path(it.id)) for it in incidents]
        records: list[ProducerRecord] = [
            (it.id.encode(), msgspec.json.encode(it), progress if it is incidents[-1] else (), None)
            for it in incidents
        ]
        await self._transport.send(topics.incidents, 0, records)


def _read(record: ConsumerRecord) -> GroupingRecord | None:
    try:
        item: GroupingRecord = _decode(record.value or b"")
    except (ValueError, RecursionError):
        _log.warning("%s: offset %d is not from a worker", record.topic, record.offset)
        return None
    return item
