"""Shares a worker's `memory` among the partitions of its pipelines."""

import asyncio
from collections.abc import Iterable

from stream_ad.limits import LEAST_MEMORY

_ROOM_TO_GROW = 1.1
_HEADROOM = 0.1  # of an equal share. The largest give that much back at their next step

Holder = tuple[str, int]  # a pipeline and a partition


class MemoryBudget:
    """Max-min fair: a partition has all that it needs, unless it is among the largest and memory is short."""

    def __init__(self, total: int) -> None:
        self.total = total
        # One at a time, so that each can shed what is too much before the next is loaded.
        self.restoring = asyncio.Lock()
        self._of_keys: dict[Holder, int] = {}
        self._fixed: dict[Holder, int] = {}  # what no eviction would free

    def assign(self, pipeline: str, partitions: Iterable[int], evicts: bool) -> None:
        """With `evicts`, they take a share. Others only lessen what there is to share."""
        holders = [(pipeline, it) for it in partitions]
        for table, kept in ((self._of_keys, holders if evicts else []), (self._fixed, holders)):
            before = {it: table.pop(it) for it in list(table) if it[0] == pipeline}
            table |= {it: before.get(it, 0) for it in kept}

    def report(self, holder: Holder, state_bytes: int, key_bytes: int) -> None:
        if holder in self._of_keys:
            self._of_keys[holder] = key_bytes
        if holder in self._fixed:
            self._fixed[holder] = state_bytes - self._of_keys.get(holder, 0)

    def share_of(self, holder: Holder) -> int:
        """The bytes that its keys may take."""
        own = _ROOM_TO_GROW * self._of_keys.get(holder, 0)
        left = float(self.total - sum(self._fixed.values()))
        equal = left / max(len(self._of_keys), 1)
        # Not set aside, since most never use it. Without it a small one would evict keys while it grows.
        least = min(own + _HEADROOM * equal, equal)
        return int(max(self._fair_share(own, left), least, LEAST_MEMORY))

    def _fair_share(self, own: float, left: float) -> float:
        needs = sorted(_ROOM_TO_GROW * it for it in self._of_keys.values())
        for served, need in enumerate(needs):
            if need > (equal := left / (len(needs) - served)):
                return min(own, equal)
            left -= need
        return own + left / max(len(needs), 1)
