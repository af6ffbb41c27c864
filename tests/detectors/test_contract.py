"""What holds for every registered detector, and for the default ensemble."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.detectors import registry
from tests.support.streams import Run, noise, pipeline, records, run, trained

VARIANTS = {
    "river": {"window": 128, "parameters": {"n_random_cuts": 5}},  # River's defaults would take minutes
    "svdd linear": {"kernel": "linear"},
    "svdd polynomial": {"kernel": "polynomial", "degree": 4},
}

pytestmark = pytest.mark.parametrize("name", sorted({*list(registry.SETTINGS), *VARIANTS, "default"}))
seeded = settings(max_examples=3, deadline=None, derandomize=True, database=None)

EVENTS = 900
seeds, cuts = st.integers(0, 2**32), st.lists(st.integers(0, EVENTS), min_size=1, max_size=12)


def chosen_as(name, **settings):
    return [] if name == "default" else [{name.split()[0]: VARIANTS.get(name, {}) | settings}]


def short_window(name):
    """So that a short stream makes the window slide."""
    return chosen_as(name, window=64)


def untidy(seed):
    """Keys, categories, gaps, repeats, a late field, and values at the edge of what a float holds."""
    random = np.random.default_rng(seed)
    table = random.standard_t(2, (EVENTS, 3)) * [1, 1e9, 1e-9]
    table[random.random(EVENTS) < 0.2] = 1
    table[random.random(table.shape) < 0.05] = np.nan
    table[random.integers(0, EVENTS, 4), random.integers(0, 3, 4)] = [1e308, -1e308, np.inf, 5e-324]
    rows = records(
        table, key=random.choice(["a", "b", "c", ""], EVENTS), colour=random.choice(list("rgb"), EVENTS)
    )
    for row in rows[500:]:
        row["late"] = {"value": random.normal()}
    return rows


@seeded
@given(seed=seeds, cuts=cuts, key=st.sampled_from([(), "key"]))
def test_any_split_into_batches_gives_the_same_output(name, seed, cuts, key):
    rows, chosen = untidy(seed), pipeline(detectors=short_window(name), key=key, alerts={"top_percent": 2})
    singly = range(cuts[0], min(cuts[0] + 40, EVENTS))
    assert Run(chosen).feed(rows, [*cuts, *singly]).published == Run(chosen).feed(rows).published


@seeded
@given(seed=seeds, cuts=cuts, key=st.sampled_from([(), "key"]))
def test_a_snapshot_and_restore_at_any_point_changes_nothing(name, seed, cuts, key):
    rows, chosen = untidy(seed), pipeline(detectors=short_window(name), key=key, alerts={"top_percent": 2})
    restarted = Run(chosen)
    for cut in [*sorted(cuts), EVENTS]:
        restarted.feed(rows[restarted.offset : cut]).restart()
        assert restarted.restore_notices == []
    assert restarted.published == Run(chosen).feed(rows).published


@seeded
@given(seed=seeds, key=st.sampled_from([(), "key"]))
def test_scores_are_finite_once_warm(name, seed, key):
    messages = run(untidy(seed), detectors=short_window(name), key=key).messages
    assert {message["status"] for message in messages[:128]} == {"warming_up"}
    for message in messages[192:]:
        assert 0 < message["p_value"] <= 1
        assert message["score"] == pytest.approx(-np.log10(message["p_value"]), abs=1e-9)
        assert None not in message["detectors"].values()  # which is how NaN and infinity are written


def test_a_trained_model_works_with_the_settings_that_are_saved_with_it(name):
    rows, chosen = records(noise(200)), short_window(name)
    saved = pipeline(detectors=chosen).settings.model_dump(mode="json")["detectors"]
    assert run(rows, model=trained(rows, detectors=chosen), detectors=saved).count("scored") == len(rows)


def test_memory_stops_growing(name):
    running, sizes = Run(pipeline(detectors=short_window(name))), []
    for seed in range(4):
        sizes.append(running.feed(records(noise(2048, 2, seed))).partition.state_bytes)
    assert sizes[3] <= sizes[1] * 1.01


def test_far_events_score_higher_than_near_ones(name):
    table = noise(1500)
    table[1000::50] += 6
    detectors = run(records(table), detectors=chosen_as(name)).messages[1000:]
    for scores in np.array([list(message["detectors"].values()) for message in detectors]).T:
        assert np.median(scores[::50]) > np.quantile(scores, 0.95)


def test_a_gross_fault_in_one_of_16_fields_opens_an_incident_that_names_it(name):
    table = noise(6100, 16)
    table[6000, 11] = 180
    budget = {"false_alarms": 1e-7}
    result = run(records(table), detectors=chosen_as(name), alerts=budget)
    assert [(alert.offset, alert.reasons[0].field) for alert in result.firing] == [(6000, "x11")]
    assert [alert.id for alert in result.resolved] == ["test/0/6000"]
