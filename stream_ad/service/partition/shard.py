"""Everything that a worker does for one input partition: all its pipelines, and their one commit."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from stream_ad.service import metrics
from stream_ad.service.kafka.cluster import Cluster, Topic
from stream_ad.service.kafka.fetching import POLL_SECONDS, OutOfRange
from stream_ad.service.kafka.group import Commits, Fenced, Group
from stream_ad.service.kafka.outbox import Outbox
from stream_ad.service.partition import warming
from stream_ad.service.partition.forwarder import Forwarder
from stream_ad.service.partition.lane import Lane
from stream_ad.service.partition.opening import open_partition
from stream_ad.service.partition.runner import Runner
from stream_ad.service.partition.station import Reopen, Station
from stream_ad.service.records import Fetched
from stream_ad.service.saving.ledger import Ledger
from stream_ad.service.saving.marks import Progress, encode_marks, progress_of
from stream_ad.service.saving.store import Store
from stream_ad.service.topics import Layout
from stream_ad.service.waiting import first_error_group, unless_set
from stream_ad.topology.kafka import KafkaSettings

_COMMIT_SECONDS = 0.5


@dataclass(frozen=True)
class Links:
    """A worker's connections."""

    kafka: KafkaSettings
    cluster: Cluster
    outbox: Outbox
    group: Group


class Shard:
    def __init__(self, links: Links, runners: Mapping[str, Runner], layout: Layout, partition: int) -> None:
        self.layout, self.partition = layout, partition
        self.lanes: list[Lane] = []
        self.running = False
        self._links, self._runners = links, runners
        self._readers: dict[Topic, list[Lane | Forwarder]] = {}
        self._suspects: dict[str, int] = {}
        self._generation = -1
        self._committed: Commits = {}
        self._confirmed_at = 0.0
        self._committing = asyncio.Lock()
        self._closing = asyncio.Event()

    async def run(self, generation: int, closing: asyncio.Event) -> None:
        """Until `closing` is set. If it is run again and nobody else had the partition, its state is kept."""
        self._generation, self._confirmed_at, self._closing = generation, 0.0, closing
        try:
            while not closing.is_set():
                await unless_set(closing, self._open())
                if self._readers and not closing.is_set():
                    await self._work(closing)
        except BaseException as error:
            self._forget()
            if not isinstance(error, Fenced):
                raise
        finally:
            for name in self.layout:
                metrics.forget_partition(name, self.partition)

    async def _open(self) -> None:
        topics = {each.source for each in self.layout.values()} | {
            each.routed for each in self.layout.values() if each.routed and self.partition < each.homes
        }
        commits = await self._links.group.committed((topic.name, self.partition) for topic in topics)
        if self._readers and self._committed.items() <= commits.items():
            return
        self._forget()
        try:
            readers = [reader for name in self.layout for reader in await self._open_pipeline(name, commits)]
            for reader in readers:
                self._readers.setdefault(reader.topic, []).append(reader)
            self.lanes = [reader for reader in readers if isinstance(reader, Lane)]
            for lane in self.lanes:
                await lane.begin()
        except BaseException as error:
            self._forget()
            if not isinstance(error, Reopen):
                raise

    async def _open_pipeline(self, name: str, commits: Commits) -> list[Lane | Forwarder]:
        links, topics, partition = self._links, self.layout[name], self.partition
        station = Station(
            self._runners[name],
            topics,
            partition,
            links.kafka,
            links.cluster,
            links.outbox,
            self._commit,
            self._confirm,
            lambda: self._closing,
        )
        source, routed = topics.source, topics.routed
        store = Store(links.cluster, links.outbox, topics.state, partition)
        direct = progress_of(name, commits.get((source.name, partition)), source.id)
        if routed and partition >= topics.homes:
            return [await Forwarder.open(station, store, routed, direct, None)]

        indirect = (
            progress_of(name, commits.get((routed.name, partition)), routed.id) if routed else Progress()
        )
        mark = direct.mark or indirect.mark
        ledger, damaged = await store.load(mark.ledger if mark else None)
        if damaged:
            station.disrupted("corrupt_snapshot", "the newest list of snapshots is damaged or gone")
        if ledger is None and routed and indirect.mark:
            ledger = Ledger(routed.id, routed_from=(source.id, direct.group_offset or 0))
        saved = ledger is not None
        if ledger is None and mark is None:
            ledger, direct = await warming.first_ledger(station, direct, await self._first_start(station))
        ledger = warming.still_fitting(ledger or Ledger(source.id), source.id, direct)
        readers: list[Lane | Forwarder] = []
        if ledger.routed_from and routed:
            forwarder = await Forwarder.open(station, store, routed, direct, ledger)
            if ledger.routed_from[0] != source.id:
                ledger = replace(ledger, routed_from=(source.id, forwarder.position))
            readers.append(forwarder)
            opening = await open_partition(station, store, ledger, routed, indirect, saved)
        else:
            opening = await open_partition(
                station, store, replace(ledger, routed_from=None), source, direct, saved
            )
        return [*readers, Lane(station, store, opening, self._suspects.pop(name, 0))]

    async def _first_start(self, station: Station) -> int:
        """As partition 0 has it, so that what comes to a partition added later does not pass for history."""
        links, source = self._links, station.topics.source
        commits = await links.group.committed([(source.name, 0)])
        if mark := progress_of(station.name, commits.get((source.name, 0)), source.id).mark:
            ledger, _ = await Store(links.cluster, links.outbox, station.topics.state, 0).load(mark.ledger)
            if ledger:
                return ledger.warm_up.started
        return station.runner.started

    async def _work(self, closing: asyncio.Event) -> None:
        reopening = asyncio.Event()

        async def feed(topic: Topic) -> None:
            fetched, backlog = Fetched([], 0), False
            try:
                while not closing.is_set() and not reopening.is_set():
                    async with self._links.group.turns[topic.name] if backlog else nullcontext():
                        fetched = await self._next_batch(topic, fetched)
                        async with first_error_group() as tasks:
                            for reader in self._readers[topic]:
                                tasks.create_task(hand(reader, fetched))
                    fetched, backlog = fetched.since(self._wanted(topic) or 0), fetched.more_to_come
            except OutOfRange:
                reopening.set()

        async def hand(reader: Lane | Forwarder, fetched: Fetched) -> None:
            try:
                await self._links.group.run_in_agent(reader.station.name, partial(reader.process, fetched))
            except Reopen:
                reopening.set()

        self.running = True
        try:
            async with first_error_group() as tasks:
                chores = [tasks.create_task(lane.store.sweep()) for lane in self.lanes]
                chores.append(tasks.create_task(self._keep_committing()))
                await asyncio.gather(*(tasks.create_task(feed(topic)) for topic in self._readers))
                for chore in chores:
                    chore.cancel()
        finally:
            self.running = False
        await self._commit()
        for lane in self.lanes:
            await lane.snapshot()
        if reopening.is_set():
            self._suspects = {lane.station.name: lane.suspect_until for lane in self.lanes}
            self._forget()

    def _wanted(self, topic: Topic) -> int | None:
        return min((reader.position for reader in self._readers[topic] if not reader.halted), default=None)

    async def _next_batch(self, topic: Topic, last: Fetched) -> Fetched:
        """The last one again, until all who read the topic are through with it. So lag takes no memory."""
        if (wanted := self._wanted(topic)) is None:
            await asyncio.sleep(2 * POLL_SECONDS)
            return Fetched([], 0, await self._links.cluster.end_of(topic.name, self.partition))
        return (
            last if wanted < last.end else await self._links.group.fetch((topic.name, self.partition), wanted)
        )

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_SECONDS)
            if self._commits() != self._committed:
                await self._commit()

    def _commits(self) -> Commits:
        return {
            (topic.name, self.partition): encode_marks(
                {reader.station.name: reader.mark for reader in readers}, topic.id, self._generation
            )
            for topic, readers in self._readers.items()
        }

    async def _commit(self) -> None:
        async with self._committing:
            commits, began = self._commits(), time.monotonic()
            await self._links.group.commit(commits, self._generation)
            self._committed, self._confirmed_at = commits, began

    async def _confirm(self) -> None:
        """A commit counts as a heartbeat, so for a while after one the partition has no other owner."""
        if time.monotonic() - self._confirmed_at > self._links.kafka.session_timeout / 2:
            await self._commit()

    def _forget(self) -> None:
        self._readers, self.lanes = {}, []
