import numpy as np
import pytest
from scipy.stats import chi2_contingency
from sklearn.metrics import f1_score

from stream_ad.supervised.conditions import Among, EventColumns, Range, roundest
from stream_ad.supervised.pnrule import PnRule, score_matrix, z_numbers
from stream_ad.supervised.registry import PnRuleSettings
from tests.support.streams import records


def planted(count, seed):
    """Two signatures of the class, and two kinds of harmless event that show them too."""
    random = np.random.default_rng(seed)
    x = random.random((count, 7)).T
    port, agent = random.choice(list("abcdefgh"), count), random.choice(list("stuv"), count)
    present = ((x[0] > 0.40) & (x[0] < 0.43)) | ((x[1] > 0.8) & (port == "c"))
    absent = ((x[2] > 0.7) & (x[3] < 0.3)) | ((agent == "t") & (x[4] > 0.7))
    return records(x.T.round(4), port=port, agent=agent), present & ~absent


def assert_found(rules, *wanted):
    """A bound may be a little off, and a further rule may trim the sliver that this lets in."""
    found = [
        {
            it.path[0]: (it.values, it.negated) if isinstance(it, Among) else (it.low, it.high)
            for it in rule.conditions
        }
        for rule in rules[: len(wanted)]
    ]
    for rule in wanted:
        near = {
            name: it if name in ("port", "agent") else pytest.approx(it, abs=0.015)
            for name, it in rule.items()
        }
        assert near in found
    assert sum(rule.covered for rule in rules[len(wanted) :]) < 0.05 * rules[0].covered


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_it_finds_the_planted_p_rules_and_n_rules(examples_of, seed):
    model, _ = PnRule.fit(examples_of(*planted(30_000, seed)), PnRuleSettings())
    [rules] = model.models
    assert_found(rules.p_rules, {"x0": (0.40, 0.43)}, {"x1": (0.8, None), "port": (("c",), False)})
    assert_found(
        rules.n_rules, {"x2": (0.7, None), "x3": (None, 0.3)}, {"agent": (("t",), False), "x4": (0.7, None)}
    )
    rows, target = planted(10_000, 100)
    assert f1_score(target, model.probabilities(EventColumns(rows))[:, 0] >= 0.5) > 0.98


@pytest.mark.parametrize(("floor", "removes"), [(0.5, True), (0.99, False)])
def test_n_rules_keep_recall_above_the_floor(examples_of, floor, removes):
    x = np.random.default_rng(0).random((3, 20_000))
    target = (x[0] > 0.9) & ((x[1] < 0.8) | (x[2] < 0.3))  # x2 is not in the records
    settings = PnRuleSettings(recall_floor=floor, p_conditions=1)
    model, probabilities = PnRule.fit(examples_of(records(x[:2].T), target), settings)
    lost = sum(rule.covered - rule.right for rule in model.models[0].n_rules) / target.sum()
    assert lost <= 1 - floor
    assert (np.mean(probabilities[(x[0] > 0.9) & (x[1] > 0.8)] < 0.5) > 0.9) == removes


def test_random_labels_give_next_to_nothing_that_alerts(examples_of):
    random = np.random.default_rng(0)
    examples = examples_of(records(random.random((5000, 8))), random.random(5000) < 0.02)
    assert np.mean(PnRule.fit(examples, PnRuleSettings())[1] >= 0.5) < 0.002


def test_sampled_events_count_for_those_that_they_stand_for(examples_of):
    rows = records(np.zeros((400, 0)), kind=["a", "b", "a", "c"] * 100)
    target = np.arange(400) % 4 == 0
    _, probabilities = PnRule.fit(examples_of(rows, target, np.where(target, 1.0, 9.0)), PnRuleSettings())
    assert probabilities[0, 0] == pytest.approx(0.1, abs=0.01)


def test_gaps_and_extremes_fit_no_range_or_the_right_one(examples_of):
    values = [None, "n/a", 1e308, -1e308, *np.random.default_rng(0).normal(size=300).tolist()] * 8
    target = np.array([isinstance(value, float) and value > 1 for value in values])
    model, probabilities = PnRule.fit(
        examples_of([{"a": {"b": it}} for it in values], target), PnRuleSettings()
    )
    assert ((probabilities[:, 0] > 0.9) == target).all()
    assert model.probabilities(EventColumns([{}, {"a": 3}, {"a": {"b": [2]}}])).tolist() == [[0], [0], [0]]


def test_z_is_the_root_of_the_g_test_and_near_its_normal_approximation_for_a_common_class():
    g = chi2_contingency([[50, 50], [50, 850]], correction=False, lambda_="log-likelihood").statistic
    assert z_numbers(50.0, 100.0, np.array([100.0, 1000])) == pytest.approx(g**0.5)
    assert z_numbers(280.0, 1000.0, np.array([3e5, 1e6])) == pytest.approx(-20 / 210**0.5, rel=0.01)


def test_a_rare_class_gets_its_broad_rule_before_a_pure_one_that_covers_little(examples_of):
    numbers = np.arange(5000)
    target = numbers % 500 == 0
    broad, pure = target | (numbers % 50 == 1), target & (numbers < 1500)
    rows = records(np.column_stack([broad, pure]).astype(float))
    [rules] = PnRule.fit(examples_of(rows, target), PnRuleSettings())[0].models
    assert [(it.right, it.covered) for it in rules.p_rules] == [(10, 110)]


def test_the_matrix_matches_values_worked_by_hand():
    hits, support = np.array([[0.0, 1, 0, 88]]), np.array([[9.0, 1, 0, 88]])
    # An N-rule that matters, one that is too sparse to say, one that was never met, and no N-rule.
    assert score_matrix(hits, support)[0] == pytest.approx([0.09, 0.9, 0.9, 88.9 / 89])


def test_conditions_read_as_they_are_tested():
    assert roundest(1432.7, 1561.2) == 1500
    assert Range(("a",), 0.25, 1500.0).describe() == "is 0.25 to 1,500"
    assert Range(("a",), high=3.0).describe() == "is at most 3"
    assert Among(("a",), ("x", ""), negated=True).describe() == 'is not "x" and not missing'
    columns = EventColumns([{"a": 7.0}, {"a": "7"}, {}])
    assert Among(("a",), ("7",)).holds(columns).tolist() == [True, True, False]
