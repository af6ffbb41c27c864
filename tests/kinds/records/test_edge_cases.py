"""Small inputs that have broken other detectors."""

import uuid

import numpy as np
import pytest

from tests.support.streams import Run, noise, pipeline, records, run

STRICT = {"false_alarms": 1e-6}


def test_lof_stays_finite_among_repeats_and_ranks_the_far_points_first():
    table = noise(1500, 2) / 10 + 5
    table[::3] = 5
    far = [1001, 1202, 1403]
    table[far] = [[9, 5], [5, 0], [1, 9]]
    result = run(records(table), detectors=["lof"])
    factors = np.array([message["detectors"]["lof"] for message in result.messages[500:]], float)
    assert np.isfinite(factors).all()
    assert sorted(np.argsort(factors)[-3:] + 500) == far


def test_identical_first_records_are_warming_up():
    messages = run([{"a": 1}, {"a": 1}]).messages
    assert [(one["status"], one["score"], one["p_value"]) for one in messages] == [
        ("warming_up", None, None)
    ] * 2


def test_a_row_scores_the_same_alone_and_among_its_copies():
    history, row = records(noise(600)), {"x0": 4, "x1": 4, "x2": 4, "x3": 4}
    alone, among = run(history).feed([row]), run(history).feed([row] * 50)
    assert alone.messages[600] == among.messages[600]
    assert among.messages[649]["detectors"]["knn"] == 0


def test_a_ratio_that_goes_wrong_beside_huge_byte_counts_is_named():
    sizes, ratios = (noise(2100, 2) * [1e8, 0.01] + [1e9, 0.2]).T
    ratios[2000] = 0.9
    [alert] = run(records(np.empty((2100, 0)), bytes=sizes, ratio=ratios), alerts=STRICT).firing
    assert (alert.offset, [reason.field for reason in alert.reasons]) == (2000, ["ratio"])
    assert alert.reasons[0].expected == pytest.approx([0.177, 0.223], abs=0.004)
    assert alert.summary.startswith("ratio is 0.9; usually 0.17")


@pytest.mark.parametrize("gap", [None, "", float("nan"), "N/A", "absent"])
def test_what_is_present_is_scored(gap):
    table = noise(2100, 3)
    table[:, 1] = table[:, 0] * 5 + table[:, 1] / 10  # the median is then a poor guess for a missing x1
    table[2050, 2] = 100
    rows = records(table)
    for row in rows[2000:]:
        row.pop("x1") if gap == "absent" else row.update(x1=gap)
    result = run(rows, alerts=STRICT)
    assert np.isfinite(result.scores[128:]).all()
    assert [(alert.offset, alert.reasons[0].field) for alert in result.firing] == [(2029, "x1"), (2050, "x2")]
    assert result.firing[0].type == "blind"


def test_numbers_in_quotes_and_gaps_in_words_give_the_clean_scores():
    clean, quoted = records(noise(600).round(2)), []
    for at, row in enumerate(clean):
        quoted.append({name: str(value) for name, value in row.items()})
        if at % 2:
            row["x1"], quoted[-1]["x1"] = None, "N/A"
    assert run(quoted).published == run(clean).published


def test_text_in_a_numeric_field_is_counted():
    assert run([*records(noise(200)), {"x0": "oops", "x1": "n/a"}]).count("non_numeric_values") == 1


@pytest.mark.parametrize(
    "late", [lambda random: random.lognormal(8, 2), lambda random: "ab"[random.integers(2)]]
)
def test_a_field_that_appears_late_is_used_without_a_storm(late):
    rows, random = records(noise(16_000)), np.random.default_rng(0)
    for row in rows[10_000:]:
        row["late"] = late(random)
    rows[15_900]["late"] = "zzz" if isinstance(rows[-1]["late"], str) else 1e15
    result = run(rows, alerts=STRICT)
    assert [(alert.offset, alert.reasons[0].field) for alert in result.firing] == [(15_900, "late")]
    assert any(notice.startswith("late is scored") for notice in result.gathered("notices"))


def test_counters_ids_and_time_stamps_are_left_out_and_the_user_is_told():
    rows, random = records(noise(1000)), np.random.default_rng(0)
    for at, row in enumerate(rows):
        row["row"], row["order_id"] = at, int(random.integers(10**9))
        row["uuid"] = str(uuid.UUID(bytes=random.bytes(16)))
        row["at"], row["epoch"] = f"2026-03-01T12:{at // 60:02}:{at % 60:02}Z", 1_770_000_000 + at // 3
    result = run(rows)
    assert [notice.split()[0] for notice in result.gathered("notices")] == [
        "at",
        "epoch",
        "order_id",
        "row",
        "uuid",
    ]
    np.testing.assert_array_equal(result.scores, run(records(noise(1000))).scores)


def test_a_measure_that_only_rose_at_first_is_taken_back():
    table = noise(4000, 2)
    table[:60, 0] = np.linspace(-2, 2, 60)
    assert run(records(table)).partition.describe() == ["numbers: x1, x0"]


def test_no_precision_is_lost_near_1e12():
    table = noise(3000, 2).round(2)
    assert run(records(table + 1e12)).scores[128:] == pytest.approx(run(records(table)).scores[128:], abs=0.2)


@pytest.mark.parametrize("at", [0, 40, 70, 1000])
@pytest.mark.parametrize("key", [(), "key"])
def test_one_huge_value_does_not_spoil_the_scale(at, key):
    table = noise(4000, 2)
    table[at, 0], table[3900, 0] = 1e308, 60
    result = run(records(table, key=["k"] * 4000), key=key, alerts=STRICT)
    assert [alert.offset for alert in result.firing if alert.offset != at] == [3900]


def test_a_count_that_moves_by_one_is_not_critical():
    result = run([{"count": 2}] * 20_000 + [{"count": 3}] + [{"count": 2}] * 100 + [{"count": 500}])
    assert [alert.severity for alert in result.firing if alert.offset == 20_000] in ([], ["warning"])
    assert (result.firing[-1].severity, result.firing[-1].summary) == ("critical", "count is 500; usually 2")


def test_min_change_silences_a_count_that_moves_by_one():
    rows = [{"count": 2}] * 20_000 + [{"count": 3}]
    assert len(run(rows, alerts={"false_alarms": 1e-3}).firing) == 1
    assert run(rows, alerts={"false_alarms": 1e-3, "min_change": 2}).firing == []


def test_a_counter_neither_alerts_as_it_grows_nor_when_it_resets():
    totals = np.random.default_rng(0).poisson(20, 6000).cumsum()
    totals[4000:] -= totals[4000]
    assert run(records(noise(6000, 1), total=totals), alerts=STRICT).firing == []


def test_readings_in_office_hours_only_are_all_scored():
    times = 1_770_000_000 + np.arange(3000) * 60 + np.arange(3000) // 480 * 16 * 3600
    result = run(records(noise(3000), at=times), time="at", alerts=STRICT)
    assert (result.count("scored"), result.firing) == (3000 - 128, [])


def test_a_sensor_that_sticks_opens_one_incident_that_does_not_claim_recovery():
    moving = np.random.default_rng(0).uniform(30, 80, (5000, 1))
    result = run(records(np.vstack([moving, np.full((8000, 1), 100)])), alerts=STRICT)
    [firing], [resolved] = result.firing, result.resolved
    assert 5000 <= firing.offset < 5100
    assert resolved.cause == "accepted"


def test_times_that_repeat_or_step_back_are_all_scored():
    times = 1_770_000_000 + np.arange(3000) * 60
    times[1000:] -= 3600
    times[2000:2100] = times[2000]
    result = run(records(noise(3000), at=times), time="at", alerts=STRICT)
    assert (result.count("scored"), result.firing) == (3000 - 128, [])


def test_tombstones_are_counted_and_skipped():
    result = run([None, None, {"a": 1}])
    assert (result.count("tombstones"), [one["id"] for one in result.messages]) == (2, ["test/0/2"])


def test_fields_that_stop_moving_together_are_found():
    table = noise(5100, 3)
    table[:, 1] = table[:, 0] + table[:, 1] / 20
    table[5000] = [1.5, -1.5, 0]
    [alert] = run(records(table), alerts=STRICT).firing
    assert (alert.offset, {reason.field for reason in alert.reasons}) == (5000, {"x0", "x1"})
    assert "in similar events" in alert.summary


def test_a_new_category_is_named_with_the_usual_ones():
    statuses = np.random.default_rng(0).choice(["ok", "declined"], 5000, p=[0.8, 0.2]).astype(object)
    statuses[4900] = "fraud"
    [alert] = run(records(noise(5000), status=statuses), alerts=STRICT).firing
    assert alert.summary == 'status is "fraud"; usually "ok" or "declined"'


def test_the_order_and_nesting_of_fields_do_not_matter():
    flat = records(noise(500, 3))
    nested = [{"b": [row["x1"], row["x2"]], "a": {"x": row["x0"]}} for row in flat]
    np.testing.assert_array_equal(run(nested).scores, run(flat).scores)


def test_ever_new_field_names_take_bounded_memory():
    running, sizes = Run(pipeline()), []
    for part in range(4):
        rows = [row | {f"user-{part}-{at}": 1} for at, row in enumerate(records(noise(5000, seed=part)))]
        sizes.append(len(running.feed(rows).restart().saved["shared"]))
    assert max(sizes) < 1_000_000
    assert running.partition.describe()[0] == "numbers: x0, x1, x2, x3"


def test_a_stream_with_no_usable_field_says_so():
    result = run([{"id": f"order-{at}"} for at in range(300)])
    assert result.count("scored") == 0
    assert "no usable field" in result.firing[0].summary
