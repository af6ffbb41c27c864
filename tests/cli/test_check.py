import json

import pytest
import yaml

from tests.support.broker import free_port
from tests.support.commands import payments, stream_ad, write_lines
from tests.support.kafka_data import make_topic, topic_names, write

RECORDS = [json.dumps(record | {"row": number}).encode() for number, record in enumerate(payments(600))]


@pytest.fixture
def check(tmp_path, unique):
    def check(*arguments, kafka=None, **settings):
        file = tmp_path / "topology.yaml"
        pipelines = {unique: {"topic": unique, "time": "at"} | settings}
        file.write_text(yaml.safe_dump({"app": unique, "kafka": kafka or {}, "pipelines": pipelines}))
        return stream_ad("check", file, *arguments)

    return check


def test_without_a_broker_it_says_what_was_not_checked(check):
    result = check()
    assert result.status == 0
    assert "is valid" in result.out
    assert "Topics were not checked: add --broker" in result.out


def test_an_unreachable_broker_fails_only_where_it_was_asked_for(check):
    address = f"127.0.0.1:{free_port()}"
    asked, named = check("--broker", address), check(kafka={"brokers": address})
    assert (asked.status, asked.err) == (2, f"error: cannot reach Kafka at {address}: connection refused\n")
    assert named.status == 0
    assert "Topics were not checked: cannot reach" in named.out


def test_the_model_folder_is_verified(check, tmp_path):
    assert "there is no model in" in check(model="models").err
    stream_ad("train", write_lines(tmp_path / "clean.jsonl", payments(600)), "--out", tmp_path / "models")
    assert "scored by v0001" in check(model="models").out
    max((tmp_path / "models/v0001").iterdir(), key=lambda file: file.stat().st_size).write_bytes(b"x")
    damaged = check(model="models")
    assert damaged.status == 2
    assert "is damaged" in damaged.err


def test_a_sample_shows_the_fields_and_what_cannot_be_read_and_nothing_is_written(check, broker, unique):
    make_topic(broker, unique)
    write(broker, unique, [*RECORDS, b"{oops", None])
    result = check(kafka={"brokers": broker})
    assert result.status == 0
    assert "602 messages gave 600 events, 1 dead letter and 1 tombstone" in result.out
    assert "partition 0, offset 600" in result.out
    lines = result.out.splitlines()
    assert any("numbers:" in line and "amount" in line and "row" not in line for line in lines)
    assert any("left out" in line and "row" in line for line in lines)
    assert {topic for topic in topic_names(broker) if unique in topic} == {unique}


def test_keys_on_several_partitions_are_found(check, broker, unique):
    make_topic(broker, unique, 3)
    for partition in (0, 1):
        write(broker, unique, RECORDS[partition::2], partition=partition)
    assert "Routing: needed, since 3 keys" in check("--broker", broker, key="shop").out
    assert check("--broker", broker, key="shop", routing="never").status == 2


@pytest.mark.parametrize(
    ("values", "settings", "cause"),
    [
        (None, {}, "has no topic"),
        (RECORDS, {"redact": "amuont"}, "did you mean 'amount'"),
        (RECORDS, {"key": "shopp"}, "did you mean 'shop'"),
        (RECORDS, {"time": "att"}, "did you mean 'at'"),
        ([b"\x00\x00\x00\x00\x01avro"] * 3, {}, "most messages cannot be read"),
    ],
    ids=["topic", "redact", "key", "time", "format"],
)
def test_a_problem_fails_the_check(check, broker, unique, values, settings, cause):
    if values:
        make_topic(broker, unique)
        write(broker, unique, values)
    result = check("--broker", broker, **settings)
    assert result.status == 2
    assert cause in result.err


def test_an_empty_topic_passes_unless_the_state_would_expire(check, broker, unique):
    make_topic(broker, unique)
    empty = check("--broker", broker)
    assert empty.status == 0
    assert "no messages to try yet" in empty.out
    make_topic(broker, f"{unique}.{unique}.state")
    assert "needs cleanup.policy=compact" in check("--broker", broker).err
