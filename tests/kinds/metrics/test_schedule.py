import numpy as np
import pytest

from tests.support.series import PER_DAY, clock, readings, watched, wobble
from tests.support.streams import pipeline


def with_jobs(count, starts, length=6, size=60):
    x = 20 + wobble(count)
    x[(np.array(starts)[:, None] + np.arange(length)).ravel()] += size
    return x


def fired(ran):
    return [alert.offset for alert in ran.firing]


def test_a_spike_that_keeps_no_schedule_alerts_each_time_and_says_how_often():
    starts = [day * PER_DAY + day * 67 % 250 for day in range(4, 16)]
    ran = watched(readings(x=with_jobs(17 * PER_DAY, starts)))
    assert fired(ran) == starts
    assert ran.firing[-1].summary.endswith("(11 times before in 30 days)")


@pytest.mark.parametrize(("days", "alerts"), [(1, 3), (7, 2)])
def test_a_new_job_is_learned_from_its_first_runs(days, alerts):
    starts = [(15 + run * days) * PER_DAY + 100 + run % 3 * 2 for run in range(6)]
    assert fired(watched(readings(x=with_jobs(starts[-1] + 50, starts)))) == starts[:alerts]


def test_a_job_that_is_far_larger_than_usual_alerts():
    starts = [day * PER_DAY + 100 + day % 4 for day in range(10)]
    x = with_jobs(10 * PER_DAY, starts)
    x[starts[-1] : starts[-1] + 6] += 100
    assert fired(watched(readings(x=x)))[1:] == starts[-1:]


def test_a_job_that_rests_at_weekends_is_missed_only_on_a_weekday():
    starts = [day * PER_DAY + 100 + day % 4 for day in range(26) if day % 7 < 5 and day != 23]
    [alert] = watched(readings(x=with_jobs(28 * PER_DAY, starts, length=2))).firing[1:]
    assert alert.offset // PER_DAY == 23
    assert "has not made the jump" in alert.summary


def test_what_comes_every_hour_becomes_normal_unless_it_lasts_or_is_an_outage():
    seconds, starts = clock(12_000, 15), list(range(240, 12_000, 240))
    x = with_jobs(12_000, starts, length=2)
    x[11_100:11_130] += 60
    assert [at for at in fired(watched(readings(seconds, x=x))) if at > 1500] == [
        pytest.approx(11_105, abs=5)
    ]
    first_day = starts[:23]
    outages = np.where(with_jobs(5700, first_day, length=2) > 50, 0, x[:5700])
    assert fired(watched(readings(seconds[:5700], x=outages))) == first_day


def test_a_frozen_pipeline_keeps_its_schedules():
    starts = [day * PER_DAY + 100 + day * 5 % 7 for day in range(30)]
    rows = readings(x=with_jobs(30 * PER_DAY, starts))
    frozen = pipeline(kind="metrics", time="at", learn=False)
    assert fired(watched(rows[: 10 * PER_DAY]).restart(frozen).feed(rows[10 * PER_DAY :])) == starts[:1]
