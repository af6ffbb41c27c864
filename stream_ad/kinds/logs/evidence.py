"""From the sizes of a line's signs of trouble to one p-value.

Each sign is calibrated against its own history, so a stream that often shows it needs more of it to alert.
The signs share the p-value by fixed weights.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.alerting import tails
from stream_ad.alerting.calibration import ACCEPTED_AFTER
from stream_ad.alerting.calibration import _share_of as share_of
from stream_ad.alerting.tails import FAULT_ODDS, known, learn, learn_ordinary, surprise_of
from stream_ad.kernels import Flags, Floats, Ints, Singles, kernel
from stream_ad.state.section import Section

ABSENT = -math.inf  # the size of a sign that a line does not show

_FEWEST_KNOWN = 128
_TAIL_BEGINS = math.log(100)  # lines commoner than this are ordered by the first sign alone
_WORTH_PAGING = math.log(1000)


class Sign(NamedTuple):
    weight: float
    pages: bool  # also on a line below `page_from`
    lasts: bool = False  # over many lines, which are then one occasion


class Evidence(Section):
    """A sign has one channel for its size on every line, and one for the peak of each occasion."""

    shared = ("tails", "faults")

    def __init__(self, signs: Sequence[Sign], fingerprint: str) -> None:
        self.fingerprint = fingerprint
        self._lasting = np.array([sign.lasts for sign in signs])
        self.tails = tails.new_tails(2 * len(signs))
        self.faults = np.zeros(len(signs))  # how many recent lines showed each sign as a fault

    @property
    def ready(self) -> bool:
        return known(self.tails, 0) >= _FEWEST_KNOWN

    def judge(self, sizes: Floats, ended: Floats, learning: bool) -> Floats:
        return _judge(sizes, ended, self._lasting, self.tails, self.faults, learning)

    def refresh(self) -> None:
        tails.refresh(self.tails, independent=False)


@kernel
def _judge(
    sizes: Floats, ended: Floats, lasting: Flags, history: Singles, faults: Floats, learning: bool
) -> Floats:
    surprises = np.zeros(sizes.shape)
    fault_surprise = math.log(FAULT_ODDS * (known(history, np.int64(0)) + 1))
    for line in range(len(sizes)):
        for sign in range(len(lasting)):
            size, by_line, by_occasion = sizes[line, sign], 2 * sign, 2 * sign + 1
            surprise = surprise_of(history, by_line, size) if size > ABSENT else 0.0
            if lasting[sign] and size > ABSENT:
                surprise = min(surprise, surprise_of(history, by_occasion, size))
            surprises[line, sign] = surprise
            if not learning:
                continue
            if not lasting[sign]:
                _learn(history, by_line, size)
                continue
            _learn(history, by_occasion, ended[line, sign])
            # The lines of one fault would fill the tail. They count only once it has lasted.
            is_fault = surprise > fault_surprise
            faults[sign] = faults[sign] + 1 if is_fault else max(faults[sign] - 1 / 16, 0.0)
            if size == ABSENT or (is_fault and faults[sign] < ACCEPTED_AFTER):
                learn_ordinary(history, by_line)
            else:
                learn(history, by_line, size, 0.0)
    return surprises


@kernel
def _learn(history: Singles, channel: int, size: float) -> None:
    if size > ABSENT:
        learn(history, channel, size, surprise_of(history, channel, size))
    else:
        learn_ordinary(history, channel)


@kernel
def combine(surprises: Floats, weights: Floats, ordering: Flags, paging: Flags) -> tuple[Floats, Ints]:
    """Each line's surprise, and the sign that gave it. `paging` has a row for each line."""
    combined, signs = np.zeros(len(surprises)), np.zeros(len(surprises), np.int64)
    for line in range(len(surprises)):
        best, loud = -1.0, False
        for sign in range(len(weights)):
            if not ordering[sign] and surprises[line, sign] <= _TAIL_BEGINS:
                continue
            surprise = max(share_of(surprises[line, sign], weights[sign]), 0.0)
            if not ordering[sign] and surprise <= _TAIL_BEGINS:
                continue
            # Harmless novelty must not hide a sign that could page.
            is_loud = paging[line, sign] and surprise > _WORTH_PAGING
            if (is_loud and not loud) or (is_loud == loud and surprise > best):
                best, loud, signs[line] = surprise, is_loud, sign
        combined[line] = best
    return combined, signs
