import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from stream_ad.alerting.alerts import Alert
from stream_ad.cli.demo import outcome
from stream_ad.demo.scenarios import Scenario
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
    assert re.search(r"^2022-.* water-flow  litres_a_second is", out, re.MULTILINE)
    assert re.search(r"(WARNING|CRITICAL) +cards\[c-\w+\]  kmh is \d+,\d{3}", out)
    assert re.search(r"Caught 6 of 6 anomalies, with \d false", out)
    assert list(tmp_path.iterdir()) == []


def test_the_demo_of_metrics_finds_each_planted_fault_and_no_other(tmp_path):
    with demo(tmp_path, "--kind", "metrics") as process:
        out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    assert re.findall(r"(?:WARNING|CRITICAL) +shops\[(\w+)\]", out) == ["lyon", "turin", "porto"]


def test_the_demo_of_logs_alerts_on_the_bad_release(tmp_path):
    with demo(tmp_path, "--kind", "logs") as process:
        out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    service = re.search(r"One is bad: that of (\S+)", out)[1]
    assert re.search(rf"(WARNING|CRITICAL) +services\[{service}\]", out)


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
        app = re.search(r"stream-ad-demo-\w+", process.stdout.readline())[0]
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


def test_an_anomaly_is_caught_only_if_it_opens_an_alert():
    alerts = [
        Alert("", status, pipeline, 0, offset, None, None, "warning", 0.1, 1, "", [])
        for pipeline, status, offset in (
            ("p", "firing", 1),
            ("p", "firing", 3),
            ("p", "resolved", 5),
            ("other", "firing", 7),
        )
    ]
    assert outcome(Scenario("p", {}, [], [b""] * 9, {0: "a", 1: "a", 5: "b", 7: "c"}), alerts) == (
        "p: 9 events, 2 alerts. Caught 1 of 3 anomalies, with 1 false alarm."
    )
