"""The alerts that an operator would want, under the default settings."""

import numpy as np
import pytest

from tests.support.clean_streams import messages
from tests.support.series import clock, watched
from tests.support.series_cases import CASES

QUIET = {"outputs": {"only_anomalies": True}}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", CASES)
def test_a_made_case_gets_its_alerts(name, seed):
    case = CASES[name](seed)
    ran = watched(case.rows(), **QUIET)
    assert case.problems([alert.offset for alert in ran.firing], len(ran.resolved)) == []


def test_peers_that_were_as_surprised_by_their_first_weekend_do_not_hide_a_dead_workday():
    cases = [CASES["dead_workday"](seed) for seed in range(4)]
    table, seconds = np.c_[*(case.values for case in cases)], cases[0].seconds
    keys = np.tile(np.arange(4), len(seconds))
    ran = watched(messages(table.reshape(-1, 1), seconds.repeat(4), keys), key="key", **QUIET)
    [(first, last)] = cases[0].faults
    told = [alert.keys or [alert.key] for alert in ran.firing if first <= alert.offset // 4 <= last]
    assert sorted(key for keys in told for key in keys) == ["k0", "k1", "k2", "k3"]


@pytest.mark.parametrize("seed", range(5))
def test_one_host_of_a_large_young_fleet_is_found_within_three_readings(seed):
    hosts, history = 2000, 100
    table = np.random.default_rng(seed).normal(30, 3, (history + 3, hosts))
    table[history:, 11] += 60
    seconds, keys = np.repeat(clock(history + 3, 15), hosts), np.tile(np.arange(hosts), history + 3)
    ran = watched(messages(table.reshape(-1, 1), seconds, keys), key="key", **QUIET)
    assert [(alert.key, alert.offset >= history * hosts) for alert in ran.firing] == [("k11", True)]
