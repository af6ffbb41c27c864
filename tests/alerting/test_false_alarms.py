"""P-values and the budget, on clean streams and with planted faults."""

import numpy as np
import pytest
from scipy import signal, stats

from tests.support.streams import Run, noise, pipeline, records, run

EVENTS = 100_000
STREAMS = {
    "gaussian": stats.norm(),
    "log-normal": stats.lognorm(1),
    "heavy-tailed": stats.t(3),
    "counts": stats.poisson(2),
    "autocorrelated": stats.norm(),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_clean_stream_keeps_its_budget_and_each_gross_fault_opens_one_incident(name):
    distribution, random = STREAMS[name], np.random.default_rng(1)
    table = distribution.rvs((EVENTS + 2000, 3), random_state=random).astype(float)
    if name == "autocorrelated":
        table = signal.lfilter([0.19**0.5], [1, -0.9], table, axis=0)
    table[EVENTS, 0] = 30 * distribution.isf(1e-9)
    table[EVENTS + 1000 : EVENTS + 1200, 2] = distribution.isf(random.uniform(0, 1e-3, 200))
    # A thousand events a second, so the default budget is a p-value of 1e-8.
    result = run(records(table, at=1_770_000_000_000 + np.arange(len(table))), time="at")
    clean = result.scores[128:EVENTS]
    assert 0.002 < (clean > 2).mean() <= 0.02
    assert 0.0001 < (clean > 3).mean() <= 0.002
    spike, stretch = result.firing
    assert (spike.offset, spike.reasons[0].field) == (EVENTS, "x0")
    assert (stretch.offset // 200, stretch.reasons[0].field) == ((EVENTS + 1000) // 200, "x2")


def test_one_fault_does_not_hide_the_next():
    table = noise(20_000)
    faults = list(range(5000, 20_000, 1250))
    table[faults, 1] = [1e6] * 11 + [50]
    assert [alert.offset for alert in run(records(table), alerts={"false_alarms": 1e-7}).firing] == faults


def test_the_score_keeps_rising_beyond_anything_seen():
    scores = [run([*records(noise(1000, 1)), {"x0": 10.0**power}]).scores[-1] for power in range(1, 12)]
    assert (np.diff(scores) > 0).all()


def test_a_newcomers_short_burst_of_events_with_a_spike_alerts():
    table = noise(400, 16)
    table[300, 5] = 1000
    result = run(records(table, at=1_770_000_000_000 + np.arange(400) // 50), time="at")
    assert [alert.offset for alert in result.firing] == [300]


@pytest.mark.parametrize(("partitions", "threshold"), [(1, 1 / 360), (4, 1 / 1440)])
def test_a_rate_is_spent_by_event_time_and_split_over_partitions(partitions, threshold):
    chosen = pipeline(time="at", alerts={"false_alarms": "1/hour"})
    rows = records(noise(20_000), at=1_770_000_000 + np.arange(20_000) * 10)
    messages = Run(chosen, chosen.start(partitions)).feed(rows).messages[4096:]
    assert 0.7 * threshold < max(one["p_value"] for one in messages if one["anomaly"]) < 1.05 * threshold
    assert min(one["p_value"] for one in messages if not one["anomaly"]) > 0.95 * threshold


def test_top_percent_flags_that_share():
    assert run(records(noise(40_000)), alerts={"top_percent": 2}).count("anomalies") == pytest.approx(
        800, rel=0.15
    )


def test_the_budget_covers_all_keys_together():
    random = np.random.default_rng(0)
    keys = random.integers(0, 400, 80_000)
    table = noise(80_000, 2) * random.lognormal(0, 1, 400)[keys, None] + random.normal(0, 10, 400)[keys, None]
    result = run(records(table, shop=keys), key="shop")
    assert result.messages[-1]["baseline"] == "key"
    assert len(result.firing) <= 2 * 80_000 * 1e-4


def test_a_fault_that_comes_and_goes_is_not_an_incident_each_time():
    table = noise(6000)
    table[5000:5750:50, 0] = 100
    result = run(records(table), alerts={"false_alarms": 1e-6})
    assert [alert.events for alert in result.resolved] == [1, 14]


@pytest.mark.parametrize("share", [0.15, 0.25, 0.5])
def test_a_second_mode_that_a_robust_fit_keeps_or_drops_by_chance_raises_no_alert(share):
    table = noise(20_000, 2) + 100 * (np.random.default_rng(1).random((20_000, 1)) < share)
    assert run(records(table), alerts={"false_alarms": 1e-6}).firing == []
