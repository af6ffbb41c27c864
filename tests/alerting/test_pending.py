"""A lasting change that is accepted before its alert may fire."""

import numpy as np
import pytest

from tests.support.alerting import readings, steady
from tests.support.streams import Run, batch_of, pipeline, run

QUIET = {"quiet": {"from": "01:00", "to": "05:00"}}


def stretches(*parts, step=60):
    """Each part is a value and a count. A new value is learned after five events."""
    values = [(value, at >= 5 and value != 100) for value, count in parts for at in range(count)]
    return [row | {"x": x, "learned": known} for row in readings(values, step) for x, known in [row["x"]]]


def told_of(result):
    return [(it.id, it.offset, it.cause) for it in result.gathered("alerts")]


def test_a_change_accepted_in_a_quiet_period_is_told_when_that_ends(dictated):
    result = steady(stretches((100, 70), (300, 330)), alerts=QUIET)
    assert told_of(result) == [("test/0/70", 300, None), ("test/0/70", 305, "accepted")]
    assert (result.firing[0].summary, result.firing[0].events) == ("x is 300", 5)


def test_a_change_accepted_sooner_than_for_asks_is_told_once_it_has_lasted(dictated):
    result = steady(stretches((100, 70), (300, 700), step=1), alerts={"for": "5m"})
    assert told_of(result) == [("test/0/70", 370, None), ("test/0/70", 670, "accepted")]


@pytest.mark.parametrize("back", [100, 50], ids=["unnoticed", "as a further change"])
def test_a_change_that_is_undone_within_the_quiet_period_is_not_told(dictated, back):
    assert told_of(steady(stretches((100, 70), (300, 80), (back, 250)), alerts=QUIET)) == []


def test_a_new_fault_resolves_the_accepted_change_and_has_its_own_alert(dictated):
    result = steady(stretches((100, 70), (300, 232), (900, 3)), alerts=QUIET)
    assert told_of(result)[1:] == [("test/0/70", 302, "accepted"), ("test/0/302", 302, None)]


def test_a_change_that_turns_critical_in_a_quiet_period_is_told_as_critical(dictated):
    rows = stretches((100, 70), (130, 2), (300, 330))
    [alert] = steady(rows, alerts=QUIET | {"min_severity": "critical"}).firing
    assert (alert.id, alert.summary) == ("test/0/70", "x is 300")


def test_neither_a_small_change_nor_one_in_the_history_is_told(dictated):
    alerts = QUIET | {"min_severity": "critical"}
    assert told_of(steady(stretches((100, 70), (130, 330)), alerts=alerts)) == []
    rows, running = stretches((100, 70), (300, 330)), Run(pipeline(time="at"))
    running.partition.apply(running.pipeline.prepare(batch_of(rows[:80])), past=True)
    assert told_of(running.feed(rows[80:])) == []


def test_a_fast_stream_of_records_does_not_learn_a_fault_away_behind_for():
    values = np.random.default_rng(0).normal(100, 3, 12_000) + 200 * (np.arange(12_000) >= 3_000)
    [alert] = run(readings(values.tolist(), step=0.01), time="at", alerts={"for": "1m"}).firing
    assert (alert.id, alert.offset) == ("test/0/3000", 9_000)
