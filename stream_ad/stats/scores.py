"""Calibration for events that have scores and no fields, such as texts and pictures."""

import numpy as np

from stream_ad.kernels import Floats, Ints
from stream_ad.state.stateful import Fingerprint, Stateful
from stream_ad.stats import tails
from stream_ad.stats.calibration import EnsembleHistory, FieldHistory, Judgement, judge

_CLOSEST = 0.01  # to a ceiling


def odds(scores: Floats, ceiling: float) -> Floats:
    """Stretches a score that cannot pass `ceiling`. Left bounded, the worst event would raise no alert."""
    return scores / np.maximum(ceiling - scores, ceiling * _CLOSEST)


class ScoreHistory:
    def __init__(self, resolutions: list[float], fingerprint: Fingerprint, keyed: bool) -> None:
        self.scores = EnsembleHistory(resolutions, fingerprint, keyed)
        self.runs = FieldHistory(fingerprint, keyed)

    def sections(self, prefix: str) -> dict[str, Stateful]:
        return {f"{prefix}.scores": self.scores, f"{prefix}.runs": self.runs}

    def judge(self, scores: Floats, slots: Ints, learning: bool, persistence: bool) -> Judgement:
        """`scores` has a column for each resolution."""
        no_fields = np.zeros((len(scores), 0), np.float32)
        return judge(
            scores, no_fields, slots, self.scores, self.runs, learning=learning, persistence=persistence
        )

    def refresh(self) -> None:
        tails.refresh(self.scores.tails, independent=False)
        self.runs.refresh()

    def calibrate(self, scores: Floats, slots: Ints, persistence: bool) -> None:
        """Learns from a small sample without wasting any of it on settling.

        Each layer rests on the one before, so each has its own pass: the levels, the detectors' tails, their
        mean's tail, and the runs. A pass keeps only its own layer, so that no event counts twice.
        """
        detectors = scores.shape[1]
        for finished in (0, 0, detectors, detectors + 1):
            self.scores.tails[finished:] = tails.new_tails(detectors + 1 - finished)
            self.runs.tails[:] = tails.new_tails(len(self.runs.tails))
            kept = self.scores.tails[:finished].copy()
            self.judge(scores, slots, learning=True, persistence=persistence)
            self.refresh()
            self.scores.tails[:finished] = kept
            self.runs.runs.data[:], self.runs.faulty_for.data[:] = 0, 0
