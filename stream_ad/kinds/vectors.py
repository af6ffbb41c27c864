"""Scores vectors against their key's history, or against the pooled one while the key is young.

A `Baseline` takes an event through scaling, the detectors, drift, daily regimes and calibration.
`VectorScorer` chooses between the two baselines, and schedules their refits.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_ad.detectors.base import Detector, Queries
from stream_ad.errors import UserError
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Floats, Ints, Singles
from stream_ad.kinds.base import Diagnostics
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.state.stores import Blocks, Rows, Store
from stream_ad.stats.calibration import Calibrated, Calibrator, Signals
from stream_ad.stats.drift import Drift
from stream_ad.stats.pooling import PooledAndOwn, Scope
from stream_ad.stats.regimes import RegimeFit, Regimes, TimedEvents
from stream_ad.stats.sampling import generator, sampled, shuffle_front
from stream_ad.stats.scaling import Roles, deviations_of
from stream_ad.stats.windows import Windows, field_columns

_SHORTEST_INTERVAL = 64
_PROBES = np.arange(32) * 0.618034 % 1  # spread over a window, in step with no pattern in it

_POOL_FIRST_FIT, _KEY_FIRST_FIT = 32, 64
_POOL_SMALLEST_WINDOW, _KEY_SMALLEST_WINDOW = 512, 96
_POOL_ONE_IN = 8
# Windows grow beyond the smallest only while all of them fit in this share of the memory budget.
_SHARE_FOR_LONG_WINDOWS = 1 / 8


class DetectorModels(Stateful):
    """What each detector's `fit` returned, and the scores that are common among the window's own events."""

    common_up_to = stored("familiar scores", Rows(np.float64, 0))  # a score for each detector

    def __init__(self, names: list[str], fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self.of = {name: Blocks(np.float32) for name in names}
        self.common_up_to.widen(len(names))

    def stores(self) -> dict[str, Store]:
        return super().stores() | self.of


@dataclass(frozen=True, slots=True)
class BaselineScores:
    """The events that a baseline could score."""

    events: Ints  # their positions among those it was given
    queries: Queries
    scores: Floats
    calibrated: Calibrated
    regimes: RegimeFit


class Baseline:
    """What is normal within one scope: its windows, the detectors' models, and the calibration."""

    def __init__(self, detectors: Mapping[str, Detector], scope: Scope, *, training: bool) -> None:
        self._detectors, self._training = detectors, training
        fingerprint, keyed = scope.fingerprint, scope.keyed
        choices = {"detectors": [(name, one.settings) for name, one in detectors.items()]}
        self.windows = Windows(fingerprint, keyed)
        self.drift, self.regimes = Drift(fingerprint, keyed), Regimes(fingerprint, keyed)
        self.models = DetectorModels(list(detectors), {**fingerprint, **choices}, keyed)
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
            self.fields.widen(field_columns(roles))
        # An older snapshot has these empty beside its windows.
        self.drift.widen(self.fields.width)
        self.regimes.widen(self.fields.width)

    def score(self, raw: Floats, slots: Ints, times: Ints, wanted: Flags, learning: bool) -> BaselineScores:
        """Learns all the events, and scores the wanted ones whose slot has a model."""
        rows, ends = self.windows.add(raw, slots, learning)
        events = (wanted & (ends > 0)).nonzero()[0]
        queries = Queries(rows[events], slots[events], ends[events], self.windows.blocks)
        scores = self._scores_of(queries)
        scaling = self.windows.scaling
        deviations = deviations_of(scaling, queries.rows, queries.slots, self.fields.width)
        drifted = learning and self.drift.discount(deviations, queries.slots, scaling)
        timed = TimedEvents(queries.rows, deviations, queries.slots, queries.ends, times[events])
        regimes = self.regimes.match(timed, self.windows, learning)
        explained = drifted | regimes.explained
        signals = Signals(
            queries.slots,
            scores=np.where(explained[:, None], np.nan, scores),  # the detectors know only the window
            common=scores <= self.models.common_up_to.data[queries.slots],
            deviations=deviations,
        )
        calibrated = self.calibrator.calibrate_signals(signals, learning)
        if learning and calibrated.faults.any():
            self.windows.mark_faults(queries.slots[calibrated.faults], queries.ends[calibrated.faults])
        return BaselineScores(events, queries, scores, calibrated, regimes)

    def _scores_of(self, queries: Queries) -> Floats:
        scores = np.empty((len(queries.rows), len(self._detectors)))
        for at, (name, detector) in enumerate(self._detectors.items()):
            scores[:, at] = detector.score(queries, self.models.of[name])
        return scores

    def refit(self, slot: int, window: int, pooled_scales: Floats) -> None:
        size, passed = int(self.windows.sizes.data[slot]), int(self.windows.passed.data[slot])
        seed, first = passed + size, slot not in self.windows.blocks
        kept = np.arange(max(0, size - window), size)
        if self._training and size > window and not first:
            kept = _reservoir_sample(int(self.windows.fitted_sizes.data[slot]), size, passed, window)
        interval = len(kept) // 2 if len(kept) < window else max(window // 2, _SHORTEST_INTERVAL)
        refit = self.windows.refit(slot, kept, interval, pooled_scales)
        self.fit_models(slot, refit.reference, seed)
        if not first and (refit.spread_fell or refit.new_columns):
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
        self.models.common_up_to.data[slot] = scores[-2] + (scores[-2] - scores[len(scores) // 2]) / 4


def _reservoir_sample(old: int, size: int, passed: int, window: int) -> Ints:
    """Positions that stand for the whole history. The first `old` ones stand for all before the rest."""
    random = generator(passed + size)
    newer = min(size - old, max(window - old, math.ceil(window * (size - old) / (passed + size))))
    olds, news = np.arange(old), np.arange(old, size)
    shuffle_front(olds, window - newer, random)
    shuffle_front(news, newer, random)
    return np.sort(np.concatenate([olds[: window - newer], news[:newer]]))


class VectorEvidence(NamedTuple):
    """How one event was scored."""

    baseline: Baseline
    scored: BaselineScores
    at: int


class VectorScores:
    """The fields of a `Scored`, and the evidence that a kind makes its explanations of."""

    def __init__(self, events: int, detectors: int) -> None:
        self.surprise, self.detectors = np.full(events, np.nan), np.full((events, detectors), np.nan)
        self.own = np.zeros(events, np.bool_)
        self._sources: list[tuple[Baseline, BaselineScores, Ints]] = []

    def take(self, baseline: Baseline, scored: BaselineScores, events: Ints, taken: Flags) -> None:
        self.surprise[events[taken]] = scored.calibrated.surprise[taken]
        self.detectors[events[taken]] = scored.scores[taken]
        self.own[events[taken]] = baseline.windows.keyed
        self._sources.insert(0, (baseline, scored, np.where(taken, events, -1)))

    def evidence(self, event: int) -> VectorEvidence:
        for baseline, scored, events in self._sources:
            for at in np.flatnonzero(events == event).tolist():
                return VectorEvidence(baseline, scored, at)
        raise LookupError(f"event {event} was not scored")


class VectorScorer:
    """The part of a scorer that the kinds with vectors share: records, and the embeddings of text."""

    def __init__(
        self,
        detectors: Mapping[str, Detector],
        *,
        vectors: Fingerprint,
        key: Fingerprint | None,
        memory: int,
        learning: bool,
        training: bool,
    ) -> None:
        """`vectors` and `key` are fingerprints of what the columns and the slots mean."""
        self._detectors, self._memory, self._learning = detectors, memory, learning
        self._window: int = max(_POOL_SMALLEST_WINDOW, *(one.settings.window for one in detectors.values()))
        self._baselines = PooledAndOwn(partial(Baseline, detectors, training=training), vectors, key)
        self.pooled, self.own = self._baselines.pooled, self._baselines.own

    @property
    def width(self) -> int:
        return len(self.pooled.windows.roles)

    def sections(self) -> dict[str, Stateful]:
        return self._baselines.sections()

    def widen(self, roles: Roles, diagnostics: Diagnostics) -> None:
        for baseline in self._baselines:
            diagnostics.touched_all_keys |= len(roles) > len(baseline.windows.roles)
            baseline.widen(roles)

    def lose_columns(self) -> None:
        """Some columns will be missing from now on, so the scores' history is a poor guide."""
        for baseline in self._baselines if self._learning else []:
            baseline.ensemble.shorten()

    def score(self, raw: Floats, slots: Ints, times: Ints | None = None) -> VectorScores:
        """With `times`, levels that recur at the same time each day are learned."""
        times = np.full(len(raw), NO_TIME) if times is None else times
        scores = VectorScores(len(raw), len(self._detectors))
        present = ~np.isnan(raw)
        events = np.flatnonzero(present.any(axis=1))
        if len(events) < len(raw) and self.pooled.calibrator.ready:  # nothing in them to score, or to learn
            empty = ~present.any(axis=1)
            scores.surprise[empty] = scores.detectors[empty] = 0
        for_pool = asked = np.ones(len(events), np.bool_)
        if self.own is not None:
            keyed = events[slots[events] > 0]
            scored = self.own.score(
                raw[keyed], slots[keyed], times[keyed], for_pool[: len(keyed)], self._learning
            )
            positions = keyed[scored.events]
            scores.take(self.own, scored, positions, ~np.isnan(scored.calibrated.surprise))
            # The pool also scores a field of which the key has seen too little, and a sample of all events,
            # so that its calibration is still good when a new key comes.
            unknown = (present[events] > self.own.windows.usable.data[slots[events]]).any(axis=1)
            for_pool = ~scores.own[events] | unknown
            seen = self.pooled.windows.passed.data[0] + self.pooled.windows.sizes.data[0]
            asked = for_pool | (sampled(seen + np.arange(len(events)), _POOL_ONE_IN) & self._learning)
        pool = np.zeros(len(events), np.int64)
        scored = self.pooled.score(raw[events], pool, times[events], asked, self._learning)
        positions = events[scored.events]
        higher = ~scores.own[positions] | (scored.calibrated.surprise > scores.surprise[positions])
        scores.take(self.pooled, scored, positions, for_pool[scored.events] & higher)
        return scores

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if not self._learning:
            return
        for baseline, first_fit in zip(self._baselines, (_POOL_FIRST_FIT, _KEY_FIRST_FIT), strict=False):
            baseline.calibrator.refresh()
            due = baseline.windows.due(first_fit)
            self._refit(baseline, due, keys)
            diagnostics.counts["refits"] += len(due)

    def _refit(self, baseline: Baseline, slots: list[int], keys: int) -> None:
        if not slots:
            return
        window, pool = self._window, self.pooled.windows
        if baseline is self.own:
            affordable = self._memory * _SHARE_FOR_LONG_WINDOWS / max(keys, 1) / (6 * (self.width + 1))
            window = min(window, max(_KEY_SMALLEST_WINDOW, int(affordable)))
        pooled_scales = pool.scales.data[0] * pool.usable.data[0]
        for slot in slots:
            baseline.refit(slot, window, pooled_scales)

    def restored(self, reset: set[str], diagnostics: Diagnostics) -> None:
        self.widen(self.pooled.windows.roles, diagnostics)
        for prefix, baseline in self._baselines.by_name().items():
            if f"{prefix}.models" in reset:
                for slot in baseline.windows.blocks.slots():
                    baseline.fit_models(slot, baseline.windows.reference(slot), seed=0)
        if "pooled.models" in reset and "pooled.windows" not in reset:
            diagnostics.notices.append(
                "the detectors changed: they are refit to the kept events, and calibrate anew"
            )

    def finish_training(self, keys: int) -> None:
        for baseline in self._baselines:
            baseline.calibrator.refresh()
            self._refit(baseline, baseline.windows.blocks.slots(), keys)
            young = np.array(baseline.windows.raw.slots(), np.int64)
            baseline.windows.raw.clear(young)
            baseline.windows.sizes.clear(young)
        if not self.pooled.calibrator.ready:
            raise UserError("too few events to train on: it takes at least 128, and thousands are better")
