import asyncio

import pytest

from stream_ad.errors import UserError
from stream_ad.service import topics
from stream_ad.service.admin import TopicInfo, connect_admin
from stream_ad.service.connection import Connection
from tests.support.operator import Operator
from tests.support.settings import settings_of
from tests.support.workers import until

pytestmark = pytest.mark.slow


@pytest.fixture
def admin(broker):
    return asyncio.run(connect_admin(Connection((broker,))))


def test_a_topics_id_is_its_bytes_in_hex_and_a_missing_topic_is_left_out(admin, broker, unique):
    kafka, names = Operator(broker), [f"{unique}.{number}" for number in range(6)]  # ids of either sign
    for name in names:
        kafka.create(name, 2)

    found = asyncio.run(admin.topics([*names, unique]))
    assert found == {name: TopicInfo(name, kafka.topic_id(name), 2) for name in names}


def test_offsets_are_found_in_a_partition_that_was_added_since_the_last_request(admin, broker, unique):
    kafka = Operator(broker)
    kafka.create(unique)
    assert asyncio.run(admin.offset_range(unique, 0)) == range(0)
    kafka.grow(unique, 2)
    kafka.send(unique, [(None, b"x")] * 3, partition=1)

    assert asyncio.run(admin.offset_range(unique, 1)) == range(3)


def test_a_change_that_another_worker_made_first_is_no_error(admin, unique):
    for _ in range(2):
        asyncio.run(admin.create(unique, 1, 1, {"cleanup.policy": "compact"}))
    for _ in range(2):
        asyncio.run(admin.grow(unique, 3))

    assert asyncio.run(admin.offset_range(unique, 2)) == range(0)
    assert asyncio.run(admin.setting(unique, "cleanup.policy")) == "compact"


def test_a_refusal_says_why(admin, unique):
    with pytest.raises(UserError, match=f"cannot create the topic {unique}: .*replication factor"):
        asyncio.run(admin.create(unique, 1, 999, {}))
    with pytest.raises(UserError, match="does not allow a topic named a b"):
        asyncio.run(admin.topics(["a b"]))


def test_requests_go_on_when_the_broker_that_took_them_has_left(own_broker):
    kafka = Operator(own_broker.address)
    kafka.create("in")
    with own_broker.peer() as peer:
        admin = asyncio.run(connect_admin(Connection((own_broker.address,))))
        # Each answer names some broker as the controller, and librdkafka keeps the last.
        until(lambda: admin._client.list_topics("in").controller_id == 2, "the peer to be named")
        peer.stop()

        assert list(asyncio.run(admin.topics(["in"]))) == ["in"]


def test_a_topic_is_made_without_a_setting_that_the_cluster_refuses(
    admin, broker, unique, monkeypatch, caplog
):
    monkeypatch.setitem(topics._STATE_SETTINGS, "segment.bytes", "1")
    Operator(broker).create(unique)
    manager = topics.TopicManager(admin, unique, unique, {unique: settings_of(topic=unique)})
    state = asyncio.run(manager.ensure_topics())[unique].state.name

    settings = [asyncio.run(admin.setting(state, it)) for it in ("cleanup.policy", "segment.ms")]
    assert settings == ["compact", "3600000"] and "made without segment.bytes" in caplog.text
