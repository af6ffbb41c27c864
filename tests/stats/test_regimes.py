"""Levels that return at the same time each day."""

import numpy as np
import pytest

from tests.support import clean_streams
from tests.support.clean_streams import DAY, SHAPES, messages
from tests.support.streams import Run, noise, pipeline, run

STRICT = {"false_alarms": 1e-8}


@pytest.fixture(scope="module")
def office_days():
    """On the fourth day the clocks change. On the fifth, noon is as idle as a night."""
    seconds = np.arange(20_500 * DAY, 20_505 * DAY, 20)
    days = (seconds - seconds[0]) / DAY
    table = SHAPES["office-hours"].draw(seconds + 3600 * (days >= 3), 1, np.random.default_rng(0))[1]
    table[(days >= 4.58) & (days < 4.6)] -= 12
    rows, chosen = (
        messages(table, seconds),
        pipeline(time="at", detectors=[{"knn": {"window": 512}}], alerts=STRICT),
    )
    return days, Run(chosen).feed(rows)


def test_a_daily_level_stops_paging_after_two_days_and_still_pages_at_another_hour(office_days):
    days, result = office_days
    assert [days[alert.offset].round(1) for alert in result.firing if days[alert.offset] >= 2] == [4.6]


@pytest.mark.parametrize("began", [0, 6000])
def test_a_fault_that_once_lasted_for_days_is_no_daily_level_when_it_returns(began):
    table = noise(18_100)
    table[began:10_000, 0] += 20
    table[18_000:, 0] += 20
    last = run(messages(table, clean_streams.times(len(table), 60)), time="at", alerts=STRICT).firing[-1]
    assert (last.offset // 10, last.reasons[0].field) == (1800, "x0")


@pytest.mark.parametrize(("step", "busy_hours"), [(60, 3), (15, 8)])
def test_a_field_that_stays_behind_is_blamed_and_quoted_beside_the_daily_level(step, busy_hours):
    seconds = np.arange(0, 4 * DAY + 9 * 3600 + 10 * step, step)
    table, hours = noise(len(seconds), 6), seconds % DAY / 3600
    table[(hours >= 9) & (hours < 9 + busy_hours)] += 20
    table[-1, 1] = 0
    last = run(messages(table, 20_500 * DAY + seconds), time="at", alerts={"false_alarms": 1e-4}).firing[-1]
    [reason] = last.reasons
    assert (last.offset, reason.field) == (len(table) - 1, "x1")
    assert reason.expected == pytest.approx([17.7, 22.3], abs=0.5)
