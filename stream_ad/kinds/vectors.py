"""Scores vectors against their key's history, or against the pooled one while the key is young."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from stream_ad.detectors.base import Detector
from stream_ad.errors import UserError
from stream_ad.features.scaling import Roles
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.base import Report, Verdicts
from stream_ad.kinds.baseline import Baseline, Scored
from stream_ad.state.section import Section

_POOL_FIRST_FIT, _KEY_FIRST_FIT = 32, 64
_POOL_SMALLEST_WINDOW, _KEY_SMALLEST_WINDOW = 512, 96
# Windows grow beyond the smallest only while all of them fit in this share of the memory budget.
_SHARE_FOR_LONG_WINDOWS = 1 / 8


@dataclass(frozen=True, slots=True)
class Finding:
    """How one event was scored."""

    baseline: Baseline
    scored: Scored
    at: int


class VectorScorer:
    def __init__(
        self,
        detectors: Mapping[str, Detector],
        *,
        vectors: str,
        key: str | None,
        memory: int,
        learning: bool,
        training: bool,
    ) -> None:
        """`vectors` and `key` are fingerprints of what the columns and the slots mean."""
        self._detectors, self._memory, self._learning = detectors, memory, learning
        self._window: int = max(_POOL_SMALLEST_WINDOW, *(one.settings.window for one in detectors.values()))
        self.pooled = Baseline(detectors, vectors, keyed=False, training=training)
        self.own = None if key is None else Baseline(detectors, vectors + key, keyed=True, training=training)
        self._latest: list[tuple[Baseline, Scored, Ints]] = []

    @property
    def width(self) -> int:
        return len(self.pooled.windows.roles)

    def baselines(self) -> list[Baseline]:
        return [self.pooled] if self.own is None else [self.pooled, self.own]

    def sections(self) -> dict[str, Section]:
        return self.pooled.sections("pooled") | (self.own.sections("own") if self.own else {})

    def widen(self, roles: Roles, report: Report) -> None:
        for baseline in self.baselines():
            if len(roles) > len(baseline.windows.roles):
                baseline.widen(roles)
                report.touched_all_keys = True

    def score(self, raw: Floats, slots: Ints) -> Verdicts:
        verdicts = warming_up(len(raw), len(self._detectors))
        self._latest = []
        if self.own is not None:
            keyed = slots.nonzero()[0]
            everyone = np.ones(len(keyed), np.bool_)
            scored = self.own.score(
                raw[keyed], slots[keyed], everyone, learning=self._learning, persistence=True
            )
            self._record(verdicts, self.own, scored, keyed[scored.events])
            verdicts.own[:] = ~np.isnan(verdicts.surprise)
        pool = np.zeros(len(raw), np.int64)
        scored = self.pooled.score(
            raw, pool, ~verdicts.own, learning=self._learning, persistence=self.own is None
        )
        self._record(verdicts, self.pooled, scored, scored.events)
        return verdicts

    def _record(self, verdicts: Verdicts, baseline: Baseline, scored: Scored, events: Ints) -> None:
        verdicts.surprise[events], verdicts.detectors[events] = scored.judgement.surprise, scored.scores
        self._latest.insert(0, (baseline, scored, events))

    def finding(self, event: int) -> Finding:
        for baseline, scored, events in self._latest:
            at = int(np.searchsorted(events, event))
            if at < len(events) and events[at] == event:
                return Finding(baseline, scored, at)
        raise LookupError(f"event {event} was not scored")

    def review(self, keys: int, report: Report) -> None:
        if not self._learning:
            return
        for baseline, first_fit in zip(self.baselines(), (_POOL_FIRST_FIT, _KEY_FIRST_FIT), strict=False):
            baseline.refresh()
            due = baseline.windows.due(first_fit)
            self._refit(baseline, due, keys)
            report.counts["refits"] += len(due)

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

    def restored(self, reset: set[str], report: Report) -> None:
        self.widen(self.pooled.windows.roles, report)
        for prefix, baseline in zip(("pooled", "own"), self.baselines(), strict=False):
            if f"{prefix}.models" in reset:
                for slot in baseline.windows.blocks.slots():
                    baseline.fit_models(slot, baseline.windows.reference(slot), seed=0)
        if "pooled.models" in reset and "pooled.windows" not in reset:
            report.notices.append(
                "the detectors changed: they are refit to the kept events, and calibrate anew"
            )

    def finish_training(self, keys: int) -> None:
        for baseline in self.baselines():
            baseline.refresh()
            self._refit(baseline, baseline.windows.blocks.slots(), keys)
            young = np.array(baseline.windows.raw.slots(), np.int64)
            baseline.windows.raw.clear(young)
            baseline.windows.sizes.clear(young)
        if not self.pooled.ensemble.ready:
            raise UserError("too few events to train on: it takes at least 128, and thousands are better")


def warming_up(events: int, detectors: int) -> Verdicts:
    return Verdicts(np.full(events, np.nan), np.full((events, detectors), np.nan), np.zeros(events, np.bool_))
