"""A stream of any length as a few hundred points that keep its extremes."""

import numpy as np

from stream_ad.kernels import Floats, Ints

_MOST_POINTS = 1000


class MaxDownsampler:
    """The highest value of each column in each stretch of places. Stretches double as the stream grows."""

    def __init__(self, columns: int) -> None:
        self._doublings = 0
        self.places: Ints = np.empty(0, np.int64)  # the first of each stretch
        self.highest: Floats = np.empty((0, columns))  # NaN where there was no value

    def add(self, places: Ints, table: Floats) -> None:
        if not len(places):
            return
        places, table = np.concatenate([self.places, places]), np.concatenate([self.highest, table])
        order = np.argsort(places, kind="stable")
        places = places[order]
        while len(steps := np.flatnonzero(np.diff(places >> self._doublings))) >= _MOST_POINTS:
            self._doublings += 1
        starts = np.concatenate([[0], steps + 1])
        self.places, self.highest = places[starts], np.fmax.reduceat(table[order], starts)
