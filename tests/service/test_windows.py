import json
from collections import Counter

import pytest

from tests.support.alerting import MONDAY
from tests.support.workers import until

pytestmark = pytest.mark.slow

COUNTRIES = ("FR", "DE", "IT", "ES")


def send(shop, minutes):
    """Each partition gets its share at once, so they are routed far out of step."""
    for partition in range(3):
        events = [
            {"at": MONDAY + minute * 60 + second, "country": country}
            for minute in minutes
            for second in range(partition, 60, 6)
            for country in COUNTRIES
        ]
        shop.send_values(*(json.dumps(event).encode() for event in events), partition=partition)


def test_routed_windows_count_every_event_once_across_a_crash(shop):
    shop.create(partitions=3)
    shop.pipelines(p={"kind": "metrics", "key": "country", "time": "at", "window": {"every": "1m"}})
    send(shop, range(60))
    worker = shop.start().ready()
    shop.settle()
    worker.kill()
    send(shop, range(60, 120))
    shop.work()

    published = {(message.key().decode(), message.value()) for message in shop.output("scores")}
    scores = [json.loads(value) | {"kafka_key": key} for key, value in published]
    assert len({score["id"] for score in scores}) == len(scores)
    assert {score["values"]["count"] for score in scores} == {30}
    assert all(score["kafka_key"] == score["key"] for score in scores)
    assert Counter(score["key"] for score in scores) == dict.fromkeys(COUNTRIES, 118)


def test_a_backfill_that_leaves_a_source_partition_empty_closes_its_windows(shop):
    shop.create(partitions=2)
    shop.pipelines(p={"kind": "metrics", "key": "country", "time": "at", "window": {"every": "1m"}})
    events = ({"at": 1_700_000_040 + at, "country": it} for at in range(0, 1200, 6) for it in COUNTRIES)
    shop.send_values(*(json.dumps(event).encode() for event in events), partition=0)
    shop.start().ready()
    until(lambda: len(shop.output("scores")) == 18 * len(COUNTRIES), "the windows")

    assert {json.loads(message.value())["values"]["count"] for message in shop.output("scores")} == {10}
    assert shop.output("dead_letters") == []
