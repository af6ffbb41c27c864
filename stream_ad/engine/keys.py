"""Gives each key a slot."""

import heapq
from collections.abc import Sequence

import numpy as np

from stream_ad.kernels import Ints
from stream_ad.state.stateful import Fingerprint, Stateful, stored
from stream_ad.state.stores import Objects, Rows


class Keys(Stateful):
    """Slot 0 is for events with no key. A new key takes the lowest free slot."""

    names = stored("names", Objects(bytes_each=256))
    last_event = stored("last_event", Rows(np.int64))  # counted from 1, so zero is a free slot
    last_time = stored(
        "last_time", Rows(np.int64)
    )  # the clock's `elapsed` at the maintenance after that event
    trained = stored("trained", Rows(np.bool_))  # in a frozen model, which could not learn the key again

    def __init__(self, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self._slots: dict[str | None, int] = {None: 0}
        self._free: list[int] = []

    def __len__(self) -> int:
        return len(self._slots) - 1

    def __contains__(self, key: str) -> bool:
        return key in self._slots

    @property
    def extent(self) -> int:
        """How many slots are in use or free."""
        return len(self._slots) + len(self._free)

    def restored(self) -> None:
        self._slots = {None: 0} | {name: slot for slot, name in self.names.data.items()}
        self._free = sorted(set(range(max(self._slots.values()))) - set(self._slots.values()))

    def slots_of(self, keys: Sequence[str | None]) -> Ints:
        try:
            return np.fromiter(map(self._slots.__getitem__, keys), np.int64, len(keys))
        except KeyError:
            for key in keys:
                if key not in self._slots:
                    slot = heapq.heappop(self._free) if self._free else self.extent
                    self._slots[key], self.names.data[slot] = slot, key
            return self.slots_of(keys)

    def evictable(self) -> Ints:
        return np.flatnonzero((self.last_event.data[1:] > 0) & ~self.trained.data[1:]) + 1

    def release(self, slots: Ints) -> None:
        for slot in slots.tolist():
            del self._slots[self.names.data[slot]]
            heapq.heappush(self._free, slot)
