"""Rules as model versions: through the engine, and through `train`."""

import numpy as np
import pytest

from stream_ad.errors import UserError
from stream_ad.models.folder import load_model
from tests.support.commands import json_lines, stream_ad, write_lines
from tests.support.feedback import FAULTS, model_with_rules, sale, settlement, stream
from tests.support.streams import Run, pipeline

ALERTS = {"false_alarms": 0.004}


def test_new_rules_change_no_score_since_the_pipeline_keeps_its_state_and_goes_on_learning():
    rows, offsets = stream(0, [settlement] * 10, every=400)
    model = model_with_rules(rows[:2500], dict.fromkeys(offsets[:6], False), alerts=ALERTS)
    plain = Run(pipeline(alerts=ALERTS)).feed(rows)
    ruled = (
        Run(pipeline(alerts=ALERTS))
        .feed(rows[:2500])
        .restart(pipeline(model, alerts=ALERTS))
        .feed(rows[2500:])
    )
    assert np.array_equal(plain.scores, ruled.scores, equal_nan=True) and not ruled.restore_notices
    expected = [offset for offset in offsets[6:] if plain.messages[offset]["anomaly"]]
    named = {it["offset"]: it["suppressed_by"] for it in ruled.messages if "suppressed_by" in it}
    assert named == dict.fromkeys(expected, "suppress-1") and ruled.count("suppressed") == len(expected) > 0
    assert not {alert.offset for alert in ruled.firing} & set(offsets[6:])


def test_a_burst_is_counted_across_batches_and_restarts():
    rows, offsets = stream(0, [settlement] * 5, every=300)
    model, later = (
        model_with_rules(rows, dict.fromkeys(offsets, False)),
        stream(1, [sale], 1000)[0] + [rows[offsets[0]]] * 12,
    )
    whole = Run(pipeline(model, alerts=ALERTS)).feed(later)
    cut = Run(pipeline(model, alerts=ALERTS)).feed(later[:1005], cuts=[1002]).restart().feed(later[1005:])
    assert whole.published == cut.published
    assert whole.count("suppressed") == 8 and whole.firing[-1].offset == 1009


def test_rules_for_another_key_are_refused():
    rows, offsets = stream(0, [settlement] * 3)
    with pytest.raises(UserError, match="another kind or key"):
        pipeline(model_with_rules(rows, dict.fromkeys(offsets, False)), key="shop").start()


@pytest.fixture
def offsets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, offsets = stream(0, [settlement] * 10 + [FAULTS["gross in the same field"]])
    write_lines(tmp_path / "sales.jsonl", rows)
    write_lines(tmp_path / "clean.jsonl", stream(1, [sale], 3000)[0])
    (tmp_path / "labels.csv").write_text(
        "id,label\n" + "".join(f"replay/0/{it},FALSE\n" for it in offsets[:10])
    )
    return offsets


def test_rules_leave_a_trained_model_as_it_is_and_survive_its_refit(offsets, tmp_path):
    stream_ad("train", "clean.jsonl", "--out", "m")
    trained = stream_ad("train", "sales.jsonl", "--out", "m", "--feedback", "labels.csv")
    assert (
        "suppress-1  amount is " in trained.out
        and 'channel is "batch" and all else is as usual' in trained.out
    )
    assert load_model(tmp_path / "m").reference.digest == load_model(tmp_path / "m", "v0001").digest
    stream_ad("train", "clean.jsonl", "--out", "m")
    result = stream_ad(
        "replay", "sales.jsonl", "--model", "m", "--scores", "-", "--set", "alerts.false_alarms=1e-3"
    )
    scores = json_lines(result.out)
    assert [it["offset"] for it in scores if "suppressed_by" in it] == offsets[:10]
    assert scores[offsets[10]]["anomaly"] and scores[0]["model"] == "v0003"
    assert "10 events suppressed" in result.err


def test_train_passes_over_an_unfinished_version_and_says_when_it_drops_rules(offsets, tmp_path):
    stream_ad("train", "sales.jsonl", "--out", "m", "--feedback", "labels.csv")
    (tmp_path / "m/v0002").mkdir()
    trained = stream_ad("train", "sales.jsonl", "--out", "m", "--key", "shop")
    assert "saved as m/v0003" in trained.out and "feedback of v0001 are not kept" in trained.err


def test_a_table_of_labels_is_read_as_people_type_it(offsets, tmp_path):
    cells = ["no", "N", "0.0", "FALSE ", "f", "", "n/a", "", "", "", "Yes"]
    rows = (f"replay/0/{offset},{cell}\n" for offset, cell in zip(offsets, cells, strict=True))
    (tmp_path / "labels.csv").write_text("ID,Label\n" + "".join(rows))
    trained = stream_ad("train", "sales.jsonl", "--out", "m", "--feedback", "labels.csv")
    assert "from 5 false and 1 true labels" in trained.out and "passed over" not in trained.err


def test_an_id_names_the_event_of_this_file_and_not_that_of_an_earlier_one(offsets, tmp_path):
    stream_ad("train", "sales.jsonl", "--out", "m", "--feedback", "labels.csv")
    write_lines(tmp_path / "later.jsonl", stream(0, [FAULTS["in another field"]] * 10)[0])
    trained = stream_ad("train", "later.jsonl", "--out", "m", "--feedback", "labels.csv")
    assert "suppress-1  seconds is " in trained.out and "batch" not in trained.out


def test_rules_for_a_model_with_other_settings_say_how_to_take_those(offsets):
    stream_ad("train", "sales.jsonl", "--out", "m", "--key", "shop")
    again = ["train", "sales.jsonl", "--out", "m", "--feedback", "labels.csv"]
    refusal = stream_ad(*again).err
    assert "model v0001 was trained with another key" in refusal and "--model m takes its" in refusal
    assert "1 rule from 10 false" in stream_ad(*again, "--model", "m").out


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (
            '{"id": "replay/0/99999", "label": false}',
            "unknown id replay/0/99999: sales.jsonl holds no such event",
        ),
        ('{"id": "other/0/5", "label": false}', "for the pipeline other, and this is replay"),
        ('{"id": "replay/0/5/storm", "label": false}', "a label is for one event"),
        ('{"id": "5", "label": false}', "'5' is not the id of an alert"),
        ('{"id": "replay/0/5", "label": "maybe"}', 'a "label" of true or false'),
    ],
)
def test_labels_that_name_no_event_save_nothing(offsets, tmp_path, labels, cause):
    (tmp_path / "labels.jsonl").write_text(labels)
    result = stream_ad("train", "sales.jsonl", "--out", "m", "--feedback", "labels.jsonl")
    assert result.status == 2 and cause in result.err and not (tmp_path / "m").exists()
