"""One pipeline on one partition. The order is always: score, have Kafka acknowledge, snapshot, commit."""

import asyncio
import logging
import time

from msgspec.structs import replace

from stream_ad.service import metrics
from stream_ad.service.partition import switching
from stream_ad.service.partition.opening import Opening
from stream_ad.service.partition.scorer import Scorer
from stream_ad.service.partition.snapshots import EngineFault, Snapshotter
from stream_ad.service.partition.station import Reopen, Station
from stream_ad.service.records import Fetched, Message
from stream_ad.service.routing import PartitionerCheck
from stream_ad.service.saving.ledger import Ledger, Skipped, UsedModel
from stream_ad.service.saving.marks import Mark
from stream_ad.service.saving.store import Store

_SKIP_POLL_SECONDS = 1


class Lane:
    def __init__(self, station: Station, store: Store, opening: Opening, suspect_until: int) -> None:
        """Messages before `suspect_until` are scored one by one, to find which of them causes a fault."""
        self.station, self.store = station, store
        self.topic = opening.topic
        self.position = opening.start  # the next offset that the state takes in
        self.suspect_until = suspect_until
        self.halted: str | None = None
        self._ledger = opening.ledger
        self._scorer = opening.scorer  # None once a fault has spoilt the state
        self._done = opening.done  # ahead of `position` while replaying
        self._horizon = opening.horizon
        self._unadopted = list(opening.ledger.journal)
        self._snapshotter = Snapshotter(station.runner, store, station.kafka.snapshot_interval, opening.base)
        self._placement = PartitionerCheck(station.partition, self.topic.partitions)
        self._next_skip_poll = 0.0
        metrics.HALTED.labels(station.name, station.partition).set(0)
        if opening.fault:
            self._halt(opening.fault, None)

    @property
    def mark(self) -> Mark:
        return replace(self._done, ledger=self.store.head)

    async def begin(self) -> None:
        """Makes the ledger durable, before any output that depends on it."""
        await self._save(self._ledger)

    async def process(self, fetched: Fetched) -> None:
        """Takes one step through the batch."""
        if scorer := self._scorer:
            await self._note_new_model()
            await self._adopt_changes(scorer)
        if scorer := self._scorer:  # a switch takes a snapshot, which can fail
            if self._must_route():
                await self._hand_over(scorer)
            elif self.position < fetched.end:
                await self._advance(scorer, fetched)
        else:
            await self._look_for_skip()
        self._show(fetched)
        if self._scorer and self._snapshotter.due(self._scorer.state.state_bytes):
            await self.snapshot()

    async def snapshot(self) -> None:
        if self._scorer and self._snapshotter.behind:
            try:
                newest = await self._snapshotter.take(self._scorer, self.position)
            except EngineFault as fault:
                self._halt(fault, None)
            else:
                await self._save(replace(self._ledger, snapshots=(newest, *self._ledger.snapshots[:1])))

    async def _advance(self, scorer: Scorer, fetched: Fetched) -> None:
        """Takes in messages up to the next offset at which something changes."""
        skips = {change.offset for change in self._ledger.journal if isinstance(change, Skipped)}
        edges = [self._done.offset, self._horizon, self.suspect_until, fetched.end]
        edges += [change.offset for change in self._unadopted] + [offset + 1 for offset in skips]
        stop = min(edge for edge in edges if edge > self.position)
        messages, step = fetched.between(self.position, stop), self.station.runner.step
        if len(messages) > step:
            messages, stop = messages[:step], messages[step].offset
        if self.position in skips:
            await self._skip(scorer, messages)
        elif messages:
            await self._score(scorer, messages, stop)
        if self._scorer:
            self._reach(scorer, stop)

    async def _score(self, scorer: Scorer, messages: list[Message], stop: int) -> None:
        station, replaying = self.station, self.position < self._done.offset
        check_keys = (not replaying or self._unheard()) and self._may_route() and scorer.state.partitions > 1
        if check_keys and self._placement.looks_mixed(messages):
            station.runner.routing = True
        one_by_one = self.position < self.suspect_until
        watch = station.training_watch()
        mail, seconds = await station.runner.timed(scorer.score, messages, check_keys, one_by_one, watch)
        self._snapshotter.note_work(seconds)
        station.runner.pace(len(messages), seconds)
        if replaying:
            metrics.REPLAYED.labels(station.name).inc(mail.messages)
        else:
            metrics.BATCH_SECONDS.labels(station.name).observe(seconds)
            metrics.BATCH_MESSAGES.labels(station.name).observe(len(messages))
            await station.deliver(mail, messages[0].timestamp)
        if mail.stopped_at is None:
            return
        self._reach(scorer, mail.stopped_at)
        if mail.fault is None:
            await self._hand_over(scorer)
        elif isinstance(mail.fault, Reopen):  # the next owner trains anew
            self._scorer = None
            raise Reopen
        elif one_by_one:
            # `stream-ad skip` looks for the halt in the commit, so that comes before the advice.
            self._done = replace(self._done, halted_at=mail.stopped_at)
            await station.commit()
            self._halt(mail.fault, mail.stopped_at)
        else:
            text = f"a fault at offsets {self.position} to {stop - 1}; going through them one by one"
            station.log(logging.WARNING, f"{text} ({type(mail.fault).__name__})")
            self._scorer, self.suspect_until = None, stop
            raise Reopen

    async def _skip(self, scorer: Scorer, messages: list[Message]) -> None:
        mail, seconds = await self.station.runner.timed(scorer.skip, messages)
        self._snapshotter.note_work(seconds)
        if self.position >= self._done.offset:
            await self.station.deliver(mail)

    def _reach(self, scorer: Scorer, offset: int) -> None:
        self.position = offset
        if offset == self._done.offset and self._done.messages not in (None, scorer.messages):
            text = f"compaction of {self.topic.name} has removed messages since the last snapshot"
            self.station.disrupted("history_changed", f"{text}; the models lack them")
        if offset >= self._done.offset:
            self._done = Mark(offset, messages=scorer.messages)

    async def _adopt_changes(self, scorer: Scorer) -> None:
        due = [change for change in self._unadopted if change.offset <= self.position]
        del self._unadopted[: len(due)]
        for change in {type(change): change for change in due}.values():
            if isinstance(change, UsedModel):
                await self._switch(scorer, change)
            else:
                scorer.adopt(change)

    async def _note_new_model(self) -> None:
        """Not before the horizon: a repeat must come from the version that gave the first answer."""
        earliest = max(self.position, self._done.offset, self._horizon)
        if switch := switching.next_switch(self._ledger, self.station.runner.versions, earliest):
            await self._save(switching.pruned(self._ledger).noting(switch))
            self._unadopted = sorted([*self._unadopted, switch], key=lambda change: change.offset)
            self.station.log(
                logging.INFO, f"the model {switch.version} scores from offset {switch.offset} on"
            )

    async def _switch(self, scorer: Scorer, switch: UsedModel) -> None:
        station, versions = self.station, self.station.runner.versions
        if (pipeline := await asyncio.to_thread(versions.find, switch)) is None:
            newest, pipeline = versions.newest
            assert newest is not None
            text = f"the model {switch.version} is gone or no longer fits; {newest.version} takes its place"
            station.disrupted("model_missing", f"{text} from offset {self.position} on")
            await self._save(self._ledger.noting(newest.at(self.position)))
        if pipeline is not scorer.pipeline:
            scorer.state, seconds = await station.runner.timed(pipeline.take_over, scorer.state)
            self._snapshotter.note_work(seconds)
            metrics.MODEL_SWITCHES.labels(station.name).inc()
            await self.snapshot()  # after which the old version may be deleted

    def _may_route(self) -> bool:
        settings = self.station.runner.settings
        return self._ledger.routed_from is None and bool(settings.key) and settings.routing != "never"

    def _unheard(self) -> bool:
        """True if no owner can have sent any output, as when the pipeline was just added to a running app."""
        return self._horizon <= self._ledger.warm_up.scores_from

    def _must_route(self) -> bool:
        """Not before the horizon: a message that an earlier owner has scored would be scored twice."""
        direct = self._ledger.routed_from is None and self.station.topics.routed is not None
        return direct and self.station.runner.routing and (self.position >= self._horizon or self._unheard())

    async def _hand_over(self, scorer: Scorer) -> None:
        """From here on the input is forwarded, and this state is fed from the routed topic."""
        station, routed = self.station, self.station.topics.routed
        assert routed is not None
        start = await station.cluster.start_of(routed.name, station.partition)
        try:
            snapshot = await self._snapshotter.take(scorer, start)
        except EngineFault as fault:
            self._halt(fault, None)
            return
        self._scorer = None
        if self.position < self._done.offset:  # the rest of the history is routed too
            self._done = Mark(self.position)
        began = self.topic.id, self.position
        await self._save(
            Ledger(routed.id, None, (snapshot,), routed_from=began, warm_up=self._ledger.warm_up)
        )
        text = f"from offset {self.position} on, messages pass through {routed.name}"
        station.disrupted("routing_started", f"{text}, so that each key has one model")
        raise Reopen

    def _halt(self, fault: Exception, offset: int | None) -> None:
        station = self.station
        self._scorer, self._done = None, replace(self._done, halted_at=offset)
        self.halted = f"halted by a fault at offset {offset} of {self.topic.name}"
        advice = (
            "to send that message to the dead letters and go on: stream-ad skip TOPOLOGY "
            f"--pipeline {station.name} --partition {station.partition} --offset {offset}"
        )
        if offset is None:
            self.halted, advice = "halted by a fault in saving or loading its state", "a restart tries again"
        station.log(logging.ERROR, f"{self.halted}; {advice}", fault)
        metrics.HALTED.labels(station.name, station.partition).set(1)

    async def _look_for_skip(self) -> None:
        offset = self._done.halted_at
        if offset is not None and time.monotonic() >= self._next_skip_poll:
            self._next_skip_poll = time.monotonic() + _SKIP_POLL_SECONDS
            if await self.store.skip_requested(self.topic.id, offset):
                self._done, self.suspect_until = replace(self._done, halted_at=None), 0
                await self._save(self._ledger.noting(Skipped(offset)))
                self.station.log(logging.WARNING, f"skipping offset {offset}, as an operator asked")
                raise Reopen

    async def _save(self, ledger: Ledger) -> None:
        self._ledger = ledger
        await self.store.save(ledger, self.station.commit)

    def _show(self, fetched: Fetched) -> None:
        labels = self.station.name, self.station.partition
        if fetched.available is not None:
            metrics.LAG.labels(*labels).set(max(fetched.available - self._done.offset, 0))
        if scorer := self._scorer:
            metrics.KEYS.labels(*labels).set(scorer.state.keys)
            metrics.OPEN_INCIDENTS.labels(*labels).set(scorer.state.open_incidents)
            metrics.STATE_BYTES.labels(*labels).set(scorer.state.state_bytes)
            metrics.SNAPSHOT_AGE.labels(*labels).set(self._snapshotter.age)
            version = scorer.pipeline.model.name if scorer.pipeline.model else ""
            metrics.MODEL_VERSION.labels(*labels).set(int("".join(filter(str.isdecimal, version)) or 0))
