"""Apache Kafka on loopback, for tests and benchmarks."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

START = Path(__file__).parents[2] / "deploy" / "kafka" / "start"
START_SECONDS = 280  # the first start downloads Kafka


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def missing_tools():
    return [tool for tool in ("java", "mvn") if shutil.which(tool) is None]


class LocalBroker:
    """`with LocalBroker() as broker:` serves at `broker.address`. Port and data outlive stop() and kill()."""

    def __init__(self, settings=None, more_listeners=(), port=None):
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.process = None
        self._folder = Path(tempfile.mkdtemp(prefix="stream-ad-kafka-"))
        self._log, self.data = self._folder / "server.log", self._folder / "logs"
        self._environment = {
            "KAFKA_SETTINGS": "\n".join(f"{name}={value}" for name, value in (settings or {}).items()),
            "KAFKA_MORE_LISTENERS": ",".join(more_listeners),
        }

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Returns once the broker serves clients."""
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [START, str(self.port), self._folder],
                env=os.environ | self._environment,
                stdout=log,
                stderr=log,
                process_group=0,  # with Maven and the storage tool, which run first
            )
        admin = AdminClient(
            {"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 200}
        )
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if admin.list_topics(timeout=1).brokers:
                    return
            except KafkaException:
                continue
        raise RuntimeError(f"Kafka did not start:\n{self._log.read_text()[-4000:]}")

    @property
    def controller_port(self):
        return int(re.search(r"quorum.voters=.*:(\d+)", (self._folder / "server.properties").read_text())[1])

    def peer(self, controller_port=None):
        """A second broker for this one's cluster, not yet started."""
        port, voters = free_port(), f"1@127.0.0.1:{controller_port or self.controller_port}"
        settings = {"process.roles": "broker", "node.id": 2, "controller.quorum.voters": voters}
        return LocalBroker(settings | {"listeners": f"PLAINTEXT://127.0.0.1:{port}"}, port=port)

    def stop(self):
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.kill()
        shutil.rmtree(self._folder)

    def _end(self, how):
        if self.process is not None and self.process.poll() is None:
            os.killpg(self.process.pid, how)
            self.process.wait(60)


@contextmanager
def any_broker():
    """The address in KAFKA_BROKERS, or else that of a new local broker."""
    if address := os.environ.get("KAFKA_BROKERS"):
        yield address
    else:
        with LocalBroker() as broker:
            yield broker.address
