"""What an on-call engineer is told: workers, Apache Kafka, and Alertmanager as it is shipped."""

import json

import numpy as np
import pytest
import yaml

from tests.support.commands import stream_ad
from tests.support.monitoring import ALERTMANAGER, DEPLOY, Alertmanager, lacking, webhook
from tests.support.workers import until

pytestmark = pytest.mark.slow

START = 1_772_409_600
METRICS = {"kind": "metrics", "time": "at", "alerts": {}, "outputs": {"only_anomalies": True}}


@pytest.fixture
def pager(require, tmp_path):
    """The shipped routes with a webhook, and with seconds for their minutes."""
    require(lacking(ALERTMANAGER), "Paging")
    config = yaml.safe_load((DEPLOY / "alertmanager/alertmanager.yml").read_text())
    with webhook() as pager:
        config["route"] |= {"group_wait": "3s", "group_interval": "1s"}
        config["receivers"][0]["webhook_configs"] = [{"url": pager.url, "send_resolved": False}]
        (tmp_path / "paging.yml").write_text(json.dumps(config))
        with Alertmanager(tmp_path / "storage", tmp_path / "paging.yml") as pager.alertmanager:
            yield pager


def pages(pager):
    return [[alert["annotations"]["summary"] for alert in it["alerts"]] for it in pager.heard]


def incidents(shop):
    return [json.loads(record.value()) for record in shop.kafka.read(f"{shop.app}.incidents")]


def report(shop, rounds, series, level=lambda name, host, turn: 100):
    """A reading of each series, which is a name and a host, every 15 seconds."""
    random = np.random.default_rng(rounds.start)
    for turn in rounds:
        rows = (
            {
                "at": START + 15 * turn,
                "name": name,
                "host": host,
                "value": round(value * random.normal(1, 0.002), 2),
            }
            for name, host in series
            if (value := level(name, host, turn))
        )
        shop.kafka.send(
            shop.topic, [(f"{it['name']}|{it['host']}".encode(), json.dumps(it).encode()) for it in rows]
        )
    shop.settle()


def test_a_dead_host_is_one_page_which_outlives_a_storm_and_a_crash(shop, pager):
    series = [(f"metric{at}", host) for at in range(200) for host in ("web-0", "web-1")]
    series += [("load", f"db-{at}") for at in range(20)]

    def level(name, host, turn):
        return None if host == "web-0" and turn >= 45 else 900 if name == "load" and 60 <= turn < 68 else 100

    shop.create(partitions=8)
    alertmanager = {"urls": [pager.alertmanager.url], "shortest": "0s"}
    shop.pipelines(alertmanager=alertmanager, p=METRICS | {"key": ["name", "host"]})
    workers = [shop.start().ready() for _ in range(2)]
    report(shop, range(55), series, level)
    until(lambda: pager.heard, "the page")
    dead = "web-0 stopped reporting (200 series), since 2 Mar 00:11 UTC"
    assert pages(pager) == [[dead]]

    report(shop, range(55, 70), series, level)
    until(lambda: pager.heard[1:], "the page of the storm")
    [publisher] = [worker for worker in workers if worker.metric("firing_incidents")]
    publisher.kill()
    report(shop, range(70, 110), series, level)
    until(lambda: len(pager.alertmanager.firing()) == 1, "the storm to resolve")

    [outage] = pager.alertmanager.firing(entity="web-0", severity="critical", type="silence")
    assert [len(it) for it in pages(pager)] == [1, 1]
    assert "Also affected: " in pages(pager)[1][0]
    latest = until(lambda: (it := incidents(shop))[-1]["status"] == "resolved" and it, "the incidents topic")
    latest = {it["id"]: (it["status"], it["member_count"]) for it in latest}
    assert list(latest.values()) == [("firing", 200), ("resolved", 20)]
    assert outage["labels"]["incident"] == next(iter(latest))
    shown = stream_ad("alerts", shop.path, "--open").out.splitlines()
    assert [dead in line for line in shown] == [True]

    replayed = stream_ad("replay", shop.topic, "--topology", shop.path, "--incidents", "-").out.splitlines()
    assert sorted({it["id"]: it["member_count"] for it in map(json.loads, replayed)}.values()) == [20, 200]


def test_three_faults_of_one_service_are_three_pages(shop, pager):
    random = np.random.default_rng(0)
    lines = [
        f"INFO Served order {random.integers(10**6)} in {random.integers(20, 80)} ms" for _ in range(6000)
    ]
    lines[5400:6000:3] = (f"ERROR Upstream failed for order {random.integers(10**6)}" for _ in range(200))
    lines[5581], lines[5761] = "ERROR Connection pool is exhausted", "FATAL Ledger is corrupt"
    shop.create()
    settings = {"kind": "logs", "key": "service", "time": "at", "alerts": {}}
    shop.pipelines(alertmanager={"urls": [pager.alertmanager.url]}, p=settings)
    rows = ({"at": START + at, "service": "checkout", "message": line} for at, line in enumerate(lines))
    shop.kafka.send(shop.topic, [(b"checkout", json.dumps(row).encode()) for row in rows])
    shop.start().ready()
    until(lambda: len(pager.heard) == 3, "three pages")
    told = sorted(summary for [summary] in pages(pager))
    assert all(it.startswith("checkout: ") for it in told)
    assert [sum(word in it for it in told) for word in ("Upstream", "pool", "Ledger")] == [1, 1, 1]


def test_hosts_that_are_alone_on_their_partitions_are_missed_once_and_for_all(shop):
    series = [("load", f"web-{at}") for at in range(12)]
    shop.create(partitions=32)
    shop.pipelines(p=METRICS | {"key": ["name", "host"]})
    worker = shop.start().ready()

    def level(name, host, turn):
        return None if turn >= 20 + 4 * int(host[4:]) and int(host[4:]) < 6 else 100

    def told():
        return sorted(
            {
                (it["id"], it["key"], it["status"])
                for it in map(json.loads, (r.value() for r in shop.output("alerts")))
            }
        )

    report(shop, range(50), series, level)
    silent = until(lambda: len(it := told()) == 6 and it, "six silences")
    assert sorted(key for _, key, _ in silent) == [f"load|web-{at}" for at in range(6)]

    worker.kill()
    shop.start().ready()
    report(shop, range(50, 52), series)
    assert told() == sorted(silent + [(name, key, "resolved") for name, key, _ in silent])
