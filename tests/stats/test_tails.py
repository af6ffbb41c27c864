"""P-values against a history, worked out by hand."""

import math

import numpy as np
import pytest

from stream_ad.stats.tails import learn, learn_ordinary, new_tails, refresh, sample_size, surprise_of


def tail_of(values, ordinary=0):
    tails = new_tails(1)
    for value in values:
        learn(tails[0], value, 0.0)
    for _ in range(ordinary):
        learn_ordinary(tails[0])
    refresh(tails)
    return tails


def p_value(tails, value):
    return math.exp(-surprise_of(tails[0], value))


def test_within_the_history_a_p_value_is_the_share_of_values_at_least_as_high():
    tails = tail_of([0.0] * 700 + [1.0] * 299)
    assert [p_value(tails, value) for value in (0.0, 0.5, 1.0)] == pytest.approx([0.999, 0.299, 0.299])


def test_beyond_the_history_the_tail_is_a_predictive_pareto():
    """Eight values in the bin at 2, whose middle is 2 + 1/64. The prior adds 16 excesses of 1/4."""
    tails, start = tail_of([2.0] * 8, ordinary=991), 47 / 32
    excess = 8 * (2 + 1 / 64 - start) + 16 / 4
    assert p_value(tails, 6.0) == pytest.approx(9 / 1000 * (1 + (6 - start) / excess) ** -24, rel=1e-4)


def test_p_values_change_only_at_a_refresh():
    tails = tail_of(np.linspace(0, 1, 500))
    before = p_value(tails, 0.9)
    for _ in range(500):
        learn(tails[0], 1.0, 0.0)
    assert (p_value(tails, 0.9), sample_size(tails[0])) == (before, 500)
    refresh(tails)
    assert p_value(tails, 0.9) > 0.5 > before


def test_a_fault_does_not_thicken_the_tail():
    tails = tail_of(np.linspace(0, 2, 1000))
    before = surprise_of(tails[0], 20.0)
    learn(tails[0], 20.0, before)
    refresh(tails)
    assert surprise_of(tails[0], 20.0) == pytest.approx(before, abs=0.01)
