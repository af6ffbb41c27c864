"""Tells the time in a partition that has no events, so that a key that is alone there is still missed."""

import heapq
import math
import time

from stream_ad.stats.calendar import MINUTE

_SHORTEST_IDLE = (
    5.0  # seconds, before the other partitions' time counts: their events may only have come sooner
)
_SHORTEST_OUTAGE = 300.0  # seconds, before the wall clock does
_LIVE = 10 * MINUTE  # events that are this near to the wall clock keep pace with it


class IdleClock:
    def __init__(self, reached: dict[int, int], partition: int) -> None:
        """`reached` has each partition's event time. A worker's tasks of one pipeline share it."""
        self._reached, self._partition = reached, partition
        self._heard_at, self._delay = time.monotonic(), math.inf
        self._pauses = [0.0, 0.0]  # the two longest that have ended, the shorter first

    def heard(self, event_time: int) -> None:
        now = time.monotonic()
        heapq.heappushpop(self._pauses, now - self._heard_at)
        self._heard_at, self._reached[self._partition] = now, event_time
        self._delay = 1000 * time.time() - event_time

    def now(self) -> float:
        """For a partition that has no lag. Minus infinity if it cannot be told."""
        idle = time.monotonic() - self._heard_at
        if idle < max(_SHORTEST_IDLE, 2 * self._pauses[0]):  # its producer may send in batches
            return -math.inf
        # Not the latest, which may come from a bad clock.
        others = heapq.nlargest(2, (it for at, it in self._reached.items() if at != self._partition))
        is_outage = idle >= _SHORTEST_OUTAGE and abs(self._delay) < _LIVE
        return max([-math.inf, *others[-1:], *[1000 * time.time() - self._delay] * is_outage])
