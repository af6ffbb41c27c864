"""Keeps an incident open between the lines of a sparse burst, which would otherwise pass for calm."""

import math

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, kernel
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Rows

_SURE = math.log(1e4)
_GAPS = 8  # a burst is over when it has missed so many of its lines


class Holds(Stateful):
    lines_left = stored("lines_left", Rows(np.float64))

    def ongoing(self, surprise: Floats, gaps: Floats, slots: Ints) -> Flags:
        return _ongoing(self.lines_left.data, surprise, gaps, slots)


@kernel
def _ongoing(lines_left: Floats, surprise: Floats, gaps: Floats, slots: Ints) -> Flags:
    ongoing = np.zeros(len(slots), np.bool_)
    for line, slot in enumerate(slots):
        renewed = _GAPS * gaps[line] if surprise[line] > _SURE else 0.0
        lines_left[slot] = max(lines_left[slot] - 1, renewed)
        ongoing[line] = lines_left[slot] > 0
    return ongoing
