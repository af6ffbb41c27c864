import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support.console import request
from tests.support.kafka_data import topic_names
from tests.support.workers import until

pytestmark = pytest.mark.slow


@contextmanager
def demo(folder, *arguments):
    """Its working and temporary folders are the same, so that any file left behind shows."""
    with subprocess.Popen(
        [sys.executable, "-m", "stream_ad", "demo", *arguments],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def worker_of(process, after):
    assert any(after in line for line in process.stdout)
    (worker,) = psutil.Process(process.pid).children()
    return worker


def test_the_demo_prints_real_alerts_and_ends_by_itself(tmp_path):
    with demo(tmp_path) as process:
        out, err = process.communicate()
    assert (process.returncode, err) == (0, ""), out
    assert re.search(r"^Caught +The database (db-\d) .*\n.* CRITICAL  \1: latency_ms is", out, re.MULTILINE)
    assert "Caught 6 of 6 faults, with 0 false alarms." in out
    assert len([line for line in out.splitlines() if "Waiting" not in line]) <= 32
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (
            "records",
            r"no labels:\n +2022-.* water-flow: litres_a_second is.*\n\nCaught 6 of 6 faults, with \d f",
        ),
        ("metrics", r"Caught 3 of 3 faults, with 0 false alarms"),
        ("logs", r"Caught +The last day's release of (\S+) has a bug.\n.* \1: new ERROR message"),
    ],
)
def test_the_demo_of_a_kind_catches_its_planted_faults(tmp_path, kind, expected):
    with demo(tmp_path, "--kind", kind) as process:
        out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    assert re.search(expected, out), out


def test_the_live_demo_serves_incidents_of_all_three_kinds_until_it_is_stopped(tmp_path):
    with demo(tmp_path, "--console", "--port", "0") as process:
        url = next(line for line in process.stdout if "The console is at" in line).split()[-1]
        for text in ("latency_ms is", "new ERROR message", "amount is"):
            until(lambda text=text: text in request(url)[1], text)
        until(lambda: "/incidents/" in request(f"{url}/?status=open")[1], "the first live fault")
        process.terminate()
        assert (process.wait(), process.stderr.read()) == (130, "")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_demo_leaves_no_worker_topic_or_file(broker, tmp_path, how):
    with demo(tmp_path, "--broker", broker) as process:
        app = next(found for line in process.stdout if (found := re.search(r"stream-ad-demo-\w+", line)))[0]
        worker = worker_of(process, after="Streaming")
        assert any(topic.startswith(app) for topic in topic_names(broker))
        process.send_signal(how)
        assert (process.wait(), process.stderr.read()) == (130, "")
        assert not worker.is_running()
    assert not any(topic.startswith(app) for topic in topic_names(broker))
    assert list(tmp_path.iterdir()) == []


def test_a_worker_that_dies_ends_the_demo(tmp_path):
    with demo(tmp_path) as process:
        worker_of(process, after="Streaming").kill()
        assert process.wait() == 2
        assert "worker ended with status -9" in process.stderr.read()
