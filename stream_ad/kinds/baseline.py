"""What is normal for each of some slots: their windows, the detectors' models, and the calibration."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stream_ad.detectors.base import Detector, Queries
from stream_ad.errors import UserError
from stream_ad.kernels import Flags, Floats, Ints, Singles, kernel
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.state.stores import Blocks, Rows, Store
from stream_ad.stats.calibration import Calibrated, Calibrator, Signals
from stream_ad.stats.drift import Drift
from stream_ad.stats.pooling import Scope
from stream_ad.stats.regimes import Recalled, Regimes
from stream_ad.stats.sampling import generator, shuffle_front
from stream_ad.stats.scaling import HIGH_EDGE, IDENTITY, LOW_EDGE, NOTES, RARITY, Roles, is_missing
from stream_ad.stats.windows import Windows, judged_columns

_SHORTEST_INTERVAL = 64
_OUT_OF_RANGE = 2.1  # just beyond the deviations that calibration passes over
_PROBES = np.arange(32) * 0.618034 % 1  # spread over a window, in step with no pattern in it


class Models(Stateful):
    familiar = stored("familiar scores", Rows(np.float64, 0))  # scores up to these are common in the window

    def __init__(self, names: list[str], fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self.of = {name: Blocks(np.float32) for name in names}
        self.familiar.widen(len(names))

    def stores(self) -> dict[str, Store]:
        return super().stores() | self.of


@dataclass(frozen=True, slots=True)
class BaselineScores:
    """The events that a baseline could score."""

    events: Ints  # their positions among those it was given
    queries: Queries
    scores: Floats
    calibrated: Calibrated
    recalled: Recalled


class Baseline:
    """The windows, models and calibration of one scope."""

    def __init__(self, detectors: Mapping[str, Detector], scope: Scope, *, training: bool) -> None:
        self._detectors, self._training = detectors, training
        fingerprint, keyed = scope.fingerprint, scope.keyed
        choices = {"detectors": [(name, one.settings) for name, one in detectors.items()]}
        self.windows = Windows(fingerprint, keyed)
        self.drift, self.regimes = Drift(fingerprint, keyed), Regimes(fingerprint, keyed)
        self.models = Models(list(detectors), {**fingerprint, **choices}, keyed)
        self.calibrator = Calibrator([one.resolution for one in detectors.values()], scope, choices)
        self.ensemble, self.fields = self.calibrator.ensemble, self.calibrator.fields

    def sections(self, prefix: str) -> dict[str, Stateful]:
        return {
            f"{prefix}.windows": self.windows,
            f"{prefix}.fields": self.fields,
            f"{prefix}.drift": self.drift,
            f"{prefix}.regimes": self.regimes,
            f"{prefix}.models": self.models,
            f"{prefix}.ensemble": self.ensemble,
        }

    def widen(self, roles: Roles) -> None:
        if len(roles) > len(self.windows.roles):
            self.windows.widen(roles)
            self.fields.widen(judged_columns(roles))
        # An older snapshot has these empty beside its windows.
        self.drift.widen(self.fields.width)
        self.regimes.widen(self.fields.width)

    def score(self, raw: Floats, slots: Ints, times: Ints, wanted: Flags, learning: bool) -> BaselineScores:
        """Learns all the events, and scores the wanted ones whose slot has a model."""
        rows, ends = self.windows.add(raw, slots, learning)
        events = (wanted & (ends > 0)).nonzero()[0]
        queries = Queries(rows[events], slots[events], ends[events], self.windows.blocks)
        scores = self._scores_of(queries)
        roles = self.windows.roles[: self.fields.width]
        deviations = _deviations(queries.rows, queries.slots, roles, self.windows.notes.data)
        drifted = learning and self.drift.discount(deviations, queries.slots, self.windows)
        recalled = self.regimes.recall(deviations, queries, times[events], self.windows, learning)
        explained = drifted | recalled.explained
        signals = Signals(
            queries.slots,
            scores=np.where(explained[:, None], np.nan, scores),  # the detectors know only the window
            common=scores <= self.models.familiar.data[queries.slots],
            deviations=deviations,
        )
        calibrated = self.calibrator.calibrate_signals(signals, learning)
        if learning and calibrated.faults.any():
            self.windows.mark_faults(queries.slots[calibrated.faults], queries.ends[calibrated.faults])
        return BaselineScores(events, queries, scores, calibrated, recalled)

    def _scores_of(self, queries: Queries) -> Floats:
        scores = np.empty((len(queries.rows), len(self._detectors)))
        for at, (name, detector) in enumerate(self._detectors.items()):
            scores[:, at] = detector.score(queries, self.models.of[name])
        return scores

    def refresh(self) -> None:
        self.calibrator.refresh()

    def refit(self, slot: int, window: int, pooled_scales: Floats) -> None:
        size, passed = int(self.windows.sizes.data[slot]), int(self.windows.passed.data[slot])
        seed, first = passed + size, slot not in self.windows.blocks
        kept = np.arange(max(0, size - window), size)
        if self._training and size > window and not first:
            kept = _sample_of_all(int(self.windows.fitted_sizes.data[slot]), size, passed, window)
        interval = len(kept) // 2 if len(kept) < window else max(window // 2, _SHORTEST_INTERVAL)
        refit = self.windows.refit(slot, kept, interval, pooled_scales)
        self.fit_models(slot, refit.reference, seed)
        if not first and (refit.magnified or refit.new_columns):
            self.ensemble.relearn_level(slot)
            if any(self.fields.is_new(column) for column in refit.new_columns if column < self.fields.width):
                self.ensemble.shorten()  # its tails know nothing of the new field's

    def fit_models(self, slot: int, reference: Singles, seed: int) -> None:
        for name, detector in self._detectors.items():
            latest = np.ascontiguousarray(reference[:, -detector.settings.window :])
            model = np.asarray(detector.fit(latest, seed), np.float32)
            if model.ndim != 2:
                raise UserError(f"the detector {name} must return a two-dimensional array from `fit`")
            self.models.of[name][slot] = model
        # A robust fit can drop a whole mode that the last one kept. Its events must not turn into anomalies.
        rows = reference.T[(_PROBES * reference.shape[1]).astype(np.int64)]
        slots, ends = np.full(len(rows), slot), np.full(len(rows), self.windows.fitted_sizes.data[slot])
        probes = Queries(np.ascontiguousarray(rows), slots, ends, self.windows.blocks)
        scores = np.sort(self._scores_of(probes), axis=0)
        self.models.familiar.data[slot] = scores[-2] + (scores[-2] - scores[len(scores) // 2]) / 4


def _sample_of_all(old: int, size: int, passed: int, window: int) -> Ints:
    """Positions that stand for the whole history. The first `old` ones stand for all before the rest."""
    random = generator(passed + size)
    newer = min(size - old, max(window - old, math.ceil(window * (size - old) / (passed + size))))
    olds, news = np.arange(old), np.arange(old, size)
    shuffle_front(olds, window - newer, random)
    shuffle_front(news, newer, random)
    return np.sort(np.concatenate([olds[: window - newer], news[:newer]]))


@kernel
def _deviations(rows: Singles, slots: Ints, roles: Roles, notes: Singles) -> Singles:
    deviations = np.empty((len(rows), len(roles)), np.float32)
    for event in range(len(rows)):
        for column in range(len(roles)):
            value, role = rows[event, column], roles[column]
            if is_missing(value) or role == IDENTITY:
                value = np.nan
            elif role == RARITY:
                value = math.sinh(value / 2)  # a rarity is a logarithm already, and calibration takes one
            # The short side of a skewed field is never many spreads long, so leaving the range must count.
            elif value < notes[slots[event], NOTES * column + LOW_EDGE] * 1.001 - 1e-4:
                value = min(value, -_OUT_OF_RANGE)
            elif value > notes[slots[event], NOTES * column + HIGH_EDGE] * 1.001 + 1e-4:
                value = max(value, _OUT_OF_RANGE)
            deviations[event, column] = value
    return deviations
