import numpy as np
import pytest

from stream_ad.stats.calibration import ScoreCalibrator
from stream_ad.stats.fisher import FisherCalibrator
from stream_ad.stats.pooling import Scope

SCOPE, RESOLUTIONS, NO_DEVIATIONS = Scope({}, keyed=False, sequential=False), [1e-3] * 2, np.zeros(0)


def scores(count, seed, shared=0.5):
    """Of two detectors, skewed as distances are."""
    noise = np.random.default_rng(seed).normal(size=(count, 3))
    return np.exp(0.3 * (shared**0.5 * noise[:, :1] + (1 - shared) ** 0.5 * noise[:, 1:]))


def fitted(reference):
    calibrator = FisherCalibrator(RESOLUTIONS, SCOPE)
    calibrator.fit_events(reference, np.zeros((len(reference), 0)), np.zeros(len(reference), np.int64))
    return calibrator


def p_values(calibrator, rows):
    return np.exp([-calibrator.calibrate_event(it, NO_DEVIATIONS, 0, False).surprise[0] for it in rows])


@pytest.mark.parametrize("shared", [0, 0.95])
def test_the_budget_is_kept_and_used_however_alike_the_detectors_are(shared):
    found = [
        p_values(fitted(scores(200, seed, shared)), scores(500, 100 + seed, shared)) for seed in range(10)
    ]
    assert 0.004 < (np.array(found) <= 0.01).mean() < 0.015


def test_a_fault_that_both_detectors_see_gains_and_one_that_only_one_sees_loses_nothing():
    reference, faults = scores(200, 0, shared=0), np.array([[2.2, 2.2], [300.0, 1.0]])
    plain = ScoreCalibrator(RESOLUTIONS, SCOPE)
    plain.fit(reference, np.zeros(200, np.int64))
    alone = np.exp(-plain.calibrate(faults, np.zeros(2, np.int64), False).surprise)
    both, one = p_values(fitted(reference), faults)
    assert both < alone[0] / 2
    assert one <= alone[1]
