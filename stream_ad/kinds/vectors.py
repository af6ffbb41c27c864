"""Scores vectors against their key's history, or against the pooled one while the key is young.

A `Baseline` takes an event through scaling, the detectors, drift and calibration.
`VectorScorer` chooses between the two baselines, and schedules their refits.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_ad.detectors.base import Detector, Queries
from stream_ad.detectors.core import model_of
from stream_ad.errors import UserError
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Floats, Ints, Singles
from stream_ad.kinds.base import Diagnostics
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.state.stores import Blocks, Rows, Store
from stream_ad.stats.calibration import Calibrated, EventCalibrator, Signals
from stream_ad.stats.drift import Drift
from stream_ad.stats.pooling import PooledAndOwn, Scope
from stream_ad.stats.sampling import generator, sample_of, sampled, shuffle_front
from stream_ad.stats.scaling import MISSING, Roles, deviations_of
from stream_ad.stats.windows import Windows, field_columns

_SHORTEST_INTERVAL = 64
_FOLDS = 8
_PROBES = np.arange(32) * 0.618034 % 1  # spread over a window, in step with no pattern in it

_POOL_FIRST_FIT, _KEY_FIRST_FIT = 32, 64
_POOL_SMALLEST_WINDOW, _KEY_SMALLEST_WINDOW = 512, 96
_POOL_ONE_IN = 8
# Windows grow beyond the smallest only while all of them fit in this share of the memory budget.
_SHARE_FOR_LONG_WINDOWS = 1 / 8
_USUAL_MEMORY = 192 * 2**20  # not the worker's share, or scores would differ from one machine to the next


class DetectorModels(Stateful):
    """What each detector's `fit` returned, and the scores that are common among the window's own events."""

    version = 2
    common_up_to = stored("familiar scores", Rows(np.float64, 0))  # a score for each detector

    def __init__(self, names: list[str], fingerprint: Fingerprint, keyed: bool) -> None:
        super().__init__(fingerprint, keyed)
        self.of = {name: Blocks(np.float32) for name in names}
        self.common_up_to.widen(len(names))

    def migrate(self, version: int, saved: SavedState) -> None:
        if cores := saved.per_key.get("core"):  # no field was shrunk
            saved.per_key["core"] = [it if it is None else model_of(it.copy(), np.inf) for it in cores]

    def stores(self) -> dict[str, Store]:
        return super().stores() | self.of


@dataclass(frozen=True, slots=True)
class BaselineScores:
    """The events that a baseline could score."""

    events: Ints  # their positions among those it was given
    queries: Queries
    scores: Floats
    calibrated: Calibrated


class Baseline:
    """What is normal within one scope: its windows, the detectors' models, and the calibration."""

    def __init__(self, detectors: Mapping[str, Detector], scope: Scope, *, training: bool) -> None:
        self._detectors, self._training = detectors, training
        fingerprint, keyed = scope.fingerprint, scope.keyed
        choices = {"detectors": [(name, one.settings) for name, one in detectors.items()]}
        self.windows = Windows(fingerprint, keyed)
        self.drift = Drift(fingerprint, keyed)
        self.models = DetectorModels(list(detectors), {**fingerprint, **choices}, keyed)
        self.calibrator = EventCalibrator([one.resolution for one in detectors.values()], scope, choices)
        self.ensemble, self.fields = self.calibrator.detectors, self.calibrator.fields

    def sections(self, prefix: str) -> dict[str, Stateful]:
        return {
            f"{prefix}.windows": self.windows,
            f"{prefix}.fields": self.fields,
            f"{prefix}.drift": self.drift,
            f"{prefix}.models": self.models,
            f"{prefix}.ensemble": self.ensemble,
        }

    def widen(self, roles: Roles) -> None:
        if len(roles) > len(self.windows.roles):
            self.windows.widen(roles)
            self.fields.widen(field_columns(roles))
        self.drift.widen(self.fields.width)  # an older snapshot has it empty beside its windows

    def score(self, raw: Floats, keys: Ints, times: Ints, wanted: Flags, learning: bool) -> BaselineScores:
        """Learns all the events, and scores the wanted ones whose slot has a model."""
        slots, keys = keys * self.windows.keyed, keys * self.fields.keyed
        rows, ends = self.windows.add(raw, slots, learning)
        events = (wanted & (ends > 0)).nonzero()[0]
        queries = Queries(rows[events], slots[events], ends[events], self.windows.blocks)
        scores = self._scores_of(queries)
        signals = self._signals(queries, keys[events], scores, times[events])
        if learning:  # the detectors know only the window
            signals.scores[self.drift.discount(signals.deviations, queries.slots, self.windows.scaling)] = (
                np.nan
            )
        calibrated = self.calibrator.calibrate_signals(signals, learning)
        if learning and not self._training and calibrated.faults.any():
            self.windows.mark_faults(queries.slots[calibrated.faults], queries.ends[calibrated.faults])
        return BaselineScores(events, queries, scores, calibrated)

    def _signals(self, queries: Queries, keys: Ints, scores: Floats, times: Ints) -> Signals:
        common = scores <= self.models.common_up_to.data[queries.slots]
        by_field = deviations_of(self.windows.scaling, queries.rows, queries.slots, self.fields.width)
        return Signals(queries.slots, keys, scores.copy(), common, *by_field, times)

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
        for column, divisor in () if self.windows.keyed else refit.resting.items():
            self.fields.rescale(column, divisor)  # what it knows of their sizes is worth more
        if not first and (refit.spread_fell or refit.new_columns):
            self.ensemble.relearn_level(slot)
            if any(self.fields.is_new(column) for column in refit.new_columns if column < self.fields.width):
                self.ensemble.shorten()  # its tails know nothing of the new field's

    def fit_models(self, slot: int, reference: Singles, seed: int) -> None:
        for name, detector in self._detectors.items():
            self._keep_model(name, slot, detector.fit(_latest(reference, detector.settings.window), seed))
        # A robust fit can drop a whole mode that the last one kept. Its events must not turn into anomalies.
        rows = reference.T[(_PROBES * reference.shape[1]).astype(np.int64)]
        slots, ends = np.full(len(rows), slot), np.full(len(rows), self.windows.fitted_sizes.data[slot])
        probes = Queries(np.ascontiguousarray(rows), slots, ends, self.windows.blocks)
        scores = np.sort(self._scores_of(probes), axis=0)
        self.models.common_up_to.data[slot] = scores[-2] + (scores[-2] - scores[len(scores) // 2]) / 4

    def _keep_model(self, name: str, slot: int, model: Singles) -> None:
        if np.ndim(model) != 2:
            raise UserError(f"the detector {name} must return a two-dimensional array from `fit`")
        self.models.of[name][slot] = np.asarray(model, np.float32)

    def fit_to_clean_windows(self) -> None:
        """Fits the models to the whole windows, and calibrates on each part with that part held out."""
        parts = []
        for slot in self.windows.blocks.slots():
            reference, block = self.windows.reference(slot), self.windows.blocks[slot]
            self.models.common_up_to.data[slot] = -np.inf  # no mode is dropped
            # Detectors take the latest events, which must be a sample of them all.
            order = sample_of(size := reference.shape[1], size, seed=size)
            # A part is one stretch, since an event's neighbours in time may be nearly its copies.
            for held_out in [*np.array_split(np.arange(size), _FOLDS), order[:0]]:
                rest = reference[:, order[~np.isin(order, held_out)]]
                block[: len(rest), : rest.shape[1]] = rest
                for name, detector in self._detectors.items():
                    self._keep_model(
                        name, slot, detector.fit_clean(_latest(rest, detector.clean_window), size)
                    )
                slots, ends = np.full(len(held_out), slot), np.full(len(held_out), rest.shape[1])
                rows = np.where(self.windows.usable.data[slot], reference[:, held_out].T, MISSING)
                queries = Queries(np.ascontiguousarray(rows), slots, ends, self.windows.blocks)
                parts.append(
                    self._signals(queries, slots, self._scores_of(queries), np.full(len(slots), NO_TIME))
                )
        if parts:
            self.calibrator.fit_signals(Signals(*map(np.concatenate, zip(*parts, strict=True))))


def _latest(events: Singles, count: int) -> Singles:
    return np.ascontiguousarray(events[:, -count:])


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
        self.own, self.in_flood, self.in_share = np.zeros((3, events), np.bool_)
        self._sources: list[tuple[Baseline, BaselineScores, Ints]] = []

    def take(self, baseline: Baseline, scored: BaselineScores, events: Ints, taken: Flags) -> None:
        self.surprise[events[taken]] = scored.calibrated.surprise[taken]
        self.detectors[events[taken]] = scored.scores[taken]
        self.in_flood[events[taken]] = scored.calibrated.in_flood[taken]
        self.in_share[events[taken]] = scored.calibrated.in_share[taken]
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
        memory: int | None,
        learning: bool,
        training: bool,
        only_pooled: bool = False,
    ) -> None:
        """`vectors` and `key` are fingerprints of what the columns and the slots mean."""
        self.only_pooled = only_pooled
        self._detectors, self._memory, self._learning = detectors, memory or _USUAL_MEMORY, learning
        windows = (one.clean_window if training else one.settings.window for one in detectors.values())
        self._window: int = max(_POOL_SMALLEST_WINDOW, *windows)
        self._baselines = PooledAndOwn(
            partial(Baseline, detectors, training=training), vectors, key, only_pooled
        )
        self.pooled, self.own = self._baselines.pooled, self._baselines.own

    @property
    def width(self) -> int:
        return len(self.pooled.windows.roles)

    def common_up_to(self, column: int) -> float:
        """The highest unscaled value that is common over all keys."""
        scaling = self.pooled.windows.scaling
        return float(
            scaling.centres[0, column] + scaling.scales[0, column] * scaling.stats["common_high"][0, column]
        )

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

    def score(self, raw: Floats, slots: Ints, times: Ints) -> VectorScores:
        scores = VectorScores(len(raw), len(self._detectors))
        present = ~np.isnan(raw)
        events = np.flatnonzero(present.any(axis=1))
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
        scored = self.pooled.score(raw[events], slots[events], times[events], asked, self._learning)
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
        self.pooled.calibrator.refresh()
        if not self.pooled.calibrator.ready:
            raise UserError("too few events to train on: it takes at least 128, and thousands are better")
        for baseline in self._baselines:
            self._refit(baseline, baseline.windows.blocks.slots(), keys)
            young = np.array(baseline.windows.raw.slots(), np.int64)
            baseline.windows.raw.clear(young)
            baseline.windows.sizes.clear(young)
            baseline.fit_to_clean_windows()
