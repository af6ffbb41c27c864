"""PNrule (Agarwal and Joshi): rules for a rare class, learned in two phases.

P-rules find the class, and favour support over precision. N-rules then learn what the false positives of all
P-rules together have in common, so each sees more of them than a refinement of one P-rule would. A matrix
holds the class's probability for each pair of first P-rule and first N-rule that an event meets.

Each rule is grown a test at a time by its Z-number, and pruned by description length.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np

from stream_ad.fields.rules import FieldRules
from stream_ad.inputs.paths import Path
from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.supervised.base import Attribution, SupervisedDetector
from stream_ad.supervised.conditions import (
    Among,
    Condition,
    EventColumns,
    Range,
    all_hold,
    in_plain_words,
    reason_for,
    roundest,
)
from stream_ad.supervised.examples import Examples, Feature
from stream_ad.supervised.registry import PnRuleSettings

_MAX_RULES = 64  # of each phase
_PRECISE = 0.9
_SIGNIFICANT = 1.645  # standard errors

_MIN_GAIN = 1.02  # a test that raises Z by less is fitting noise
_REDUNDANCY = 0.25  # many rules say the same, so stating one takes fewer bits than naming its tests

_Operator = Literal["<=", ">=", "==", "!="]
_COMPARISONS = {"<=": np.less_equal, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal}


@dataclass(frozen=True, eq=False)
class RankedField:
    path: Path
    operators: tuple[_Operator, _Operator]
    values: Any  # the distinct ones, rising
    ranks: Ints  # of each event's value; a missing number comes after all


class _Test(NamedTuple):
    """One bound at a time: a search of all ranges finds narrow ones that only memorise a rare class."""

    field: RankedField
    operator: _Operator
    rank: int

    def passing(self, rows: Ints) -> Ints:
        ranks = self.field.ranks[rows]
        passes: Flags = _COMPARISONS[self.operator](ranks, self.rank) & (ranks < len(self.field.values))
        return rows[passes]


class _GrownRule(NamedTuple):
    conditions: list[Condition]
    rows: Ints  # that it covers, of those that it was grown on


def z_numbers(hits: Floats, support: Floats, totals: Floats) -> Floats:
    """How many standard errors a rule's precision lies above the target's share of `totals` (hits, support).

    This is the signed root of the likelihood-ratio statistic. The usual normal approximation agrees with it
    for a common class, but overrates a rule that covers two or three events of a rare one.
    """
    gain = _entropy(*totals) - _entropy(hits, support) - _entropy(totals[0] - hits, totals[1] - support)
    z: Floats = np.sign(hits * totals[1] - totals[0] * support) * np.sqrt(2 * np.maximum(gain, 0))
    return z


def _entropy(hits: Floats, support: Floats) -> Floats:
    """What it takes to say which of these events are hits."""
    whole, one, other = (it * np.log(np.maximum(it, 1e-9)) for it in (support, hits, support - hits))
    return whole - one - other


def ranked_fields(examples: Examples) -> list[RankedField]:
    fields = []
    for path, is_number in examples.fields.items():
        given = (
            examples.columns.numbers(path).clip(-1e300, 1e300) if is_number else examples.columns.texts(path)
        )
        values, ranks = np.unique(given, return_inverse=True)
        operators: tuple[_Operator, _Operator] = ("<=", ">=") if is_number else ("==", "!=")
        fields.append(RankedField(path, operators, values[values == values], ranks))
    return fields


@dataclass(frozen=True)
class RuleGrower:
    fields: list[RankedField]
    weights: Floats
    wanted: Flags
    max_conditions: int
    min_support: float = 0.0
    too_broad: Callable[[Ints], bool] = lambda rows: False  # such a rule is refined even if its Z falls

    def grow(self, rows: Ints) -> _GrownRule | None:
        """None when no rule with its exceptions takes fewer bits than the labels do without it."""
        totals = self._totals(rows)
        if not 0 < totals[0] < totals[1]:
            return None
        tests: list[_Test] = []
        z, covered = 0.0, rows
        while True:
            forced, used = bool(tests) and self.too_broad(covered), {test.field for test in tests}
            fields = [it for it in self.fields if it in used or len(used) < self.max_conditions]
            choices = (
                choice for field in fields for choice in self._best_tests(field, covered, totals, forced)
            )
            z_number, test = max(choices, key=lambda choice: choice[0])
            if z_number <= (0 if forced else z * _MIN_GAIN):
                break
            z, covered, tests = z_number, test.passing(covered), [*tests, test]
        if forced or not tests:
            return None
        tests = self._pruned(tests, rows, totals)
        return (
            _GrownRule(_conditions(tests, rows), _passing(tests, rows))
            if self._mdl_gain(tests, rows) > 0
            else None
        )

    def _best_tests(
        self, field: RankedField, rows: Ints, totals: Floats, purer: bool
    ) -> list[tuple[float, _Test]]:
        """For each of the field's two operators, with its Z."""
        ranks, weights, size = field.ranks[rows], self.weights[rows], len(field.values)
        present = np.arange(size + 1)
        if len(rows) * 8 < size:
            present, ranks = np.unique(ranks, return_inverse=True)
        counts = np.array(
            [np.bincount(ranks, it, len(present)) for it in (weights * self.wanted[rows], weights)]
        )
        whole, kept = counts.sum(axis=1, keepdims=True), (present < size) & (counts[1] > 0)
        if not kept.any():
            return [(0.0, _Test(field, operator, 0)) for operator in field.operators]
        counts, present = counts[:, kept], present[kept]
        sides = counts, whole - counts
        if field.operators[0] == "<=":
            sides = counts.cumsum(axis=1), counts[:, ::-1].cumsum(axis=1)[:, ::-1]
        best = []
        for operator, (hits, support) in zip(field.operators, sides, strict=True):
            # Some test can always be found to fit one event, so one is no evidence.
            allowed = (hits > 1) & (support >= self.min_support) & (support < whole[1] - 0.5)
            if purer:
                allowed &= hits * whole[1] > whole[0] * support * (1 + 1e-9)
            z_values = np.where(allowed, z_numbers(hits, support, totals), 0)
            best.append((float(z_values.max()), _Test(field, operator, int(present[z_values.argmax()]))))
        return best

    def _pruned(self, tests: list[_Test], rows: Ints, totals: Floats) -> list[_Test]:
        """A test was chosen before the later ones. Beside them, it may do better elsewhere, or go."""
        for at in [*reversed(range(len(tests)))] * 2:
            if at >= len(tests):
                continue
            test, others = tests[at], tests[:at] + tests[at + 1 :]
            choices = self._best_tests(test.field, _passing(others, rows), totals, purer=False)
            z_number, moved = choices[test.field.operators.index(test.operator)]
            options = [others] * bool(others) + [[*others[:at], moved, *others[at:]]] * (z_number > 0)
            options = [option for option in options if not self.too_broad(_passing(option, rows))]
            tests = max([*options, tests], key=lambda option: self._mdl_gain(option, rows))
        return tests

    def _mdl_gain(self, tests: list[_Test], rows: Ints) -> float:
        """In nats, of the description of the labels, less that of the rule."""
        hits, support = self._totals(_passing(tests, rows))
        choices = (2 * len(self.fields) * min(len(test.field.values), len(rows)) for test in tests)
        gain = float(z_numbers(hits, support, self._totals(rows))) ** 2 / 2
        return gain - _REDUNDANCY * sum(map(math.log, choices))

    def _totals(self, rows: Ints) -> Floats:
        weights = self.weights[rows]
        return np.array([weights[self.wanted[rows]].sum(), weights.sum()])


def _passing(tests: list[_Test], rows: Ints) -> Ints:
    for test in tests:
        rows = test.passing(rows)
    return rows


def _conditions(tests: list[_Test], rows: Ints) -> list[Condition]:
    """One for each field."""
    conditions: list[Condition] = []
    covered = _passing(tests, rows)
    for field in dict.fromkeys(test.field for test in tests):
        own = [test for test in tests if test.field is field]
        if field.operators[0] == "==":
            equal = [test for test in own if test.operator == "=="]
            conditions.append(
                Among(field.path, tuple(field.values[it.rank] for it in equal or own), not equal)
            )
            continue
        inside, near = (
            field.ranks[covered],
            field.ranks[_passing([it for it in tests if it not in own], rows)],
        )
        below, above = near[near < inside.min()], near[(near > inside.max()) & (near < len(field.values))]
        low = _bound(*field.values[[inside.min(), below.max()]].tolist()) if len(below) else None
        high = _bound(*field.values[[inside.max(), above.min()]].tolist()) if len(above) else None
        conditions.append(Range(field.path, low, high))
    return conditions


def _bound(inside: float, outside: float) -> float:
    """A round number about half way between the last value that passes and the first that does not."""
    gap = outside - inside
    if abs(gap) == 1 and inside.is_integer():
        return inside
    bound = roundest(*sorted([inside + gap / 3, outside - gap / 3]))
    return inside if bound == outside else bound


class LearnedRule(msgspec.Struct):
    conditions: list[Condition]
    covered: int  # training events that no earlier rule of its phase had taken
    right: int


class ClassRules(msgspec.Struct):
    name: str
    p_rules: list[LearnedRule]
    n_rules: list[LearnedRule]
    matrix: list[list[float]]  # a row for each P-rule; the last column is for events that meet no N-rule

    def probabilities(self, columns: EventColumns) -> Floats:
        first, found = _first_match(self.p_rules, columns), np.zeros(len(columns))
        rows = np.flatnonzero(first < len(self.p_rules))
        if len(rows):
            covered = columns.of_events(rows.tolist())
            found[rows] = np.array(self.matrix)[first[rows], _first_match(self.n_rules, covered)]
        return found


class _StoredRules(msgspec.Struct):
    features: list[Feature]
    models: list[ClassRules]


class PnRule(SupervisedDetector):
    name = "pnrule"

    def __init__(self, features: list[Feature], models: list[ClassRules]) -> None:
        self._features, self.models = {it.path: it for it in features}, models
        self.classes = [model.name for model in models]

    @classmethod
    def fit(cls, examples: Examples, settings: PnRuleSettings) -> tuple[Self, Floats]:
        fields = ranked_fields(examples)
        models = [_learn(examples, fields, target, settings) for target in range(len(examples.classes))]
        fitted = cls(examples.features, models)
        return fitted, fitted.probabilities(examples.columns)

    @classmethod
    def load(cls, dumped: Any) -> Self:
        stored = msgspec.convert(dumped, _StoredRules)
        return cls(stored.features, stored.models)

    def dump(self) -> Any:
        return msgspec.to_builtins(_StoredRules(list(self._features.values()), self.models))

    def probabilities(self, columns: EventColumns) -> Floats:
        return np.column_stack([model.probabilities(columns) for model in self.models])

    def rules_of(self, columns: EventColumns, targets: Ints) -> list[str]:
        fired = {
            target: _first_match(self.models[target].p_rules, columns) for target in set(targets.tolist())
        }
        return [f"{self.classes[it]} P{fired[it][event] + 1}" for event, it in enumerate(targets.tolist())]

    def explain(self, document: Any, target: int, fields: FieldRules) -> Attribution:
        [fired] = _first_match(self.models[target].p_rules, EventColumns([document])).tolist()
        conditions = self.models[target].p_rules[fired].conditions
        features = [self._features[it.path] for it in conditions]
        reasons = [
            reason_for(document, it.path, it.is_number, it.usual, 1 / len(features), fields.redaction)
            for it in features
        ]
        return Attribution(f"rule P{fired + 1}, {in_plain_words(conditions, fields.redaction)}", reasons)

    def describe(self, fields: FieldRules) -> list[str]:
        lines = []
        for model in self.models:
            lines.append(f"{model.name}, when:" if model.p_rules else f"{model.name}: no rule sets it apart")
            for letter, rules, verb in (("P", model.p_rules, "are"), ("N", model.n_rules, "are not")):
                lines += ["  but less likely when:"] * (letter == "N" and bool(rules))
                lines += [
                    f"    {letter}{number}  {in_plain_words(rule.conditions, fields.redaction)}"
                    f"  ({rule.right:,} of {rule.covered:,} {verb})"
                    for number, rule in enumerate(rules, 1)
                ]
        return lines


def _first_match(rules: list[LearnedRule], columns: EventColumns) -> Ints:
    """The position of each event's first rule, or their number if it meets none."""
    first = np.full(len(columns), len(rules))
    for position in reversed(range(len(rules))):
        first[all_hold(rules[position].conditions, columns)] = position
    return first


def _learn(
    examples: Examples, fields: list[RankedField], position: int, settings: PnRuleSettings
) -> ClassRules:
    target, weights = examples.labels == position, examples.weights
    p_rules, pooled = _p_phase(fields, target, weights, settings)
    n_rules = _n_phase(fields, pooled, target, weights, settings)
    cells = _first_match(p_rules, examples.columns), _first_match(n_rules, examples.columns)
    support, hits = np.zeros((2, len(p_rules) + 1, len(n_rules) + 1))
    np.add.at(support, cells, weights)
    np.add.at(hits, cells, weights * target)
    return ClassRules(examples.classes[position], p_rules, n_rules, score_matrix(hits, support)[:-1].tolist())


def _p_phase(
    fields: list[RankedField], target: Flags, weights: Floats, settings: PnRuleSettings
) -> tuple[list[LearnedRule], Ints]:
    """Also returns the rows that the rules cover."""
    rules: list[LearnedRule] = []
    rest, size = np.arange(len(target)), weights[target].sum()
    grower = RuleGrower(fields, weights, target, settings.p_conditions, settings.min_support * size)
    while len(rules) < _MAX_RULES and (grown := grower.grow(rest)):
        rule = _with_counts(grown, target, weights)
        enough = weights[rest][target[rest]].sum() <= (1 - settings.coverage) * size
        if enough and rule.right < _PRECISE * rule.covered:
            break
        rules.append(rule)
        rest = np.setdiff1d(rest, grown.rows, assume_unique=True)
    return rules, np.setdiff1d(np.arange(len(target)), rest, assume_unique=True)


def _n_phase(
    fields: list[RankedField], rest: Ints, target: Flags, weights: Floats, settings: PnRuleSettings
) -> list[LearnedRule]:
    rules: list[LearnedRule] = []
    positives = weights * target
    spare = (1 - settings.recall_floor) * positives[rest].sum()

    def too_broad(rows: Ints) -> bool:
        return bool(positives[rows].sum() > spare)

    grower = RuleGrower(fields, weights, ~target, settings.n_conditions, too_broad=too_broad)
    while len(rules) < _MAX_RULES and (grown := grower.grow(rest)):
        rules.append(_with_counts(grown, ~target, weights))
        spare -= positives[grown.rows].sum()
        rest = np.setdiff1d(rest, grown.rows, assume_unique=True)
    return rules


def _with_counts(grown: _GrownRule, wanted: Flags, weights: Floats) -> LearnedRule:
    covered = weights[grown.rows]
    return LearnedRule(grown.conditions, round(covered.sum()), round(covered[wanted[grown.rows]].sum()))


def score_matrix(hits: Floats, support: Floats) -> Floats:
    """A cell that is too sparse to differ from its P-rule takes the P-rule's estimate."""
    parent = (hits.sum(axis=1, keepdims=True) + 1) / (support.sum(axis=1, keepdims=True) + 2)
    differs = np.abs(hits - parent * support) > _SIGNIFICANT * np.sqrt(support * parent * (1 - parent))
    matrix: Floats = np.where(differs, (hits + parent) / (support + 1), parent)
    return matrix
