"""Spikes that a whole fleet has all the time."""

import numpy as np
import pytest

from tests.support.clean_streams import messages
from tests.support.series import clock, watched

HOSTS, ROUNDS = 40, 600


def fleet(table):
    seconds, keys = clock(ROUNDS, 60).repeat(HOSTS), np.tile(np.arange(HOSTS), ROUNDS)
    ran = watched(messages(table.reshape(-1, 1), seconds, keys), key="key", alerts={"storm": "off"})
    return [(alert.offset // HOSTS, alert.key) for alert in ran.firing]


@pytest.mark.parametrize("seed", range(5))
def test_they_stop_alerting_but_a_lasting_rise_or_an_outage_does_not(seed):
    random = np.random.default_rng(seed)
    table = random.normal(500, 30, (ROUNDS, HOSTS))
    table[:, 2:] += (random.random((ROUNDS, HOSTS - 2)) < 1 / 120) * random.uniform(
        2e4, 6e4, (ROUNDS, HOSTS - 2)
    )
    table[500:510, 0], table[550, 1] = 4e4, 0
    late = [it for it in fleet(table) if it[0] > 250]
    assert [(500 <= at <= 503, key) for at, key in late] == [(True, "k0"), (False, "k1")]


def test_one_spike_of_all_hosts_at_once_teaches_nothing():
    table = np.random.default_rng(0).normal(500, 30, (ROUNDS, HOSTS))
    table[60] = table[200, 7] = 4e4
    assert (200, "k7") in fleet(table)


def test_a_series_that_turns_out_a_counter_is_not_compared_with_its_own_totals():
    totals = 4e9 + np.r_[np.zeros(200), np.arange(200) // 2 * 100.0]
    rows = messages(totals.reshape(-1, 1), clock(400, 15), np.zeros(400, int))
    assert [it.summary for it in watched(rows, key="key").firing if "from its start" in it.summary] == []


def idle_fleet(history, moved):
    """When one of many series, which have always been zero, alerts."""
    table = np.zeros((history + 20, 100))
    table[history : history + moved, 7] = 4096
    seconds, keys = clock(len(table), 15).repeat(100), np.tile(np.arange(100), len(table))
    return [
        it.offset // 100 - history
        for it in watched(messages(table.reshape(-1, 1), seconds, keys), key="key").firing
    ]


def test_a_move_from_a_constant_zero_must_last_until_the_series_is_old():
    assert idle_fleet(history=100, moved=1) == []
    assert idle_fleet(history=100, moved=10) in ([1], [2])
    assert idle_fleet(history=3000, moved=1) == [0]


def test_the_spikes_of_other_metrics_excuse_none_although_each_has_just_a_value():
    random = np.random.default_rng(0)
    table = random.normal(500, 30, (ROUNDS, HOSTS))
    table[:, 1:] += (random.random((ROUNDS, HOSTS - 1)) < 1 / 120) * 4e4
    table[500, 0] = 4e4
    names = ["traffic web-0"] + [f"writeback web-{at}" for at in range(1, HOSTS)]
    rows = [
        {"at": second, "key": name, "value": value}
        for second, values in zip(clock(ROUNDS, 60).tolist(), table.tolist(), strict=True)
        for name, value in zip(names, values, strict=True)
    ]
    firing = watched(rows, key="key", alerts={"storm": "off"}).firing
    assert [it.key for it in firing if it.offset > 250 * HOSTS] == ["traffic web-0"]
