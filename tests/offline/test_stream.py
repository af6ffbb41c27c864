import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest

from stream_ad import DeadLetter, Stream, UserError
from stream_ad.models.folder import load_model
from stream_ad.models.version import FEEDBACK_FILE
from tests.support.commands import json_lines, payments, write_lines
from tests.support.commands import stream_ad as command

SETTINGS = {"key": "shop", "time": "at", "ignore": "fraud"}
FLAGS = ["--key", "shop", "--time", "at", "--ignore", "fraud"]


def as_json(messages):
    return msgspec.json.decode(msgspec.json.encode(messages))


def test_the_examples_in_the_docs_print_what_they_say(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[2] / "docs/reference/python.md").read_text(), {}
    blocks = (re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "text"))
    for example, printed in zip(*blocks, strict=True):
        exec(example, names)
        assert capsys.readouterr().out == printed
    assert names


def test_scores_and_alerts_are_those_of_replay_across_calls_and_snapshots(tmp_path):
    rows, scores, alerts = payments(), [], []
    path = write_lines(tmp_path / "p.jsonl", rows)
    replayed = command("replay", path, *FLAGS, "--scores", "-", "--alerts", tmp_path / "a")
    stream = Stream("replay", **SETTINGS)
    for first, last in ((0, 1), (1, 700), (700, 700), (700, 1401), (1401, None)):
        result, snapshot = stream.score(iter(rows[first:last])), stream.snapshot()
        scores, alerts = scores + result.scores, alerts + result.alerts
        stream = Stream("replay", **SETTINGS)
        assert stream.restore(snapshot) == []
    assert as_json(scores) == json_lines(replayed.out)
    assert as_json(alerts + stream.finish().alerts) == json_lines((tmp_path / "a").read_text()) != []


def test_a_model_brings_its_settings_and_a_topology_its_pipeline(tmp_path):
    path = write_lines(tmp_path / "p.jsonl", payments(600, fault_at=None))
    command("train", path, *FLAGS, "--out", tmp_path / "model")
    (tmp_path / "t.yaml").write_text(
        "app: a\npipelines: {replay: {topic: t, key: shop, time: at, ignore: fraud, model: model}}"
    )
    replayed = json_lines(command("replay", path, "--model", tmp_path / "model", "--scores", "-").out)
    for stream in (Stream("replay", model=tmp_path / "model"), Stream.from_topology(tmp_path / "t.yaml")):
        assert as_json(stream.score(payments(600, fault_at=None)).scores) == replayed


def test_finish_after_a_restore_gives_the_last_window():
    settings, rows = {"kind": "metrics", "time": "at", "window": "5m"}, payments(301)
    stream, later = Stream(**settings), Stream(**settings)
    stream.score(rows)
    later.restore(stream.snapshot())
    finished = stream.finish()
    assert finished.scores and later.finish() == finished


@pytest.mark.parametrize("detectors", [[], ["pnrule"]])
def test_training_gives_the_model_of_the_command(tmp_path, detectors):
    rows = [
        row | {"amount": 900 + at, "fraud": 1} if at % 40 == 7 else row
        for at, row in enumerate(payments(800))
    ]
    path, chosen = write_lines(tmp_path / "p.jsonl", rows), [f"--detector={it}" for it in detectors]
    flags = ("--kind", "records", "--key", "shop", "--time", "at", "--label", "fraud", *chosen)
    assert command("train", path, *flags, "--out", tmp_path / "command").status == 0
    settings, frame = {"key": "shop", "time": "at", "detectors": detectors}, pd.DataFrame(rows)
    stream = Stream.train(frame, "replay", label="fraud", **settings)
    apart = Stream.train(frame.drop(columns="fraud"), "replay", label=frame["fraud"] == 1, **settings)
    assert stream.save(tmp_path / "api") == tmp_path / "api/v0001"
    assert load_model(tmp_path / "api") == load_model(tmp_path / "command")

    replayed = command("replay", path, "--model", tmp_path / "api", "--scores", "-")
    assert as_json(stream.score(frame).scores) == json_lines(replayed.out)
    assert apart.score(frame.drop(columns="fraud")).frame["anomaly"][7::40].all()


def test_a_saved_model_keeps_the_rules_from_feedback_in_its_folder(tmp_path):
    path = write_lines(tmp_path / "p.jsonl", payments(600, fault_at=500))
    labels = write_lines(tmp_path / "labels.jsonl", [{"id": "replay/0/500", "label": False}])
    assert command("train", path, *FLAGS, "--feedback", labels, "--out", tmp_path / "model").status == 0
    Stream.train(payments(600, fault_at=None), "replay", **SETTINGS).save(tmp_path / "model")
    before, after = (load_model(tmp_path / "model", name) for name in ("v0001", "v0002"))
    assert after.reference and after.files[FEEDBACK_FILE] == before.files[FEEDBACK_FILE]


def test_a_trained_stream_is_frozen_and_refuses_other_columns():
    table = np.random.default_rng(0).normal(size=(600, 3))
    stream = Stream.train(table)
    assert "numbers: x0, x1, x2" in stream.training_notes
    shifted = stream.score(np.tile([40.0, 0, 0], (3000, 1))).frame
    assert shifted["anomaly"].all() and shifted["score"][-1] >= shifted["score"][0]
    assert stream.score(table[:5, :2]).notices == ["the model was trained with x2, which these rows lack"]
    with pytest.raises(UserError, match="which these rows lack: they have a, b and c"):
        stream.score(pd.DataFrame(table, columns=list("abc")))


def test_labels_keep_raw_lines_out_of_a_model():
    lines = [f"INFO served page {at}" for at in range(600)] + ["ERROR ledger corrupted"] * 50
    labelled, clean, dirty = (
        Stream.train(data, kind="logs", label=label).score(lines[-1:])
        for data, label in ((lines, [0] * 600 + [1] * 50), (lines[:600], None), (lines, None))
    )
    assert labelled == clean != dirty


@pytest.mark.parametrize(
    ("rows", "arguments", "cause"),
    [
        (0, {}, "the training data holds no events"),
        (300, {"label": "frod"}, "^label: no event has the field 'frod'; did you mean 'fraud'"),
        (300, {"label": [0, 1]}, "2 labels for 300 rows"),
        (300, {"label": np.ones(300)}, "^`label` marks every event as anomalous"),
        (300, {"detectors": "pnrule"}, "learns from labels: add label=FIELD"),
    ],
)
def test_training_names_the_argument_to_mend(rows, arguments, cause):
    with pytest.raises(UserError, match=cause):
        Stream.train(payments(rows), **arguments)


def test_numpy_values_and_datetimes_are_read_as_their_json_would_be():
    rows = payments(300)
    typed = [
        row | {"at": datetime.fromtimestamp(row["at"], UTC), "amount": np.float64(row["amount"])}
        for row in rows
    ]
    typed[7]["at"], typed[8]["shop"] = np.datetime64(rows[7]["at"], "s"), np.str_(rows[8]["shop"])
    assert Stream(**SETTINGS).score(typed) == Stream(**SETTINGS).score(rows)


def test_a_bad_message_is_a_dead_letter_and_a_bad_value_changes_nothing():
    stream = Stream()
    with pytest.raises(TypeError, match="cannot hold a object"):
        stream.score([{"x": 1}, {"x": object()}])
    with pytest.raises(TypeError, match="a list of messages"):
        stream.score({"x": 1})
    result = stream.score([{"x": 1}, "{", b'{"x": 2}'])
    assert [score.offset for score in result.scores] == [0, 2]
    assert result.dead_letters == [DeadLetter(1, "invalid_json", result.dead_letters[0].detail)]


def test_mistakes_name_their_cause():
    with pytest.raises(UserError, match="did you mean 'detectors'"):
        Stream(detector="knn")
    with pytest.raises(UserError, match="no model to save"):
        Stream().save("model")
    with pytest.raises(UserError, match="not a whole snapshot"):
        Stream().restore(Stream().snapshot()[:-9])


def test_importing_the_package_loads_no_library():
    script = "import sys, stream_ad; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pydantic", "msgspec"} & set(loaded.split())
    script = "import sys; from stream_ad import Stream; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"pandas", "polars"} & set(loaded.split())
