"""What a pipeline has to work with on one partition."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from stream_ad.errors import Unavailable
from stream_ad.inputs.messages import MessageBatch
from stream_ad.kinds.base import Progress
from stream_ad.service import metrics
from stream_ad.service.dead_letters import pointer
from stream_ad.service.kafka.cluster import Cluster
from stream_ad.service.kafka.outbox import Outbox
from stream_ad.service.partition.runner import Result, Runner
from stream_ad.service.partition.scorer import Mail
from stream_ad.service.records import Record
from stream_ad.service.saving.recovery import Resumption
from stream_ad.service.topics import PipelineTopics
from stream_ad.topology.kafka import KafkaSettings

_LONGEST_COPIED_KEY = 16 * 2**10
_RETRY_SECONDS = 1
_log = logging.getLogger(__name__)


class Reopen(Exception):
    """The partition is to be closed, and loaded again from what is saved."""


@dataclass(frozen=True)
class Station:
    runner: Runner
    topics: PipelineTopics
    partition: int
    kafka: KafkaSettings
    cluster: Cluster
    outbox: Outbox
    commit: Callable[[], Awaitable[None]]
    confirm_ownership: Callable[[], Awaitable[None]]
    closing: Callable[[], asyncio.Event]  # the event that ends the partition's present turn

    @property
    def name(self) -> str:
        return self.runner.name

    def log(self, level: int, text: str, fault: Exception | None = None) -> None:
        _log.log(level, "%s/%d: %s", self.name, self.partition, text, exc_info=fault)

    def disrupted(self, kind: str, text: str) -> None:
        metrics.DISRUPTED.labels(self.name, kind).inc()
        self.log(logging.WARNING, text)

    def training_watch(self) -> Progress:
        """Keeps a training from counting as stuck, and gives it up for a rebalance or a stop."""
        closing, tenths = self.closing(), -1

        def heard(share: float) -> None:
            nonlocal tenths
            if closing.is_set():
                raise Reopen
            self.runner.note_progress()
            if int(share * 10) > tenths:
                tenths = int(share * 10)
                self.log(logging.INFO, f"training on the first events, {tenths / 10:.0%} done")

        return heard

    def patiently(self, read: Callable[[MessageBatch], Result], batch: MessageBatch) -> Result:
        """Waits out a schema registry's outage, in the engine's thread, until a rebalance or a stop."""
        runner, closing = self.runner, self.closing()
        while True:
            try:
                result = read(batch)
            except Unavailable as outage:
                if runner.outage is None:
                    self.log(logging.WARNING, f"{outage}; trying again")
                runner.outage = str(outage)
                if closing.is_set():
                    raise Reopen from None
                runner.note_progress()
                time.sleep(_RETRY_SECONDS)
            else:
                if runner.outage is not None:
                    self.log(logging.INFO, "messages can be read again")
                runner.outage = None
                return result

    def announce(self, resume: Resumption) -> None:
        metrics.EXPIRED.labels(self.name).inc(resume.expired)
        for notice in resume.notices:
            self.disrupted(*notice)

    async def span(self, topic: str) -> range:
        start = await self.cluster.start_of(topic, self.partition)
        return range(start, await self.cluster.end_of(topic, self.partition))

    async def deliver(self, mail: Mail, sent_at: int | None = None) -> None:
        """Returns once Kafka has all of it. `sent_at` is the time stamp of its first message."""
        await self.confirm_ownership()
        topics, partition = self.topics, self.partition
        await self.outbox.send(topics.alerts, partition, mail.alert_records())
        await self.outbox.send_or_shrink(topics.scores, partition, mail.scores, _without_huge_key)
        # A copy of the message could hold a value that is never to be quoted.
        letters = list(map(pointer, mail.dead_letters)) if self.runner.settings.redact else mail.dead_letters
        await self.outbox.send_or_shrink(topics.dead_letters, partition, letters, pointer)

        for notice in mail.notices:
            self.log(logging.INFO, notice)
        metrics.MESSAGES.labels(self.name).inc(mail.messages - mail.repeats - mail.learned)
        metrics.REPLAYED.labels(self.name).inc(mail.learned)
        metrics.HISTORY.labels(self.name).inc(mail.past)
        metrics.SCORES.observe(self.name, mail.event_scores)
        metrics.REPEATS.labels(self.name).inc(mail.repeats)
        metrics.count_events(self.name, mail.counts)
        for alert in mail.alerts:
            metrics.ALERTS.labels(self.name, alert.status, alert.severity).inc()
            if alert.cause:
                metrics.RESOLVED.labels(self.name, alert.cause).inc()
        for cause in mail.causes:
            metrics.DEAD_LETTERS.labels(self.name, cause).inc()
        if sent_at is not None and sent_at > 0:
            metrics.LATENCY_SECONDS.labels(self.name).observe(max(0, time.time() - sent_at / 1000))


def _without_huge_key(score: Record) -> Record:
    key, value, headers, timestamp = score
    return None if len(key or b"") > _LONGEST_COPIED_KEY else key, value, headers, timestamp
