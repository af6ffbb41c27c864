import numpy as np
import pytest

from tests.support import clean_streams
from tests.support.clean_streams import RUN_LENGTH, SHAPES, messages
from tests.support.series import watched

EVENTS = 100_000


@pytest.mark.parametrize("name", SHAPES)
def test_a_clean_series_keeps_its_budget_and_each_gross_fault_opens_one_incident(name):
    shape, random, seconds = SHAPES[name], np.random.default_rng(11), clean_streams.times(EVENTS + 900, 60)
    levels, table = shape.draw(seconds, 2, random)
    table[EVENTS + 300 : EVENTS + 303, 0] = clean_streams.spike(shape, levels)
    table[-RUN_LENGTH:, 1] = 2 * clean_streams.high_run(table[:, 1], random)
    rows = messages(table, seconds)
    ran = watched(rows[:EVENTS], outputs={"only_anomalies": True})
    scores = ran.scores[shape.novel_for // 60 :]
    assert (scores > 2).mean() <= 0.01 and (scores > 3).mean() <= 0.0015
    assert len(ran.firing) <= EVENTS * 1e-4 * (3 if name in ("log-normal", "heavy-tailed") else 1)

    ran.outputs.clear()
    spike, stretch = (
        ran.restart(watched([], alerts={"false_alarms": 1.65e-9}).pipeline).feed(rows[EVENTS:]).firing
    )
    assert (spike.offset - EVENTS - 300 in range(3), spike.reasons[0].field) == (True, "x0")
    assert (stretch.offset >= len(table) - RUN_LENGTH, stretch.reasons[0].field) == (True, "x1")


@pytest.mark.parametrize("name", ["gaussian", "heavy-tailed", "daily"])
def test_with_no_tolerance_small_p_values_come_about_as_often_as_they_say(name):
    seconds = clean_streams.times(EVENTS, 60)
    rows = messages(SHAPES[name].draw(seconds, 1, np.random.default_rng(11))[1], seconds)
    scores = watched(
        rows, detectors=[{"series": {"tolerance_percent": 0}}], outputs={"only_anomalies": True}
    ).scores
    assert 0.001 < (scores > 2).mean() <= 0.01
    assert 0.00005 < (scores > 3).mean() <= 0.001


def test_the_budget_covers_many_young_keys_together():
    random = np.random.default_rng(11)
    seconds, keys, table = clean_streams.keyed(SHAPES["heavy-tailed"], 2000, 150, 1, 3600, random)
    ran = watched(messages(table, seconds, keys), key="key", alerts={"false_alarms": 2e-4})
    scores = ran.scores[~np.isnan(ran.scores)]
    assert (scores > 3).mean() <= 0.002
    assert len(ran.firing) <= 2 * len(table) * 2e-4


def test_keys_that_fail_together_are_all_found_and_share_one_alert():
    seconds, keys, table = clean_streams.keyed(SHAPES["gaussian"], 200, 400, 1, 60, np.random.default_rng(11))
    table[(seconds > seconds[-1] - 600) & (keys < 120)] += 1000
    *alone, storm = watched(messages(table, seconds, keys), key="key").firing
    assert (len(alone), storm.type, storm.key_count) == (3, "storm", 120)


def test_a_slight_move_after_a_long_history_of_repeats_is_no_anomaly():
    table = np.full((50_001, 1), 1000.5)
    table[-1] += 0.5
    ran = watched(messages(table, clean_streams.times(len(table), 60)), outputs={"only_anomalies": True})
    assert not ran.firing
