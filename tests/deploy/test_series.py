"""Series and incidents in a real Prometheus, and the dashboards that show them."""

import json
import math
import random
import re
import time
import uuid
from types import SimpleNamespace

import pytest

from tests.support.broker import free_port
from tests.support.monitoring import DEPLOY, Prometheus, lacking
from tests.support.shop import Shop
from tests.support.workers import until

KEY = "disk,host=web-1,key=a,on-call=ada"
CHOSEN = {"pipeline": "p", "entity": "web-1", "key": KEY, "field": "fields.used"}


def metrics(first, last, faulty=False):
    """Of seconds that are counted back from now."""
    dice, now = random.Random(first), int(time.time())
    for second in range(first, last):
        for host in range(3):
            used = round(dice.gauss(50, 1) + 4_000 * (faulty and host == 1), 1)
            tags = {"host": f"web-{host}", "key": "a", "on-call": "ada"}
            yield json.dumps(
                {"name": "disk", "tags": tags, "fields": {"used": used}, "timestamp": now + second}
            ).encode()


@pytest.fixture(scope="module")
def stack(broker, require, tmp_path_factory):
    """Prometheus starts only once the history is scored. Then web-1 fails."""
    require(lacking("prometheus"), "The dashboards")
    folder, port = tmp_path_factory.mktemp("series"), str(free_port())
    prometheus = Prometheus(folder, f"127.0.0.1:{port}", f"127.0.0.1:{free_port()}")
    with Shop(folder, broker, f"t{uuid.uuid4().hex[:10]}") as shop:
        shop.create()
        remote_write = {"url": prometheus.url, "interval": "200ms"}
        shop.pipelines(top={"remote_write": remote_write}, p={"format": "telegraf", "alerts": {}})
        shop.send_values(*metrics(-300, -30))
        worker = shop.start("--port", port)
        shop.settle()
        worker.says("cannot write samples")
        with prometheus:
            shop.send_values(*metrics(-25, -20, faulty=True))
            until(lambda: prometheus.query("stream_ad_incident_start_time_seconds"), "the incident")
            until(lambda: prometheus.query("stream_ad_series_value > 80"), "the fault's sample")
            yield SimpleNamespace(prometheus=prometheus, worker=worker, app=shop.app)


def filled(query):
    query = re.sub(r"\$__(rate_interval|range)", "5m", query)
    return re.sub(r"\$(\w+)", lambda name: CHOSEN[name[1]], query)


def test_a_series_arrives_with_its_own_labels_its_range_and_what_an_outage_held_up(stack):
    query, chosen = stack.prometheus.query, '{entity="web-1"}'
    own = {"host": "web-1", "exported_key": "a", "on_call": "ada"}
    ours = {"__name__": "stream_ad_series_value", "app": stack.app, "partition": "0"}
    assert stack.prometheus.labels(f"stream_ad_series_value{chosen}") == [CHOSEN | own | ours]
    (low,), (high,), (score,) = (
        query(f"stream_ad_series_{it}{chosen}") for it in ("expected_low", "expected_high", "score")
    )
    assert 40 < low < 50 < high < 60 and score > query("stream_ad_threshold")[0]
    assert query(f"min_over_time(stream_ad_series_value{chosen}[10m])")[0] < 60
    assert stack.worker.metric("remote_write_samples_total", outcome="refused") == 0


def test_an_open_incident_is_listed_with_its_entity_field_and_severity(stack):
    (labels,) = stack.prometheus.labels("stream_ad_incident_start_time_seconds")
    assert (CHOSEN | {"type": "anomaly"}).items() <= labels.items() and labels["severity"] == "critical"
    assert 0 < stack.prometheus.query("time() - stream_ad_incident_start_time_seconds")[0] < 120


@pytest.mark.parametrize("name", ["firing", "series"])
def test_every_query_of_a_dashboard_finds_the_fault(stack, name):
    dashboard = json.loads((DEPLOY / f"grafana/dashboards/{name}.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    for target in targets + dashboard.get("annotations", {}).get("list", []):
        values = stack.prometheus.query(filled(target["expr"]))
        assert values and all(map(math.isfinite, values)) and max(values) > 0, target["expr"]
    for variable in (it for it in dashboard["templating"]["list"] if it["type"] == "query"):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert CHOSEN[variable["name"]] in {it[label] for it in stack.prometheus.labels(filled(series))}
    for table in (it for it in dashboard["panels"] if it["type"] == "table"):
        first = stack.prometheus.labels(filled(table["targets"][0]["expr"]))[0]
        assert first["entity"] == "web-1"
        assert set(re.findall(r"__data\.fields\.(\w+)", json.dumps(table))) <= first.keys()
