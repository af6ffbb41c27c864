"""What rules from feedback fit. The detectors are left out: every event counts as an anomaly."""

import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest

from stream_ad.errors import UserError
from stream_ad.feedback.features import rates_in
from stream_ad.feedback.labels import EventId
from stream_ad.feedback.rule_filter import RuleFilter
from stream_ad.feedback.rules import rule_set_of
from stream_ad.kinds.base import warming_up
from stream_ad.models.version import ModelVersion
from stream_ad.offline.config import JobConfig
from stream_ad.offline.feedback import describe_rules, learn_rules
from stream_ad.supervised.conditions import EventColumns
from tests.support.dictated import readings_around_100
from tests.support.feedback import FAULTS, model_with_rules, sale, settlement, stream
from tests.support.streams import batch_of, pipeline


def overrides_for(model, rows, anomalous=True, in_a_row=False, readings=None, **settings):
    reader = pipeline(**settings)
    events = reader.prepare(batch_of(rows)).events
    slots = np.zeros(len(rows), np.int64) if in_a_row else np.arange(len(rows))
    scored = replace(warming_up(len(rows), 1), readings=readings)
    return RuleFilter(reader.kind, model).apply(events, slots, scored, np.full(len(rows), anomalous))


def suppressed(model, rows, **settings):
    return overrides_for(model, rows, **settings).suppressed.tolist()


def many(make, count=200):
    generator = random.Random(99)
    return [make(generator) for _ in range(count)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("key", [[], ["shop"]])
def test_ten_false_labels_cover_the_pattern_and_no_fault(seed, key):
    rows, offsets = stream(seed, [settlement] * 10 + list(FAULTS.values()))
    model = model_with_rules(rows, dict.fromkeys(offsets[:10], False), key=key)
    assert np.mean(suppressed(model, many(settlement), key=key)) >= 0.95
    assert not [name for name, make in FAULTS.items() if any(suppressed(model, many(make, 20), key=key))]
    assert not any(suppressed(model, many(sale), key=key))


def test_one_label_covers_its_own_key_and_no_more_than_its_neighbourhood():
    rows, [offset] = stream(0, [lambda generator: settlement(generator) | {"amount": 900, "shop": "a"}], 900)
    changes = [
        {},
        {"amount": 1000},
        {"amount": 1300},
        {"shop": "b"},
        {"items": 400},
        {"refund": 7},
        {"items": None},
    ]
    model = model_with_rules(rows, {offset: False}, key="shop")
    assert suppressed(model, [rows[offset] | it for it in changes], key="shop") == [1, 1, 0, 0, 0, 0, 1]


def test_two_patterns_get_two_rules_and_nothing_between_them():
    def giant(generator):
        return settlement(generator) | {"amount": round(generator.gauss(90_000, 900))}

    rows, offsets = stream(0, [settlement, giant] * 4)
    model = model_with_rules(rows, dict.fromkeys(offsets, False))
    overrides = overrides_for(
        model, [rows[offsets[0]] | {"amount": amount} for amount in (900, 20_000, 90_000)]
    )
    assert overrides.rules == {0: "suppress-1", 2: "suppress-2"}


def test_a_serial_number_is_no_part_of_a_rule_though_partitions_shuffle_it():
    rows, offsets = stream(0, [settlement] * 4 + [sale] * 30)
    rows = [row | {"serial": number} for number, row in enumerate(rows)]
    # Events with the same time stamp are merged a partition at a time.
    order = sorted(range(len(rows)), key=lambda at: (at // 600, at % 2))
    batch = replace(batch_of([rows[at] for at in order]), partitions=[at % 2 for at in order], offsets=order)
    config = JobConfig("test", pipeline().settings, None, False, frozenset())
    labels = {EventId("test", at % 2, at): False for at in offsets[:4]}
    rule_set = learn_rules(config, labels, rule_set_of(None), [batch], str, print)
    model = ModelVersion("v0001", config.trained_with, rule_set.as_files())
    assert suppressed(model, [rows[offsets[0]] | {"serial": 50_000}]) == [1]


def test_a_counter_of_each_key_is_no_part_of_a_rule():
    rows, offsets = stream(0, [settlement] * 10)
    rows = [row | {"sold": at + 300 * "abc".index(row["shop"])} for at, row in enumerate(rows)]
    model = model_with_rules(rows, dict.fromkeys(offsets, False), key="shop")
    assert suppressed(model, [rows[offsets[0]] | {"sold": 50_000}], key="shop") == [1]


def test_a_pattern_that_goes_on_and_on_alerts_again():
    rows, offsets = stream(0, [settlement] * 10)
    model = model_with_rules(rows, dict.fromkeys(offsets, False))
    later = [rows[offsets[0]]] * 12 + many(sale, 8) + [rows[offsets[0]]]
    assert suppressed(model, later, in_a_row=True) == [1] * 8 + [0] * 12 + [1]


def test_the_return_to_normal_is_part_of_a_pattern_and_a_fault_right_after_it_is_not():
    rows, offsets = stream(0, [settlement] * 10)
    later = [rows[offsets[0]], rows[0], rows[0] | {"amount": 300}, *[rows[0]] * 7]
    model = model_with_rules(rows, dict.fromkeys(offsets, False), kind="metrics")
    assert suppressed(model, later, in_a_row=True, kind="metrics") == [1, 1, 0, 1, 1, 1, 1, 1, 1, 0]


def test_a_record_that_is_odd_only_as_a_whole_still_alerts_right_after_a_pattern():
    rows, offsets = stream(0, [settlement] * 10)
    model = model_with_rules(rows, dict.fromkeys(offsets, False))
    assert suppressed(model, [rows[offsets[0]], rows[0]], in_a_row=True) == [1, 0]


def test_a_true_label_inside_a_pattern_is_cut_out_of_it():
    def of(*shops):
        return lambda generator: settlement(generator) | {"shop": generator.choice(shops)}

    rows, offsets = stream(0, [of("a", "b")] * 6 + [of("c")])
    rows[offsets[-1]] = rows[offsets[0]] | {"shop": "c"}
    model = model_with_rules(rows, dict.fromkeys(offsets, False) | {offsets[-1]: True})
    overrides = overrides_for(model, [rows[offsets[0]], rows[offsets[-1]]])
    assert (overrides.suppressed.tolist(), overrides.raised.tolist()) == ([1, 0], [0, 1])


def test_true_labels_raise_their_like_and_worse_but_nothing_ordinary():
    rows, offsets = stream(0, [settlement] * 4)
    model = model_with_rules(rows, dict.fromkeys(offsets, True), redact=["channel"])
    later = [rows[offsets[0]], rows[offsets[0]] | {"amount": 1e6}, *many(sale, 2000)]
    overrides = overrides_for(model, later, anomalous=False, redact=["channel"])
    assert overrides.raised.nonzero()[0].tolist() == [0, 1]
    why = overrides.explain(0)
    assert "rule raise-1, amount is at least" in why.findings[0].sentence and "batch" not in str(why)


@pytest.mark.parametrize("seed", range(3))
def test_true_labels_raise_a_pattern_that_is_odd_only_in_two_fields_together(seed):
    def ordinary(generator):
        row = sale(generator)
        return row | {"amount": generator.uniform(1 if row["shop"] != "a" else 30, 100)}

    def probe(generator):
        return sale(generator) | {"shop": "a", "amount": generator.uniform(5, 15)}

    model = model_with_rules(
        many(ordinary, 2000) + stream(seed, [probe] * 8, every=0)[0], dict.fromkeys(range(2000, 2008), True)
    )
    assert np.mean(overrides_for(model, many(probe), anomalous=False).raised) > 0.85
    assert np.mean(overrides_for(model, many(ordinary, 2000), anomalous=False).raised) < 0.002


@pytest.mark.parametrize("label", [True, False])
def test_labels_on_ordinary_events_make_no_broad_rule(label):
    rows, offsets = stream(0, [sale] * 20)
    overrides = overrides_for(
        model_with_rules(rows, dict.fromkeys(offsets, label)), many(sale, 3000), anomalous=not label
    )
    assert len(overrides.rules) <= (3 if label else 90)


def test_rules_outlive_their_events_until_the_label_is_taken_back():
    rows, offsets = stream(0, [settlement] * 10)
    first, notes = model_with_rules(rows, dict.fromkeys(offsets, False)), []
    later, _ = stream(1, [sale] * 5)
    second = model_with_rules(later, dict.fromkeys([*offsets, 9999], False), first, notes.append)
    assert np.mean(suppressed(second, many(settlement))) >= 0.95
    assert notes == ["a label is passed over: test/0/9999 is absent"]
    assert not rule_set_of(model_with_rules(later, dict.fromkeys(offsets), second)).rules


def readings(days, backup_at=2, level=90, hours=1):
    """Of one host, every ten minutes. The nightly backup ramps up, and sends a lot."""
    generator, rows, sent = random.Random(days), [], 0
    for step in range(144 * days):
        into = step % 144 - 6 * backup_at
        busy = 0 <= into < 6 * hours
        sent += round(600 * generator.gauss(5000 if busy else 100, 5))
        cpu = generator.gauss((level * (0.7 if into == 0 else 1)) if busy else 20, 2)
        rows.append({"at": 1_772_323_200 + 600 * step, "cpu": round(cpu, 1), "sent": sent})
    return rows


def test_a_nightly_burst_is_harmless_only_at_night_and_for_about_as_long():
    settings = {"kind": "metrics", "time": "at"}
    model = model_with_rules(readings(10), {144 * day + 12: False for day in range(10)}, **settings)

    def quieted(**backup):
        rows = readings(1, **backup)
        rates = np.diff([row["sent"] for row in rows], prepend=math.nan)[:, None] / 600
        seen = readings_around_100(["sent"], rates)
        quiet = suppressed(model, rows, in_a_row=True, readings=seen, **settings)
        return sum(is_quiet for is_quiet, row in zip(quiet, rows, strict=True) if row["cpu"] > 40)

    assert (quieted(), quieted(backup_at=3), quieted(backup_at=14), quieted(level=400)) == (6, 6, 0, 0)
    assert quieted(hours=12) <= 18


def test_a_redacted_counter_marks_a_pattern_and_a_second_fault_like_any_other():
    settings = {"kind": "metrics", "time": "at", "redact": ["sent"]}
    labels, night = {144 * day + 12: False for day in range(10)}, readings(1)[:18]
    model = model_with_rules(readings(10), labels, **settings)
    assert all(suppressed(model, night, in_a_row=True, **settings)[12:])

    steady = [row | {"sent": row["at"] * 100 + at % 7 * 900} for at, row in enumerate(readings(10))]
    model, night = model_with_rules(steady, labels, **settings), steady[:14]
    night[13] = night[13] | {"sent": night[13]["sent"] * 2}
    assert suppressed(model, night, in_a_row=True, **settings)[12:] == [1, 0]


def test_rates_are_those_of_training_wherever_the_stream_is_cut():
    slots, times = np.array([1, 2, 1, 1, 2, 2, 1]), np.array([0, 0, 1, 1, 2, 4, 3]) * 1000
    rows = [{"sent": total} for total in (10, 500, 30, 35, 2, 8, 45)]
    for cut in range(1, 7):
        latest = {}
        parts = [
            rates_in(EventColumns(rows[part]), [("sent",)], slots[part], times[part], latest)["sent",]
            for part in (slice(cut), slice(cut, None))
        ]
        assert np.nan_to_num(np.concatenate(parts), nan=-1).tolist() == [-1, -1, 20, -1, -1, 3, 5]


def test_a_redacted_time_stays_out_of_the_printed_rules():
    settings = {"kind": "metrics", "time": "at", "redact": ["at"]}
    model = model_with_rules(readings(4), {144 * day + 12: False for day in range(4)}, **settings)
    config = JobConfig("test", pipeline(**settings).settings, None, False, frozenset())
    assert "and the time of day is [redacted] and" in list(describe_rules(config, rule_set_of(model)))[1]


def test_lines_without_words_and_with_opposite_labels_get_no_rule():
    lines = [f"2026-03-01 12:00:00 INFO served request {number}".encode() for number in range(300)]
    model = model_with_rules(
        [*lines, *[b"2026-03-01 12:00:00 ERROR ()"] * 2], {300: True, 301: False}, kind="logs"
    )
    assert not rule_set_of(model).rules


def test_a_log_line_is_covered_whatever_its_parameters_but_not_its_neighbours():
    def failure(user, port=22, millis=120, level="ERROR"):
        return f"2026-03-01 12:00:00 {level} probe failed for {user} on port {port} after {millis}ms".encode()

    lines = [f"2026-03-01 12:00:00 INFO served request {number}".encode() for number in range(300)]
    lines += [failure(user, millis=100 + at) for at, user in enumerate(["ann", "bo", "cy"])]
    model = model_with_rules(lines, dict.fromkeys([300, 301, 302], False), kind="logs")
    later = [
        failure("di"),
        failure("di", port=443),
        failure("di", millis=90_000),
        failure("di", level="FATAL"),
    ]
    assert suppressed(model, [*later, lines[0]], kind="logs") == [1, 0, 0, 0, 0]


@pytest.mark.parametrize(("kind", "noun"), [("logs", "line"), ("text", "text")])
def test_a_rule_on_words_quotes_them_unless_anything_is_redacted(kind, noun):
    rows = [{"message": f"served request {number}"} for number in range(300)] + [{"message": "disk is full"}]
    for redact, quoted in (([], '"disk is full"'), (["user"], "[redacted]")):
        model = model_with_rules(rows, {300: True}, kind=kind, redact=redact)
        [finding] = (
            overrides_for(model, rows[-1:], anomalous=False, kind=kind, redact=redact).explain(0).findings
        )
        assert finding.sentence == f"like events labelled true: rule raise-1, the {noun} is like {quoted}"


def test_the_names_in_the_stored_rules_are_those_of_the_first_release():
    rows, offsets = stream(0, [settlement] * 3)
    saved = json.loads(model_with_rules(rows, dict.fromkeys(offsets, False)).files["feedback.json"])
    assert " ".join(saved).startswith("format rules examples usual seen counters")
    assert " ".join(saved["examples"][0]) == "id genuine key views times burst"
    assert (
        " ".join(saved["rules"][0])
        == "genuine conditions labels keys hours longest_burst afterwards share name"
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "images"}, "cannot describe a picture"),
        ({"kind": "logs", "session": "blk_[0-9]+"}, "whole sessions"),
        ({"kind": "metrics", "window": {"every": "5m", "count": True}}, "about windows"),
    ],
)
def test_a_pipeline_that_takes_no_feedback_says_why(settings, cause):
    with pytest.raises(UserError, match=cause):
        model_with_rules([], {0: False}, **settings)
