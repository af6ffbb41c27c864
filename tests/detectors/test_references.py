"""Each method against an independent implementation, on the same window."""

import numpy as np
import pytest
from river import anomaly
from scipy.optimize import minimize
from scipy.spatial.distance import mahalanobis
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.svm import OneClassSVM

from stream_ad.detectors import registry
from stream_ad.detectors.base import Queries
from stream_ad.detectors.hst import limits_of
from stream_ad.detectors.iforest import average_path
from stream_ad.detectors.lof import SMALLEST_REACH, _indices_below
from stream_ad.detectors.neighbours import (
    empty_tile,
    kth_smallest,
    scratch_for,
    squared_distances,
    tile_distances,
)
from stream_ad.state.stores import Blocks
from stream_ad.stats.scaling import MISSING


def detector_named(name, **settings):
    detector = registry.lookup(name)
    return detector(detector.Settings(**settings))


def scores_after(first, table, name, **settings):
    """Fits on the rows before `first`, and scores each later one with the window ending just before it."""
    detector, rows = detector_named(name, **settings), table.astype(np.float32)
    windows, models = Blocks(np.float32), Blocks(np.float32)
    windows[0] = rows.T
    models[0] = detector.fit(windows[0][:, max(0, first - detector.settings.window) : first].copy(), seed=1)
    ends = np.arange(first, len(rows))
    return detector.score(Queries(rows[first:], np.zeros_like(ends), ends, windows), models)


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


@pytest.mark.parametrize(("first", "window", "k"), [(100, 100, 5), (100, 200, 20), (32, 32, 40)])
def test_lof_agrees_with_scikit_learn_as_the_window_slides(first, window, k):
    table = clusters(420) * 1000 * SMALLEST_REACH * 50  # so wide that the guard for repeats does not show
    expected = [
        -LocalOutlierFactor(n_neighbors=min(k, window - 1), novelty=True)
        .fit(table[max(0, at - window) : at])
        .score_samples([table[at]])[0]
        for at in range(first, 420)
    ]
    assert scores_after(first, table, "lof", window=window, k=k) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("k", [1, 6, 25])
def test_lof_among_many_equal_distances_is_the_same_sliding_as_started_afresh(k):
    table = np.random.default_rng(0).poisson(1, (400, 2))
    afresh = [scores_after(at, table[: at + 1], "lof", window=64, k=k)[0] for at in range(64, 400)]
    assert scores_after(64, table, "lof", window=64, k=k).tolist() == afresh


def test_lof_finds_a_point_just_outside_a_dense_cluster_that_knn_misses():
    table = np.random.default_rng(0).normal(size=(1200, 2))
    table[::2] = table[::2] / 20 + 8
    table[-1] = [8.35, 8]
    knn, lof = (scores_after(1000, table, name) for name in ("knn", "lof"))
    assert lof.argmax() == 199
    assert (knn > knn[-1]).sum() > 20


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        ("linear", {"metric": "linear"}),
        ("polynomial", {"metric": "poly", "degree": 2, "gamma": 1 / 3, "coef0": 1}),
        ("rbf", {"metric": "rbf", "gamma": 1 / 3}),
    ],
)
def test_svdd_agrees_with_a_general_solver_of_its_dual(kernel, reference):
    table, most = clusters(90, 3), 1 / (0.17 * 50)
    similar = pairwise_kernels(table, **reference)
    gram, own = similar[:50, :50], similar.diagonal()
    weights = minimize(
        lambda weights: (weights @ gram @ weights - weights @ own[:50]) / own.mean(),
        np.full(50, 1 / 50),
        jac=lambda weights: (2 * gram @ weights - own[:50]) / own.mean(),
        bounds=[(0, most)] * 50,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        tol=1e-12,
    ).x
    from_centre = own - 2 * similar[:, :50] @ weights + weights @ gram @ weights
    radius = from_centre[:50][(weights > 1e-6) & (weights < most - 1e-6)].mean()
    scores = scores_after(50, table, "svdd", kernel=kernel, nu=0.17)
    assert scores == pytest.approx(from_centre[50:] - radius, abs=2e-3 * radius, rel=2e-3)


def test_svdd_under_rbf_is_twice_scikit_learns_one_class_svm():
    table = clusters(700)
    margins = -OneClassSVM(nu=0.1, gamma=1 / 7).fit(table[:500]).decision_function(table[500:]) / (0.1 * 500)
    scores = scores_after(500, table, "svdd")
    assert spearmanr(scores, margins).statistic > 0.9999
    assert scores == pytest.approx(2 * margins, abs=1e-4)


def test_cblof_is_the_distance_to_the_nearest_large_cluster_of_k_means():
    random = np.random.default_rng(0)
    table = random.normal(size=(1100, 3)) + 40 * np.eye(3)[random.choice(3, 1100, p=[0.6, 0.36, 0.04])]
    solved = KMeans(3, n_init=3, random_state=0).fit(table[:1000])
    large = np.bincount(solved.labels_) > 100
    expected = solved.transform(table[1000:])[:, large].min(axis=1)
    assert expected.max() > 40
    assert scores_after(1000, table, "cblof", clusters=3) == pytest.approx(expected, rel=1e-4)


def test_hbos_sums_the_surprises_of_numpys_histograms_and_keeps_rising_beyond_them():
    table, expected = clusters(400), 0
    table[300:] = table[300:].clip(table[:300].min(axis=0), table[:300].max(axis=0))
    for values in table.T:
        margin = np.ptp(values) / 2000
        counts, edges = np.histogram(values[:300], 20, (values.min() - margin, values.max() + margin))
        expected += np.log((counts.max() + 1) / (counts[np.digitize(values[300:], edges) - 1] + 1))
    assert scores_after(300, table, "hbos") == pytest.approx(expected, rel=1e-5)
    table[300:] = np.geomspace(20, 1e9, 100)[:, None]
    assert (np.diff(scores_after(300, table, "hbos")) > 0).all()


@pytest.mark.parametrize(("ours", "theirs"), [({}, 0.7), ({"components": 5}, 5)])
def test_pca_is_scikit_learns_reconstruction_error(ours, theirs):
    table = clusters(600)
    solved = PCA(theirs).fit(table[:500])
    expected = np.linalg.norm(table[500:] - solved.inverse_transform(solved.transform(table[500:])), axis=1)
    assert scores_after(500, table, "pca", trim=0, **ours) == pytest.approx(expected, rel=1e-4)


def test_pca_does_not_take_a_missing_field_for_a_broken_relation():
    table = np.random.default_rng(0).normal(size=(502, 1)) + np.random.default_rng(1).normal(
        0, 0.01, (502, 3)
    )
    table[500:] = [[MISSING, 3, 3], [0, 3, 3]]
    missing, broken = scores_after(500, table, "pca")
    assert missing < 0.05 < 2 < broken


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("LODA", {"n_random_cuts": 5, "seed": 3}),
        ("LocalOutlierFactor", {"n_neighbors": 3}),
        ("OneClassSVM", {}),
    ],
)
def test_the_river_adapter_gives_rivers_own_scores(model, parameters):
    table, learner = clusters(120).astype(np.float32), getattr(anomaly, model)(**parameters)
    events = [dict(enumerate(row)) for row in table.tolist()]
    for event in events[:100]:
        learner.learn_one(event)
    scores = scores_after(100, table, "river", model=model, parameters=parameters)
    assert scores == pytest.approx([learner.score_one(event) for event in events[100:]])


def test_a_river_model_of_one_value_scores_the_oddest_field():
    table = clusters(120)
    expected = (abs(table[100:] - table[:100].mean(axis=0)) / table[:100].std(axis=0, ddof=1)).max(axis=1)
    assert scores_after(100, table, "river", model="StandardAbsoluteDeviation") == pytest.approx(
        expected, rel=1e-5
    )


def test_ocsvm_is_scikit_learns_decision_function_negated_and_normalised():
    table = clusters(700)
    solved = OneClassSVM(nu=0.1, gamma=1 / 7, tol=1e-6).fit(table[:500])
    expected = -solved.decision_function(table[500:]) / (0.1 * 500)
    assert scores_after(500, table, "ocsvm") == pytest.approx(expected, abs=5e-5)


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
    limits = dict(enumerate(limits_of(table[:250].T).T.tolist()))
    learner = anomaly.HalfSpaceTrees(limits=limits, seed=1)
    for row in table[:250].tolist():
        learner.learn_one(dict(enumerate(row)))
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


@pytest.mark.parametrize("count", [1, 9, 16, 47, 250, 2048, 2100])
@pytest.mark.parametrize("distinct", [3, 10**6])
def test_the_selection_kernel_agrees_with_sorting(count, distinct):
    random = np.random.default_rng(count)
    for k in (1, 2, 10, 32, 33):
        values = random.integers(0, distinct, count).astype(np.float32)
        values[::64] = random.integers(
            -5, 0, len(values[::64])
        )  # the best all in one position of the SIMD vectors
        found = kth_smallest(values, count, k, scratch_for(k), np.empty(count, np.uint32))
        assert found == np.sort(values)[min(k, count) - 1]


@pytest.mark.parametrize("count", [1, 63, 64, 65, 128, 200])
def test_lof_lists_the_values_below_a_limit_and_writes_nothing_past_their_count(count):
    for above in range(count + 1):
        for values in (np.arange(count) < above, np.arange(count) >= above):
            indices = np.full(count + 8, 999, np.uint32)
            found = _indices_below(values.astype(np.float32), count, np.float32(1), indices)
            assert indices[:found].tolist() == np.flatnonzero(~values).tolist()
            assert indices[count:].tolist() == [999] * 8


@pytest.mark.parametrize("fields", [1, 16, 35])
@pytest.mark.parametrize("count", [1, 15, 16, 31, 32, 50, 100])
def test_distances_are_the_same_bits_alone_and_in_a_tile(count, fields):
    table = clusters(110, fields).astype(np.float32)
    block, rows, tile = table.T.copy(), table[-4:], empty_tile(count)
    tile_distances(block, 3, 3 + count, rows, tile)
    for row, together in zip(rows, tile[:, :count], strict=True):
        alone = np.empty(count, np.float32)
        squared_distances(block, 3, 3 + count, row, alone)
        assert alone.tolist() == together.tolist()
        assert alone == pytest.approx(np.square(table[3 : 3 + count] - row).sum(axis=1), rel=1e-5)
