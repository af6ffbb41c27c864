"""A real network, trained and run by a worker on Apache Kafka."""

import json
import time

import pytest
from sklearn.metrics import roc_auc_score

from tests.neural.made_text import SPACE
from tests.support.commands import stream_ad
from tests.support.texts import SMALL_DATE, kitchen, space

pytestmark = pytest.mark.slow


def send(shop, texts):
    shop.send_values(*(text["text"].encode() for text in texts))


def auroc(shop):
    """Of the last 60 texts, of which the last 30 are about space."""
    scores = {
        score["offset"]: score["score"] for score in (json.loads(it.value()) for it in shop.output("scores"))
    }
    return roc_auc_score([0] * 30 + [1] * 30, list(scores.values())[-60:])


def test_a_worker_that_trains_for_long_stays_healthy_and_stops_when_asked(shop):
    shop.create()
    endless = {"kind": "text", "detectors": [{"date": SMALL_DATE | {"steps": 10_000_000}}]}
    shop.pipelines(p=endless, kafka={"stuck_timeout": "4s"})
    send(shop, kitchen(650))
    worker = shop.start()
    worker.says("training on the first events")
    time.sleep(8)  # by when a worker that counts as stuck has exited
    assert worker.get("/readyz")[0] == 200 and worker.metric("rebalances_total") == 1
    worker.stop()
    assert "warning" not in worker.log


def test_a_network_trained_on_the_first_events_is_the_same_after_kill_9_and_in_a_backtest(shop):
    shop.create()
    shop.pipelines(p={"kind": "text", "detectors": [{"date": SMALL_DATE}]})
    send(shop, kitchen(650))
    worker = shop.start()
    worker.says("date is trained")
    worker.kill()
    send(shop, kitchen(30, seed=1) + space(30))
    shop.send_values(b"\0binary")
    shop.work()

    result = shop.audit()
    assert (result.scores, result.dead_letters) == (710, 1) and auroc(shop) > 0.95
    alerts = [json.loads(message.value()) for message in shop.output("alerts")]
    assert alerts[-1]["offset"] >= 680 and alerts[-1]["reasons"][0]["value"] in SPACE


def test_a_network_trained_on_a_topic_separates_the_subjects_in_a_worker(shop):
    shop.create()
    shop.pipelines(p={"kind": "text", "detectors": [{"date": SMALL_DATE}], "model": "models"})
    send(shop, kitchen(650))
    assert "Trained on 650 events" in stream_ad("train", shop.topic, "--topology", shop.path).out
    send(shop, kitchen(30, seed=1) + space(30))
    shop.work()

    assert auroc(shop) > 0.95
    assert {json.loads(message.value())["model"] for message in shop.output("scores")} == {"v0001"}
