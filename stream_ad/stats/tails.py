"""From a statistic to its p-value, against a long history of that statistic.

Each channel is one row of a float32 array, holding a histogram of values on a logarithmic scale.
Within the history a p-value is the share of values at least as high. Beyond it, the top k of n values
give a predictive Pareto tail: p = (k / n) (1 + (x - u) / (k H))^-k, where u is the next value below them and
H is their mean excess over u. Unlike a fitted tail, it allows for the doubt about H.

P-values change only at `refresh`. They are passed around as surprise, which is -ln p.
"""

import math

import numpy as np

from stream_ad.kernels import Singles, kernel

_BINS, _PER_UNIT, _LOWEST = 1024, 32, -4.0
_TOP = 128
_HALVE_AT = 2**20
_EARLIEST_TAIL = math.asinh(2.0)
# Made-up excesses, so that a history with few or no distinct top values still has a cautious tail.
_PRIOR_COUNT, _PRIOR_EXCESS = 16, 0.25

# A value that n events would reach once in this many tries is taken for a fault and kept out of the tail,
# so that one fault does not hide the next. Faults that recur are a habit of the stream: those beyond
# the highest _FAULTS_FORGIVEN count towards p-values, and _TOP of them become the tail.
FAULT_ODDS = 20.0
_FAULTS_FORGIVEN = 16
_FAULTS_PER_REFRESH = 4

_COUNTS, _FAULTS, _SHARES = 0, _BINS, 2 * _BINS
_SEEN, _NEW_FAULTS, _FAULT_COUNT, _KNOWN, _TAIL_START, _TAIL_COUNT, _TAIL_EXCESS, _TAIL_SURPRISE, _WIDTH = (
    range(3 * _BINS, 3 * _BINS + 9)
)


def new_tails(channels: int) -> Singles:
    tails = np.zeros((channels, _WIDTH), np.float32)
    refresh(tails, False)
    return tails


def shorten_history(tails: Singles, to: int) -> None:
    """For when the statistic's meaning has changed: keeps its shape, with the weight of `to` values."""
    shrink = np.minimum(1, to / np.maximum(tails[:, _SEEN], 1))
    tails[:, :_SHARES] *= shrink[:, None]
    tails[:, _SEEN] *= shrink
    refresh(tails, False)


@kernel(allocates=False)
def known(tails: Singles, channel: int) -> float:
    """How many values the channel's p-values rest on."""
    return float(tails[channel, _KNOWN])


@kernel(allocates=False)
def surprise_of(tails: Singles, channel: int, value: float) -> float:
    place = min(max((value - _LOWEST) * _PER_UNIT, 0.0), _BINS - 0.001)
    cell = int(place)
    # From the share at or above the cell below, to that at or above this one: ties are never undercounted.
    below, here = tails[channel, _SHARES + max(cell - 1, 0)], tails[channel, _SHARES + cell]
    share = below + (here - below) * (place - cell)
    excess = value - tails[channel, _TAIL_START]
    if excess <= 0:
        return min(-math.log(max(share, 1e-30)), tails[channel, _TAIL_SURPRISE])
    beyond = tails[channel, _TAIL_COUNT] * math.log1p(excess / tails[channel, _TAIL_EXCESS])
    extrapolated = float(tails[channel, _TAIL_SURPRISE] + beyond)
    return min(extrapolated, -math.log(share)) if share > 0 else extrapolated


@kernel(allocates=False)
def learn(tails: Singles, channel: int, value: float, surprise: float) -> None:
    cell = int(min(max((value - _LOWEST) * _PER_UNIT, 0.0), _BINS - 1.0))
    if surprise < 3 or math.exp(-surprise) * FAULT_ODDS * (tails[channel, _SEEN] + 1) > 1:
        tails[channel, _COUNTS + cell] += 1
    elif tails[channel, _NEW_FAULTS] < _FAULTS_PER_REFRESH:
        tails[channel, _NEW_FAULTS] += 1
        tails[channel, _FAULTS + cell] += 1
    tails[channel, _SEEN] += 1


@kernel(allocates=False)
def learn_ordinary(tails: Singles, channel: int) -> None:
    """Counts a value too low to be asked about."""
    tails[channel, _SEEN] += 1


@kernel(allocates=False)
def refresh(tails: Singles, independent: bool) -> None:
    """Channels that are `independent` see different faults, and share one allowance of them."""
    all_faults = 0.0
    for row in tails:
        all_faults += row[_FAULT_COUNT]
    for row in tails:
        forgiven = max(_FAULTS_FORGIVEN - (all_faults - row[_FAULT_COUNT] if independent else 0.0), 1.0)
        if row[_SEEN] >= _HALVE_AT:
            for at in range(_SHARES):
                row[at] = row[at] / 2 if row[at] > 0.2 else 0
            row[_SEEN] /= 2
        total = float(row[_SEEN]) + 1
        top, earliest = min(_TOP, total / 8), int((_EARLIEST_TAIL - _LOWEST) * _PER_UNIT)
        above, faults, excess, start, in_tail = 0.0, 0.0, 0.0, _BINS, 0.0
        for cell in range(_BINS - 1, -1, -1):
            count = row[_COUNTS + cell]
            above += count
            faults += row[_FAULTS + cell]
            row[_SHARES + cell] = (above + max(faults - forgiven, 0.0)) / total
            if start == cell + 1 and cell > earliest and above <= top:
                excess += (in_tail + count / 2) / _PER_UNIT
                start, in_tail = cell, above
        row[_KNOWN], row[_NEW_FAULTS] = row[_SEEN], 0
        row[_TAIL_START] = _LOWEST + start / _PER_UNIT
        row[_TAIL_COUNT] = in_tail + _PRIOR_COUNT
        row[_TAIL_EXCESS] = excess + _PRIOR_COUNT * _PRIOR_EXCESS
        row[_TAIL_SURPRISE] = math.log(total / (in_tail + 1))
        row[_FAULT_COUNT] = faults if faults < _TOP else 0
        if faults >= _TOP:
            for cell in range(_BINS):
                row[_COUNTS + cell] += row[_FAULTS + cell]
                row[_FAULTS + cell] = 0
