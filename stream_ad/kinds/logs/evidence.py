"""From the sizes of a line's signs of trouble to one p-value.

Each sign is calibrated against its own history, so a stream that often shows it needs more of it to alert.
The signs share the p-value by fixed weights.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, Records, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.stats import tails
from stream_ad.stats.tails import FAULT_ODDS, TAIL, learn, learn_ordinary, sample_size, sidak, surprise_of

ABSENT = -math.inf  # the size of a sign that a line does not show

_FEWEST_KNOWN = 128
# The count of lines, the key of the latest discovery, and the lines of the latest discoveries, newest first.
_LINES, _KEY, _LATEST = range(3)
_REMEMBERED, _FORGIVEN, _SAME_OCCASION = 32, 3, 256
_TAIL_BEGINS = math.log(100)  # lines commoner than this are ordered by the first sign alone
_WORTH_PAGING = math.log(1000)
# An ordinary line's p-value errs on the high side below ERROR, so levels keep their order when errors abound.
_BY_LEVEL = (0.25, 0.25, 0.5, 1.0, 1.0)


class Sign(NamedTuple):
    weight: float
    pages: bool  # also on a line below `page_from`
    lasts: bool = False  # over many lines, which are then one occasion
    novelty: bool = False  # is sure of itself only while new things are seldom


class Evidence(Stateful):
    """A sign has one channel for its size on every line, and one for the peak of each occasion."""

    version = 2
    tails = stored("tails", np.zeros(0, TAIL))
    discoveries: Ints = stored("discoveries", np.zeros(0, np.int64))

    def __init__(self, signs: Sequence[Sign], fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self._lasting = np.array([sign.lasts for sign in signs])
        self._novelties = [at for at, sign in enumerate(signs) if sign.novelty]
        self.tails = tails.new_tails(2 * len(signs))
        self.discoveries = np.zeros((len(self._novelties), _LATEST + _REMEMBERED), np.int64)

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared["tails"] = as_records(saved.shared["tails"], TAIL)

    @property
    def ready(self) -> bool:
        return sample_size(self.tails[0]) >= _FEWEST_KNOWN

    def judge(self, sizes: Floats, occasions: Floats, slots: Ints, learning: bool) -> Floats:
        fault_surprise = math.log(FAULT_ODDS * (sample_size(self.tails[0]) + 1))
        surprises = _judge(sizes, occasions, self._lasting, self.tails, fault_surprise, learning)
        for sign, discoveries in zip(self._novelties, self.discoveries, strict=True):
            novelty = surprises[:, sign].copy()
            _heed_discoveries(novelty, occasions[:, sign].copy(), slots, discoveries, learning)
            surprises[:, sign] = novelty
        return surprises

    def refresh(self) -> None:
        tails.refresh(self.tails, independent=False)


@kernel
def _judge(
    sizes: Floats, occasions: Floats, lasting: Flags, history: Records, fault_surprise: float, learning: bool
) -> Floats:
    surprises = np.zeros(sizes.shape)
    for line in range(len(sizes)):
        in_fault = False
        for sign in range(len(lasting)):
            size = sizes[line, sign]
            if size > ABSENT:
                surprises[line, sign] = surprise_of(history[2 * sign], size)
                if lasting[sign]:
                    as_occasion = surprise_of(history[2 * sign + 1], size)
                    surprises[line, sign] = min(surprises[line, sign], as_occasion)
                    in_fault |= as_occasion > fault_surprise
        for sign in range(len(lasting) if learning else 0):
            # The many lines of one fault would fill the tails, and hide both its rest and the next one.
            if in_fault:
                learn_ordinary(history[2 * sign])
            elif lasting[sign] and sizes[line, sign] > ABSENT:
                learn(history[2 * sign], sizes[line, sign], 0.0)
            else:
                _learn(history, 2 * sign, sizes[line, sign])
            if lasting[sign]:
                _learn(history, 2 * sign + 1, occasions[line, sign])
    return surprises


@kernel
def _heed_discoveries(
    surprises: Floats, occasions: Floats, slots: Ints, discoveries: Ints, learning: bool
) -> None:
    """No novelty is more surprising than the rate of new things in the later half of the history."""
    latest = discoveries[_LATEST:]
    for line in range(len(surprises)):
        discoveries[_LINES] += 1
        now = discoveries[_LINES]
        since = max(now // 2, latest[-1] - 1)
        if surprises[line] > _TAIL_BEGINS and latest[_FORGIVEN] > since:
            rate = ((latest > since).sum() - _FORGIVEN) / (now - since)
            surprises[line] = min(surprises[line], -math.log(rate))
        goes_on = slots[line] == discoveries[_KEY] and now - latest[0] < _SAME_OCCASION
        if learning and occasions[line] > ABSENT and not goes_on:
            latest[1:] = latest[:-1].copy()
            latest[0], discoveries[_KEY] = now, slots[line]


@kernel
def _learn(history: Records, channel: int, size: float) -> None:
    if size > ABSENT:
        learn(history[channel], size, surprise_of(history[channel], size))
    else:
        learn_ordinary(history[channel])


@kernel
def combine(
    surprises: Floats, weights: Floats, ordering: Flags, pages_from: Ints, levels: Ints
) -> tuple[Floats, Ints]:
    """Each line's surprise, and the sign that gave it."""
    combined, signs = np.zeros(len(surprises)), np.zeros(len(surprises), np.int64)
    for line in range(len(surprises)):
        best, loud = -1.0, False
        for sign in range(len(weights)):
            if not ordering[sign] and surprises[line, sign] <= _TAIL_BEGINS:
                continue
            weight = weights[sign] * (_BY_LEVEL[levels[line]] if ordering[sign] else 1.0)
            surprise = max(sidak(surprises[line, sign], weight), 0.0)
            if not ordering[sign] and surprise <= _TAIL_BEGINS:
                continue
            # Harmless novelty must not hide a sign that could page.
            is_loud = levels[line] >= pages_from[sign] and surprise > _WORTH_PAGING
            if (is_loud and not loud) or (is_loud == loud and surprise > best):
                best, loud, signs[line] = surprise, is_loud, sign
        combined[line] = best
    return combined, signs
