"""The p-value at which an event counts as an anomaly."""

import numpy as np

from stream_ad.kernels import Floats
from stream_ad.state.stateful import Stateful, stored

_CELLS, _PER_DECADE = 4096, 128
_SHORTEST_MEMORY = 4096
# A short history cannot give the tiny p-values that a fast stream's budget asks for, so it would miss even a
# gross fault. Its threshold is at least this over the square of its events: 0.04 false alarms in all, once.
_ADVANCE = 6.4


class Budget(Stateful):
    """Gives `threshold` from a false-alarm budget, or from the share of events to flag."""

    partitions = stored("partitions", 1)
    rate: float | None = stored("rate", None)
    events = stored("events", 0)
    # Histograms of scores: up to now, and as it stood at the last maintenance.
    recent = stored("recent", np.zeros(_CELLS, np.float32))
    settled = stored("reviewed", np.zeros(_CELLS, np.float32))

    def __init__(self, per_second: float | None, per_event: float | None, top_share: float | None) -> None:
        super().__init__()
        self._per_second, self._per_event, self._top_share = per_second, per_event, top_share

    @property
    def threshold(self) -> float:
        if self._top_share is not None:
            return self._top_threshold(self._top_share)
        limits = [] if self._per_event is None else [self._per_event]
        if self._per_second is not None and self.rate is not None:
            steady = self._per_second / self.rate
            limits.append(max(steady, _ADVANCE / self.events**2) / self.partitions)
        # With no time to spend a rate by, the default share of events stands in.
        return min(*limits, 0.5) if limits else 1e-4

    def _top_threshold(self, share: float) -> float:
        at_least = np.cumsum(self.settled[::-1])
        if at_least[-1] * share < 1:
            return share
        cells_flagged = int(np.searchsorted(at_least, at_least[-1] * share, side="right"))
        return float(10 ** (-(_CELLS - max(cells_flagged, 1)) / _PER_DECADE))

    def observe(self, scores: Floats) -> None:
        cells = (scores[~np.isnan(scores)] * _PER_DECADE).astype(np.int64)
        np.add.at(self.recent, np.minimum(cells, _CELLS - 1), np.float32(1))

    def maintain(self, rate: float | None, events: int) -> None:
        self.rate, self.events = rate, events
        if self.recent.sum() > max(_SHORTEST_MEMORY, 200 / (self._top_share or 1)):
            self.recent /= 2
        self.settled = self.recent.copy()
