"""From a statistic to its p-value, against a long history of that statistic.

A tail is a record that holds a histogram of the statistic's values, which are on a logarithmic scale.
Within the history a p-value is the share of values at least as high. Beyond it, the top k of n values
give a predictive Pareto tail: p = (k / n) (1 + (x - u) / (k H))^-k, where u is the next value below them and
H is their mean excess over u. Unlike a fitted tail, it allows for the doubt about H.

P-values change only at `refresh`. They are passed around as surprise, which is -ln p.
"""

import math

import numpy as np

from stream_ad.kernels import Record, Records, kernel

_BINS, _PER_UNIT, _LOWEST = 1024, 32, -4.0
_TOP = 128
_HALVE_AT = 2**20
_EARLIEST_TAIL = math.asinh(2.0)
# Made-up excesses, so that a history with few or no distinct top values still has a cautious tail.
_PRIOR_COUNT, _PRIOR_EXCESS = 16, 0.25

# A value that n events would reach once in this many tries is taken for a fault and kept out of the tail,
# so that one fault does not hide the next. Faults that recur are normal for the stream: those beyond
# the highest _FAULTS_IGNORED count towards p-values, and _TOP of them become the tail.
FAULT_ODDS = 20.0
_FAULTS_IGNORED = 16
_FAULTS_PER_REFRESH = 4

TAIL = np.dtype(
    [
        ("counts", np.float32, _BINS),
        ("faults", np.float32, _BINS),  # the values that are kept out of `counts`
        ("survival", np.float32, _BINS),  # the share of values in each bin or above it
        ("seen", np.float32),
        ("new_faults", np.float32),  # since the last refresh. The rest is as of that refresh
        ("fault_count", np.float32),
        ("sample_size", np.float32),
        ("pareto_start", np.float32),  # u
        ("pareto_count", np.float32),  # k
        ("pareto_excess", np.float32),  # k H
        ("pareto_surprise", np.float32),  # at u
    ]
)


def new_tails(count: int) -> Records:
    tails = np.zeros(count, TAIL)
    refresh(tails)
    return tails


@kernel(allocates=False)
def sample_size(tail: Record) -> float:
    """How many values the p-values rest on."""
    return float(tail.sample_size)


@kernel(allocates=False)
def surprise_of(tail: Record, value: float) -> float:
    place = min(max((value - _LOWEST) * _PER_UNIT, 0.0), _BINS - 0.001)
    cell = int(place)
    # From the share at or above the cell below, to that at or above this one: ties are never undercounted.
    below, here = tail.survival[max(cell - 1, 0)], tail.survival[cell]
    share = below + (here - below) * (place - cell)
    excess = value - tail.pareto_start
    if excess <= 0:
        return float(min(-math.log(max(share, 1e-30)), tail.pareto_surprise))
    beyond = tail.pareto_count * math.log1p(excess / tail.pareto_excess)
    extrapolated = float(tail.pareto_surprise + beyond)
    return min(extrapolated, -math.log(share)) if share > 0 else extrapolated


@kernel(allocates=False)
def learn(tail: Record, value: float, surprise: float) -> None:
    cell = int(min(max((value - _LOWEST) * _PER_UNIT, 0.0), _BINS - 1.0))
    if surprise < 3 or math.exp(-surprise) * FAULT_ODDS * (tail.seen + 1) > 1:
        tail.counts[cell] += 1
    elif tail.new_faults < _FAULTS_PER_REFRESH:
        tail.new_faults += 1
        tail.faults[cell] += 1
    tail.seen += 1


@kernel(allocates=False)
def learn_ordinary(tail: Record) -> None:
    """Counts a value too low to be asked about."""
    tail.seen += 1


@kernel(allocates=False)
def refresh(tails: Records) -> None:
    for tail in tails:
        if tail.seen >= _HALVE_AT:
            for histogram in (tail.counts, tail.faults):
                for cell in range(_BINS):
                    histogram[cell] = histogram[cell] / 2 if histogram[cell] > 0.2 else 0
            tail.seen /= 2
        total = float(tail.seen) + 1
        top, earliest = min(_TOP, total / 8), int((_EARLIEST_TAIL - _LOWEST) * _PER_UNIT)
        above, faults, share, excess, start, in_tail = 0.0, 0.0, 0.0, 0.0, _BINS, 0.0
        for cell in range(_BINS - 1, -1, -1):
            count = tail.counts[cell]
            if count or tail.faults[cell]:  # most are empty
                above += count
                faults += tail.faults[cell]
                share = (above + max(faults - _FAULTS_IGNORED, 0.0)) / total
            tail.survival[cell] = share
            if start == cell + 1 and cell > earliest and above <= top:
                excess += (in_tail + count / 2) / _PER_UNIT
                start, in_tail = cell, above
        tail.sample_size, tail.new_faults = tail.seen, 0
        tail.pareto_start = _LOWEST + start / _PER_UNIT
        tail.pareto_count = in_tail + _PRIOR_COUNT
        tail.pareto_excess = excess + _PRIOR_COUNT * _PRIOR_EXCESS
        tail.pareto_surprise = math.log(total / (in_tail + 1))
        tail.fault_count = faults if faults < _TOP else 0
        if faults >= _TOP:
            for cell in range(_BINS):
                tail.counts[cell] += tail.faults[cell]
                tail.faults[cell] = 0
