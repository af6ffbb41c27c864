"""What holds for every registered detector, and for the default ensemble, besides the scorers' contract."""

import numpy as np
import pytest

from stream_ad.detectors import registry
from tests.support.streams import noise, pipeline, records, run, trained

VARIANTS = {
    "river": {"window": 128, "parameters": {"n_random_cuts": 5}},  # River's defaults would take minutes
    "svdd linear": {"kernel": "linear"},
    "svdd polynomial": {"kernel": "polynomial", "degree": 4},
}

pytestmark = pytest.mark.parametrize("name", sorted({*registry.SETTINGS, *VARIANTS, "default"}))


def chosen_as(name, **settings):
    return [] if name == "default" else [{name.split()[0]: VARIANTS.get(name, {}) | settings}]


def short_window(name):
    """So that a short stream makes the window slide."""
    return chosen_as(name, window=64)


def test_a_trained_model_works_with_the_settings_that_are_saved_with_it(name):
    rows, chosen = records(noise(200)), short_window(name)
    saved = pipeline(detectors=chosen).settings.model_dump(mode="json")["detectors"]
    assert run(rows, model=trained(rows, detectors=chosen), detectors=saved).count("scored") == len(rows)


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
