"""Each method against an independent implementation, on the same window."""

import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis
from scipy.stats import spearmanr
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.svm import OneClassSVM

from stream_ad.detectors import registry
from stream_ad.detectors.iforest import average_path
from stream_ad.detectors.lof import SMALLEST_REACH
from stream_ad.detectors.neighbours import kth_smallest, scratch_for
from stream_ad.features.vectors import MISSING, Queries
from stream_ad.state.stores import Blocks


def detector_named(name, **settings):
    detector = registry.lookup(name)
    return detector(detector.Settings(**settings))


def scores_after(first, table, name, **settings):
    """Fits on the rows before `first`, and scores each later one with the window ending just before it."""
    detector, rows = detector_named(name, **settings), table.astype(np.float32)
    windows, models = Blocks(), Blocks()
    windows[0] = rows.T
    models[0] = detector.fit(windows[0][:, max(0, first - detector.settings.window) : first].copy(), seed=1)
    ends = np.arange(first, len(rows))
    return detector.score(Queries(rows[first:], np.zeros_like(ends), ends, windows.table), models.table)


def clusters(events, fields=7):
    random = np.random.default_rng(0)
    table = random.standard_t(5, (events, fields))
    table[::3] = table[::3] / 2 + 3
    return table


@pytest.mark.parametrize(("window", "k"), [(50, 1), (300, 10), (257, 40)])
def test_knn_agrees_with_scikit_learn_as_the_window_slides(window, k):
    table = clusters(500)
    expected = [
        NearestNeighbors(n_neighbors=k).fit(table[max(0, at - window) : at]).kneighbors([table[at]])[0][0, -1]
        for at in range(280, 500)
    ]
    assert scores_after(280, table, "knn", window=window, k=k) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("first", "window", "k"), [(100, 100, 5), (32, 200, 20)])
def test_lof_agrees_with_scikit_learn_as_the_window_slides(first, window, k):
    table = clusters(420) * 1000 * SMALLEST_REACH * 50  # so wide that the guard for repeats does not show
    expected = [
        -LocalOutlierFactor(n_neighbors=k, novelty=True)
        .fit(table[max(0, at - window) : at])
        .score_samples([table[at]])[0]
        for at in range(first, 420)
    ]
    assert scores_after(first, table, "lof", window=window, k=k) == pytest.approx(expected, rel=1e-4)


def test_ocsvm_is_scikit_learns_decision_function_negated_and_normalised():
    table = clusters(700)
    solved = OneClassSVM(nu=0.1, gamma=1 / 7).fit(table[:500])
    expected = -solved.decision_function(table[500:]) / (0.1 * 500)
    assert scores_after(500, table, "ocsvm") == pytest.approx(expected, abs=2e-5)


def test_iforest_ranks_like_scikit_learns():
    table = clusters(2500)
    expected = (
        -IsolationForest(n_estimators=500, random_state=0).fit(table[:2000]).score_samples(table[2000:])
    )
    scores = scores_after(2000, table, "iforest", trees=500)
    assert spearmanr(scores, expected).statistic > 0.97
    assert scores.mean() == pytest.approx(expected.mean(), abs=0.005)


def test_the_average_path_is_the_published_one():
    assert [average_path(events) for events in (1, 2, 256)] == pytest.approx([0, 1, 10.245], abs=1e-3)


def test_hst_gives_rivers_own_scores():
    table = clusters(400).astype(np.float32)
    learner = detector_named("hst").grow(table[:250].T, seed=1)
    expected = [learner.score_one(dict(enumerate(row))) for row in table[250:].tolist()]
    assert np.std(expected) > 0.01
    assert scores_after(250, table, "hst") == pytest.approx(expected, abs=1e-6)


def test_gaussian_without_trimming_is_the_mahalanobis_distance_over_the_fields_present():
    table = np.random.default_rng(0).multivariate_normal(
        [0, 1, 2], [[1, 0.8, 0], [0.8, 1, 0], [0, 0, 4]], 1020
    )
    mean, covariance = table[:1000].mean(axis=0), np.cov(table[:1000].T, bias=True)
    expected = [mahalanobis(row, mean, np.linalg.inv(covariance)) for row in table[1000:1010]]
    expected += [mahalanobis(row[1:], mean[1:], np.linalg.inv(covariance[1:, 1:])) for row in table[1010:]]
    table[1010:, 0] = MISSING
    assert scores_after(1000, table, "gaussian", trim=0, ridge=1e-6) == pytest.approx(expected, rel=2e-3)


def test_core_sees_a_group_of_anomalies_that_hides_itself_from_knn():
    table = np.random.default_rng(0).normal(size=(1200, 3))
    table[::20] = table[::20] / 10 + 8
    assert scores_after(1000, table, "knn")[::20].max() < 1
    assert scores_after(1000, table, "core")[::20].min() > 8


@pytest.mark.parametrize("count", [1, 9, 191, 192, 250, 2048])
@pytest.mark.parametrize("distinct", [3, 10**6])
def test_the_selection_kernel_agrees_with_sorting(count, distinct):
    random = np.random.default_rng(count)
    for k in (1, 2, 10, 32, 33):
        values = random.integers(0, distinct, count).astype(np.float32)
        values[::64] = random.integers(-5, 0, len(values[::64]))  # the best all in one lane
        assert kth_smallest(values, count, k, scratch_for(k)) == np.sort(values)[min(k, count) - 1]
