"""The calibrator of `kind: metrics`: from a raw score to its p-value, against the history of all keys.

A history of n events cannot show a p-value far below 1/n, and a slow series would wait months for one. So a
raw score also counts as a nominal -ln p, until too many clusters of exceedances have peaked as high.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, Record, Records, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.stats import tails
from stream_ad.stats.tails import TAIL, learn, learn_ordinary, sample_size, surprise_of

ALERTING = math.log(10_000)  # the raw score of a statistic at its margin

_NOTABLE = ALERTING - 1  # a raw score above it is an exceedance
_ORDINARY = 7.0  # a surprise that any raw score may reach, if the history says so
_CELLS, _CELLS_PER_UNIT = 256, 4
# The highest peaks may be faults, and are left out of the count. A longer history leaves out fewer.
_MOST_IGNORED, _FEWEST_IGNORED, _SHORT_HISTORY = 16, 4, 20_000
_FAR_SLOPE = 0.3  # beyond the default budget, the nominal p-value allows for a heavy tail
_STEEPEST = 0.42  # and so does the history, in whose top values a heavy tail hardly shows
# A cluster counts from its start, but only up to this, so that a storm's first keys do not hide the rest.
_AT_ONCE = ALERTING + 6
_CLUSTER_GAP = 8  # events with no exceedance end one
_HALVE_AT = 2**20
_LEARNS_UNTIL = 512  # events, even when learning is frozen

# A histogram of the clusters' peaks, and the number of events that they were among.
_CLUSTERS = np.dtype([("peaks", "f8", _CELLS), ("events", "f8")])
_OPEN_CLUSTER = np.dtype([("peak", "f4"), ("gap", "f4")])  # of a key; none while `peak` is zero


class _CalibratorState(NamedTuple):
    tails: Records
    clusters: Records
    open_clusters: Records


class _RawScores(NamedTuple):
    scores: Floats  # NaN for an event that has none
    in_fault: Flags
    slots: Ints


class SeriesCalibrator(Stateful):
    version = 2
    tails = stored("tails", np.zeros(0, TAIL))
    clusters = stored("occasions", np.zeros(1, _CLUSTERS))
    open_clusters = stored("present", Rows(_OPEN_CLUSTER))

    def __init__(self, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self.tails = tails.new_tails(1)

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared["tails"] = as_records(saved.shared["tails"], TAIL)
        saved.shared["occasions"] = as_records(saved.shared["occasions"][None], _CLUSTERS)
        saved.per_key["present"] = as_records(saved.per_key["present"], _OPEN_CLUSTER)

    @property
    def events(self) -> float:
        return float(self.clusters["events"][0])

    def surprises(self, scores: Floats, in_fault: Flags, slots: Ints, learning: bool) -> Floats:
        state = _CalibratorState(self.tails, self.clusters, self.open_clusters.data)
        return _calibrate(state, _RawScores(scores, in_fault, slots), learning)

    def refresh(self) -> None:
        tails.refresh(self.tails, False)
        if self.events >= _HALVE_AT:
            self.clusters["peaks"] /= 2
            self.clusters["events"] /= 2


@kernel
def _calibrate(state: _CalibratorState, chunk: _RawScores, learning: bool) -> Floats:
    surprises, tail, clusters = np.full(len(chunk.scores), np.nan), state.tails[0], state.clusters[0]
    for event in range(len(surprises)):
        score, key = chunk.scores[event], state.open_clusters[chunk.slots[event]]
        if math.isnan(score):
            continue
        surprise = surprise_of(tail, _on_scale(score)) if sample_size(tail) else 0.0
        surprises[event] = min(surprise, _most_surprise(clusters, score))
        if score > _NOTABLE:
            surprises[event] = max(surprises[event], _nominal_surprise(clusters, score))
        if not learning and clusters.events >= _LEARNS_UNTIL:
            continue
        clusters.events += 1
        # Only a cluster's peak is learned, when it is over: a long fault must not fill the tail.
        if score > _NOTABLE or (chunk.in_fault[event] and key.peak):
            before, key.peak, key.gap = float(key.peak), max(key.peak, score), 0
            _recount(clusters, min(before, _AT_ONCE), min(float(key.peak), _AT_ONCE))
            learn_ordinary(tail)
            continue
        key.gap = min(key.gap + 1, _CLUSTER_GAP)
        if key.peak and key.gap == _CLUSTER_GAP:
            score, key.peak = float(key.peak), 0
            _recount(clusters, min(score, _AT_ONCE), score)
            surprise = surprise_of(tail, _on_scale(score))
        learn(tail, _on_scale(score), surprise)
    return surprises


@kernel
def _on_scale(score: float) -> float:
    return score / 5 + 1


@kernel
def _cell(score: float) -> int:
    return int(min((score - _NOTABLE) * _CELLS_PER_UNIT, _CELLS - 1.0))


@kernel
def _recount(clusters: Record, before: float, peak: float) -> None:
    if before:
        clusters.peaks[_cell(before)] = max(clusters.peaks[_cell(before)] - 1, 0.0)
    clusters.peaks[_cell(peak)] += 1


@kernel
def _as_high(clusters: Record, score: float) -> float:
    count = 0.0
    for cell in range(_cell(score), _CELLS):
        count += clusters.peaks[cell]
    return count


@kernel
def _most_surprise(clusters: Record, score: float) -> float:
    """That of a heavy tail, which starts at the rate at which the margins have been reached."""
    reached = max(_as_high(clusters, ALERTING), _FEWEST_IGNORED) if score > _NOTABLE else _FEWEST_IGNORED
    at_margin = math.log(clusters.events / reached + 1)
    if score > ALERTING:
        return at_margin + _STEEPEST * (score - ALERTING)
    # Against a history of repeats the slightest move seems unheard of, so a low score stays ordinary.
    return max(at_margin - (ALERTING - score), min(at_margin, _ORDINARY))


@kernel
def _nominal_surprise(clusters: Record, score: float) -> float:
    nominal = min(score, ALERTING + _FAR_SLOPE * (score - ALERTING))
    as_high = _as_high(clusters, score)
    ignored = max(_MOST_IGNORED * min(_SHORT_HISTORY / (clusters.events + 1), 1.0), _FEWEST_IGNORED)
    if as_high > ignored:
        return min(nominal, math.log(clusters.events / (as_high - ignored)))
    return nominal
