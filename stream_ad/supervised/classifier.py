"""A classifier for each class against the rest, fitted on resampled events and calibrated afterwards.

Resampling makes the class look common. So margins become probabilities by Platt's method, on folds that were
held out and not resampled.
"""

import math
from collections import Counter
from itertools import accumulate, pairwise
from typing import Any, Self

import msgspec
import numpy as np

from stream_ad.explanations import Reason
from stream_ad.fields.rules import FieldRules
from stream_ad.kernels import Flags, Floats, kernel
from stream_ad.redaction import REDACTED
from stream_ad.supervised.base import Attribution, SupervisedDetector
from stream_ad.supervised.conditions import EventColumns, reason_for
from stream_ad.supervised.estimators import ESTIMATORS
from stream_ad.supervised.examples import Examples, Feature
from stream_ad.supervised.registry import ClassifierSettings
from stream_ad.wording import in_words

_MAX_CATEGORIES = 64
_LARGEST = 1e150  # so that no difference or square overflows

_NEIGHBOURS = 5

_FOLDS = 3
_MAX_REASONS, _MIN_SHARE = 3, 0.1


class FeatureEncoder(msgspec.Struct):
    """A number gets a column, and another if it may be missing. A category gets one for each value."""

    feature: Feature
    centre: float = 0.0
    scale: float = 1.0
    spread: float = 1.0  # after the asinh
    marks_gaps: bool = False
    categories: list[str] = []

    @property
    def width(self) -> int:
        return 1 + self.marks_gaps if self.feature.is_number else len(self.categories)

    def encode(self, columns: EventColumns) -> Floats:
        if not self.feature.is_number:
            places = {name: at for at, name in enumerate(self.categories)}
            found = np.array([places.get(text, -1) for text in columns.texts(self.feature.path)], np.int64)
            return np.array(found[:, None] == np.arange(self.width), np.float64)
        numbers = columns.numbers(self.feature.path)
        scaled = _asinh_scaled(numbers, self.centre, self.scale) / self.spread
        return np.column_stack([scaled, np.isnan(numbers)][: self.width])


def fit_encoders(examples: Examples) -> list[FeatureEncoder]:
    encoders = []
    for feature in examples.features:
        if not feature.is_number:
            counts = Counter(texts := examples.columns.texts(feature.path))
            # A category that marks a rare class is itself rare, so each class names its commonest.
            for target in range(len(examples.classes)):
                for name, count in Counter(texts[examples.labels == target]).most_common(8):
                    counts[name] += len(texts) * (count > 1)
            encoders.append(
                FeatureEncoder(feature, categories=[name for name, _ in counts.most_common(_MAX_CATEGORIES)])
            )
            continue
        numbers = examples.columns.numbers(feature.path)
        given = numbers[~np.isnan(numbers)].clip(-_LARGEST, _LARGEST)
        centre = float(np.median(given)) if len(given) else 0.0
        distances = np.abs(given[given != centre] - centre)
        scale = float(np.median(distances)) if len(distances) else 1.0
        # The floor keeps a field that is nearly always the same from drowning the rest when it is not.
        spread = max(float(_asinh_scaled(numbers, centre, scale).std()), 0.25)
        encoders.append(FeatureEncoder(feature, centre, scale, spread, len(given) < len(numbers)))
    return encoders


def encode(encoders: list[FeatureEncoder], columns: EventColumns) -> Floats:
    """Rounded to single precision, in which trees are grown."""
    return np.hstack([encoder.encode(columns) for encoder in encoders]).astype(np.float32).astype(np.float64)


def continuous_columns(encoders: list[FeatureEncoder]) -> Flags:
    return np.array(
        [encoder.feature.is_number and not at for encoder in encoders for at in range(encoder.width)]
    )


@kernel
def _asinh_scaled(numbers: Floats, centre: float, scale: float) -> Floats:
    scaled = np.zeros(len(numbers))
    for at in range(len(numbers)):
        if not math.isnan(numbers[at]):
            scaled[at] = math.asinh(min(max((numbers[at] - centre) / scale, -1e12), 1e12))
    return scaled


def resampled(
    rows: Floats, target: Flags, strategy: str, continuous: Flags, max_rows: int, random: np.random.Generator
) -> tuple[Floats, Flags]:
    """Balances the two sides, with at most `max_rows` of each. SMOTE moves only the `continuous` columns."""
    sides = [np.flatnonzero(target), np.flatnonzero(~target)]
    rare, common = (random.permutation(side)[:max_rows] for side in sorted(sides, key=len))
    if strategy == "undersample":
        common = common[: len(rare)]
    extra = random.choice(rare, len(common) - len(rare) if strategy in ("oversample", "smote") else 0)
    chosen = np.concatenate([rare, common, extra])
    sample = rows[chosen]
    if strategy == "smote" and len(extra) and len(rare) > 1:
        from sklearn.neighbors import NearestNeighbors

        nearest = (
            NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(rare) - 1)).fit(rows[rare]).kneighbors()[1]
        )
        places = np.empty(len(rows), np.int64)
        places[rare] = np.arange(len(rare))
        partners = rare[nearest[places[extra], random.integers(nearest.shape[1], size=len(extra))]]
        sample[-len(extra) :] += random.random((len(extra), 1)) * continuous * (rows[partners] - rows[extra])
    return sample, target[chosen]


class _ClassModel(msgspec.Struct):
    name: str
    arrays: tuple[Any, ...]  # what its estimator's `fit` gave
    slope: float
    offset: float
    held_out: tuple[int, int, int]  # events that were found, missed and wrongly taken for the class


class _StoredClassifier(msgspec.Struct):
    method: str
    encoders: list[FeatureEncoder] = msgspec.field(name="codes")
    models: list[_ClassModel]


class Classifier(SupervisedDetector):
    name = "classifier"

    def __init__(self, stored: _StoredClassifier) -> None:
        estimator = ESTIMATORS[stored.method]
        self._stored, self._margins = stored, estimator.margins
        self._parameters = [estimator.load(*model.arrays) for model in stored.models]
        self.classes = [model.name for model in stored.models]

    @classmethod
    def fit(cls, examples: Examples, settings: ClassifierSettings) -> tuple[Self, Floats]:
        encoders, estimator, random = (
            fit_encoders(examples),
            ESTIMATORS[settings.method],
            np.random.default_rng(0),
        )
        rows, continuous = encode(encoders, examples.columns), continuous_columns(encoders)
        folds = np.empty(len(rows), np.int64)
        folds[np.lexsort([random.random(len(rows)), examples.labels])] = np.arange(len(rows)) % _FOLDS

        def fitted(rows: Floats, target: Flags) -> tuple[Any, ...]:
            return estimator.fit(
                *resampled(rows, target, settings.resampling, continuous, estimator.max_rows, random)
            )

        models, held_out = [], []
        for position, name in enumerate(examples.classes):
            target, margins = examples.labels == position, np.empty(len(rows))
            for held in (folds == fold for fold in range(_FOLDS)):
                parameters = estimator.load(*fitted(rows[~held], target[~held]))
                margins[held] = estimator.margins(parameters, rows[held])
            slope, offset = _platt(margins, target, examples.weights)
            held_out.append(_sigmoid(margins, slope, offset))
            taken = held_out[-1] >= settings.alert_from
            found, missed, wrong = (
                round(examples.weights[it].sum()) for it in (taken & target, ~taken & target, taken & ~target)
            )
            models.append(_ClassModel(name, fitted(rows, target), slope, offset, (found, missed, wrong)))
        return cls(_StoredClassifier(settings.method, encoders, models)), np.column_stack(held_out)

    @classmethod
    def load(cls, dumped: Any) -> Self:
        return cls(msgspec.convert(dumped, _StoredClassifier))

    def dump(self) -> Any:
        return self._stored

    def probabilities(self, columns: EventColumns) -> Floats:
        rows = encode(self._stored.encoders, columns)
        return np.column_stack(
            [
                _sigmoid(self._margins(parameters, rows), model.slope, model.offset)
                for model, parameters in zip(self._stored.models, self._parameters, strict=True)
            ]
        )

    def explain(self, document: Any, target: int, fields: FieldRules) -> Attribution:
        """Blames the fields that move the margin most: made typical, or alone in a typical event."""
        encoders = self._stored.encoders
        [row], typical = encode(encoders, EventColumns([document])), self._typical()
        ends = accumulate((encoder.width for encoder in encoders), initial=0)
        masks = np.zeros((len(encoders) + 1, len(row)), np.bool_)
        for at, (start, end) in enumerate(pairwise(ends), 1):
            masks[at, start:end] = True
        without, alone = (
            self._margins(self._parameters[target], np.where(masks, *pair))
            for pair in ((typical, row), (row, typical))
        )
        blame = np.maximum(without[0] - without[1:] + alone[1:] - alone[0], 0)
        shares = blame / max(blame.sum(), 1e-12)
        order = np.argsort(-shares, kind="stable")[:_MAX_REASONS].tolist()
        reasons = [
            reason_for(document, it.path, it.is_number, it.usual, float(shares[at]), fields.redaction)
            for at in order
            if (it := encoders[at].feature) and (at == order[0] or shares[at] >= _MIN_SHARE)
        ]
        return Attribution(" and ".join(map(_clause, reasons)), reasons)

    def _typical(self) -> Floats:
        parts = []
        for encoder in self._stored.encoders:
            document: Any = encoder.feature.typical
            for name in reversed(encoder.feature.path):
                document = {name: document}
            parts.append(encode([encoder], EventColumns([document]))[0])
        return np.concatenate(parts)

    def describe(self, fields: FieldRules) -> list[str]:
        lines = []
        for model in self._stored.models:
            found, missed, wrong = model.held_out
            lines.append(
                f"{model.name}: on held-out events the {self._stored.method} found {found:,} of "
                f"{found + missed:,}, and took {wrong:,} others for it"
            )
        return lines


def _clause(reason: Reason) -> str:
    if reason.value is None:
        return f"{reason.field} is missing"
    return f"{reason.field} is {REDACTED if reason.value == REDACTED else in_words(reason.value)}"


def _platt(margins: Floats, target: Flags, weights: Floats) -> tuple[float, float]:
    """Labels are softened by each side's size, so that a few separable events do not give certainty."""
    from sklearn.linear_model import LogisticRegression

    soft = np.where(target, 1 - 1 / (target.sum() + 2), 1 / ((~target).sum() + 2))
    fit = LogisticRegression(C=1e3, tol=1e-8, max_iter=500).fit(
        np.tile(margins, 2)[:, None],
        np.repeat([True, False], len(margins)),
        sample_weight=np.concatenate([soft * weights, (1 - soft) * weights]),
    )
    return float(fit.coef_[0, 0]), float(fit.intercept_[0])


@kernel
def _sigmoid(margins: Floats, slope: float, offset: float) -> Floats:
    probabilities = np.empty(len(margins))
    for event in range(len(margins)):
        probabilities[event] = 1 / (1 + math.exp(min(-slope * margins[event] - offset, 700.0)))
    return probabilities
