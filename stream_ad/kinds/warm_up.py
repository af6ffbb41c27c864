"""What the kinds that train a network on their first events keep for that."""

import numpy as np

from stream_ad.kernels import Ints
from stream_ad.state.stateful import Stateful, stored
from stream_ad.state.stores import Rows


class Weights(Stateful):
    """A network that a partition trained for itself. One from a model version stays out of snapshots."""

    files: dict[str, bytes] = stored("files", {})


class Tenancy(Stateful):
    """Since which event each slot has stood for its present key. An evicted key's slot goes to another."""

    since = stored("since", Rows(np.int64))  # counted from 1, so zero is a free slot

    def note(self, slots: Ints, first_number: int) -> None:
        distinct, firsts = np.unique(slots, return_index=True)
        new = self.since.data[distinct] == 0
        self.since.data[distinct[new]] = first_number + firsts[new] + 1

    def covers(self, slot: int, number: int) -> bool:
        return bool(0 < self.since.data[slot] <= number + 1)
