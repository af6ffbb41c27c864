"""Streams scenarios through a broker and a real worker process."""

import asyncio
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import yaml
from aiokafka import TopicPartition
from confluent_kafka import Producer

from stream_ad.alerting.alerts import Alert
from stream_ad.demo.scenarios import Scenario
from stream_ad.errors import UserError
from stream_ad.service.admin import connect_admin
from stream_ad.service.concurrency import Result
from stream_ad.service.connection import Connection
from stream_ad.service.tools.alerts import AlertFollower
from stream_ad.service.tools.clients import create_topic, reader
from stream_ad.service.tools.produce import open_sender
from stream_ad.service.transport.probe import CONNECT_SECONDS
from stream_ad.settings.pipeline import output_topics
from stream_ad.topology.loading import load_topology
from stream_ad.topology.schema import Topology

SCENARIO_SECONDS = 2
REMINDER_SECONDS = 20
TIMEOUT_SECONDS = 600  # compiling takes minutes on a busy machine
SHOWN_LOG_LINES = 30
_NO_HISTORY = {"alerts": "all"}  # the in-memory broker cannot find an offset by its time


class WorkerProcess:
    def __init__(self, process: asyncio.subprocess.Process, log: Path, say: Callable[[str], None]) -> None:
        self._process = process
        self._log = log
        self._say = say
        self._reminded_at = 0.0

    def require_alive(self) -> None:
        if self._process.returncode is not None:
            raise self._failure(f"ended with status {self._process.returncode}")

    def require_progress(self, since: float) -> None:
        self.require_alive()
        now = time.monotonic()
        if now > since + TIMEOUT_SECONDS:
            raise self._failure(f"did not answer for {TIMEOUT_SECONDS} seconds")
        if now > max(since, self._reminded_at) + REMINDER_SECONDS:
            self._reminded_at = now
            self._say(f"  Waiting for the worker, {now - since:.0f} seconds so far")

    async def stop(self) -> None:
        """A worker that is asked to stop first sends all it owes."""
        asked = time.monotonic()
        self.require_progress(asked)
        self._process.terminate()
        while self._process.returncode is None:
            self.require_progress(asked)
            await asyncio.sleep(0.05)

    def _failure(self, what: str) -> UserError:
        for line in self._log.read_text(errors="replace").splitlines()[-SHOWN_LOG_LINES:]:
            self._say(f"worker: {line}")
        return UserError(f"the demo's worker {what}; the end of its log is above")


def until_signalled(demo: Coroutine[Any, Any, Result]) -> Result:
    async def cancellable() -> Result:
        task = asyncio.create_task(demo)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    try:
        return asyncio.run(cancellable())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


async def run_demo(
    scenarios: Sequence[Scenario],
    connection: Connection | None,
    worker_command: Sequence[str],
    say: Callable[[str], None],
) -> list[Alert]:
    """Returns every alert."""
    pipelines = {it.pipeline: it.settings for it in scenarios}
    async with deployed(pipelines, connection, worker_command, say) as (topology, cluster, worker):
        return await _stream_all(scenarios, topology, cluster, worker, say)


@asynccontextmanager
async def deployed(
    pipelines: Mapping[str, Mapping[str, Any]],
    connection: Connection | None,
    worker_command: Sequence[str],
    say: Callable[[str], None],
) -> AsyncIterator[tuple[Topology, Connection, WorkerProcess]]:
    """The pipelines lack their topics, and `worker_command` the topology and `--broker`."""
    app = f"stream-ad-demo-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory(prefix=app) as folder:
        file = Path(folder, "topology.yaml")
        file.write_text(yaml.safe_dump(_topology(app, pipelines), sort_keys=False))
        topology = load_topology(file)
        topics = [
            topic
            for name, settings in topology.pipelines.items()
            for topic in (settings.topic, *output_topics(name, settings))
        ]
        if connection:
            say(f"Using Kafka at {connection}. The topics {app}* are deleted afterwards.")
        else:
            say("Starting an in-memory Kafka broker on loopback.")
        async with (
            _existing_cluster(connection, app, topics) if connection else _mock_cluster(topics) as cluster
        ):
            say("Starting a worker, as `stream-ad run` does. A first run takes a minute to compile.")
            command = [*worker_command, str(file), "--broker", str(cluster)]
            async with _running(command, Path(folder, "worker.log"), say) as worker:
                yield topology, cluster, worker


def _topology(app: str, pipelines: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    whole = {}
    for name, settings in pipelines.items():
        topic = f"{app}.{name}"
        whole[name] = {
            **settings,
            "topic": topic,
            "outputs": {role: f"{topic}.{role}" for role in ("scores", "alerts", "dead_letters")},
            "feedback": {"topic": f"{topic}.labels"},
            "warm_up": _NO_HISTORY,
            "routing": "never",  # one Kafka key keeps a pipeline's events in one partition
        }
    return {"app": app, "pipelines": whole}


@asynccontextmanager
async def _running(
    command: Sequence[str], log: Path, say: Callable[[str], None]
) -> AsyncIterator[WorkerProcess]:
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield WorkerProcess(process, log, say)
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def _stream_all(
    scenarios: Sequence[Scenario],
    topology: Topology,
    cluster: Connection,
    worker: WorkerProcess,
    say: Callable[[str], None],
) -> list[Alert]:
    follower = AlertFollower(cluster, topology, None, say)
    alerts = []

    async def watch() -> None:
        async for alert in follower.alerts():
            alerts.append(alert)

    async def stream() -> None:
        for scenario in scenarios:
            first, *rest = scenario.introduction
            say(f"Streaming {scenario.pipeline}: {first}")
            for line in rest:
                say(f"  {line}")
            await _stream(scenario, topology, cluster, worker)
        await worker.stop()
        follower.finish()

    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch())
            tasks.create_task(stream())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return alerts


async def _stream(scenario: Scenario, topology: Topology, cluster: Connection, worker: WorkerProcess) -> None:
    """Returns once the worker has scored every message."""
    settings = topology.pipelines[scenario.pipeline]
    scores = output_topics(scenario.pipeline, settings).scores
    rate = len(scenario.messages) / SCENARIO_SECONDS
    async with open_sender(cluster, settings.topic, rate) as sender, reader(cluster) as consumer:
        score_partitions = [TopicPartition(scores, number) for number in range(sender.partitions)]
        # One Kafka key keeps them in one partition, where an offset is a position in the scenario.
        for messages in sender.rounds([(scenario.pipeline.encode(), value) for value in scenario.messages]):
            await sender.send(messages)
            sent_at = time.monotonic()
            while sum((await consumer.end_offsets(score_partitions)).values()) < sender.sent:
                worker.require_progress(sent_at)
                await asyncio.sleep(0.02)


@asynccontextmanager
async def _mock_cluster(topics: Sequence[str]) -> AsyncIterator[Connection]:
    """librdkafka's mock cluster, on loopback. It makes a topic when a client first asks for it."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    try:
        for topic in topics:
            host.list_topics(topic, timeout=CONNECT_SECONDS)
        (broker,) = host.list_topics(timeout=CONNECT_SECONDS).brokers.values()
        yield Connection((f"{broker.host}:{broker.port}",))
    finally:
        del host  # the cluster ends with it


@asynccontextmanager
async def _existing_cluster(
    connection: Connection, app: str, topics: Sequence[str]
) -> AsyncIterator[Connection]:
    """The user's cluster. The topics named after `app`, which is unique to this run, are deleted after."""
    await create_topic(connection, topics[0], 1)
    try:
        for topic in topics[1:]:
            await create_topic(connection, topic, 1)
        yield connection
    finally:
        admin = await connect_admin(connection)
        await admin.delete([topic for topic in await admin.partition_counts() if topic.startswith(app)])
