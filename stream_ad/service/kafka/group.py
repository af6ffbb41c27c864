"""The Faust app. Every use of private parts of Faust and of aiokafka's consumer is here or in fetching.py.

Faust starts four tasks for each message, commits what an agent has merely seen, and reads aborted
transactions. So its fetcher, conductor and commits are left out: its consumer thread keeps the group
membership, and its agents are handed one whole batch at a time.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.structs import OffsetAndMetadata
from faust.transport.drivers import aiokafka as driver

from stream_ad.errors import UserError
from stream_ad.service.connection import Connection
from stream_ad.service.kafka.assignor import Assignor, Place
from stream_ad.service.kafka.cluster import REQUEST_MS
from stream_ad.service.kafka.fetching import fetch
from stream_ad.service.kafka.retrying import Retrier
from stream_ad.service.records import Fetched

Result = TypeVar("Result")
Commits = dict[Place, tuple[int, str]]

REBALANCE_SECONDS = 60
_BATCHES_AT_ONCE = 8  # for each pipeline; all but one of them wait for the broker


class Fenced(Exception):
    """The group has moved on, and the partition may have another owner."""


@dataclass
class _Job:
    work: Callable[[], Coroutine[Any, Any, None]]
    started: "asyncio.Future[asyncio.Task[None]]"


async def _run_jobs(jobs: Any) -> None:
    """A job's failure goes to whoever sent it, so Faust never restarts an agent and skips a batch."""
    async for job in jobs:
        if not job.started.cancelled():
            task = asyncio.create_task(job.work())
            job.started.set_result(task)
            await asyncio.wait([task])


class Group:
    def __init__(
        self,
        name: str,
        pipelines: Iterable[str],
        connection: Connection,
        session_seconds: float,
        retrier: Retrier,
        on_assigned: Callable[[set[Place], int], None],
        on_revoked: Callable[[], Awaitable[None]],
    ) -> None:
        # By topic. Partitions with a backlog take turns, so that only a few hold unpacked messages.
        self.turns = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(_BATCHES_AT_ONCE))
        self._retrier = retrier
        self._assignor = assignor = Assignor()

        class Thread(driver.AIOKafkaConsumerThread):
            async def on_start(self) -> None:
                """Faust would give up if the broker is away just now."""
                self._consumer = consumer = _new_consumer(name, connection, session_seconds, assignor)
                await Retrier().persist("reach Kafka", consumer.start)

        class Consumer(driver.Consumer):
            def _new_consumer_thread(self) -> Any:
                return Thread(self, loop=self.loop, beacon=self.beacon)

            async def on_partitions_revoked(self, revoked: Any) -> None:
                await on_revoked()

            async def on_partitions_assigned(self, assigned: Any, generation_id: int = 0) -> None:
                on_assigned({(topic, partition) for topic, partition in assigned}, generation_id)

            async def verify_all_partitions_active(self) -> None:
                """The watchdog does this. Faust would take a halted partition for a dead consumer."""

            async def on_stop(self) -> None:
                """The worker has made its last commits by now."""

        class Transport(driver.Transport):
            pass

        Transport.Consumer = Consumer
        self._app: Any = _App(name, web_enabled=False, **connection.faust_options())
        self._app.transport = Transport(self._app.conf.broker, self._app)
        self._channels: dict[str, Any] = {pipeline: self._app.channel() for pipeline in pipelines}
        for pipeline, channel in self._channels.items():
            self._app.agent(channel, name=pipeline, concurrency=_BATCHES_AT_ONCE)(_run_jobs)

    async def start(self) -> None:
        self._app.flow_control.resume()
        await self._app.start()

    async def stop(self) -> None:
        """Leaves the group, so that the other workers need not wait for the session to time out."""
        await self._in_thread(lambda consumer: consumer.stop())

    async def subscribe(self, source: str, routed: list[str]) -> None:
        sources = self._assignor.wish.sources
        if sources.get(source) != routed:
            self._assignor.wish.sources = sources = sources | {source: routed}
            await self._app.consumer.subscribe(
                {*sources, *(each for name in sources for each in sources[name])}
            )

    async def run_in_agent(self, pipeline: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        job = _Job(work, asyncio.get_running_loop().create_future())
        try:
            await self._channels[pipeline].put(job)
            await (await job.started)
        finally:
            if not job.started.cancel() and not job.started.cancelled():
                job.started.result().cancel()

    async def check(self) -> None:
        """Raises an error that ended the membership. Left alone, the process would live on and do nothing."""

        async def check(consumer: Any) -> None:
            consumer._coordinator.check_errors()

        try:
            await self._in_thread(check)
        except errors.InvalidSessionTimeoutError:
            raise UserError("the broker does not allow this kafka.session_timeout") from None
        except errors.InconsistentGroupProtocolError:
            raise UserError(f"another program uses the group {self._app.conf.id}: change `app`") from None
        except errors.KafkaError as error:
            if not error.retriable:
                raise UserError(f"cannot take part in the group {self._app.conf.id}: {error}") from None

    async def fetch(self, place: Place, offset: int) -> Fetched:
        """Waits briefly for messages. Until this is called again, at most one more fetch is buffered."""
        return await self._retrier.persist(
            f"read {place[0]}", lambda: self._in_thread(lambda consumer: fetch(consumer, place, offset))
        )

    async def committed(self, places: Iterable[Place]) -> Commits:
        async def ask(consumer: Any) -> Commits:
            found = await consumer._coordinator.fetch_committed_offsets(
                [TopicPartition(*at) for at in places]
            )
            return {
                (topic, partition): (each.offset, each.metadata) for (topic, partition), each in found.items()
            }

        return await self._retrier.persist("read the group's offsets", lambda: self._in_thread(ask))

    async def commit(self, commits: Commits, generation: int) -> None:
        await self._retrier.persist(
            "commit offsets", lambda: self._in_thread(lambda consumer: _commit(consumer, commits, generation))
        )

    async def _in_thread(self, work: Callable[[Any], Coroutine[Any, Any, Result]]) -> Result:
        # Not Faust's call_thread, which runs two calls at a time and cannot cancel one.
        thread = self._app.consumer._thread
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(work(thread._ensure_consumer()), thread.thread_loop)
        )


class _App(faust.App):
    def on_init_dependencies(self) -> Any:
        return [self.consumer, self.agents]

    async def on_first_start(self) -> None:
        """Faust would make folders for its tables."""

    async def on_started(self) -> None:
        """Faust would wait for its tables to recover."""

    def on_rebalance_start(self) -> None:
        """Faust would have its tables pause."""


def _new_consumer(group: str, connection: Connection, session_seconds: float, assignor: Assignor) -> Any:
    session_ms = int(session_seconds * 1000)
    return AIOKafkaConsumer(
        **connection.client_options(),
        client_id="stream-ad",
        group_id=group,
        partition_assignment_strategy=[assignor],
        enable_auto_commit=False,
        auto_offset_reset="none",
        isolation_level="read_committed",
        session_timeout_ms=session_ms,
        heartbeat_interval_ms=min(session_ms // 5, 1_000),
        rebalance_timeout_ms=REBALANCE_SECONDS * 1000,
        request_timeout_ms=max(session_ms, REBALANCE_SECONDS * 1000) + REQUEST_MS,
        max_poll_interval_ms=2**31 - 1,  # a halted partition does not poll, and must not leave the group
        # One request at a time goes to a broker, so a wait on idle partitions holds up the busy ones.
        fetch_max_wait_ms=100,
        fetch_max_bytes=16 * 2**20,
        metadata_max_age_ms=3_000,
    )


async def _commit(consumer: Any, commits: Mapping[Place, tuple[int, str]], generation: int) -> None:
    """aiokafka's own commit would use whatever generation is current, and so vouch for stale work."""
    coordinator = consumer._coordinator
    await coordinator.ensure_coordinator_known()
    if coordinator.generation != generation:
        raise Fenced
    offsets = {TopicPartition(*place): OffsetAndMetadata(*commit) for place, commit in commits.items()}
    try:
        await coordinator._do_commit_offsets(None, offsets)
    except (errors.UnknownMemberIdError, errors.IllegalGenerationError, errors.RebalanceInProgressError):
        raise Fenced from None
    except errors.OffsetMetadataTooLargeError:
        raise UserError("too many pipelines read one topic: move some to another `app`") from None
