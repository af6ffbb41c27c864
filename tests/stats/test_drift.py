"""A gradual change is no fault, unless it runs away."""

import numpy as np
from scipy import stats

from tests.support import clean_streams
from tests.support.clean_streams import START, Shape, messages
from tests.support.streams import noise, records, run

STRICT = {"false_alarms": 1e-8}


def test_a_wave_that_is_longer_than_the_window_and_shared_by_16_fields_is_quiet():
    seconds = clean_streams.times(20_000, 1)
    wave = Shape(stats.norm(), lambda seconds, random: 10 * np.sin(2 * np.pi * (seconds - START) / 5000))
    scores = run(messages(wave.draw(seconds, 16, np.random.default_rng(0))[1], seconds)).scores[128:]
    assert (scores > 3).mean() <= 0.002


def test_a_steady_field_that_starts_to_run_away_is_an_incident_however_smoothly_it_goes():
    table = noise(11_500)
    table[10_000:, 2] += np.arange(1500) / 80
    alert, *worse = run(records(table), alerts=STRICT).firing
    assert len(worse) <= 1
    assert (alert.offset // 1000, alert.reasons[0].field) == (10, "x2")
