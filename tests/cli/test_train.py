import pytest

from stream_ad.models.folder import load_model
from tests.support.commands import json_lines, payments, stream_ad, write_table


@pytest.fixture(autouse=True)
def history(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_table(tmp_path / "history.csv", payments())


def test_a_model_brings_its_settings_and_scores_from_the_first_event(tmp_path):
    trained = stream_ad("train", "history.csv", "--out", "m", "--key", "shop", "--label", "fraud")
    assert "Left out 1 event that fraud marks" in trained.out
    assert "Trained on 1,499 events, and saved as m/v0001" in trained.out

    rows = [{name: row[name] for name in row if name != "fraud"} for row in payments(20, fault_at=3, seed=1)]
    result = stream_ad("replay", write_table(tmp_path / "new.csv", rows), "--model", "m", "--scores", "-")
    scores = json_lines(result.out)
    assert {(score["status"], score["model"]) for score in scores} == {("scored", "v0001")}
    assert [score["key"] for score in scores] == [row["shop"] for row in rows]
    assert [score["offset"] for score in scores if score["anomaly"]] == [3]


def test_a_quiet_backtest_of_a_frozen_model_suggests_a_wider_budget(tmp_path):
    stream_ad("train", "history.csv", "--out", "m", "--label", "fraud")
    calm = write_table(tmp_path / "calm.csv", payments(300, seed=1))
    assert "wider budget" in stream_ad("replay", calm, "--model", "m").out
    assert "wider budget" not in stream_ad("replay", calm).out


def test_a_time_limit_ends_the_reading_and_says_so(history):
    result = stream_ad("train", write_table(history, payments(9000)), "--out", "m", "--time-limit", "0s")
    assert "rest of the input unread" in result.err and "Trained on 4,096 events" in result.out


def test_training_from_a_topology_fills_its_model_folder_version_by_version(tmp_path):
    (tmp_path / "t.yaml").write_text("app: a\npipelines: {p: {topic: t, model: m, time: at, ignore: fraud}}")
    for _ in range(2):
        assert stream_ad("train", "history.csv", "--topology", "t.yaml").status == 0
    assert load_model(tmp_path / "m").files == load_model(tmp_path / "m", "v0001").files
    assert "Model: v0002" in stream_ad("replay", "history.csv", "--topology", "t.yaml").out


def test_a_label_that_the_model_learned_as_a_feature_is_not_scored(tmp_path):
    stream_ad("train", "history.csv", "--out", "m")
    flipped = write_table(tmp_path / "flipped.csv", [row | {"fraud": 1 - row["fraud"]} for row in payments()])
    first, second = (
        stream_ad("replay", path, "--model", "m", "--label", "fraud", "--scores", "-").out
        for path in ("history.csv", flipped)
    )
    assert first == second != ""


@pytest.mark.parametrize(
    ("count", "flags", "cause"),
    [(1500, "", "add --out"), (1500, "--out m --label shop", "marks every event"), (10, "--out m", "events")],
)
def test_training_that_cannot_succeed_saves_nothing(history, count, flags, cause):
    result = stream_ad("train", write_table(history, payments(count)), *flags.split())
    assert result.status == 2
    assert cause in result.err.splitlines()[-1]
    assert not history.with_name("m").exists()
