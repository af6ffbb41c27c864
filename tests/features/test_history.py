"""Features in the engine: as fields, and across restarts, evictions, changes and models."""

import msgspec
import numpy as np
import pytest

from stream_ad.demo import cards
from stream_ad.errors import UserError
from stream_ad.models.version import ModelVersion
from stream_ad.offline.features import FeatureReader
from tests.support.commands import json_lines, stream_ad, write_lines
from tests.support.features import BY_CARD, SEVEN, by_card, with_features
from tests.support.feedback import model_with_rules
from tests.support.streams import Run, batch_of

ROWS = [
    {name: value for name, value in row.items() if name not in ("payment_id", "device_id", "is_fraud")}
    for row in cards.payments(cards=200, days=10, frauds=0)
]
EARLY, LATE = ROWS[:2000], ROWS[2000:]
FAR_AWAY = ROWS[-1] | {"lat": -33.9, "lon": 151.2}


def columns(documents, names=SEVEN):
    return {name: [it[name] for it in documents] for name in names}


def model_of(chosen):
    files = Run(chosen, chosen.start(training=True)).feed(EARLY).partition.trained_files()
    return ModelVersion("v0001", chosen.settings.model_dump(mode="json"), files)


@pytest.mark.parametrize("most_keys", [1000, 100])
def test_batches_and_restarts_do_not_show(most_keys, monkeypatch):
    monkeypatch.setattr("stream_ad.limits.KEYS_PER_PARTITION", most_keys)
    random, chosen = np.random.default_rng(0), by_card(alerts={"top_percent": 1})
    rows = [ROWS[at] for at in np.argsort(np.arange(len(ROWS)) + random.exponential(20, len(ROWS)))]
    rows[900:1200] = [row | {"card_id": "busy"} for row in rows[900:1200]]
    whole, cut, documents = Run(chosen), Run(chosen), []
    for end in [1, *sorted(random.integers(1, len(rows), 40)), len(rows)]:
        documents += with_features(cut, rows[cut.offset : end])
        cut.saved.update(cut.partition.snapshot())
        if end % 2:
            cut.restart()
            assert not cut.restore_notices
    assert with_features(whole, rows) == documents == FeatureReader(chosen).read(batch_of(rows)).documents
    assert whole.published == cut.published and whole.partition.state_bytes == cut.partition.state_bytes
    assert whole.firing and bool(whole.count("evicted_keys")) == (most_keys == 100)


def test_memory_evicts_the_least_recent_keys_and_their_history_with_them():
    running = Run(by_card(memory="1MiB"))
    rows = [ROWS[0] | {"card_id": f"c{at}"} for at in [*range(6000), 5999, 0]]
    *new, kept, evicted = with_features(running, rows)
    assert 2000 < running.partition.keys < 3000
    assert {it["uses"] for it in new} == {1} and kept["uses"] == 2
    assert columns([evicted]) == columns(new[:1])


def test_idle_keys_are_forgotten_though_they_are_too_many_to_search_each_time(monkeypatch):
    monkeypatch.setattr("stream_ad.engine.state._KEYS_PER_EVENT", 1)
    cards = [*range(1500), *["busy"] * 6500]
    rows = [{"card_id": card, "at": 1_772_323_200 + 900 * at} for at, card in enumerate(cards)]
    running = Run(by_card()).feed(rows[:3000])
    assert running.partition.keys == 1501 and running.feed(rows[3000:]).partition.keys == 1


def test_a_card_is_judged_against_all_from_its_second_payment():
    running = Run(by_card()).feed([*ROWS, ROWS[-1] | {"card_id": "new"}, FAR_AWAY | {"card_id": "new"}])
    assert {it["baseline"] for it in running.messages} == {"pooled"}
    assert running.firing[-1].key == "new" and "kmh" in [it.field for it in running.firing[-1].reasons]


def test_features_have_their_types_before_they_have_values_and_whatever_those_look_like():
    named = {"order_id": {"count": True, "over": "1d"}, "gap": SEVEN["gap"], "new": SEVEN["new_country"]}
    expected = ["numbers: gap, order_id", "categories: new"]
    for rows in ([it | {"card_id": at} for at, it in enumerate(ROWS)], [it | {"card_id": 1} for it in ROWS]):
        assert (
            Run(by_card(features=named, fields=list(named))).feed(rows[:200]).partition.describe() == expected
        )


def test_an_ignored_feature_still_serves_limits_and_labels():
    alerts = {"limits": {"kmh": {"above": 10_000}}, "labels": {"uses": {"field": "uses"}}}
    running = Run(by_card(ignore="kmh", alerts=alerts)).feed([ROWS[-1], FAR_AWAY])
    [alert] = running.firing
    assert (alert.type, alert.reasons[0].field, alert.labels) == ("limit", "kmh", {"uses": "2"})


def test_a_feature_of_a_redacted_field_is_redacted():
    alerts = {"limits": {"spent": {"above": 1e5}}, "labels": {"spent": {"field": "spent"}}}
    rows = [*ROWS, ROWS[-1] | {"card_id": "new", "amount": 777_777}]
    told = [Run(by_card(redact=it, alerts=alerts)).feed(rows).firing[-1] for it in ("country", "amount")]
    assert [b"777" in msgspec.json.encode(alert) for alert in told] == [True, False]
    hidden = by_card(redact=["lat", "at", "merchant_id"]).settings.redaction
    assert list(filter(hidden.hides, SEVEN)) == ["gap", "kmh"]


def test_a_feature_takes_the_place_of_a_field_and_that_and_a_lack_of_time_are_told_once():
    running, rows = Run(by_card()), [ROWS[0] | {"gap": 5}, ROWS[0] | {"at": None}] * 50
    assert with_features(running, rows)[0]["gap"] is None
    assert [it for it in running.gathered("notices") if "gap" in it] == [
        "the feature gap takes the place of the events' own field of that name",
        "events with no time have no uses, merchants, spent, gap, kmh: see `time`",
    ]


def test_a_changed_feature_alone_starts_afresh():
    same_but_one = SEVEN | {"uses": {"count": True, "over": "60s"}, "spent": {"sum": "amount", "over": "2d"}}
    running = Run(by_card()).feed(EARLY).restart(changed := by_card(features=same_but_one))
    assert len(running.restore_notices) == 2 and all("spent" in it for it in running.restore_notices)
    found = columns(with_features(running, LATE))
    expected = columns(with_features(Run(by_card()).feed(EARLY), LATE))
    assert found == expected | columns(with_features(Run(changed), LATE), ["spent"]) != expected
    assert running.count("warming_up") == 128 and "spent" in running.partition.describe()[0]


def test_another_key_forgets_all_history():
    changed = by_card(key="country")
    restarted = Run(by_card()).feed(EARLY).restart(changed)
    assert with_features(restarted, LATE) == with_features(Run(changed), LATE)


def test_features_can_be_added_to_a_running_pipeline_and_taken_away():
    running = Run(by_card(features={})).feed(EARLY).restart(by_card())
    assert with_features(running, LATE) == with_features(Run(by_card()), LATE)
    assert "kmh" in running.partition.describe()[0]
    assert "kmh" not in running.restart(by_card(features={})).feed(LATE).partition.describe()[0]


def test_history_outlasts_a_new_model_and_a_freeze_and_is_no_part_of_the_model():
    model, expected = model_of(by_card()), with_features(Run(by_card()).feed(EARLY), LATE)
    for frozen in (by_card(model), by_card(learn=False)):
        running = Run(by_card()).feed(EARLY).restart(frozen)
        assert with_features(running, LATE) == expected
        assert running.restart().feed([FAR_AWAY]).messages[-1]["anomaly"]
    assert Run(by_card(model)).partition.keys == 0
    assert not any(ROWS[0]["card_id"].encode() in content for content in model.files.values())


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"features": {}}, "a feature uses"),
        ({"features": SEVEN | {"kmh": SEVEN["gap"]}}, "a feature kmh"),
        ({"key": "country"}, "another `key`"),
    ],
)
def test_a_model_of_other_features_is_refused(change, said):
    with pytest.raises(UserError, match=said):
        by_card(model_of(by_card()), **change).start()


def with_bursts():
    """Only their count tells the marked events from others."""
    rows = []
    for at, row in enumerate(ROWS):
        rows += [row | {"bad": int(n >= 4)} for n in range(6 if at % 200 == 199 else 1)]
    return rows


def test_feedback_learns_a_rule_on_a_feature():
    rows, settings = with_bursts(), BY_CARD | {"features": {"uses": SEVEN["uses"]}, "ignore": "bad"}
    marked = [at for at, row in enumerate(rows) if row["bad"]]
    model = model_with_rules(rows, dict.fromkeys(marked[:12:2], True), **settings)
    running = Run(by_card(model, **settings, alerts={"false_alarms": 1e-12})).feed(rows)
    assert all(running.messages[at]["anomaly"] for at in marked[12:])
    assert any("labelled true" in it.summary and "uses" in it.summary for it in running.firing)
    with pytest.raises(UserError, match="other features"):
        by_card(model, features={"uses": SEVEN["gap"]}).start()


def test_a_classifier_is_trained_on_features_and_replay_and_its_report_know_them(tmp_path):
    file, folder, report = (
        write_lines(tmp_path / "in.jsonl", with_bursts()),
        tmp_path / "m",
        tmp_path / "r.html",
    )
    flags = (
        "--key",
        "card_id",
        "--set",
        "features.uses={count: true, over: 1m}",
        "--set",
        "fields=[uses, amount]",
    )
    trained = stream_ad("train", file, *flags, "--detector", "pnrule", "--label", "bad", "--out", folder)
    assert trained.status == 0 and "uses" in trained.out, trained.err
    replayed = stream_ad("replay", file, "--model", folder, "--scores", "-", "--report", report)
    assert [it["anomaly"] for it in json_lines(replayed.out)] == [bool(it["bad"]) for it in with_bursts()]
    assert "uses" in report.read_text()
    misspelt = stream_ad("replay", file, *flags, "--set", "features.spent={sum: amout, over: 1h}")
    assert "features: no event has the field 'amout'; did you mean 'amount'?" in misspelt.err
