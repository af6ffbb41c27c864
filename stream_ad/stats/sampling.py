"""Seeded sampling, the same on every platform and library version."""

import numpy as np

from stream_ad.kernels import Flags, Ints, kernel


def fibonacci_hash(numbers: Ints) -> Ints:
    """Below 2**32, and spread evenly over that range."""
    return numbers * 0x9E3779B1 & 0xFFFFFFFF


def sampled(numbers: Ints, one_in: int) -> Flags:
    """A share of a stream's events that is fixed by their numbers, yet in step with no pattern among them."""
    return fibonacci_hash(numbers) < 2**32 // one_in


@kernel
def generator(seed: int) -> Ints:
    state = np.empty(1, np.int64)
    state[0] = seed
    return state


@kernel(allocates=False)
def uniform(state: Ints) -> float:
    """The next number in [0, 1), by SplitMix64."""
    mixed = np.uint64(state[0]) + np.uint64(0x9E3779B97F4A7C15)
    state[0] = np.int64(mixed)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@kernel(allocates=False)
def shuffle_front(items: Ints, count: int, state: Ints) -> None:
    """Makes the first `count` items a uniform sample of them all."""
    for at in range(count):
        other = at + int(uniform(state) * (len(items) - at))
        items[at], items[other] = items[other], items[at]


@kernel
def sample_of(events: int, size: int, seed: int) -> Ints:
    """That many different positions below `events`."""
    positions = np.arange(events)
    shuffle_front(positions, size, generator(seed))
    return positions[:size]
