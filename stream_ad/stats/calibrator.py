"""From a statistic to its p-value: the tail chance under a Student's t that is fitted to its noise.

The fit takes two quantiles of the statistic's sizes, about the 95th and the 99.5th. Their ratio
gives the tail index, which is one over the degrees of freedom, and then they give the scale. Nothing beyond
them counts, and faults are left out, so no fault makes the next one less surprising.

A short history borrows its tail index from its peers, such as the same field of other keys. What doubt is
left makes the tail heavier. P-values are passed around as surprise, which is -ln p.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from stream_ad.kernels import Floats, Ints, Record, Records, kernel, record_dtype
from stream_ad.state.stateful import Fingerprint, Stateful, stored

_BULK_SHARE = 0.2  # of the sizes lie above the bulk
_LOWER_TIMES = 10  # as many sizes lie above the lower quantile as above the upper, but none of the bulk
_FEWEST_ABOVE = 8  # sizes above the upper quantile, so that in a short history no one of them decides it
_FEWEST = 8  # sizes to fit at all
_LONGEST_WAIT = 64  # sizes between fits
_MEMORY, _PEERS_MEMORY = 2**15, 2**18  # sizes, after which the counts are halved
_PEERS_BELIEVED = 256  # independent sizes of the peers count as much as the assumed tail index
_AVERAGE_SPAN = 8
_INDEPENDENT_LENGTH = 2.0  # the mean length of an excursion of independent sizes

# A histogram's bins are equally wide on a logarithmic scale. The first and the last are open.
_BINS, _PER_OCTAVE = 26, 3
_UPPER_BIN = 12  # where a histogram keeps its upper quantile, give or take 2
_PEERS_SCALE_BIN = 8  # the lower edge of this bin is the scale of the sizes that the peers pool

# The surprise of |t|: a row for each tail index, and a column for each step of asinh |t|.
_ROWS, _PER_UNIT = 40, 16
_DEGREES = _ROWS / np.arange(1, _ROWS + 1)
# numpy's own sinh and log round differently with AVX-512, and kernels compiled elsewhere would not be found.
_STEPS = np.vectorize(math.sinh)(np.arange(12 * _PER_UNIT) / _PER_UNIT)
_SURPRISES = -np.vectorize(math.log)(2 * stdtr(_DEGREES[:, None], -_STEPS))

# What is known of one statistic of one key. All zeros is a fresh one.
NOISE = record_dtype(
    unit="f4",  # the lower edge of bin 0, were it not open; zero while all sizes were
    scale="f4",
    own_scale="f4",  # before the peers' correction
    bulk="f4",  # the size that ends the bulk
    median="f4",
    # An excursion begins above the bulk and ends below the median. Long ones show that sizes are correlated.
    excursions="f4",
    excursion_sizes="f4",
    in_excursion="u1",
    row="u1",  # of the tail index
    total="u2",
    waiting="u2",
    counts=("u2", _BINS),
    pending=("u2", _BINS),  # since the last fit. They may yet turn out to be the start of a fault
)
PEERS = record_dtype(counts=("f8", _BINS), independent="f8", fitted_to="f8", tail_index="f8", scale="f8")


class TailPrior(NamedTuple):
    upper_share: float  # of the sizes lie above the upper quantile
    tail_index: float  # what is assumed with no history and no peers, and the lightest that is ever believed
    prior_weight: float  # that counts as so many independent sizes
    doubt: float  # over the root of all the independent sizes, is added to the tail index
    scale_doubt: float  # and so is this, over the key's own
    heaviest: float  # tail index


class Calibrator(Stateful):
    """What groups of peers share. Their own `NOISE` records are for a scorer to keep with its keys."""

    optional = True
    peers = stored("peers", np.zeros((0, 0), PEERS))  # a row for each group, a column for each statistic

    def __init__(self, statistics: int, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self.peers = np.zeros((0, statistics), PEERS)

    def reserve(self, groups: int) -> None:
        if (missing := groups - len(self.peers)) > 0:
            self.peers = np.concatenate([self.peers, np.zeros((missing, self.peers.shape[1]), PEERS)])

    def refit(self, prior: TailPrior) -> None:
        _refit_peers(self.peers.reshape(-1), prior)


def assume(noise: Records, scales: Floats, tail_indices: Floats, sizes: Ints) -> None:
    """Fills fresh records as if each had seen so many sizes of that t. Their own sizes then take over."""
    rows = np.clip(tail_indices * _ROWS, 0, _ROWS - 1).astype(np.intp)
    edges = 2 ** ((np.arange(1, _BINS) - _PEERS_SCALE_BIN) / _PER_OCTAVE)
    shares = np.c_[np.ones(_ROWS), 2 * stdtr(_DEGREES[:, None], -edges), np.zeros(_ROWS)]
    noise["counts"] = -np.diff(np.rint(shares[rows] * sizes[:, None]))
    noise["total"], noise["row"], noise["scale"], noise["own_scale"] = sizes, rows, scales, scales
    noise["unit"], noise["bulk"] = scales / 2 ** (_PEERS_SCALE_BIN / _PER_OCTAVE), 1.4 * scales
    noise["median"] = 0.7 * scales


def tail_index_through(t: Floats, share: Floats) -> Floats:
    """That of the lightest t which has at least that share of its sizes beyond `t`."""
    columns = np.minimum(np.arcsinh(t) * _PER_UNIT, _SURPRISES.shape[1] - 1).astype(np.intp)
    lighter: Floats = (_SURPRISES[:, columns] > -np.log(share)).sum(axis=0) / _ROWS
    return lighter


@kernel(allocates=False)
def surprise_of(noise: Record, size: float, least_scale: float) -> float:
    """Zero until there is a fit."""
    return _t_surprise(np.int64(noise.row), size / max(noise.scale, least_scale)) if noise.total else 0.0


@kernel(allocates=False)
def surprise_of_t(t: float, degrees: float) -> float:
    return _t_surprise(int(min(max(_ROWS / degrees - 0.5, 1.0), _ROWS - 1.0)), t)


@kernel(allocates=False)
def tail_index_of(noise: Record) -> float:
    return float(noise.row + 1) / _ROWS


@kernel(allocates=False)
def sidak(surprise: float, weight: float) -> float:
    """Šidák's correction for a test that gets only `weight` of the p-value."""
    if surprise > 20:
        return surprise + math.log(weight)
    return -math.log(1 - (1 - math.exp(-surprise)) ** (1 / weight))


@kernel(allocates=False)
def observe(noise: Record, size: float) -> bool:
    """Takes a size that is no fault. Returns whether it is time to `fit`."""
    if size > 0 and not noise.unit:
        noise.unit = min(max(size / 2 ** (_PEERS_SCALE_BIN / _PER_OCTAVE), 1e-30), 1e33)
    place = math.log2(size / noise.unit) * _PER_OCTAVE if size > noise.unit else 0.0
    noise.pending[int(min(place, _BINS - 1.0))] += 1
    noise.waiting += 1
    begins = noise.total > 0 and not noise.in_excursion and size > noise.bulk
    noise.in_excursion = begins or (noise.in_excursion and size > noise.median)
    noise.excursions += begins
    noise.excursion_sizes += noise.in_excursion
    # A fit waits for an excursion to end, or it would follow a fault that grows slowly.
    patience = noise.total / 4 if noise.in_excursion else min(noise.total / 8, _LONGEST_WAIT)
    return bool(noise.waiting >= max(patience, _FEWEST))


@kernel(allocates=False)
def forget_excursion(noise: Record) -> None:
    """For when a fault begins: what led up to it was no noise."""
    if noise.in_excursion:
        noise.in_excursion = noise.waiting = 0
        for at in range(_BINS):
            noise.pending[at] = 0


@kernel(allocates=False)
def restart(noise: Record) -> None:
    """For when the statistic's meaning has changed."""
    noise.unit = noise.excursions = noise.excursion_sizes = noise.in_excursion = 0
    noise.total = noise.waiting = 0
    for at in range(_BINS):
        noise.counts[at] = noise.pending[at] = 0


@kernel(allocates=False)
def fit(
    noise: Record, peers: Record, least_scale: float, least_index: float, span: float, prior: TailPrior
) -> None:
    """`span` is a first guess at how many sizes in a row are worth one independent one."""
    length = (noise.excursion_sizes + span * _INDEPENDENT_LENGTH) / (noise.excursions + 1)
    worth = min(_INDEPENDENT_LENGTH / length, 1.0)
    if noise.total and noise.own_scale > least_scale / 2:
        _pool(noise, peers, max(noise.own_scale, least_scale), worth)
    _settle(noise)
    total, independent = float(noise.total), worth * noise.total
    share = min(max(prior.upper_share, _FEWEST_ABOVE / total), _BULK_SHARE)
    place = _place_of_quantile(noise.counts, total * share)
    upper = _size_at(place, noise.unit)
    noise.bulk = _size_at(max(_place_of_quantile(noise.counts, total * _BULK_SHARE), 1.0), noise.unit)

    noise.median = _size_at(max(_place_of_quantile(noise.counts, total / 2), 1.0), noise.unit)

    own_weight = independent if share < _BULK_SHARE / 2 and upper > least_scale else 0.0
    lower_share = min(_LOWER_TIMES * share, _BULK_SHARE)
    lower = _size_at(_place_of_quantile(noise.counts, total * lower_share), noise.unit)
    own = _tail_index(upper / max(lower, least_scale), lower_share, share)
    weight, others = own_weight + prior.prior_weight, max(peers.fitted_to - independent, 0.0)
    own_share, peers_share = own_weight / weight, others / (others + _PEERS_BELIEVED)
    # An average is near Gaussian. A heavy tail in its peers comes from seasons that they have yet to learn.
    borrowed = 0.0 if span >= _AVERAGE_SPAN else peers_share
    assumed = prior.tail_index + borrowed * (peers.tail_index - prior.tail_index)
    index = max(assumed + own_share * (own - assumed), least_index) + prior.doubt / math.sqrt(weight)
    index = max(min(index, prior.heaviest) + prior.scale_doubt / independent, prior.tail_index)
    noise.row = row = int(min(max(index * _ROWS - 0.5, 0.0), _ROWS - 1.0))
    noise.own_scale = max(lower / _t_quantile(row, lower_share), upper / _t_quantile(row, share))
    noise.scale = noise.own_scale * (1 + peers_share * (1 - own_share) * max(peers.scale - 1, 0.0))
    if place < 1:
        noise.unit = 0
    elif abs(place - _UPPER_BIN) > 2:
        _shift(noise, int(place - _UPPER_BIN))


@kernel(allocates=False)
def _pool(noise: Record, peers: Record, scale: float, worth: float) -> None:
    """Adds the pending sizes in units of the fit that they were scored by, so the peers' show its error."""
    shift = math.floor(math.log2(max(noise.unit, 1e-30) / scale) * _PER_OCTAVE + 0.5)
    for at in range(_BINS):
        to = min(max(at + shift + _PEERS_SCALE_BIN, 0), _BINS - 1) if at else 0
        peers.counts[to] += noise.pending[at]
    peers.independent += worth * noise.waiting


@kernel(allocates=False)
def _settle(noise: Record) -> None:
    halve = int(noise.total >= _MEMORY)
    noise.total = noise.waiting = 0
    for at in range(_BINS):
        noise.counts[at] = (noise.counts[at] >> halve) + noise.pending[at]
        noise.total += noise.counts[at]
        noise.pending[at] = 0
    if halve:
        noise.excursions /= 2
        noise.excursion_sizes /= 2


@kernel(allocates=False)
def _shift(noise: Record, bins: int) -> None:
    """Moves the histogram's range up by so many bins. `pending` is empty, and lends its room."""
    noise.unit = min(max(noise.unit * 2 ** (bins / _PER_OCTAVE), 1e-30), 1e33)
    for at in range(_BINS):
        noise.pending[min(max(at - bins, 0), _BINS - 1) if at else 0] += noise.counts[at]
    for at in range(_BINS):
        noise.counts[at], noise.pending[at] = noise.pending[at], 0


@kernel(allocates=False)
def _refit_peers(groups: Records, prior: TailPrior) -> None:
    for peers in groups:
        total = 0.0
        for count in peers.counts:
            total += count
        if total * _BULK_SHARE > 2 * _FEWEST_ABOVE:
            share = max(prior.upper_share, _FEWEST_ABOVE / total)
            upper = _place_of_quantile(peers.counts, total * share)
            lower_share = min(_LOWER_TIMES * share, _BULK_SHARE)
            bulk = _place_of_quantile(peers.counts, total * lower_share)
            peers.tail_index = _tail_index(2 ** ((upper - bulk) / _PER_OCTAVE), lower_share, share)
            size = 2 ** ((upper - _PEERS_SCALE_BIN) / _PER_OCTAVE)
            peers.scale = size / _t_quantile(int(min(peers.tail_index, prior.heaviest) * _ROWS), share)
            peers.fitted_to = peers.independent
        while total > _PEERS_MEMORY:
            total, peers.independent = total / 2, peers.independent / 2
            for at in range(_BINS):
                peers.counts[at] /= 2


@kernel(allocates=False)
def _place_of_quantile(counts: Floats, above: float) -> float:
    """Where so many sizes lie above, in bins. Within a bin their number falls as a power of the size."""
    higher = 0.0
    for at in range(_BINS - 1, 0, -1):
        here = higher + counts[at]
        if here >= above:
            return at + math.log(here / above) / math.log(here / max(higher, above / 4))
        higher = here
    return 0.0


@kernel(allocates=False)
def _size_at(place: float, unit: float) -> float:
    return float(unit * 2 ** (place / _PER_OCTAVE)) if place else 0.0


@kernel(allocates=False)
def _tail_index(ratio: float, lower_share: float, share: float) -> float:
    """That of the lightest t whose upper quantile is at least this many times its lower one."""
    lighter, heavier = -1, _ROWS - 1
    while heavier - lighter > 1:
        row = (lighter + heavier) // 2
        if _t_surprise(row, ratio * _t_quantile(row, lower_share)) <= -math.log(share):
            heavier = row
        else:
            lighter = row
    return (heavier + 0.5) / _ROWS


@kernel(allocates=False)
def _t_surprise(row: int | np.int64, t: float) -> float:
    place, surprises = math.asinh(t) * _PER_UNIT, _SURPRISES[row]
    at = int(min(place, len(surprises) - 2.0))  # beyond the table the surprise is a straight line
    return float(surprises[at] + (place - at) * (surprises[at + 1] - surprises[at]))


@kernel(allocates=False)
def _t_quantile(row: int, share: float) -> float:
    wanted, at, surprises = -math.log(share), _PER_UNIT, _SURPRISES[row]
    while surprises[at + 1] < wanted:
        at += 1
    part = (wanted - surprises[at]) / (surprises[at + 1] - surprises[at])
    return math.sinh((at + part) / _PER_UNIT)
