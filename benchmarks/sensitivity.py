"""The smallest rise, in standard deviations, that alerts nine times in ten under the default budget.

The series are Gaussian, with a deviation of 4% of their level, and a reading every 15 seconds. At most
10,000 are scored: no score depends on the budget, so a larger fleet only has a lower threshold.
"""

import math

import numpy as np

from tests.support.clean_streams import DAY, messages
from tests.support.streams import Run, pipeline

FLEETS, DURATIONS, HISTORIES = (1, 100, 10_000, 600_000), (1, 3, 10, 50), (100, 1_000)
SIZES = [*np.arange(1, 10, 0.5), *range(10, 30), *range(30, 101, 5)]
_STEP, _LEVEL, _DEVIATION, _MOST_SCORED, _TRIALS = 15, 50, 2, 10_000, 200
_PIPELINE = pipeline(kind="metrics", key="key", time="at")


def rounds(noise, first):
    """`noise` has a row for each round, and a column for each key."""
    count, keys = noise.shape
    seconds = 1_767_225_600 + _STEP * np.arange(first, first + count).repeat(keys)
    return messages(_LEVEL + _DEVIATION * noise.reshape(-1, 1), seconds, np.tile(np.arange(keys), count))


def learned(keys, history, random):
    """The snapshot of a partition with that history, and the noise that comes next for some of its keys."""
    running = Run(_PIPELINE)
    for first in range(0, history, 20):
        running.feed(rounds(random.normal(size=(20, keys)), first)).outputs.clear()
    noise = random.normal(size=(max(DURATIONS), min(keys, _TRIALS)))
    return dict(running.partition.snapshot(everything=True)), noise


def share_caught(partitions, history, size, duration, threshold):
    caught = []
    for saved, noise in partitions:
        running = Run(_PIPELINE, _PIPELINE.restore(saved)[0]).feed(rounds(noise[:duration] + size, history))
        caught += list(running.scores.reshape(duration, -1).max(axis=0) >= -math.log10(threshold))
    return np.mean(caught)


def smallest(partitions, history, duration, threshold):
    missed, caught = -1, len(SIZES)
    while caught - missed > 1:
        middle = (missed + caught) // 2
        enough = share_caught(partitions, history, SIZES[middle], duration, threshold) >= 0.9
        missed, caught = (missed, middle) if enough else (middle, caught)
    return f"{SIZES[caught]:g}" if caught < len(SIZES) else f"over {SIZES[-1]}"


def main():
    random = np.random.default_rng(0)
    print("history  series", *(f"{f'{it} readings':>12}" for it in DURATIONS), " 20 deviations for 3")
    for history in HISTORIES:
        by_keys = {
            keys: [learned(keys, history, random) for _ in range(math.ceil(_TRIALS / keys))]
            for keys in sorted({min(fleet, _MOST_SCORED) for fleet in FLEETS})
        }
        for fleet in FLEETS:
            partitions, threshold = by_keys[min(fleet, _MOST_SCORED)], min(1e-4, _STEP / DAY / fleet)
            cells = [smallest(partitions, history, duration, threshold) for duration in DURATIONS]
            gross = share_caught(partitions, history, 20, 3, threshold)
            print(f"{history:7}{fleet:8}", *(f"{it:>12}" for it in cells), f"{gross:20.1%}", flush=True)


if __name__ == "__main__":
    main()
