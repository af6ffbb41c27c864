"""The example topology as docker-compose.yml runs it, with processes on loopback in place of containers."""

import json
import math
import re
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from tests.support.broker import free_port
from tests.support.kafka_data import make_topic
from tests.support.workers import until

ROOT = Path(__file__).parents[2]
PROGRAM = [sys.executable, "-m", "stream_ad"]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/stream-ad.json").read_text())
PROMETHEUS = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
WORKER_PORT = str(PROMETHEUS["scrape_configs"][0]["dns_sd_configs"][0]["port"])
PAYMENTS = 20_000


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result


def start(processes, command):
    process = processes.enter_context(subprocess.Popen(command))
    processes.callback(process.kill)


def start_prometheus(processes, folder, worker_port):
    job = {name: value for name, value in PROMETHEUS["scrape_configs"][0].items() if name != "dns_sd_configs"}
    job |= {"static_configs": [{"targets": [f"127.0.0.1:{worker_port}"]}], "scrape_interval": "250ms"}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(PROMETHEUS | {"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    options = {
        "config.file": folder / "prometheus.yml",
        "storage.tsdb.path": folder / "data",
        "web.listen-address": address,
        "log.level": "error",
    }
    start(processes, ["prometheus", *(f"--{name}={value}" for name, value in options.items())])

    def query(text):
        with urlopen(f"http://{address}/api/v1/query?{urlencode({'query': text})}") as answer:
            return [float(series["value"][1]) for series in json.load(answer)["data"]["result"]]

    def ready():
        with suppress(OSError), urlopen(f"http://{address}/-/ready"):
            return True

    until(ready, "Prometheus")
    return query


@pytest.fixture(scope="module")
def stack(broker, require, tmp_path_factory):
    require([] if shutil.which("prometheus") else ["prometheus"], "The dashboard")
    folder, name, port = tmp_path_factory.mktemp("stack"), f"t{uuid.uuid4().hex[:10]}", str(free_port())
    example = yaml.safe_load((ROOT / "topologies/payments.yaml").read_text())
    pipeline = example["pipelines"]["payments"] | {"topic": name}
    topology = folder / "payments.yaml"
    topology.write_text(yaml.safe_dump(example | {"app": name, "pipelines": {name: pipeline}}))
    make_topic(broker, name, 3)

    local = {"0.0.0.0": "127.0.0.1", WORKER_PORT: port, SERVICES["worker"]["command"][1]: str(topology)}
    arguments = [local.get(word, word) for word in SERVICES["worker"]["command"]]
    with ExitStack() as processes:
        start(processes, [*PROGRAM, *arguments, "--broker", broker])
        query = start_prometheus(processes, folder, port)
        sample = run(sys.executable, ROOT / "topologies/payments.py", "--count", str(PAYMENTS))
        until(lambda: query("stream_ad_events_total") == [0], "the first scrape")
        producer = ["produce", "-", "--topic", name, "--key", "merchant.id", "--broker", broker]
        run(*PROGRAM, *producer, input=sample.stdout)
        until(lambda: query("stream_ad_messages_total") == [PAYMENTS], "the scores")
        yield SimpleNamespace(topology=topology, port=port, query=query, faults=sample.stderr.splitlines())


def test_each_fault_in_the_sample_and_nothing_else_opens_an_incident(stack, broker):
    lines = run(*PROGRAM, "alerts", stack.topology, "--no-follow", "--broker", broker).stdout.splitlines()
    firing = sorted(line for line in lines if " resolved " not in line)
    assert len(firing) == len(stack.faults) == 3
    for line, fault in zip(firing, stack.faults, strict=True):
        field, merchant, when = re.fullmatch(r"fault: (\S+) at (\S+), (\S+)\+00:00", fault).groups()
        assert line.startswith(when)
        assert f"[{merchant}]  {field} is" in line


def test_every_query_of_the_dashboard_returns_numbers(stack):
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    assert len(queries) >= len(DASHBOARD["panels"]) > 0
    for text in queries:
        values = stack.query(re.sub(r"\$__(rate_interval|range)", "5m", text).replace("$pipeline", ".*"))
        assert values, text
        assert all(map(math.isfinite, values)), text
    metric, label = re.fullmatch(
        r"label_values\((\w+), (\w+)\)", DASHBOARD["templating"]["list"][-1]["query"]
    ).groups()
    assert stack.query(f'{metric}{{{label}!=""}}') == [PAYMENTS]


def test_the_health_check_passes_only_where_a_worker_listens(stack):
    _, _, option, script = SERVICES["worker"]["healthcheck"]["test"]
    for port, status in ((stack.port, 0), (str(free_port()), 1)):
        check = subprocess.run(
            [sys.executable, option, script.replace(WORKER_PORT, port)], capture_output=True
        )
        assert check.returncode == status


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_stays_on_loopback_and_mounts_what_exists(name):
    service = SERVICES[name]
    assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    assert all((ROOT / mount.split(":")[0]).exists() for mount in service["volumes"] if mount[0] == ".")


def test_the_stack_runs_the_kafka_that_the_tests_run():
    version = SERVICES["kafka"]["image"].partition(":")[2]
    assert f"<version>{version}</version>" in (ROOT / "deploy/kafka/pom.xml").read_text()
