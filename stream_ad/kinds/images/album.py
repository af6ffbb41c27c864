"""The pictures that wait to be trained on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_ad.kernels import Ints
from stream_ad.kinds.warm_up import Tenancy
from stream_ad.state.stateful import Stateful, stored

_MOST_PICTURES, _MOST_BYTES = 60_000, 2**28
_GOLDEN = 0.6180339887498949  # its multiples are in step with no pattern in the input


class Album(Stateful):
    """Past its limits it thins itself evenly, so that it stands for the whole input."""

    # The event's number, its slot, and pixels or a Look.
    entries: list[tuple[int, int, Any]] = stored("entries", [])
    seen = stored("seen", 0)
    share = stored("share", 1.0)
    bytes = stored("bytes", 0)

    def add(self, pictures: list[Any], slots: Ints) -> None:
        for picture, slot in zip(pictures, slots.tolist(), strict=True):
            if self._keeps(self.seen):
                self.entries.append((self.seen, slot, picture))
                self.bytes += _bytes_of(picture)
            self.seen += 1
            if len(self.entries) > _MOST_PICTURES or self.bytes > _MOST_BYTES:
                self.share *= 0.75
                self.entries = [entry for entry in self.entries if self._keeps(entry[0])]
                self.bytes = sum(_bytes_of(kept) for _, _, kept in self.entries)

    def take(self, tenancy: Tenancy) -> Iterator[tuple[int, Any]]:
        """Empties the album, and gives each picture with its slot."""
        entries, self.entries, self.bytes = self.entries, [], 0
        return ((slot if tenancy.covers(slot, number) else 0, picture) for number, slot, picture in entries)

    def _keeps(self, number: int) -> bool:
        return number * _GOLDEN % 1 < self.share


def _bytes_of(picture: Any) -> int:
    return sum(np.asarray(part).nbytes for part in (picture if isinstance(picture, tuple) else [picture]))
