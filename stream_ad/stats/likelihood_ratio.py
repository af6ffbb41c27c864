"""The p-value of a likelihood-ratio statistic that a kind computes for itself, event by event.

Its size is the root of twice the log of the ratio, which under the null hypothesis is about the size of a
standard normal variable. So the fit of `exceedances.py` starts from that, and needs no warm-up. The stream's
own sizes then take over, since real events are never quite independent.
"""

import math

import numpy as np

from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.stats import calibrator, exceedances
from stream_ad.stats.calibrator import PEERS
from stream_ad.stats.exceedances import BLOCK_CLOCK, EXCEEDANCES, Learning

_DEGREES = 20  # of the lightest tail that is ever fitted
_ASSUMED_SIZES, _ASSUMED_EVENTS = 128, 1024


class LikelihoodRatioCalibrator(Stateful):
    """Learning is apart from scoring, so that the first sizes of a fault need not dull its next ones."""

    optional = True
    statistics = stored("statistics", np.zeros(0, EXCEEDANCES))  # just one
    clock = stored("clock", np.zeros(1, BLOCK_CLOCK))

    def __init__(self, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint, keyed=False)
        self._no_peers = np.zeros(1, PEERS)
        self.statistics = exceedances.fresh(1, least_scale=1.0, heaviest=0.0)
        calibrator.assume(
            self.statistics["noise"], np.ones(1), np.full(1, 0.99 / _DEGREES), np.full(1, _ASSUMED_SIZES)
        )
        self.statistics["events"], self.statistics["above_zero"] = _ASSUMED_EVENTS, _ASSUMED_SIZES
        self.refresh()

    def surprise_of(self, size: float) -> float:
        return exceedances.surprise_of(self.statistics[0], _as_t(size)) if size else 0.0

    def learn(self, size: float, time: int) -> None:
        """Of an ordinary event."""
        exceedances.judge(self.statistics[0], _as_t(size), Learning(True, True, False, self._no_peers))
        if exceedances.is_block_over(self.clock[0], time, exceedances.SHORTEST_BLOCK):
            exceedances.end_block(self.clock[0], time, [self.statistics])

    def note_fault(self, size: float) -> None:
        """It stays out of the fit, but such sizes cease to be rare if they are frequent."""
        exceedances.judge(self.statistics[0], _as_t(size), Learning(False, True, False, self._no_peers))

    def refresh(self) -> None:
        exceedances.refresh(self.statistics, False)


def _as_t(size: float) -> float:
    """The t statistic that has this likelihood ratio, since the fit is to a t."""
    return math.sqrt(_DEGREES * math.expm1(size * size / _DEGREES))
