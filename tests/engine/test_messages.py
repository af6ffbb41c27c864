"""What is published for good and for bad input."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad import limits
from tests.support.streams import Run, noise, pipeline, records, run


def faulty(**columns):
    rows = [row | columns for row in records(noise(1100))]
    rows[1000]["x0"] = 9400
    return rows


def test_an_alert_fires_and_resolves_with_the_documented_fields():
    rows = [
        row | {"at": 1_772_366_400.12 + at} for at, row in enumerate(faulty(shop={"id": 17, "country": "FR"}))
    ]
    labels = {"team": "payments", "country": {"field": "shop.country"}}
    result = run(rows, key="shop.id", time="at", alerts={"labels": labels, "false_alarms": 1e-6})
    score, [firing], [resolved] = result.messages[1000], result.firing, result.resolved
    assert (score["id"], score["key"], score["time"], score["anomaly"]) == (
        "test/0/1000",
        "17",
        "2026-03-01T12:16:40.120Z",
        True,
    )
    assert (firing.id, firing.started_at, firing.p_value) == (score["id"], score["time"], score["p_value"])
    assert (firing.severity, firing.labels) == ("critical", {"team": "payments", "country": "FR"})
    assert firing.summary.startswith("x0 is 9,400; usually -2.")
    assert (resolved.id, resolved.offset, resolved.cause) == (firing.id, 1032, "recovered")


def test_only_anomalies_drops_the_ordinary_scores():
    result = run(faulty(), outputs={"only_anomalies": True}, alerts={"false_alarms": 1e-6})
    assert ([one["offset"] for one in result.messages], result.count("events")) == ([1000], 1100)


def test_a_redacted_value_is_scored_but_never_quoted():
    rows = faulty(card={"number": "4111-1111"})
    result = run(
        rows, key="card.number", redact=["x0", "card"], alerts={"labels": {"card": {"field": "card"}}}
    )
    published = repr(result.published)
    assert result.firing[-1].summary == "x0 is unusual (redacted)"
    assert "4111-1111" not in published + repr(result.restart().saved)
    assert "9400" not in repr(result.firing) and "9,400" not in published


def test_an_array_gives_an_event_for_each_record():
    result = run([[{"a": 1}, {"a": 2}], [], {"a": 3}])
    assert [one["id"] for one in result.messages] == ["test/0/0/0", "test/0/0/1", "test/0/2"]
    assert result.count("empty_messages") == 1


BAD = [
    (b'{"x0": 1', "invalid_json"),
    (b"", "invalid_json"),
    (b'{"x0": "\xff"}', "invalid_json"),
    (b'{"shop": "\\ud800"}', "invalid_json"),
    (b"12", "not_an_object"),
    (b'[{"x0": 1}, 2]', "not_an_object"),
    (b'{"a":' * (limits.NESTING + 1) + b"1" + b"}" * (limits.NESTING + 1), "too_deep"),
    (b"[" * 1_000_000, "too_deep"),
    (json.dumps({"a": [0] * limits.VALUES_PER_EVENT}).encode(), "too_many_fields"),
    (b" " * (limits.MESSAGE_BYTES + 1), "too_large"),
    (json.dumps({"shop": "k" * (limits.KEY_CHARACTERS + 1)}).encode(), "key_too_long"),
    (b'{"at": "soon"}', "bad_time"),
]


@pytest.mark.parametrize(("message", "cause"), BAD, ids=range(len(BAD)))
def test_a_bad_message_is_a_dead_letter_and_changes_no_other_score(message, cause):
    rows, chosen = records(noise(200)), {"key": "shop", "time": "at"}
    result = run([*rows[:150], message, *rows[150:]], **chosen)
    assert [(letter.message, letter.cause) for letter in result.gathered("dead_letters")] == [(150, cause)]
    assert result.scores[128:].tolist() == run(rows, **chosen).scores[128:].tolist()


names = st.sampled_from(["x0", "x1", "shop", "at", "0", "a.b", ""])
scalars = st.none() | st.booleans() | st.floats() | st.integers() | st.just(10**400) | st.text(max_size=8)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner), max_leaves=6
)
messages = st.lists(st.dictionaries(names, values) | st.binary(max_size=20), min_size=1, max_size=6)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(odd=messages)
def test_every_input_is_accounted_for_whatever_it_holds_and_however_it_is_cut(odd):
    rows = odd * 8 + records(noise(170, 2)) + odd * 30
    chosen = pipeline(key="shop", alerts={"top_percent": 20, "labels": {"a": {"field": "x0"}}})
    whole = Run(chosen).feed(rows)
    assert whole.count("events") + whole.count("empty_messages") + len(whole.gathered("dead_letters")) == len(
        rows
    )
    assert Run(chosen).feed(rows[:200], [7, 190]).restart().feed(rows[200:]).published == whole.published


def test_an_event_with_no_score_says_why_and_for_how_long():
    messages = run(records(noise(200), at=1_770_000_000 + 60 * np.arange(200)), time="at").messages
    reason = "the partition has seen too few events"
    assert messages[0]["waiting"] == {"reason": reason, "events": 128}
    assert messages[118]["waiting"] == {"reason": reason, "events": 10, "seconds": 600}
    assert (messages[128]["status"], "waiting" in messages[128]) == ("scored", False)


def test_a_series_shows_the_values_that_it_has_and_their_ranges(dictated):
    first, second = run([{"x": 101.5, 'a"b': 99}, {"x": 100}]).messages
    assert (first["values"], first["expected"]["x"]) == ({"x": 101.5, 'a"b': 99}, [90, 110])
    assert (second["values"], second["expected"]) == ({"x": 100}, {"x": [90, 110]})
