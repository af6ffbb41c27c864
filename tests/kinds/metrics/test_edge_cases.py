"""Small inputs about numbers and time that have broken other detectors."""

import math
import uuid

import numpy as np
import pytest

from tests.support.series import DAY, HOUR, PER_DAY, clock, office, opened_after, readings, watched, wobble
from tests.support.streams import run

AT = 2000


def test_identical_first_readings_warm_up_and_say_for_how_long():
    first, second = watched(readings(x=[5, 5])).messages
    assert (first["status"], first["score"]) == (second["status"], second["score"]) == ("warming_up", None)
    assert "32" in str(first["waiting"])


def test_a_ratio_that_goes_wrong_beside_bytes_is_named():
    ratio = 0.5 + wobble(AT + 1) / 100
    ratio[AT] = 0.7
    [alert] = watched(readings(size=1e9 + 1e8 * wobble(AT + 1, 1), ratio=ratio)).firing
    assert (alert.offset, [reason.field for reason in alert.reasons]) == (AT, ["ratio"])


@pytest.mark.parametrize("gap", ["absent", None, "", math.nan])
def test_what_is_present_is_scored(gap):
    rows = readings(a=wobble(AT + 1), b=wobble(AT + 1, 1))
    for row in rows[::5]:
        row.pop("a") if gap == "absent" else row.update(a=gap)
    rows[AT]["b"] = 40
    ran = watched(rows)
    assert np.isfinite(ran.scores[100:]).all()
    assert [alert.offset for alert in ran.firing] == [AT]


def test_a_field_that_first_appears_late_is_used_without_a_storm():
    rows = readings(a=wobble(12_001, 2))
    for row, value in zip(rows[10_000:], 1e6 + wobble(2001, 1), strict=True):
        row["b"] = value
    rows[-1]["b"] = 0
    assert [(alert.offset, alert.reasons[0].field) for alert in watched(rows).firing] == [(12_000, "b")]


def test_ids_and_time_stamps_are_left_out_and_the_user_is_told():
    ids = [str(uuid.UUID(int=number * 7919**9)) for number in range(300)]
    ran = watched(readings(x=wobble(300), row_id=np.arange(300), trace=ids, sent_at=clock(300) * 1000))
    assert list(ran.messages[-1]["values"]) == ["x"]
    assert sorted(notice.split()[0] for notice in ran.gathered("notices")) == ["row_id", "sent_at"]


def test_values_near_a_trillion_that_vary_by_one_keep_their_precision():
    x = 1e12 + wobble(AT + 1)
    x[AT] += 12
    exact = [{"series": {"tolerance_percent": 0}}]
    assert [alert.offset for alert in watched(readings(x=x), detectors=exact).firing] == [AT]


@pytest.mark.parametrize("where", [0, 10, 40, 500])
@pytest.mark.parametrize("huge", [1e308, -math.inf])
def test_one_huge_value_does_not_spoil_the_scale(where, huge):
    x = wobble(AT + 1)
    x[[where, AT]] = huge, 15
    ran = watched(readings(x=x))
    assert np.isfinite(ran.scores[64:]).all()
    assert [alert.offset for alert in ran.firing if alert.offset != where] == [AT]


def test_a_count_that_was_always_two_and_is_three_once_is_not_critical_and_can_be_silenced():
    rows = readings(replicas=[2] * AT + [3] + [2] * 50)
    assert [alert.severity for alert in watched(rows).firing] == ["warning"]
    assert not watched(rows, alerts={"min_change": 2}).firing


def test_a_sensor_that_sticks_is_an_incident_and_does_not_claim_to_recover():
    x = np.r_[55 + 25 * np.sin(np.arange(AT) / 9) + wobble(AT) / 2, np.full(AT, 100)]
    ran = watched(readings(x=x))
    assert [alert.offset for alert in ran.firing] == [AT]
    assert [alert.cause for alert in ran.resolved] == ["accepted"]


def test_neither_the_growth_of_a_counter_nor_its_reset_alerts():
    total = np.cumsum(np.random.default_rng(0).poisson(600, 2 * AT))
    total[AT:] -= total[AT]
    ran = watched(readings(requests=total))
    assert not ran.firing
    assert (np.flatnonzero(np.isnan(ran.scores[100:])) + 100).tolist() == [AT]  # a reset has no rate
    assert ran.messages[-1]["values"]["requests"] == pytest.approx(2, rel=0.2)


def test_a_gauge_that_only_grows_is_known_by_its_name_or_can_be_declared_one():
    used = np.r_[1000 + np.cumsum(np.random.default_rng(0).poisson(5, AT)), 0]
    assert not opened_after(watched(readings(rows=used)), AT)  # it passes for a counter's reset
    assert opened_after(watched(readings(rows=used), types={"rows": "number"}), AT)
    assert opened_after(watched(readings(disk_used_bytes=used)), AT)


def awkward_times():
    seconds, random = clock(21 * PER_DAY), np.random.default_rng(0)
    yield "office hours", seconds[office(seconds) > 0]
    yield "repeated", np.repeat(seconds[::2], 2)
    yield "stepped back", seconds - HOUR * (seconds > seconds[AT])
    yield "late", seconds - HOUR * (random.random(len(seconds)) < 0.02)
    yield "irregular", seconds[0] + np.cumsum(random.exponential(300, len(seconds)))
    yield "one wild stamp", np.where(seconds == seconds[AT], seconds + 9000 * DAY, seconds)
    yield "a long gap", seconds + 10.3 * DAY * (seconds > seconds[AT])


@pytest.mark.parametrize(("name", "seconds"), list(awkward_times()), ids=dict(awkward_times()))
def test_awkward_times_are_all_scored_and_alone_raise_no_alert(name, seconds):
    level = 100 + 20 * np.sin(2 * np.pi * seconds / DAY) + wobble(len(seconds))
    total = np.round(3 * seconds + 20 * wobble(len(seconds), 1)) - 3 * seconds.min() + 1e6
    ran = watched(readings(seconds, level=level, total=total))
    assert np.isfinite(ran.scores[64:]).all()
    assert not opened_after(ran, 2 * PER_DAY)


def test_readings_with_no_time_are_scored_in_their_order():
    rows = [{"x": value} for value in [*wobble(AT), 20]]
    assert [alert.offset for alert in run(rows, kind="metrics").firing] == [AT]


def test_a_vector_detector_can_score_metrics():
    ran = watched(readings(x=[*wobble(AT), 1000]), detectors=["knn"])
    assert ran.firing[-1].offset == AT
    assert list(ran.messages[-1]["detectors"]) == ["knn"]


def test_a_series_that_never_varied_is_expected_exactly_there_and_a_count_never_below_zero():
    ran = watched(
        readings(share=np.r_[np.zeros(AT), 0.005], count=np.random.default_rng(0).poisson(0.5, AT + 1))
    )
    assert ran.messages[-1]["expected"]["count"][0] == 0
    assert [(alert.reasons[0].expected, alert.severity) for alert in ran.firing] == [([0, 0], "warning")]
