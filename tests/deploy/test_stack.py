"""The example topology as docker-compose.yml runs it, with processes on loopback in place of containers."""

import json
import math
import os
import re
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.request import urlopen

import pytest
import yaml

from tests.support.broker import free_port
from tests.support.commands import json_lines, passes, stream_ad
from tests.support.kafka_data import make_topic, write
from tests.support.monitoring import ALERTMANAGER, DEPLOY, Alertmanager, Prometheus, lacking
from tests.support.workers import until

ROOT = DEPLOY.parent
WORKER = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["worker"]
PAYMENTS = 20_000


@pytest.fixture(scope="module")
def stack(broker, require, tmp_path_factory):
    """The sample has gone through the pipeline `name`. Its twin `spare` has had nothing yet."""
    require(lacking("prometheus", "promtool", ALERTMANAGER), "The stack")
    folder, port = tmp_path_factory.mktemp("stack"), str(free_port())
    name, spare = (f"t{uuid.uuid4().hex[:10]}" for _ in range(2))
    example = yaml.safe_load((ROOT / "topologies/payments.yaml").read_text())
    pipelines = {each: example["pipelines"]["payments"] | {"topic": each} for each in (name, spare)}
    make_topic(broker, name, 3)
    make_topic(broker, spare)
    topology = folder / "payments.yaml"

    with ExitStack() as processes:
        alertmanager = processes.enter_context(Alertmanager(folder / "alertmanager"))
        brief = {"urls": "http://127.0.0.1:1", "shortest": "3s"}  # the command's address wins
        topology.write_text(yaml.safe_dump({"app": name, "alertmanager": brief, "pipelines": pipelines}))
        prometheus = Prometheus(folder, f"127.0.0.1:{port}", alertmanager.address)
        local = {
            "0.0.0.0": "127.0.0.1",
            "alertmanager:9093": alertmanager.address,
            "prometheus:9090": prometheus.address,
        }
        options = [
            re.sub("|".join(local), lambda found: local[found[0]], word) for word in WORKER["command"][2:]
        ]
        command = [
            sys.executable,
            "-m",
            "stream_ad",
            "run",
            topology,
            *options,
            "--port",
            port,
            "--broker",
            broker,
        ]
        processes.callback(processes.enter_context(subprocess.Popen(command)).kill)
        query = processes.enter_context(prometheus).query

        sample = passes(sys.executable, ROOT / "topologies/payments.py", "--count", str(PAYMENTS))
        (folder / "sample.jsonl").write_text(sample.stdout)
        until(lambda: query("stream_ad_notifier_up") == [1, 1], "the worker")
        produce = ["produce", folder / "sample.jsonl", "--topic", name, "--key", "merchant.id"]
        assert stream_ad(*produce, "--broker", broker).status == 0
        write(broker, name, [b"not JSON"])

        fired = {}

        def all_resolved():
            firing = alertmanager.firing(alertname="StreamAdAnomaly")
            fired.update({alert["annotations"]["id"]: alert for alert in firing})
            done = query(f'stream_ad_messages_total{{pipeline="{name}"}}') == [PAYMENTS + 1]
            return done and fired and not firing

        until(all_resolved, "the incidents to reach Alertmanager and resolve")
        faults = [
            re.fullmatch(r"fault: (\S+) at (\S+), (\S+)\+00:00", line).groups()
            for line in sample.stderr.splitlines()
        ]
        yield SimpleNamespace(
            name=name, spare=spare, port=port, query=query, faults=faults, fired=list(fired.values())
        )


def test_each_fault_in_the_sample_and_nothing_else_reached_alertmanager(stack):
    shown = {
        (
            each["annotations"]["summary"].split()[1],
            each["labels"]["key"],
            each["annotations"]["started_at"][:19],
        )
        for each in stack.fired
    }
    assert shown == set(stack.faults)
    assert {alert["labels"]["team"] for alert in stack.fired} == {"payments"}
    for alert in stack.fired:
        assert alert["generatorURL"] == f"http://127.0.0.1:9465/incidents/{alert['labels']['incident']}"
    assert stack.query('sum(stream_ad_alerts_total{status="firing"})') == [len(stack.faults)] == [3]


@pytest.mark.parametrize("name", ["anomalies", "stream-ad"])  # test_series.py has the others
def test_every_query_of_a_dashboard_returns_numbers(stack, name):
    dashboard = json.loads((DEPLOY / f"grafana/dashboards/{name}.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) >= len(dashboard["panels"]) > 0
    for text in queries:
        values = stack.query(
            re.sub(r"\$__(rate_interval|range)", "5m", text).replace("$pipeline", stack.name)
        )
        assert values, text
        assert all(map(math.isfinite, values)), text
    metric, label = re.fullmatch(
        r"label_values\((\w+), (\w+)\)", dashboard["templating"]["list"][-1]["query"]
    ).groups()
    assert stack.query(f'{metric}{{{label}="{stack.name}"}}') == [PAYMENTS]


def test_the_metrics_pass_promtool_are_documented_and_are_what_the_rules_and_the_autoscaler_use(stack):
    with urlopen(f"http://127.0.0.1:{stack.port}/metrics") as answer:
        text = answer.read().decode()
    passes("promtool", "check", "metrics", input=text)
    names = set(re.findall(r"^# TYPE stream_ad_(\w+)", text, re.M))
    assert names <= set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/monitoring.md").read_text()))
    used = re.findall(
        r"(?<!:)stream_ad_(\w+?)(?:_bucket|_count)?\b", (DEPLOY / "prometheus/rules.yml").read_text()
    )
    assert set(used) <= names

    (trigger,) = yaml.safe_load((DEPLOY / "kubernetes/scaling.yaml").read_text())["spec"]["triggers"]
    assert len(stack.query(trigger["metadata"]["query"])) == 1
    until(lambda: stack.query("pipeline:stream_ad_waiting_messages:sum") == [0, 0], "the recorded lag")
    assert stack.query('ALERTS{alertstate="firing"}') == []


def test_the_scores_histogram_counts_each_scored_event(stack):
    chosen = f'{{pipeline="{stack.name}"}}'
    (scored,), (anomalies,) = (
        stack.query(f"stream_ad_{name}_total{chosen}") for name in ("scored_events", "anomalies")
    )
    assert stack.query(f"stream_ad_score_count{chosen}") == [scored]
    (usual,) = stack.query(f'stream_ad_score_bucket{chosen[:-1]}, le="2.0"}}')
    assert anomalies <= scored - usual < 0.03 * scored


def test_kcat_sends_events_and_reads_alerts_as_the_readme_shows(stack, broker, require):
    require(lacking("kcat"), "The README's example")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def follow(flag):
        (line,) = re.findall(
            rf"^.*kcat {flag} -b localhost:9092 -t payments.*$", (ROOT / "README.md").read_text(), re.M
        )
        line = line.replace("localhost:9092 -t payments", f"{broker} -t {stack.spare}")
        return passes("sh", "-c", line, cwd=ROOT, env=os.environ | {"PATH": path}).stdout

    follow("-P")
    until(
        lambda: stack.query(f'stream_ad_messages_total{{pipeline="{stack.spare}"}}') == [PAYMENTS],
        "the scores",
    )
    firing = [alert for alert in json_lines(follow("-C")) if alert["status"] == "firing"]
    assert [(alert["reasons"][0]["field"], alert["key"]) for alert in firing] == [
        each[:2] for each in stack.faults
    ]


def test_the_health_check_passes_only_where_a_worker_listens(stack):
    _, _, option, script = WORKER["healthcheck"]["test"]
    for port, status in ((stack.port, 0), (str(free_port()), 1)):
        check = subprocess.run([sys.executable, option, script.replace("9464", port)], capture_output=True)
        assert check.returncode == status
