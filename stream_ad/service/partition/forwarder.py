"""Passes one input partition on to the routed topic, each message to the partition of its key."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from stream_ad.inputs.events import Routes
from stream_ad.service import metrics, routing
from stream_ad.service.dead_letters import dead_letter
from stream_ad.service.kafka.cluster import Topic
from stream_ad.service.kafka.outbox import TooLarge
from stream_ad.service.partition.scorer import Mail
from stream_ad.service.partition.station import Reopen, Station
from stream_ad.service.records import Fetched, Message, to_batch
from stream_ad.service.saving.ledger import Ledger, WarmUp
from stream_ad.service.saving.marks import Mark, Progress
from stream_ad.service.saving.recovery import resumption
from stream_ad.service.saving.store import Store
from stream_ad.service.waiting import first_error_group

Share = tuple[Message, Sequence[int] | None]  # and which of its events, unless all, belong to one partition

_REST_AFTER = 3  # session time-outs, by when a dead worker's partitions are forwarded again


class Forwarder:
    halted = None

    def __init__(self, station: Station, store: Store, routed: Topic, position: int, warm_up: WarmUp) -> None:
        self.station, self.topic, self.position = station, station.topics.source, position
        self._store, self._routed, self._warm_up = store, routed, warm_up
        # Windows and silences wait for every source. These homes are yet to hear that this one rests.
        settings = station.runner.settings
        self._awaited = settings.window is not None or settings.watches_silence
        self._last_sent = dict.fromkeys(range(station.topics.homes), time.monotonic())

    @classmethod
    async def open(
        cls, station: Station, store: Store, routed: Topic, progress: Progress, ledger: Ledger | None
    ) -> "Forwarder":
        source, began = station.topics.source, ledger.routed_from if ledger else None
        topic_id, first = began or (source.id, None)
        replaced = topic_id != source.id and progress.mark is None
        resume = resumption(progress, first, replaced, source, await station.span(source.name))
        station.announce(resume)
        if progress.foreign and began:
            text = f"messages that were routed before are dropped; to score them again, reset {routed.name}"
            station.log(logging.WARNING, text)
        return cls(station, store, routed, resume.offset, ledger.warm_up if ledger else WarmUp())

    @property
    def mark(self) -> Mark:
        return Mark(self.position, self._store.head)

    async def process(self, fetched: Fetched) -> None:
        station = self.station
        if messages := fetched.between(self.position, fetched.end):
            homes = await station.runner.run(self._sort, messages)
            await station.confirm_ownership()
            async with first_error_group() as sending:
                for home, share in homes.items():
                    sending.create_task(self._forward(home, share))
            self._last_sent |= dict.fromkeys(homes, time.monotonic())
            metrics.ROUTED.labels(station.name).inc(len(messages))
        self.position = max(self.position, fetched.end)
        if fetched.available is not None:
            lag = max(fetched.available - self.position, 0)
            metrics.ROUTING_LAG.labels(station.name, station.partition).set(lag)
            if self._awaited and not lag:
                await self._rest()

    async def _rest(self) -> None:
        station = self.station
        since = time.monotonic() - _REST_AFTER * station.kafka.session_timeout
        for home in [home for home, sent in self._last_sent.items() if sent < since]:
            await station.confirm_ownership()
            await station.outbox.send(self._routed, home, [routing.rest_note(station.partition)])
            del self._last_sent[home]

    def _sort(self, messages: list[Message]) -> dict[int, list[Share]]:
        partitions = self.station.topics.homes
        here = self.station.partition % partitions
        if self.station.runner.settings.routing == "never":
            return {here: [(message, None) for message in messages]}
        homes: dict[int, list[Share]] = defaultdict(list)
        for message, routes in zip(messages, self._routes(messages, partitions), strict=True):
            for home, picks in (routes or {here: None}).items():
                homes[home].append((message, picks))
        return homes

    def _routes(self, messages: Sequence[Message], partitions: int) -> list[Routes]:
        pipeline, home = (
            self.station.runner.versions.newest[1],
            partial(routing.partition_for_key, partitions=partitions),
        )
        try:
            return self.station.patiently(partial(pipeline.routes, home=home), to_batch(messages))
        except Reopen:
            raise
        except Exception:
            # The partition that scores the message meets the same fault, and can halt on it and skip it.
            return [self._routes([each], partitions)[0] for each in messages] if len(messages) > 1 else [{}]

    async def _forward(self, home: int, shares: list[Share]) -> None:
        messages, era = [message for message, _ in shares], self._warm_up.era
        records = [routing.wrap(each, self.topic.id, era(each.offset), picks) for each, picks in shares]
        while records:
            try:
                await self.station.outbox.send(self._routed, home, records, lambda _: True)
                return
            except TooLarge as refusal:
                detail = f"it is larger than max.message.bytes of {self._routed.name}"
                letter = dead_letter(
                    self.station.name, self.topic.name, messages[refusal.position], "too_large", detail
                )
                await self.station.deliver(Mail(dead_letters=[letter], causes=["too_large"], messages=1))
                messages, records = messages[refusal.position + 1 :], records[refusal.position + 1 :]
