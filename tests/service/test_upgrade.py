"""A worker goes on from what an earlier release left in Kafka. fixtures/record.py made each recording."""

import base64
import json
import lzma
import re
import zlib
from pathlib import Path

import msgspec
import pytest
from aiokafka import TopicPartition

from tests.service.fixtures.record import PARTITIONS, PIPELINES, send

FIXTURES = Path(__file__).parent / "fixtures"


def load(shop, recording):
    """Kafka picks a topic's id, so the recorded ids give way to the new ones. All else is as written."""
    ids = {}
    for suffix, topic in recording.items():
        settings = {"cleanup_policy": "compact"} if suffix.endswith("state") else {"retention_ms": -1}
        shop.kafka.create(f"{shop.app}.{suffix}", PARTITIONS, **settings)
        ids[topic["id"]] = shop.kafka.topic_id(f"{shop.app}.{suffix}")

    def in_text(text):
        return re.sub("[0-9a-f]{32}", lambda old: ids[old[0]], text)

    def in_bytes(header):
        """An origin begins with its topic's id."""
        return bytes.fromhex(ids.get(old := header[:16].hex(), old)) + header[16:]

    def in_manifest(value):
        manifest = json.loads(in_text(value[6:].decode()))
        for origin in (each for snapshot in manifest["snapshots"] for each in snapshot["origins"]):
            origin[0] = base64.b64encode(in_bytes(base64.b64decode(origin[0]))).decode()
        checked = value[4:6] + json.dumps(manifest).encode()
        return zlib.crc32(checked).to_bytes(4) + checked

    producer, commits = shop.kafka.producer(), {}
    for suffix, topic in recording.items():
        name = f"{shop.app}.{suffix}"
        for partition, key, value, headers, timestamp in topic["records"]:
            if suffix.endswith("state") and key.startswith(b"L") and value:
                value = in_manifest(value)
            headers = [(header, in_bytes(it)) for header, it in headers or ()]
            # The others have the recording's wall clock, which may be ahead of the broker's.
            producer.produce(
                name, value, key, partition, headers=headers, timestamp=timestamp if suffix == "in" else 0
            )
        commits |= {
            TopicPartition(name, at): (offset, in_text(text)) for at, offset, text in topic["commits"]
        }
    assert producer.flush(60) == 0
    shop.commit(commits)


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0"])
def test_state_routed_messages_and_commits_of_an_earlier_release_go_on(shop, release):
    recording = msgspec.msgpack.decode(lzma.decompress((FIXTURES / f"{release}.msgpack.xz").read_bytes()))
    load(shop, recording)
    shop.pipelines(**PIPELINES)
    recorded, routed = len(recording["in"]["records"]), f"{shop.app}.routed.routed"
    # Only the snapshot knows that it has come before.
    first = next(it for it in shop.kafka.read(routed, 0) if it.value())
    shop.kafka.send(routed, [(first.key(), first.value())], partition=0, headers=first.headers()[-1:])
    send(shop, recorded, recorded + 200)
    worker = shop.start().ready()
    shop.settle()

    assert worker.log.count("with a snapshot, after replaying from") == len(PIPELINES) * PARTITIONS
    assert "warning" not in worker.log and worker.metric("disruptions_total") == 0
    assert worker.metric("replayed_messages_total") == len(PIPELINES) * 100
    assert worker.metric("dropped_repeats_total") == 1
    assert worker.metric("keys", pipeline="routed") == 5
    new = sorted(divmod(number, PARTITIONS) for number in range(recorded, recorded + 200))
    for name in PIPELINES:
        scores = [json.loads(message.value()) for message in shop.output("scores", name)]
        assert sorted((score["offset"], score["partition"]) for score in scores) == new
        assert {score["status"] for score in scores} == {"scored"}

    worker.stop()
    log = shop.work().log
    assert log.count("with a snapshot") == len(PIPELINES) * PARTITIONS and "warning" not in log
