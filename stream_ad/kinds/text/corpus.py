"""The texts that wait to be trained on."""

from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Ints
from stream_ad.kinds.warm_up import Tenancy
from stream_ad.state.stateful import Stateful, stored

_KEPT_CHARACTERS = 8192  # of a text
_MOST_TEXTS, _MOST_CHARACTERS = 200_000, 2**27
_BLOCK = 16  # texts are kept and held out in stretches, so that calibration sees runs as a stream has them
_HELD_OUT_EVERY, _MOST_HELD_OUT = 5, 4096


class Split(NamedTuple):
    training: list[str]
    held_out: list[str]
    held_out_slots: Ints


class Corpus(Stateful):
    """Past its limits it thins itself evenly, so that it stands for the whole input."""

    entries: list[tuple[int, int, str]] = stored("entries", [])  # the event's number, its slot and its text
    seen = stored("seen", 0)
    stride = stored("stride", 1)
    characters = stored("characters", 0)

    def add(self, texts: list[str], slots: Ints) -> None:
        for text, slot in zip(texts, slots.tolist(), strict=True):
            if self._keeps(self.seen):
                self.entries.append((self.seen, slot, text[:_KEPT_CHARACTERS]))
                self.characters += len(self.entries[-1][2])
            self.seen += 1
            if len(self.entries) > _MOST_TEXTS or self.characters > _MOST_CHARACTERS:
                self.stride *= 2
                self.entries = [entry for entry in self.entries if self._keeps(entry[0])]
                self.characters = sum(len(text) for _, _, text in self.entries)

    def _keeps(self, number: int) -> bool:
        return number // _BLOCK % self.stride == 0

    def take(self, tenancy: Tenancy) -> Split:
        """Empties the corpus. A network finds what it was trained on too ordinary to calibrate by."""
        entries, self.entries, self.characters = self.entries, [], 0
        every = max(_HELD_OUT_EVERY, -(-len(entries) // _MOST_HELD_OUT))
        held = [at // _BLOCK % every == every // 2 for at in range(len(entries))]
        held_out = [entry for entry, is_held in zip(entries, held, strict=True) if is_held]
        return Split(
            [text for (_, _, text), is_held in zip(entries, held, strict=True) if not is_held],
            [text for _, _, text in held_out],
            np.array([slot if tenancy.covers(slot, number) else 0 for number, slot, _ in held_out], np.int64),
        )
