"""Detectors that each see a part of the same fault, combined by Fisher's statistic.

That is the mean of their surprises. It gets a fit of its own, so they need not be independent. A
mean dilutes what only one statistic sees, so an event keeps a p-value from `calibration.py` that is small.
"""

import math
from collections.abc import Sequence

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints, Records, Singles, kernel
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.stats import exceedances
from stream_ad.stats.calibration import Calibrated, ScoreCalibrator, Signals
from stream_ad.stats.calibrator import PEERS
from stream_ad.stats.exceedances import EXCEEDANCES, Learning, judge
from stream_ad.stats.pooling import Scope

# Surprises have an exponential tail, whatever the scores have. A t with this index covers that.
_HEAVIEST = 0.15
_LEAST_SCALE, _SMALLEST_SAMPLE = 0.5, 32
_STRONG = math.log(100)  # a surprise. Weaker ones would only blur the order that the mean gives
_NO_PEERS = np.zeros(1, PEERS)


class _MeanSurprises(Stateful):
    optional = True
    statistics = stored("statistics", np.zeros(0, EXCEEDANCES))

    def __init__(self, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint, keyed=False)
        self.clear()

    def clear(self) -> None:
        self.statistics = exceedances.fresh(1, _LEAST_SCALE, _HEAVIEST)


class FisherCalibrator(ScoreCalibrator):
    """For one event at a time, with a score for each detector and any number of deviations."""

    def __init__(self, resolutions: Sequence[float], scope: Scope) -> None:
        super().__init__(resolutions, scope)
        self._means = _MeanSurprises(scope.fingerprint)

    def sections(self, prefix: str) -> dict[str, Stateful]:
        return super().sections(prefix) | {f"{prefix}.fisher": self._means}

    def calibrate_event(self, scores: Floats, deviations: Floats, slot: int, learning: bool) -> Calibrated:
        found = self.calibrate_signals(
            self._signals(scores[None], deviations[None], np.array([slot])), learning
        )
        if not math.isnan(found.surprise[0]):
            self._combine(found, learning and not (found.faults[0] or found.in_flood[0]), is_clean=False)
        return found

    def fit_events(self, scores: Floats, deviations: Floats, slots: Ints) -> None:
        """As `fit_signals`."""
        signals = self._signals(scores, deviations, slots)
        self.fit_signals(signals)
        self._means.clear()
        self._combine(self.calibrate_signals(signals, learning=False), learns=True, is_clean=True)
        exceedances.refresh(self._means.statistics, True)
        self.fields.keys.data[:] = 0

    def _combine(self, found: Calibrated, learns: bool, is_clean: bool) -> None:
        if found.by_detector.shape[1] > 1:
            means = found.by_detector.mean(axis=1)
            _combine(
                self._means.statistics, means, Learning(learns, False, is_clean, _NO_PEERS), found.surprise
            )

    def _signals(self, scores: Floats, deviations: Floats, slots: Ints) -> Signals:
        if self.fields.width < deviations.shape[1]:
            self.fields.widen(deviations.shape[1])
        sizes: Singles = deviations.astype(np.float32)
        common, common_fields = (np.zeros(it.shape, np.bool_) for it in (scores, sizes))
        return Signals(slots, slots, scores, common, sizes, common_fields, np.full(len(slots), NO_TIME))


@kernel(allocates=False)
def _combine(statistics: Records, means: Floats, learning: Learning, surprises: Floats) -> None:
    for event, mean in enumerate(means):
        surprise = judge(statistics[0], mean, learning)
        if statistics[0].noise.total >= _SMALLEST_SAMPLE:
            surprises[event] = max(surprise, surprises[event] * (surprises[event] > _STRONG))
