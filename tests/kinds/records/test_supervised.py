"""Supervised detectors, from `train` to the alert."""

import random
import shutil
from pathlib import Path

import pytest

from stream_ad.models.folder import load_model
from tests.support.commands import json_lines, stream_ad, write_table
from tests.support.streams import Run, pipeline


def sales(count, seed, every=40):
    """Each known fault is ordinary in every field. There are a thousand a second, so the budget is strict."""
    generator, rows = random.Random(seed), []
    for number in range(count):
        row = {"row": number, "at": 1_772_323_200_000 + number, "amount": round(generator.uniform(1, 100), 2)}
        row |= {"seconds": round(generator.gauss(3, 0.5), 3), "country": generator.choice(["de", "fr", "us"])}
        verdict = "ok" if number % every != every - 1 else ("skimming", "testing")[number // every % 2]
        if verdict == "ok" and row["country"] != "fr":
            row["amount"] = round(generator.uniform(25, 75), 2)
        elif verdict != "ok":
            country, low = ("us", 85) if verdict == "skimming" else ("de", 5)
            row |= {"country": country, "amount": round(generator.uniform(low, low + 10), 2)}
        rows.append(row | {"verdict": verdict})
    return rows


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    def train(*flags, rows=None):
        folder = tmp_path_factory.mktemp("labelled")
        history = write_table(folder / "history.csv", rows or sales(3000, 0))
        return stream_ad("train", history, "--out", folder / "m", "--kind", "records", *flags), folder / "m"

    return train


def alerts_of(model, rows, *flags):
    result = stream_ad(
        "replay", write_table(model.with_name("new.csv"), rows), "--model", model, "--alerts", "-", *flags
    )
    assert result.status == 0, result.err
    return {alert["offset"]: alert for alert in json_lines(result.out) if alert["status"] == "firing"}


@pytest.mark.parametrize("detector", ["pnrule", "classifier"])
def test_known_and_unknown_faults_both_alert_under_default_settings(train, detector):
    _, model = train("--label", "verdict", "--detector", detector, "--detector", "knn")
    rows = sales(1400, 1, every=500)
    rows[499]["amount"], rows[999]["amount"], rows[1300]["seconds"] = 90, 10, 1e7
    alerts = alerts_of(model, rows)
    assert list(alerts) == [499, 999, 1300]
    assert alerts[499]["summary"].startswith("skimming, ") and alerts[999]["rule"].startswith("testing")
    assert {reason["field"] for reason in alerts[499]["reasons"]} == {"amount", "country"}
    assert alerts[1300]["summary"].startswith("seconds is 10,000,000") and "rule" not in alerts[1300]


def test_the_rules_print_in_plain_words_and_the_one_that_fired_is_the_reason(train):
    trained, model = train("--label", "verdict", "--detector", "pnrule")
    [rule] = [line for line in trained.out.splitlines() if 'country is "us"' in line]
    words = rule.split("  ")[-2]
    assert "amount is at least 8" in words and rule.endswith("(38 of 38 are)")
    assert "Trained on 3,000 events" in trained.out
    alert = alerts_of(model, sales(5, 1, every=3))[2]
    assert alert["rule"] == "skimming P1" and alert["summary"].endswith(f"rule P1, {words}")


@pytest.mark.parametrize("detector", ["pnrule", "classifier"])
def test_a_redacted_field_shows_neither_its_value_nor_a_bound(train, detector):
    trained, model = train("--label", "verdict", "--detector", detector, "--set", "redact=[amount, country]")
    [alert] = alerts_of(model, sales(5, 1, every=3)).values()
    assert "amount is [redacted]" in alert["summary"]
    assert {(reason["value"], len(reason["expected"])) for reason in alert["reasons"]} == {("[redacted]", 0)}
    assert "at least" not in trained.out + alert["summary"] and '"us"' not in trained.out + alert["summary"]


def test_a_message_lists_the_supervised_detectors_first(train):
    detectors = ["pnrule", "classifier", "knn"]
    _, folder = train("--label", "verdict", *(f"--detector={name}" for name in detectors), rows=sales(800, 0))
    chosen = pipeline(load_model(folder), detectors=detectors, learn=True, ignore=["verdict"])
    result = Run(chosen).feed(sales(700, 1, every=90))
    assert result.firing
    assert list(result.messages[0]["detectors"]) == detectors


def test_each_spelling_of_yes_is_one_class_and_blank_labels_are_counted(train):
    yes = ["yes", "TRUE", "1.00", "t", "Y"]
    rows = [
        row | {"verdict": yes[at // 10 % 5] if row["verdict"] != "ok" else ["no", "0.0", ""][at % 3]}
        for at, row in enumerate(sales(300, 0, every=10))
    ]
    trained, _ = train("--label", "verdict", "--detector", "pnrule", rows=rows)
    assert [line for line in trained.out.splitlines() if line.endswith(", when:")] == ["  verdict, when:"]
    assert "90 events with no label" in trained.err


def test_a_field_that_gives_the_label_away_is_pointed_out(train):
    rows = [row | {"refunded": int(row["verdict"] != "ok")} for row in sales(400, 0)]
    assert (
        "refunded alone tells every label"
        in train("--label", "verdict", "--detector", "pnrule", rows=rows)[0].err
    )


@pytest.mark.parametrize(
    ("verdicts", "flags", "cause"),
    [
        (
            lambda number: "ok",
            "--label verdict",
            "marks no event as anomalous, and pnrule needs both classes",
        ),
        (lambda number: "fraud", "--label verdict", "marks every event as anomalous"),
        (
            lambda number: int(number < 3),
            "--label verdict",
            "needs 5 events of a class, and the largest has 3",
        ),
        (lambda number: number, "--label verdict", "over 64 classes"),
        (lambda number: number % 2, "", "add --label FIELD"),
    ],
)
def test_labels_that_nothing_can_be_learned_from_are_refused(train, verdicts, flags, cause):
    rows = [row | {"verdict": verdicts(row["row"])} for row in sales(300, 0)]
    result, model = train("--detector", "pnrule", *flags.split(), rows=rows)
    assert result.status == 2 and cause in result.err.splitlines()[-1]
    assert not model.exists()


def test_a_supervised_detector_asks_for_its_model(train):
    _, model = train("--label", "verdict", rows=sales(300, 0))
    history = model.with_name("history.csv")
    assert "needs a trained model" in stream_ad("replay", history, "--detector", "pnrule").err
    assert "holds no pnrule" in stream_ad("replay", history, "--detector", "pnrule", "--model", model).err


def test_a_stored_model_still_opens_and_its_feedback_overrides_a_known_fault(tmp_path):
    """Never regenerate the archive: it stands for what users have stored. "testing" was labelled false."""
    shutil.unpack_archive(Path(__file__).with_name("labelled-model-1.zip"), tmp_path)
    plain = {"seconds": 3.0, "country": "us", "amount": 50}
    rows = [plain, plain | {"amount": 90}, plain | {"country": "de", "amount": 10}]
    scores = Run(pipeline(load_model(tmp_path), detectors=["pnrule", "classifier"])).feed(rows).messages
    assert [min(it["detectors"].values()) > 0.5 for it in scores] == [False, True, True]
    assert [(it["anomaly"], it.get("suppressed_by")) for it in scores] == [
        (False, None),
        (True, None),
        (False, "suppress-1"),
    ]
