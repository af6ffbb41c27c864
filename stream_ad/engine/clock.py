"""A partition's progress in events and in event time."""

import numpy as np

from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Ints
from stream_ad.state.stateful import Stateful, stored

_HOUR = 3_600_000
_RATE_EVENTS, _RATE_TIME = 8192, _HOUR / 6  # the rate looks back over at least both


class Clock(Stateful):
    """Reviews come at fixed event counts, closer together while a model is young.

    The watermark follows the median time between reviews, so a few bad clocks do not move it. A jump counts
    for at most an hour, or four times the step before it: many bad clocks do no harm either.
    """

    events = stored("events", 0)
    age = stored("age", 0)  # events since the models last started afresh
    reviewed_at = stored("reviewed_at", 0)
    times: Ints = stored("times", np.zeros(0, np.int64))  # since the last review
    watermark: int | None = stored("watermark", None)
    step = stored("step", 0)  # milliseconds
    elapsed = stored("elapsed", 0)
    recent_events = stored("recent_events", 0.0)
    recent_time = stored("recent_time", 0.0)

    @property
    def until_review(self) -> int:
        interval = 32 if self.age < 512 else 128 if self.age < 4096 else 512
        return interval - self.age % interval

    @property
    def rate(self) -> float | None:
        """Events a second, or None when they have no time."""
        return self.recent_events / max(self.recent_time / 1000, 1.0) if self.recent_events else None

    def advance(self, times: Ints) -> None:
        self.events += len(times)
        self.age += len(times)
        self.times = np.concatenate([self.times, times[times != NO_TIME]])

    def review(self) -> None:
        events, self.reviewed_at = self.events - self.reviewed_at, self.events
        times, self.times = np.sort(self.times), self.times[:0]
        if not len(times):
            return
        median = int(times[len(times) // 2])
        # Sparse events take long steps in good faith, and their own spread shows it.
        within = 2 * int(times[len(times) * 3 // 4] - times[len(times) // 4])
        step = within if self.watermark is None else median - self.watermark
        longest = max(_HOUR, 4 * self.step, min(4 * within, 24 * _HOUR))
        self.step = min(max(step, 0), longest)
        if self.watermark is None or not -longest <= step <= 0:  # far back: the watermark was wrong
            self.watermark = median
        self.elapsed += self.step
        self.recent_events += events
        self.recent_time += self.step
        if self.recent_events > 2 * _RATE_EVENTS and self.recent_time > 2 * _RATE_TIME:
            self.recent_events /= 2
            self.recent_time /= 2
