import numpy as np
import pytest

from tests.support.series import (
    DAY,
    HOUR,
    MONDAY,
    PER_DAY,
    clock,
    office,
    opened_after,
    readings,
    watched,
    wobble,
)


def test_weekends_are_learned_from_the_first_one_and_a_quiet_weekday_is_then_a_fault():
    seconds = clock(24 * PER_DAY)
    day = (seconds - MONDAY) // DAY
    x = 20 + 60 * office(seconds) * (day % 7 < 5) * (day != 23) + wobble(len(seconds))
    [alert] = opened_after(watched(readings(x=x)), 7 * PER_DAY)
    assert day[alert.offset] == 23


@pytest.mark.parametrize(
    ("step", "period"), [(1, 45), (10, 3600), (60, 37 * 60), (60, 5555), (3600, 3 * DAY)]
)
def test_another_period_is_found_and_a_value_at_the_wrong_phase_is_a_fault(step, period):
    seconds = clock(6000, step)
    wave = 10 * np.sin(2 * np.pi * (seconds - MONDAY) / period)
    at = 5500 + wave[5500:].argmax()
    wave[at] = -5
    ran = watched(readings(seconds, x=wave + wobble(6000) / 2))
    assert [alert.offset for alert in opened_after(ran, 2000)] == [at]
    low, high = ran.messages[at]["expected"]["x"]
    assert 2 < low < 10 < high < 15


def across_a_change_of_the_clocks():
    seconds = clock(28 * PER_DAY) + 63 * DAY  # summer time starts in Berlin on 29 March, at 01:00 UTC
    local = seconds + np.where(seconds < 1_774_746_000, HOUR, 2 * HOUR)
    return readings(seconds, x=20 + 60 * (abs(local % DAY - 9 * HOUR) < 600) + wobble(len(seconds)))


def test_seasons_follow_the_clocks_of_the_time_zone():
    rows = across_a_change_of_the_clocks()
    local, utc = watched(rows, time_zone="Europe/Berlin"), watched(rows)
    assert not opened_after(local, 3 * PER_DAY)
    assert opened_after(utc, 3 * PER_DAY)


def test_the_steps_of_a_season_do_not_lower_the_score_of_a_gross_spike():
    x = 12 * office(clock(14 * PER_DAY)) + wobble(14 * PER_DAY)
    x[-1] = 540
    assert watched(readings(x=x)).scores[-1] > 11


def test_a_nightly_job_alerts_only_the_first_time():
    x = 5 + wobble(10 * PER_DAY) / 10
    x[200::PER_DAY] = 90
    assert [alert.offset for alert in watched(readings(x=x)).firing] == [200]


def test_traffic_that_is_noisier_when_busy_is_quiet_and_its_outage_at_night_is_found():
    seconds, at = clock(10 * PER_DAY), 9 * PER_DAY + 12
    level = 1000 * (1.1 + np.sin(2 * np.pi * ((seconds - MONDAY) / DAY - 0.3)))
    x = np.random.default_rng(0).poisson(level * np.exp(wobble(len(seconds)) / 20))
    x[at : at + 12] = 0
    [alert] = watched(readings(x=x)).firing
    assert at <= alert.offset < at + 6
