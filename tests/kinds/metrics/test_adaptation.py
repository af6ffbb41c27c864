import numpy as np
import pytest

from tests.support.series import DAY, PER_DAY, clock, opened_after, readings, watched, wobble
from tests.support.streams import pipeline

AT = 3000


def shifted(lasting, after=400):
    x = 50 + wobble(AT + lasting + after)
    x[AT : AT + lasting] += 20
    return x


def test_a_fault_is_not_learned_while_it_is_short_of_the_stated_time():
    ran = watched(readings(x=shifted(120)))
    assert all(one["anomaly"] for one in ran.messages[AT : AT + 120])
    assert [(one.status, one.cause) for one in ran.gathered("alerts")] == [
        ("firing", None),
        ("resolved", "recovered"),
    ]


def test_a_lasting_change_is_accepted_after_the_stated_time_and_says_so():
    for detectors, hours in (([], 12), ([{"series": {"accept_after": "3h"}}], 3)):
        [ended] = watched(readings(x=shifted(600, after=0)), detectors=detectors).resolved
        assert hours * 12 <= ended.offset - AT <= hours * 12 + 20
        assert ended.cause == "accepted"
        assert ended.summary.startswith("accepted as the new normal")


def test_the_new_normal_is_watched_as_closely_as_the_old():
    x = shifted(600, after=0)
    x[AT + 500] += 9
    assert [alert.offset for alert in watched(readings(x=x)).firing] == [AT, AT + 500]


def test_the_end_of_an_accepted_fault_is_not_another():
    assert [alert.offset for alert in watched(readings(x=shifted(2 * PER_DAY))).firing] == [AT]


def test_one_anomaly_does_not_hide_the_next():
    x = wobble(AT + 1000)
    x[[AT, AT + 400, AT + 800]] = 1e9, 1e4, 20
    assert [alert.offset for alert in watched(readings(x=x)).firing] == [AT, AT + 400, AT + 800]


def test_a_frozen_pipeline_never_accepts_a_change():
    rows = readings(x=shifted(1500, after=0))
    ran = watched(rows[:AT]).restart(pipeline(kind="metrics", time="at", learn=False)).feed(rows[AT:])
    assert [(one.status, one.offset) for one in ran.gathered("alerts")] == [("firing", AT)]
    assert ran.messages[-1]["anomaly"]


def test_a_series_never_takes_more_than_six_kilobytes():
    def size(count):
        rows = readings(np.repeat(clock(count), 50), host=np.tile(np.arange(50), count), x=wobble(50 * count))
        return watched(rows, key="host").partition.state_bytes

    young, old = size(20), size(400)
    assert old == young or old - young < 6000
    assert (old - watched(readings(host=[0], x=[1.5]), key="host").partition.state_bytes) / 49 < 6000


def test_a_short_burst_recovers_and_a_count_is_expected_in_whole_numbers():
    ran = watched(readings(up=[1] * 500 + [0] * 20 + [1] * 500 + [0] * 20 + [1] * 100))
    assert [alert.cause for alert in ran.resolved] == ["recovered"] * 2
    assert [alert.summary for alert in ran.firing] == [
        "up is 0; usually 1",
        "up is 0; usually 1 (1 time before in 30 days)",
    ]


def test_a_gross_fault_just_after_a_change_is_accepted_is_an_anomaly():
    x = shifted(600, after=0)
    x[AT + 150] += 100
    assert watched(readings(x=x)).messages[AT + 150]["anomaly"]


def test_a_random_walk_is_not_taken_for_quieter_once_its_jump_is_accepted():
    x = np.cumsum(wobble(AT + 200, 3)) + 1000 * (np.arange(AT + 200) >= AT)
    assert [alert.offset for alert in opened_after(watched(readings(x=x)), AT)] == [AT]


def traffic(days, factor):
    """`factor` takes the day, with its fraction."""
    seconds = clock(days * PER_DAY)
    level = (1000 + 800 * np.sin(2 * np.pi * seconds / DAY)) * factor((seconds - seconds[0]) / DAY)
    return watched(readings(x=np.random.default_rng(0).poisson(level)))


@pytest.mark.parametrize("factor", [0.5, 0.7, 2])
def test_seasonal_traffic_that_changes_by_a_share_for_good_is_one_incident(factor):
    ran = traffic(30, lambda day: np.where(day > 20, factor, 1))
    assert [alert.offset for alert in opened_after(ran, 2 * PER_DAY)] == [20 * PER_DAY + 1]
    assert ran.resolved[-1].cause == "accepted"


def test_the_return_from_an_outage_of_two_days_is_no_alert():
    ran = traffic(30, lambda day: abs(day - 21.3) > 1)
    assert len(opened_after(ran, 2 * PER_DAY)) == 1


def test_what_keeps_rising_is_never_accepted():
    ran = watched(readings(x=100 + wobble(AT + 4000) + np.r_[np.zeros(AT), np.arange(4000) / 50]))
    assert (len(ran.firing), ran.resolved) == (2, [])  # again, once it is ten times as far


def test_a_fault_on_the_first_day_is_not_expected_back_on_the_second():
    seconds = clock(5 * PER_DAY)
    x = 1000 + 300 * np.sin(2 * np.pi * seconds / DAY) + 5 * wobble(len(seconds))
    x[200:206] = 50_000
    assert not opened_after(watched(readings(x=x)), 230)
