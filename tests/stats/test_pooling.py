"""The choice between a key's own history and the pooled one."""

import numpy as np
import pytest

from stream_ad.state.snapshot import State
from stream_ad.stats.calibration import KeyedCalibrator


def warmed(key, slots):
    calibrator, random = KeyedCalibrator({}, key), np.random.default_rng(0)
    State(calibrator.sections()).reserve(4)
    for _ in range(20):
        calibrator.calibrate(random.normal(0.1 + slots / 4, 0.01), slots, learning=True)
        calibrator.refresh()
    return calibrator


def test_a_known_key_has_its_own_history_and_a_new_or_missing_one_has_the_pool():
    calibrator = warmed({"key": "shop"}, np.tile([1, 2], 32))
    found = calibrator.calibrate(np.full(4, 0.6), np.array([1, 2, 3, 0]), learning=False)
    assert found.own.tolist() == [True, True, False, False]
    assert found.surprise[0] > 10 and (found.surprise[1:] < 4).all()


@pytest.mark.parametrize(("key", "lasting"), [(None, True), ({"key": "shop"}, False)])
def test_a_run_in_the_pool_counts_only_if_the_pipeline_has_no_key(key, lasting):
    slots = np.zeros(200, np.int64)
    found = warmed(key, slots).calibrate(np.full(200, 0.125), slots, learning=False)
    assert found.lasting.any() == lasting
