"""Persistence: how long a key's events have kept on being surprising, with a calibration of its own."""

import math

from stream_ad.kernels import Singles, kernel
from stream_ad.stats.tails import known, learn, learn_ordinary, surprise_of

NOTABLE = 3.0  # a surprise of about 1 in 20
_CEILING = 7.0  # no one event adds more, so a run takes many
# Less than this would hardly ever alert, and would only shuffle the order of a stretch of odd events.
_DECISIVE = math.log(200_000)
_LONG, _HABIT = 64.0, 16  # so many runs this long are a habit of the stream

_PEAK, _ENSEMBLE_RUN, FIELD_RUNS = range(3)  # a key's row


@kernel(allocates=False)
def is_exceptional(runs: Singles, tails: Singles, channel: int) -> bool:
    """Whether the key is in a long run, and those are rare."""
    if runs[_PEAK] <= _LONG:
        return False
    return known(tails, channel) * math.exp(-surprise_of(tails, channel, math.sqrt(_LONG) / 2)) < _HABIT


@kernel(allocates=False)
def judge_runs(
    runs: Singles, together: float, by_field: Singles, tails: Singles, channel: int, learns: bool
) -> float:
    """Extends a key's runs by one event, and returns the surprise of the longest that it is part of."""
    longest = lingering = 0.0
    for at in range(_ENSEMBLE_RUN, len(runs)):
        surprise = by_field[at - FIELD_RUNS] if at >= FIELD_RUNS else together
        if surprise > NOTABLE:
            runs[at] += min(surprise, _CEILING) - NOTABLE
            longest = max(longest, runs[at])
        else:
            runs[at] = runs[at] / 2 if runs[at] > 1 else 0
        lingering = max(lingering, runs[at])

    # Only a run's peak is learned: its other values would fill the tail with one occasion.
    over = lingering < _LONG / 4 if is_exceptional(runs, tails, channel) else longest < runs[_PEAK] / 4
    if learns and over:
        value = math.sqrt(runs[_PEAK]) / 2
        learn(tails, channel, value, surprise_of(tails, channel, value))
        runs[_PEAK] = 0
    elif learns:
        learn_ordinary(tails, channel)
    runs[_PEAK] = max(runs[_PEAK], longest)
    lasting = surprise_of(tails, channel, math.sqrt(longest) / 2) if longest > _CEILING else 0.0
    return lasting if lasting > _DECISIVE else 0.0
