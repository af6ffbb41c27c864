import time

import msgspec
import pytest

from stream_ad.alerting.alerts import Alert
from stream_ad.service.connection import resolve_connection
from stream_ad.service.tools.alerts import AlertFollower
from stream_ad.service.tools.clients import blocking
from stream_ad.topology.schema import Topology
from tests.support.kafka_data import make_topic, topic_names, write


def alert(pipeline, offset, status="firing"):
    return Alert(f"{pipeline}/0/{offset}", status, pipeline, 0, offset, None, None, "warning", 0.1, 1, "", [])


def publish(broker, topic, *alerts, **options):
    write(broker, topic, map(msgspec.json.encode, alerts), **options)


@pytest.fixture
def notices():
    return []


@pytest.fixture
def follow(broker, unique, notices):
    pipelines = {name: {"topic": "in", "outputs": {"alerts": f"{unique}.{name}"}} for name in "ab"}
    topology = Topology.model_validate({"app": unique, "pipelines": pipelines})
    return lambda since=None: AlertFollower(
        resolve_connection(broker=broker), topology, since, notices.append
    )


def test_a_topic_that_appears_later_is_followed_from_its_start(broker, unique, follow, notices):
    make_topic(broker, f"{unique}.a")
    publish(broker, f"{unique}.a", alert("a", 1))
    follower = follow()
    alerts = blocking(follower.alerts())
    assert next(alerts) == alert("a", 1)
    assert notices == [f"Waiting for the topic {unique}.b, which `stream-ad run` creates"]
    assert f"{unique}.b" not in topic_names(broker)

    make_topic(broker, f"{unique}.b", 2)
    publish(broker, f"{unique}.b", alert("b", 2), partition=1)
    assert next(alerts) == alert("b", 2)
    publish(broker, f"{unique}.a", alert("a", 3))
    follower.finish()
    assert list(alerts) == [alert("a", 3)]
    assert len(notices) == 1


def test_repeats_other_pipelines_and_foreign_messages_are_not_shown(broker, unique, follow, notices):
    make_topic(broker, f"{unique}.a")
    write(broker, f"{unique}.a", [b"\xff", None])
    story = [alert("a", 1), alert("a", 1, "resolved")]
    publish(broker, f"{unique}.a", *story, alert("other", 1), *story)
    follower = follow()
    follower.finish()
    assert list(blocking(follower.alerts())) == story
    assert f"Skipped {unique}.a/0/0, which is not an alert" in notices


def test_since_leaves_out_earlier_alerts(broker, unique, follow):
    now = int(time.time() * 1000)
    make_topic(broker, f"{unique}.a")
    publish(broker, f"{unique}.a", alert("a", 1), timestamp=now - 60_000)
    publish(broker, f"{unique}.a", alert("a", 2), timestamp=now)
    follower = follow(now - 1_000)
    follower.finish()
    assert list(blocking(follower.alerts())) == [alert("a", 2)]


def test_with_no_topic_there_is_nothing_to_wait_for(follow, notices):
    follower = follow()
    follower.finish()
    assert list(blocking(follower.alerts())) == []
    assert len(notices) == 2
