"""Each example through Apache Kafka. That of hosts needs a secured cluster: see test_secured_broker.py."""

import json

import pytest

from tests.support.commands import stream_ad
from tests.support.examples import deployed, firing, script
from tests.support.kafka_data import make_topic, read, write
from tests.support.pictures import tiny_encoder
from tests.support.registry import LocalRegistry
from tests.support.workers import until

pytestmark = pytest.mark.slow


def test_unkeyed_fluent_bit_logs_are_judged_by_service_and_the_bad_release_alerts_once(
    broker, unique, tmp_path
):
    lines = list(script("logs").lines())
    make_topic(broker, unique, 2)
    # One source partition, as the order in which several are routed would differ from run to run.
    write(broker, unique, lines, partition=0)
    with deployed("logs", tmp_path, broker, unique) as deployment:
        worker = deployment.start()
        until(lambda: worker.metric("events_total") == len(lines), "the scores")
        worker.stop()

    scores = read(broker, f"{unique}.services.scores")
    places = {(json.loads(score.value())["key"], score.partition()) for score in scores}
    assert len(places) == 6 and {partition for _, partition in places} == {0, 1}
    later = [it for it in firing(broker, f"{unique}.services") if it["started_at"] > "2026-03-03"]
    [alert] = [it for it in later if "currency table is empty" in it["summary"]]
    assert alert["labels"] == {"service": "order-api"}
    deadlocks = [it for it in later if "Deadlock" in it["summary"]]  # rare errors, so each is news at first
    assert len(deadlocks) <= 4 and len(later) - len(deadlocks) - 1 <= 3  # the budget of these three days


def test_avro_payments_outlast_a_registry_outage_and_alert_on_an_amount_and_on_declines(
    broker, unique, tmp_path, monkeypatch
):
    example = script("merchants")
    make_topic(broker, unique)
    with LocalRegistry() as registry, deployed("merchants", tmp_path, broker, unique) as deployment:
        deployment.path.write_text(deployment.path.read_text().replace("http://localhost:8081", registry.url))
        monkeypatch.delenv("SCHEMA_REGISTRY_URL", raising=False)
        example.send(broker, registry.url, unique)
        write(broker, unique, [b"\0\0\0\0\x63\2"])
        registry.failure = 503, b""
        worker = deployment.start()
        worker.says("cannot use the Schema Registry")
        registry.failure = None
        until(lambda: worker.metric("messages_total") == 2 * (example.COUNT + 1), "the scores")
        assert worker.metric("events_total", pipeline=f"{unique}.amounts") == example.COUNT
        worker.stop()

    [amount], [declines] = (firing(broker, f"{unique}.{name}") for name in ("amounts", "declines"))
    assert (amount["offset"], amount["reasons"][0]["field"]) == (example.HUGE_AT, "amount")
    assert declines["key"] == "FR" and declines["offset"] in example.OUTAGE
    [letter] = read(broker, f"{unique}.amounts.dead-letters")
    assert b"no schema 99" in dict(letter.headers())["__connect.errors.exception.message"]


def test_a_camera_trained_on_200_good_pictures_finds_a_stain(broker, unique, tmp_path):
    example = script("plates")
    example.write(tmp_path / "good", example.GOOD)
    example.write(tmp_path / "plates", range(230, 260))
    small = {
        "images": {"size": 64},
        "detectors": [{"embedding": {"encoder": tiny_encoder(tmp_path / "encoder")}}],
    }
    with deployed("plates", tmp_path, broker, unique, **small) as deployment:
        trained = stream_ad(
            "train", tmp_path / "good", "--topology", deployment.path, "--out", tmp_path / "model"
        )
        assert (
            trained.status
            == stream_ad("produce", tmp_path / "plates", "--topic", unique, "--broker", broker).status
            == 0
        )
        deployment.path.write_text(
            deployment.path.read_text().replace("PLATES_MODEL:-", "PLATES_MODEL:-model")
        )
        worker = deployment.start()
        until(lambda: worker.metric("events_total") == 30, "the scores")
        worker.stop()

    assert {json.loads(it.value())["model"] for it in read(broker, f"{unique}.plates.scores")} == {"v0001"}
    [alert] = firing(broker, f"{unique}.plates")
    assert "0245-stain.jpg is unusual" in alert["summary"]
