"""`check` says what a worker would be unable to watch."""

import json

import pytest
import yaml

from tests.support.alerting import MONDAY
from tests.support.commands import stream_ad
from tests.support.kafka_data import make_topic, write


@pytest.fixture
def check(tmp_path, broker, unique):
    def check(**settings):
        pipelines = {unique: {"topic": unique, "kind": "metrics", "time": "at", "key": "host"} | settings}
        (file := tmp_path / "topology.yaml").write_text(
            yaml.safe_dump({"app": unique, "pipelines": pipelines})
        )
        return stream_ad("check", file, "--broker", broker)

    make_topic(broker, unique)
    return check


def send(broker, topic, hosts, count):
    rows = ({"at": MONDAY + at, "host": f"h{at % hosts}", "cpu": at % 7} for at in range(count))
    write(broker, topic, [json.dumps(row).encode() for row in rows])


def test_more_series_than_memory_holds_fail_though_a_round_is_longer_than_the_sample(check, broker, unique):
    send(broker, unique, 9000, 18_000)
    crowded = check(memory="40MiB")
    assert crowded.status == 2 and "9,000 keys or more" in crowded.err and "Raise `memory`" in crowded.err
    assert check().status == 0


def test_a_mean_that_most_keys_have_too_few_events_for_fails_unless_that_is_meant(check, broker, unique):
    send(broker, unique, 50, 3000)
    assert "mean_cpu is not watched in 50 of 50 keys" in check(window={"every": "1m", "mean": "cpu"}).err
    assert check(window={"every": "30m", "mean": "cpu"}).status == 0
    meant = check(window={"every": "1m", "mean": "cpu"}, alerts={"blindness": False})
    assert meant.status == 0 and "Note: mean_cpu is not watched" in meant.out


def test_a_topic_with_nothing_to_score_fails(check, broker, unique):
    send(broker, unique, 5, 400)
    assert "nothing is watched: no field holds a number" in check(ignore="cpu").err
