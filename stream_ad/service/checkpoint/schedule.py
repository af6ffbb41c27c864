"""Keeps all of a worker's snapshots together to a small share of its time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_REST = 14  # times as long as a snapshot took
_LONGEST_SILENCE = 5  # seconds, after which a task that has not asked again loses its place
_CLOSING_SECONDS = 10  # for all those of a stop or a rebalance
_LARGE = 2**24  # bytes, whose time tells that of any others
_SLOWEST_SECONDS, _SLOWEST_SECONDS_PER_BYTE = 0.1, 5e-8  # any more is put down to an outage


class SnapshotTurns:
    """One at a time, in the order in which they fell due, and each followed by a rest."""

    def __init__(self) -> None:
        self._asked_at: dict[object, float] = {}  # in order
        self._taking: dict[object, int] = {}  # the bytes of each
        self._rests_until, self._seconds_per_byte = 0.0, 1e-8

    def is_next(self, task: object) -> bool:
        now = self._asked_at[task] = time.monotonic()
        while self._asked_at[first := next(iter(self._asked_at))] < now - _LONGEST_SILENCE:
            del self._asked_at[first]
        return first == task and not self._taking and now >= self._rests_until

    def has_time_for(self, size: int) -> bool:
        """While tasks close, all at once. One that goes without leaves its next owner more to replay."""
        return (size + sum(self._taking.values())) * self._seconds_per_byte <= _CLOSING_SECONDS

    @contextmanager
    def taking(self, task: object, size: int) -> Iterator[None]:
        """Also for one that is out of turn."""
        self._asked_at.pop(task, None)
        began, self._taking[task] = time.monotonic(), size
        is_alone = len(self._taking) == 1
        try:
            yield
        finally:
            del self._taking[task]
        now = time.monotonic()
        seconds = min(now - began, _SLOWEST_SECONDS + _SLOWEST_SECONDS_PER_BYTE * size)
        self._rests_until = max(self._rests_until, now + _REST * seconds)
        if size >= _LARGE and is_alone and not self._taking:
            self._seconds_per_byte = seconds / size
