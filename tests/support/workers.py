"""Workers as separate processes. They are forked from one that has done the slow imports."""

import itertools
import multiprocessing
import os
import re
import signal
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from stream_ad.topology.loading import load_topology

PATIENCE = 90  # seconds; only a failing test waits this long

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["tests.support.sabotage"])
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def until(condition, what, seconds=PATIENCE):
    """Waits for `condition()` to be true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} seconds for {what}")
        time.sleep(0.05)
    return value


def _run(arguments, folder, untouched):
    log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    if untouched:
        os.execv(sys.executable, [sys.executable, "-m", "stream_ad", "run", *arguments])
    from tests.support.sabotage import run_worker

    run_worker(arguments, folder)


class Worker:
    def __init__(self, topology, folder, arguments, triggers=(), untouched=False):
        """An `untouched` worker is the program as a user starts it: slower to start, and without triggers."""
        self.folder = folder
        folder.mkdir()
        (folder / "log").touch()
        for trigger in triggers:
            self.trigger(trigger)
        arguments = [str(topology), "--port", "0", *arguments]
        self.process = _processes.Process(target=_run, args=(arguments, folder, untouched))
        self.process.start()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def alive(self):
        return self.process.is_alive()

    def says(self, text):
        until(lambda: text in self.log or not self.alive, f"the worker to say {text!r}")
        assert text in self.log, self.log

    def get(self, path):
        """The status and the text."""
        address = until(lambda: re.search(r"http://[^/]+", self.log), "the worker to listen")[0]
        try:
            with _direct.open(address + path, timeout=PATIENCE) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as answer:
            return answer.code, answer.read().decode()

    def metric(self, name, **labels):
        """The sum of all series with these labels."""
        # Tests poll this, and parsing every line would take the worker's CPU.
        lines = re.findall(rf"^stream_ad_{name}[{{ ].*\n", self.get("/metrics")[1], re.M)
        samples = [
            each for family in text_string_to_metric_families("".join(lines)) for each in family.samples
        ]
        return sum(each.value for each in samples if labels.items() <= each.labels.items())

    def ready(self):
        until(lambda: self.get("/readyz")[0] == 200, "the worker to be ready")
        return self

    def trigger(self, fault):
        (self.folder / fault).touch()

    def triggered(self, fault):
        return not (self.folder / fault).exists()

    def signal(self, number):
        if self.alive:
            os.kill(self.process.pid, number)

    def exit_status(self):
        until(lambda: not self.alive, "the worker to exit")
        return self.process.exitcode

    def stop(self):
        self.says("metrics and health")  # by then it handles signals
        self.signal(signal.SIGTERM)
        assert self.exit_status() == 0, self.log

    def kill(self):
        self.signal(signal.SIGKILL)
        self.exit_status()


class Deployment:
    """A topology file and its workers. Leaving the `with` block kills those that still run."""

    def __init__(self, folder, broker, app):
        self.app, self.broker, self.path = app, broker, Path(folder, "topology.yaml")
        self.workers = []
        self._numbers = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for worker in self.workers:
            worker.kill()

    def define(self, pipelines, alertmanager=None, top=None, **kafka):
        """Outputs are named after the app, as the broker may be shared. `top` has further sections."""
        kafka = {"brokers": self.broker, "session_timeout": "2s"} | kafka
        roles = ("scores", "alerts", "dead_letters")
        pipelines = {
            name: settings
            | {"outputs": settings.get("outputs", {}) | {role: f"{self.app}.{name}.{role}" for role in roles}}
            for name, settings in pipelines.items()
        }
        topology = {"app": self.app, "kafka": kafka, "alertmanager": alertmanager, "pipelines": pipelines}
        self.path.write_text(yaml.safe_dump(topology | (top or {})))
        self.topology = load_topology(self.path)

    def start(self, *arguments, **options):
        worker = Worker(self.path, self.path.parent / f"worker-{next(self._numbers)}", arguments, **options)
        self.workers.append(worker)
        return worker

    def logs(self):
        return "".join(f"--- {worker.folder.name}\n{worker.log}" for worker in self.workers)
