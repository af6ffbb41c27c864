import json

import pytest

from tests.support.commands import stream_ad
from tests.support.kafka_data import read, topic_names


def test_a_table_as_people_save_it_arrives_as_records(broker, unique, tmp_path):
    file = tmp_path / "sales.csv"
    file.write_bytes("shop;amount\r\nMünchen;12,5\r\nKöln;7,25\r\n".encode("cp1252"))
    options = ("--key", "shop", "--encoding", "cp1252", "--broker", broker)
    result = stream_ad("produce", file, "--topic", unique, *options)
    assert (result.status, result.out) == (0, f"Sent 2 messages to {unique}\n")
    assert [(message.key().decode(), json.loads(message.value())) for message in read(broker, unique)] == [
        ("München", {"shop": "München", "amount": 12.5}),
        ("Köln", {"shop": "Köln", "amount": 7.25}),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((), "holds no messages"),
        (("--rate", "0"), "--rate"),
        (("--rate", "nan"), "--rate"),
        (("--key", "a..b"), "--key"),
        (("--topic", "two words"), "--topic"),
    ],
)
def test_a_mistake_gets_one_line_and_creates_no_topic(broker, unique, tmp_path, options, cause):
    (tmp_path / "empty.jsonl").touch()
    result = stream_ad("produce", tmp_path / "empty.jsonl", "--topic", unique, "--broker", broker, *options)
    assert result.status == 2
    assert cause in result.err
    assert result.err.count("\n") == 1
    assert unique not in topic_names(broker)
