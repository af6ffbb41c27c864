import time

import pytest
import yaml

from stream_ad.errors import UserError
from stream_ad.models.folder import load_model
from stream_ad.neural.cvdd import CvddModel
from tests.support.commands import json_lines, stream_ad, write_lines
from tests.support.streams import batch_of, pipeline, run
from tests.support.texts import kitchen, space


def test_exactly_the_stated_number_of_events_warms_up_and_their_texts_then_leave_the_state(settings_for):
    warmed = run(kitchen(660), **settings_for("cvdd", {"warm_up": 650}))
    assert [score["status"] for score in warmed.messages] == ["warming_up"] * 650 + ["scored"] * 10
    assert warmed.gathered("notices") == ["cvdd is trained on the first 650 events"]
    assert kitchen(1)[0]["text"].encode() not in b"".join(warmed.restart().saved.values())
    assert warmed.partition.describe()[-1].startswith("context 2: ")

    warmed.restart(pipeline(**settings_for("cvdd", {"warm_up": 650, "contexts": 3}))).feed(kitchen(1))
    assert warmed.messages[-1]["status"] == "warming_up" and "next 650 events" in warmed.restore_notices[0]


def test_training_on_the_first_events_reports_progress(settings_for):
    training, heard = pipeline(**settings_for("cvdd")), []
    training.start().apply(training.prepare(batch_of(kitchen(640))), heard.append)
    assert heard == sorted(heard) and heard[0] == 0 and 0.9 < heard[-1] <= 1


def test_a_missing_file_of_vectors_is_refused_before_the_warm_up(settings_for):
    with pytest.raises(UserError, match="no file"):
        pipeline(**settings_for("cvdd", {"vectors": "absent.txt"})).start()


def test_held_out_texts_calibrate_and_are_never_trained_on(settings_for, monkeypatch):
    trained, scored = [], []
    train, score = CvddModel.train, CvddModel.score
    monkeypatch.setattr(
        CvddModel, "train", lambda texts, *a, **k: trained.extend(texts) or train(texts, *a, **k)
    )
    monkeypatch.setattr(CvddModel, "score", lambda self, texts: scored.extend(texts) or score(self, texts))
    texts = [f"{row['text']} {number}" for number, row in enumerate(kitchen(800))]
    run([{"text": text} for text in texts], **settings_for("cvdd", {"warm_up": 800}))
    assert len(scored) == 160 and scored[:16] == texts[32:48] and sorted(trained + scored) == sorted(texts)


@pytest.fixture
def train(settings_for, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def train(texts, *flags, **changes):
        topology = {"app": "a", "pipelines": {"p": settings_for("date", changes, topic="t")}}
        (tmp_path / "t.yaml").write_text(yaml.safe_dump(topology))
        return stream_ad(
            "train", write_lines(tmp_path / "t.jsonl", texts), "--topology", "t.yaml", "--out", "m", *flags
        )

    return train


def test_train_keeps_to_its_time_limit_and_writes_a_version_that_replay_uses(train, tmp_path):
    began = time.monotonic()
    assert train(kitchen(700), "--time-limit", "2s", steps=10_000_000).status == 0
    assert time.monotonic() - began < 30
    assert {"date.json", "date.safetensors"} < set(load_model(tmp_path / "m").files)

    scores = json_lines(
        stream_ad("replay", write_lines(tmp_path / "new", space(3)), "--model", "m", "--scores", "-").out
    )
    assert [(score["status"], score["model"]) for score in scores] == [("scored", "v0001")] * 3
    assert "holds no cvdd network" in stream_ad("replay", "new", "--model", "m", "--detector", "cvdd").err


@pytest.mark.parametrize(
    ("flags", "cause"), [((), "at least 640"), (("--time-limit", "soon"), "--time-limit: write a length")]
)
def test_training_that_cannot_succeed_saves_nothing(train, tmp_path, flags, cause):
    result = train(kitchen(100), *flags)
    assert result.status == 2 and cause in result.err and not (tmp_path / "m").exists()
