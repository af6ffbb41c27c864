"""How well each place of an image usually matches, so that a busy edge does not outshine a quiet surface.

Where nothing keeps its place, all levels come out alike, and they change nothing.
"""

import numpy as np
from numpy.typing import NDArray

from stream_ad.kernels import Floats
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Blocks

Ranks = NDArray[np.int16]  # see `ImageFeatures.ranks`

_ASSUMED, _MEMORY = 4, 256  # images
_BELIEVED = 0.5  # of a level's difference from the others. Whole, it would magnify the quietest places' noise


class PatchLevels(Stateful):
    """A slot's grid has the shape of its first image. Images of another shape are left as they are."""

    optional = True
    levels = stored("levels", Blocks(np.float32))  # each place's mean distance, over the mean of all places

    def evened(self, slot: int, ranks: Ranks, distances: Floats) -> Floats:
        """The distances as a grid. A patch that is not in the coreset is like many others, and is typical."""
        grid: Floats = np.append(distances, np.median(distances))[ranks]
        if slot in self.levels and self.levels[slot].shape == ranks.shape:
            grid /= np.where(ranks < 0, 1, 1 + _BELIEVED * (self.levels[slot] - 1))
        return grid

    def add(self, slot: int, ranks: Ranks, distances: Floats, earlier: int) -> None:
        """The levels so far weigh as so many earlier images."""
        if slot not in self.levels:
            self.levels[slot] = np.ones(ranks.shape, np.float32)
        if (levels := self.levels[slot]).shape == ranks.shape and distances.any():
            gaps = (distances[ranks] / distances.mean() - levels) * (ranks >= 0)
            levels += gaps / min(_ASSUMED + earlier + 1, _MEMORY)
