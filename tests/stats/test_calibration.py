"""P-values and the budget, on clean streams and with planted faults."""

import numpy as np
import pytest

from tests.support import clean_streams
from tests.support.clean_streams import RUN_LENGTH, SHAPES, messages
from tests.support.streams import Run, noise, pipeline, records, run, trained

EVENTS = 100_000
STRICT = {"false_alarms": 1e-8}


@pytest.mark.parametrize("name", [name for name, shape in SHAPES.items() if not shape.novel_for])
def test_a_clean_stream_keeps_its_budget_and_each_gross_fault_opens_one_incident(name):
    shape, random, seconds = SHAPES[name], np.random.default_rng(1), clean_streams.times(EVENTS + 500, 10)
    levels, table = shape.draw(seconds, 2, random)
    table[EVENTS, 0] = clean_streams.spike(shape, levels)
    table[-RUN_LENGTH:, 1] = clean_streams.high_run(table[:, 1], random)
    result = run(messages(table, seconds), time="at", alerts=STRICT)
    clean = result.scores[128:EVENTS]
    assert 0.002 < (clean > 2).mean() <= 0.02
    assert 0.0001 < (clean > 3).mean() <= 0.002
    spike, stretch = result.firing
    assert (spike.offset, spike.reasons[0].field) == (EVENTS, "x0")
    assert (stretch.offset >= len(table) - RUN_LENGTH, stretch.reasons[0].field) == (True, "x1")


def test_a_lasting_change_leaves_the_pipeline_as_sensitive_as_it_was():
    table = noise(16_000)
    table[8000:] += 5
    scores = run(records(table)).scores
    assert (scores[12_000:] > 2).mean() > (scores[4000:8000] > 2).mean() / 2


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
    scored = Run(chosen, chosen.start(partitions)).feed(rows).messages[4096:]
    assert 0.7 * threshold < max(one["p_value"] for one in scored if one["anomaly"]) < 1.05 * threshold
    assert min(one["p_value"] for one in scored if not one["anomaly"]) > 0.95 * threshold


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


def test_a_field_with_a_heavy_tail_does_not_deafen_the_others():
    table = noise(20_000, 2)
    table[:, 0], table[19_000, 1] = np.random.default_rng(0).standard_cauchy(20_000), 12
    assert (19_000, "x1") in [(it.offset, it.reasons[0].field) for it in run(records(table)).firing]


@pytest.mark.parametrize(("a_day", "still_alerts"), [(1, True), (12, False)])
def test_a_fault_is_normal_only_if_it_comes_several_times_a_day(a_day, still_alerts):
    table, faults = noise(30_000, 2), np.arange(500, 30_000, 4320 // a_day // 10 * 10)
    table[faults, 0] = 100 * np.arange(len(faults)) % 7 + 100
    table[29_995, 0] = 1e5
    result = run(records(table, at=1_770_000_000 + np.arange(30_000) * 20), time="at")
    assert (result.scores[faults[-6:]] > 4).tolist() == [still_alerts] * 6
    assert result.scores[29_995] > 6


def test_a_large_share_of_odd_events_is_an_alert_although_none_passes_the_budget():
    model, later = trained(records(noise(5000))), noise(2000, seed=1)
    later[1000::3, 0] = 3.6
    alone = [run(records(later[at : at + 1]), model=model).scores[0] for at in range(1000, 1150, 3)]
    [alert] = run(records(later), model=model, alerts={"false_alarms": 1e-5}).firing
    assert max(alone) < 4 and 1000 < alert.offset < 1200
    assert alert.summary.endswith("Many of the latest events are unusual")


@pytest.mark.parametrize("budget", [0.05, 0.01])
def test_a_trained_model_spends_its_budget(budget):
    model = trained(records(np.exp(noise(6000))))
    scores = run(records(np.exp(noise(10_000, seed=1))), model=model).scores
    assert (scores > -np.log10(budget)).mean() == pytest.approx(budget, rel=0.4)


def test_a_small_cluster_of_a_clean_reference_is_normal():
    table = noise(6000)
    table[::50] += 8
    scores = run(records([[8, 8, 8, 8], [8, 8, 0, 0]]), model=trained(records(table))).messages
    assert scores[0]["detectors"]["core"] * 4 < scores[1]["detectors"]["core"]


@pytest.mark.parametrize("share", [0.15, 0.25, 0.5])
def test_a_second_mode_that_a_robust_fit_keeps_or_drops_by_chance_raises_no_alert(share):
    table = noise(20_000, 2) + 100 * (np.random.default_rng(1).random((20_000, 1)) < share)
    assert run(records(table), alerts={"false_alarms": 1e-6}).firing == []
