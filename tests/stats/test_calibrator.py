import math

import numpy as np
import pytest
from scipy import stats

from stream_ad.stats import calibrator
from stream_ad.stats.calibrator import NOISE, Calibrator, TailPrior, fit, observe, sidak, surprise_of

# The sizes alone decide.
BARE = TailPrior(0.005, tail_index=0.0, prior_weight=1e-9, doubt=0.0, scale_doubt=0.0, heaviest=1.0)
CAUTIOUS = TailPrior(0.005, tail_index=0.05, prior_weight=1000.0, doubt=0.5, scale_doubt=1.25, heaviest=0.5)


def new_peers():
    shared = Calibrator(1, {})
    shared.reserve(1)
    return shared


def learned(sizes, prior=BARE, shared=None):
    noise, peers = np.zeros(1, NOISE)[0], (shared or new_peers()).peers[0, 0]
    for size in np.abs(sizes).tolist():
        if observe(noise, size):
            fit(noise, peers, 1e-9, 0.0, 1.0, prior)
    return noise


def p_value(noise, size):
    return math.exp(-surprise_of(noise, size, 1e-9))


def assumed(scale, degrees):
    noise = np.zeros(1, NOISE)
    calibrator.assume(noise, np.array([scale]), np.array([1 / degrees - 0.01]), np.array([1000]))
    return noise[0]


@pytest.mark.parametrize(
    ("degrees", "t", "p"),
    [
        (1, 1, 0.5),  # Cauchy's: 1 - 2 atan(t) / pi
        (1, 1e6, 2e-6 / math.pi),
        (2, 2, 1 - 2 / 6**0.5),  # 1 - t / sqrt(2 + t^2)
        (2, 1000, 1e-6),
        (4, 2, 1 - 20 / 8**1.5),  # 1 - t (t^2 + 6) / (t^2 + 4)^1.5
    ],
)
def test_a_p_value_is_the_chance_of_both_tails_of_the_t(degrees, t, p):
    assert p_value(assumed(3.0, degrees), 3.0 * t) == pytest.approx(p, rel=0.005)


def test_a_fit_by_hand():
    """Of 2,000 sizes, 100 lie above 4 and 10 above 16: a ratio of 4 between the 95th and 99.5th percentiles.

    For 2 degrees of freedom those are 4.30 and 14.09, a ratio of 3.3.
    For 1.6 they are 5.50 and 23.5, or 4.3.
    """
    noise = np.zeros(1, NOISE)[0]
    noise["unit"], noise["waiting"] = 1, 2000
    noise["pending"][[2, 5, 6, 11, 12]] = 1700, 200, 45, 45, 10  # bin b starts at 2^(b/3)
    fit(noise, new_peers().peers[0, 0], 1e-9, 0.0, 1.0, BARE)
    assert 1 / 2 < calibrator.tail_index_of(noise) < 1 / 1.6
    assert [p_value(noise, 4), p_value(noise, 16)] == pytest.approx([0.05, 0.005], rel=0.1)


@pytest.mark.parametrize("degrees", [2, 3, 5, 20])
@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_a_t_of_any_scale_is_recovered(degrees, scale):
    noise = learned(scale * np.random.default_rng(0).standard_t(degrees, 30_000))
    assert calibrator.tail_index_of(noise) == pytest.approx(1 / degrees, abs=0.06)
    assert 0.3 < p_value(noise, scale * stats.t.isf(0.5e-4, degrees)) / 1e-4 < 4


def test_rare_faults_of_any_size_do_not_hide_the_next():
    clean = np.random.default_rng(0).normal(size=20_000)
    faulty = np.where(np.arange(len(clean)) % 2000 == 1999, 1e9, clean)
    assert p_value(learned(faulty), 10) < 1e-12


def test_what_led_up_to_a_fault_can_be_forgotten():
    noise = learned(np.r_[np.random.default_rng(0).normal(size=8000), np.linspace(2, 6, 300)])
    calibrator.forget_excursion(noise)
    assert noise["waiting"] == 0 and p_value(noise, 6) < 1e-6


def test_a_short_or_correlated_history_has_a_heavier_tail():
    sizes = np.random.default_rng(0).normal(size=4000)
    long, short, correlated = (learned(it, CAUTIOUS) for it in (sizes, sizes[:24], sizes[:20].repeat(200)))
    assert p_value(long, 12) < p_value(short, 12) / 100
    assert p_value(long, 12) < p_value(correlated, 12) / 100


def test_a_young_key_takes_the_tail_of_its_peers():
    random, shared = np.random.default_rng(0), new_peers()
    for scale in random.lognormal(0, 3, 100):
        learned(scale * random.standard_t(3, 300), CAUTIOUS, shared)
        shared.refit(CAUTIOUS)
    sizes = random.normal(size=100)
    assert calibrator.tail_index_of(learned(sizes, CAUTIOUS, shared)) == pytest.approx(1 / 3, abs=0.07)
    assert calibrator.tail_index_of(learned(sizes, CAUTIOUS)) <= 0.1


@pytest.mark.parametrize(("p", "corrected"), [(0.1, 1 - 0.9**4), (1e-12, 4e-12)])
def test_a_test_with_a_quarter_of_the_weight_counts_as_one_of_four(p, corrected):
    assert sidak(-math.log(p), 0.25) == pytest.approx(-math.log(corrected))
