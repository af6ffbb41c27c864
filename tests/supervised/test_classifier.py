import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from stream_ad.state.packing import pack, unpack
from stream_ad.supervised.classifier import Classifier, resampled
from stream_ad.supervised.conditions import EventColumns
from stream_ad.supervised.estimators import ESTIMATORS
from stream_ad.supervised.registry import ClassifierSettings
from tests.support.streams import records


def overlapping(count, seed):
    """One in twenty is shifted by three spreads, so the true probabilities are known."""
    random = np.random.default_rng(seed)
    target, table = random.random(count) < 0.05, random.normal(size=(count, 3))
    table[:, 0] += 3 * target
    return table, target, 1 / (1 + 19 * np.exp(4.5 - 3 * table[:, 0]))


@pytest.mark.parametrize(
    ("method", "resampling"),
    [("forest", "oversample"), ("forest", "none"), ("network", "smote"), ("svm", "undersample")],
)
def test_stored_probabilities_are_true_to_the_real_rarity_and_ignore_the_batch(
    examples_of, method, resampling
):
    table, target, _ = overlapping(2000, 0)
    settings = ClassifierSettings(method=method, resampling=resampling)
    model = Classifier.load(
        unpack(pack(Classifier.fit(examples_of(records(table), target), settings)[0].dump()))
    )
    table, _, truth = overlapping(3000, 1)
    rows = records(table)
    found = model.probabilities(EventColumns(rows))[:, 0]
    assert found.mean() == pytest.approx(truth.mean(), abs=0.012)
    assert np.abs(found - truth).mean() < 0.03
    assert [model.probabilities(EventColumns([row]))[0, 0] for row in rows[:50]] == found[:50].tolist()


@pytest.mark.parametrize(
    ("method", "library"), [("forest", RandomForestClassifier), ("network", MLPClassifier), ("svm", SVC)]
)
def test_the_kernels_score_as_scikit_learn_does(monkeypatch, method, library):
    fitted, fit = [], library.fit
    monkeypatch.setattr(library, "fit", lambda self, *data: fitted.append(self) or fit(self, *data))
    table, target, _ = overlapping(400, 0)
    table = table.astype(np.float32).astype(np.float64)
    estimator = ESTIMATORS[method]
    margins = estimator.margins(estimator.load(*estimator.fit(table[:300], target[:300])), table[300:])
    if method == "svm":
        assert margins == pytest.approx(fitted[0].decision_function(table[300:]))
    else:
        shares = fitted[0].predict_proba(table[300:])[:, 1]
        assert 1 / (1 + np.exp(-margins)) == pytest.approx(
            (64 * shares + 0.5) / 65 if method == "forest" else shares
        )


@pytest.mark.parametrize(
    ("strategy", "sizes", "distinct"),
    [
        ("none", [90, 10], 10),
        ("undersample", [10, 10], 10),
        ("oversample", [90, 90], 10),
        ("smote", [90, 90], 90),
    ],
)
def test_resampling_evens_out_the_sides(strategy, sizes, distinct):
    random, target = np.random.default_rng(0), np.arange(100) < 10
    rows = np.column_stack([random.random(100) + 5 * target, np.arange(100) % 2])
    rows, target = resampled(rows, target, strategy, np.array([True, False]), 1000, random)
    assert np.bincount(target).tolist() == sizes
    assert len(np.unique(rows[target], axis=0)) == distinct
    assert ((rows[:, 0] >= 5) == target).all() and set(rows[:, 1]) == {0, 1}
