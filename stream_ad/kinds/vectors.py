"""Scores vectors against their key's history, or against the pooled one while the key is young."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_ad.detectors.base import Detector
from stream_ad.errors import UserError
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.kinds.base import Diagnostics
from stream_ad.kinds.baseline import Baseline, BaselineScores
from stream_ad.state.stateful import Fingerprint, Stateful
from stream_ad.stats.pooling import PooledAndOwn
from stream_ad.stats.sampling import sampled
from stream_ad.stats.scaling import Roles

_POOL_FIRST_FIT, _KEY_FIRST_FIT = 32, 64
_POOL_SMALLEST_WINDOW, _KEY_SMALLEST_WINDOW = 512, 96
_POOL_ONE_IN = 8
# Windows grow beyond the smallest only while all of them fit in this share of the memory budget.
_SHARE_FOR_LONG_WINDOWS = 1 / 8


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
        if len(events) < len(raw) and self.pooled.calibrator.ready:  # nothing in them to judge, or to learn
            empty = ~present.any(axis=1)
            scores.surprise[empty] = scores.detectors[empty] = 0
        for_pool = asked = np.ones(len(events), np.bool_)
        if self.own is not None:
            keyed = events[slots[events] > 0]
            scored = self.own.score(
                raw[keyed], slots[keyed], times[keyed], for_pool[: len(keyed)], self._learning
            )
            judged = keyed[scored.events]
            scores.take(self.own, scored, judged, ~np.isnan(scored.calibrated.surprise))
            # The pool also judges a field of which the key has seen too little, and a sample of all events,
            # so that its calibration is still good when a new key comes.
            unknown = (present[events] > self.own.windows.live.data[slots[events]]).any(axis=1)
            for_pool = ~scores.own[events] | unknown
            seen = self.pooled.windows.passed.data[0] + self.pooled.windows.sizes.data[0]
            asked = for_pool | (sampled(seen + np.arange(len(events)), _POOL_ONE_IN) & self._learning)
        pool = np.zeros(len(events), np.int64)
        scored = self.pooled.score(raw[events], pool, times[events], asked, self._learning)
        judged = events[scored.events]
        higher = ~scores.own[judged] | (scored.calibrated.surprise > scores.surprise[judged])
        scores.take(self.pooled, scored, judged, for_pool[scored.events] & higher)
        return scores

    def maintain(self, keys: int, diagnostics: Diagnostics) -> None:
        if not self._learning:
            return
        for baseline, first_fit in zip(self._baselines, (_POOL_FIRST_FIT, _KEY_FIRST_FIT), strict=False):
            baseline.refresh()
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
        pooled_scales = pool.scales.data[0] * pool.live.data[0]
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
            baseline.refresh()
            self._refit(baseline, baseline.windows.blocks.slots(), keys)
            young = np.array(baseline.windows.raw.slots(), np.int64)
            baseline.windows.raw.clear(young)
            baseline.windows.sizes.clear(young)
        if not self.pooled.calibrator.ready:
            raise UserError("too few events to train on: it takes at least 128, and thousands are better")
