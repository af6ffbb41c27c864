"""A new pipeline learns from its topic's history, and pages nobody about it."""

import json
import time

import pytest

from tests.support.workers import until

pytestmark = pytest.mark.slow

DAY = 86_400_000


def days_ago(days):
    return int(time.time() * 1000) - days * DAY


def published(shop, role, name="p"):
    """Without repeats, each of which must equal the first."""
    messages = [json.loads(message.value()) for message in shop.output(role, name)]
    first = {}
    for each in messages:
        assert first.setdefault((each["id"], each["status"]), each) == each
    return list(first.values())


def opened_at(shop, name="p"):
    """The offsets of the events that opened incidents."""
    alerts = published(shop, "alerts", name)
    firing = {alert["id"]: alert["offset"] for alert in alerts if alert["status"] == "firing"}
    assert {alert["id"] for alert in alerts} == firing.keys(), "an incident ended that nobody had heard of"
    return list(firing.values())


def test_by_default_all_is_scored_and_only_the_last_hour_alerts(shop):
    shop.create()
    shop.pipelines(p={}, backtest={"warm_up": {"alerts": "all"}})
    shop.send(3_000, timestamp=days_ago(2))
    shop.send(2_000)
    worker = shop.start().ready()
    shop.settle()

    scores, plain = published(shop, "scores"), published(shop, "scores", "backtest")
    assert [each["p_value"] for each in scores] == [each["p_value"] for each in plain]
    assert len(scores) == 5_000
    assert min(opened_at(shop, "backtest")) < 3_000 <= min(opened_at(shop))
    assert worker.metric("history_messages_total", pipeline="p") == 3_000
    assert worker.metric("suppressed_anomalies_total", pipeline="p", cause="warm_up") > 0


def test_the_history_is_bounded_and_a_crash_does_not_move_its_end(shop):
    shop.create()
    shop.pipelines(p={"warm_up": "2d"}, counted={"warm_up": "1500"}, fresh={"warm_up": "none"})
    shop.send(1_000, timestamp=days_ago(3))
    shop.send(2_000, timestamp=days_ago(1))
    worker = shop.start().ready()
    assert worker.metric("passed_over_offsets_total", pipeline="p") == 1_000
    worker.kill()
    shop.send(3_000)  # before the next worker starts, yet no history
    shop.work()

    for name, first in (("p", 1_000), ("counted", 1_500), ("fresh", 3_000)):
        assert [score["offset"] for score in published(shop, "scores", name)] == list(range(first, 6_000))
        assert min(opened_at(shop, name)) >= 3_000


def test_a_partition_that_is_added_while_no_worker_runs_has_no_history(shop):
    shop.create()
    shop.pipelines(p={"warm_up": "none"})
    shop.work()
    shop.kafka.grow(shop.topic, 2)
    shop.send(10, partition=1)
    shop.work()

    assert len(published(shop, "scores")) == 10


def test_routed_history_stays_quiet_among_live_messages(shop):
    shop.create(partitions=2)
    shop.pipelines(p={"key": "shop"})
    shop.send(9_000, keyed=False, partition=0, timestamp=days_ago(1))
    shop.send(6_000, keyed=False, partition=1)
    worker = shop.start().ready()
    until(lambda: worker.metric("messages_total"), "the first scores")
    worker.kill()
    shop.work()

    assert len(published(shop, "scores")) == 15_000
    assert opened_at(shop)
    assert {alert["id"].split("/")[1] for alert in published(shop, "alerts")} == {"1"}


def test_a_pipeline_added_to_a_running_app_routes_its_history_and_speaks_only_of_what_is_new(shop):
    shop.create(partitions=2)
    for partition in (0, 1):
        shop.send(2_000, keyed=False, partition=partition)
    shop.work()
    shop.pipelines(p={}, added={"key": "shop"})
    for partition in (0, 1):
        shop.send(1_500, keyed=False, partition=partition)
    worker = shop.start().ready()
    until(lambda: worker.metric("messages_total", pipeline="added") == 3_000, "the scores")

    scores = published(shop, "scores", "added")
    assert sorted(score["offset"] for score in scores) == sorted([*range(2_000, 3_500)] * 2)
    assert {score["status"] for score in scores} == {"scored"}
    assert worker.metric("routed_messages_total") == 7_000
    assert min(opened_at(shop, "added")) >= 2_000
    assert shop.audit("p").repeats == 0
