"""Even samples of a stream whose length is not known."""

import random
from typing import Generic, TypeVar

import numpy as np

from stream_ad.kernels import Ints
from stream_ad.stats.sampling import sampled

Item = TypeVar("Item")


class Reservoir(Generic[Item]):
    """Keeps `size` items, which are offered one at a time."""

    def __init__(self, size: int) -> None:
        self.seen = 0
        self._size, self._random = size, random.Random(0)
        self._kept: list[tuple[int, Item]] = []

    def add(self, item: Item) -> None:
        if self.seen < self._size:
            self._kept.append((self.seen, item))
        elif (place := int(self._random.random() * (self.seen + 1))) < self._size:
            self._kept[place] = self.seen, item
        self.seen += 1

    def items(self) -> list[Item]:
        """In the order in which they came."""
        return [item for _, item in sorted(self._kept, key=lambda kept: kept[0])]


class StreamSampler:
    """Chooses at most `capacity` items by their numbers, so the same ones however the stream is cut."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._one_in = capacity, 1
        self._numbers = [np.empty(0, np.int64)]
        self.seen = self.kept = 0

    def offer(self, count: int) -> Ints:
        """The positions to keep among the next `count` items."""
        numbers = np.arange(self.seen, self.seen + count)
        chosen = np.flatnonzero(sampled(numbers, self._one_in))
        if len(chosen):
            self._numbers.append(numbers[chosen])
        self.seen, self.kept = self.seen + count, self.kept + len(chosen)
        return chosen

    def thin(self) -> Ints | None:
        """When too many are kept, the positions among them that stay."""
        if self.kept <= self._capacity:
            return None
        numbers = np.concatenate(self._numbers)
        while self.kept > self._capacity:
            self._one_in *= 2
            staying = np.flatnonzero(sampled(numbers, self._one_in))
            self.kept = len(staying)
        self._numbers = [numbers[staying]]
        return staying
