"""Model versions that come and go under a running worker."""

import json
import shutil
import signal
from itertools import groupby, islice

import pytest

from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.messages import MessageBatch
from stream_ad.models.folder import load_model, save_model
from tests.support.workers import until
from tests.support.workloads import payments

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(shop, tmp_path):
    shop.create()
    shop.pipelines(p={"model": "models"})
    train(shop, tmp_path / "models", seed=1)
    return tmp_path / "models"


def train(shop, folder, seed, **changes):
    settings = shop.topology.pipelines["p"].model_copy(update={"model": None, **changes})
    pipeline = Pipeline("p", settings)
    partition = pipeline.start(training=True)
    partition.apply(pipeline.prepare(MessageBatch.numbered([it for _, it in islice(payments(seed), 600)])))
    return save_model(folder, settings.model_dump(mode="json"), partition.trained_files())


def stretches(shop):
    """Each version with the first offset that it scored. A repeat must be the same in every byte."""
    scores = {}
    for message in shop.output("scores"):
        score = json.loads(message.value())
        assert scores.setdefault(score["offset"], score) == score
    assert list(scores) == list(range(shop.kafka.ends(shop.topic)[0]))
    return [(model, next(run)["offset"]) for model, run in groupby(scores.values(), lambda it: it["model"])]


def test_a_switch_stays_where_it_was_through_kill_9(shop, folder):
    shop.send(500)
    worker = shop.start().ready()
    shop.settle()
    # It dies with the switch in its journal, and within the first snapshot of the new version.
    worker.trigger("die-after-chunk")
    train(shop, folder, seed=2)
    assert worker.exit_status() == -signal.SIGKILL
    shop.send(500)
    train(shop, folder, seed=3)
    worker = shop.start().ready()
    shop.settle()
    shop.send(500)
    shop.settle()
    worker.kill()
    shop.kafka.reset(shop.app, shop.topic, 0, 0)
    shop.work()

    assert len(shop.output("scores")) == 3_000
    assert stretches(shop) == [("v0001", 0), ("v0002", 500), ("v0003", 1_000)]
    # The version's own answer, and not the old one under a new name.
    second = Pipeline("p", shop.topology.pipelines["p"], load_model(folder, "v0002"))
    sent = MessageBatch.numbered([message.value() for message in shop.kafka.read(shop.topic)][500:1_000])
    expected = second.start().apply(second.prepare(sent)).event_scores.tolist()
    assert [json.loads(message.value())["score"] for message in shop.output("scores")[500:1_000]] == expected


def test_a_bad_version_is_refused_while_the_old_one_goes_on_and_deleting_one_goes_back(shop, folder):
    def score_more():
        shop.send(100)
        shop.settle()

    worker = shop.start().ready()
    train(shop, folder, seed=2, key=("shop",))
    worker.says("refusing the model v0002: model v0002 was trained with another key")
    train(shop, folder.with_name("elsewhere"), seed=3)
    shutil.copytree(folder.with_name("elsewhere") / "v0001", folder / "half", ignore=lambda *_: ["shared"])
    (folder / "half").rename(folder / "v0003")
    worker.says("shared is missing")
    score_more()
    assert worker.metric("model_refused") == 1 and worker.get("/readyz")[0] == 200

    worker.stop()
    worker = shop.start().ready()
    score_more()
    shutil.rmtree(folder / "v0003")
    train(shop, folder, seed=3)
    until(lambda: worker.metric("model_switches_total") == 1, "the switch")
    assert worker.metric("model_refused") == 0
    score_more()
    shutil.rmtree(folder / "v0003")
    until(lambda: worker.metric("model_switches_total") == 2, "the way back")
    score_more()
    assert stretches(shop) == [("v0001", 0), ("v0003", 200), ("v0001", 300)]


def test_a_restore_whose_version_is_gone_says_so_and_takes_the_newest(shop, folder):
    shop.send(100)
    shop.work()
    train(shop, folder, seed=2)
    shutil.rmtree(folder / "v0001")
    shop.send(100)
    assert "the model v0001 is gone or no longer fits; v0002 takes its place" in shop.work().log
    assert stretches(shop) == [("v0001", 0), ("v0002", 100)]


def test_a_worker_with_no_usable_version_does_not_start(shop, folder):
    (folder / "v0001" / "shared").write_bytes(b"damaged")
    worker = shop.start()
    assert worker.exit_status() == 2 and "does not match its checksum" in worker.log
