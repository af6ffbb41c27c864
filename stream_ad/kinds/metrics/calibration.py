"""From an event's evidence to its p-value, against the history of all the partition's keys.

A history of n events cannot show a p-value far below 1/n, and a slow series would wait months for one.
So evidence is also taken at its face value, for as long as the occasions seen so far do not refute that.
"""

import math

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, Records, Singles, as_int64, kernel
from stream_ad.kinds.metrics.evidence import ALERTING
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.state.stores import Rows
from stream_ad.stats import tails
from stream_ad.stats.tails import TAIL, learn, learn_ordinary, sample_size, surprise_of

_NOTABLE = ALERTING - 1
_ORDINARY = 7.0  # a surprise that any evidence may reach, if the history says so
_CELLS, _CELLS_PER_UNIT = 256, 4
# The highest occasions may be faults, and refute nothing. A longer history needs less of that help.
_MOST_FORGIVEN, _FEWEST_FORGIVEN, _SHORT_HISTORY = 16, 4, 20_000
_FAR_SLOPE = 0.3  # beyond the default budget, face value allows for a heavy tail
_STEEPEST = 0.42  # and so does the history, in whose top values a heavy tail hardly shows
# An occasion counts from its start, but only up to this, so that a storm's first keys do not hide the rest.
_AT_ONCE = ALERTING + 6
_OCCASION = 8  # calm events end one
_HALVE_AT = 2**20
_FIELD_COST = 1.5  # more than Bonferroni's, since evidence rises faster than rarity in a heavy tail
_LEARNS_UNTIL = 512  # events, even when learning is frozen
_PEAK, _CALM = range(2)


class EvidenceHistory(Stateful):
    version = 2
    tails = stored("tails", np.zeros(0, TAIL))
    occasions = stored(
        "occasions", np.zeros(_CELLS + 1)
    )  # a histogram of their peaks, then the count of events
    present = stored("present", Rows(np.float32, 2))

    def __init__(self, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self.tails = tails.new_tails(1)

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared["tails"] = as_records(saved.shared["tails"], TAIL)

    def judge(self, evidence: Floats, held: Flags, slots: Ints, learning: bool) -> Floats:
        return _judge(evidence, held, slots, self.tails, self.occasions, self.present.data, learning)

    def refresh(self) -> None:
        tails.refresh(self.tails, False)
        if self.occasions[_CELLS] >= _HALVE_AT:
            self.occasions /= 2


@kernel
def shared_among(evidence: float, fields: int) -> float:
    return evidence - _FIELD_COST * math.log(fields)


@kernel
def _judge(
    evidence: Floats,
    held: Flags,
    slots: Ints,
    history: Records,
    occasions: Floats,
    present: Singles,
    learning: bool,
) -> Floats:
    surprises, channel = np.full(len(evidence), np.nan), as_int64(0)
    for event in range(len(evidence)):
        strength, key = evidence[event], present[slots[event]]
        if math.isnan(strength):
            continue
        surprise = (
            surprise_of(history[channel], _on_scale(strength)) if sample_size(history[channel]) else 0.0
        )
        surprises[event] = min(surprise, _most_surprise(occasions, strength))
        if strength > _NOTABLE:
            surprises[event] = max(surprises[event], _face_value(occasions, strength))
        if not learning and occasions[_CELLS] >= _LEARNS_UNTIL:
            continue
        occasions[_CELLS] += 1
        # Only an occasion's peak is learned, when it is over: a long fault must not fill the tail.
        if strength > _NOTABLE or (held[event] and key[_PEAK]):
            before, key[_PEAK], key[_CALM] = float(key[_PEAK]), max(key[_PEAK], strength), 0
            _recount(occasions, min(before, _AT_ONCE), min(float(key[_PEAK]), _AT_ONCE))
            learn_ordinary(history[channel])
            continue
        key[_CALM] = min(key[_CALM] + 1, _OCCASION)
        if key[_PEAK] and key[_CALM] == _OCCASION:
            strength, key[_PEAK] = float(key[_PEAK]), 0
            _recount(occasions, min(strength, _AT_ONCE), strength)
            surprise = surprise_of(history[channel], _on_scale(strength))
        learn(history[channel], _on_scale(strength), surprise)
    return surprises


@kernel
def _on_scale(evidence: float) -> float:
    return evidence / 5 + 1


@kernel
def _cell(evidence: float) -> int:
    return int(min((evidence - _NOTABLE) * _CELLS_PER_UNIT, _CELLS - 1.0))


@kernel
def _recount(occasions: Floats, before: float, peak: float) -> None:
    if before:
        occasions[_cell(before)] = max(occasions[_cell(before)] - 1, 0.0)
    occasions[_cell(peak)] += 1


@kernel
def _as_high(occasions: Floats, evidence: float) -> float:
    count = 0.0
    for cell in range(_cell(evidence), _CELLS):
        count += occasions[cell]
    return count


@kernel
def _most_surprise(occasions: Floats, evidence: float) -> float:
    """That of a heavy tail, which starts at the rate at which the margins have been reached."""
    reached = (
        max(_as_high(occasions, ALERTING), _FEWEST_FORGIVEN) if evidence > _NOTABLE else _FEWEST_FORGIVEN
    )
    at_margin = math.log(occasions[_CELLS] / reached + 1)
    if evidence > ALERTING:
        return at_margin + _STEEPEST * (evidence - ALERTING)
    # Against a history of repeats the slightest move seems unheard of, so weak evidence stays weak.
    return max(at_margin - (ALERTING - evidence), min(at_margin, _ORDINARY))


@kernel
def _face_value(occasions: Floats, evidence: float) -> float:
    claimed = min(evidence, ALERTING + _FAR_SLOPE * (evidence - ALERTING))
    as_high = _as_high(occasions, evidence)
    forgiven = max(_MOST_FORGIVEN * min(_SHORT_HISTORY / (occasions[_CELLS] + 1), 1.0), _FEWEST_FORGIVEN)
    if as_high > forgiven:
        return min(claimed, math.log(occasions[_CELLS] / (as_high - forgiven)))
    return claimed
