"""The calibrator of `kind: logs`: from the sizes of a line's signals to a p-value for each.

Each signal is calibrated against its own history, so a stream that often shows it needs more of it to alert.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints, Record, Records, kernel
from stream_ad.state.migrations import as_records
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored
from stream_ad.stats import tails
from stream_ad.stats.tails import FAULT_ODDS, TAIL, learn, learn_ordinary, sample_size, surprise_of

ABSENT = -math.inf  # the size of a signal that a line does not show
TAIL_BEGINS = math.log(100)  # a surprise

_FEWEST_KNOWN = 128
_REMEMBERED, _IGNORED = 32, 3  # novelties: the first few do not count towards their rate
_SAME_CLUSTER = 256  # lines within which a key's novelties count as one
_NOVELTIES = np.dtype(
    [
        ("lines", "i8"),  # so far
        ("slot", "i8"),  # of the latest novelty's key
        ("latest", "i8", _REMEMBERED),  # the lines of the latest novelties, newest first
    ]
)


class _SignalChunk(NamedTuple):
    sizes: Floats  # a row for each line, and a column for each signal
    peaks: Floats
    slots: Ints


class _SignalParams(NamedTuple):
    persistent: Flags  # for each signal
    fault_surprise: float
    learning: bool


class SignalCalibrator(Stateful):
    """A signal has one tail for its size on every line, and one for the peak of each cluster."""

    version = 2
    tails = stored("tails", np.zeros(0, TAIL))
    novelties = stored("discoveries", np.zeros(0, _NOVELTIES))

    def __init__(self, persistent: Sequence[bool], novelty: Sequence[bool], fingerprint: Fingerprint) -> None:
        """For each signal: whether it stays high over many lines, and whether it is about new things."""
        super().__init__(fingerprint)
        self._persistent, self._novelty_signals = np.array(persistent), np.flatnonzero(novelty).tolist()
        self.tails = tails.new_tails(2 * len(persistent))
        self.novelties = np.zeros(len(self._novelty_signals), _NOVELTIES)

    def migrate(self, version: int, saved: SavedState) -> None:
        saved.shared["tails"] = as_records(saved.shared["tails"], TAIL)
        saved.shared["discoveries"] = as_records(saved.shared["discoveries"], _NOVELTIES)

    @property
    def ready(self) -> bool:
        return sample_size(self.tails[0]) >= _FEWEST_KNOWN

    def surprises(self, sizes: Floats, peaks: Floats, slots: Ints, learning: bool) -> Floats:
        """-ln p of each size. `peaks` holds the peak of a cluster on the line where it ends."""
        fault_surprise = math.log(FAULT_ODDS * (sample_size(self.tails[0]) + 1))
        chunk = _SignalChunk(sizes, peaks, slots)
        surprises = _calibrate(self.tails, chunk, _SignalParams(self._persistent, fault_surprise, learning))
        for at, signal in enumerate(self._novelty_signals):
            _cap_by_novelty_rate(self.novelties[at], chunk, signal, learning, surprises)
        return surprises

    def refresh(self) -> None:
        tails.refresh(self.tails)


@kernel
def _calibrate(history: Records, chunk: _SignalChunk, params: _SignalParams) -> Floats:
    sizes, persistent = chunk.sizes, params.persistent
    surprises = np.zeros(sizes.shape)
    for line in range(len(sizes)):
        in_fault = False
        for signal in range(len(persistent)):
            size = sizes[line, signal]
            if size > ABSENT:
                surprises[line, signal] = surprise_of(history[2 * signal], size)
                if persistent[signal]:
                    as_peak = surprise_of(history[2 * signal + 1], size)
                    surprises[line, signal] = min(surprises[line, signal], as_peak)
                    in_fault |= as_peak > params.fault_surprise
        for signal in range(len(persistent) if params.learning else 0):
            # The many lines of one fault would fill the tails, and hide both its rest and the next one.
            if in_fault:
                learn_ordinary(history[2 * signal])
            elif persistent[signal] and sizes[line, signal] > ABSENT:
                learn(history[2 * signal], sizes[line, signal], 0.0)
            else:
                _learn(history[2 * signal], sizes[line, signal])
            if persistent[signal]:
                _learn(history[2 * signal + 1], chunk.peaks[line, signal])
    return surprises


@kernel
def _cap_by_novelty_rate(
    novelties: Record, chunk: _SignalChunk, signal: int, learning: bool, surprises: Floats
) -> None:
    """No novelty is more surprising than the rate of new things in the later half of the history."""
    latest = novelties.latest
    for line, slot in enumerate(chunk.slots):
        novelties.lines += 1
        now = novelties.lines
        since = max(now // 2, latest[-1] - 1)
        if surprises[line, signal] > TAIL_BEGINS and latest[_IGNORED] > since:
            recent = 0
            for earlier in latest:
                recent += earlier > since
            novelty_rate = (recent - _IGNORED) / (now - since)
            surprises[line, signal] = min(surprises[line, signal], -math.log(novelty_rate))
        same_cluster = slot == novelties.slot and now - latest[0] < _SAME_CLUSTER
        if learning and chunk.peaks[line, signal] > ABSENT and not same_cluster:
            for at in range(_REMEMBERED - 1, 0, -1):
                latest[at] = latest[at - 1]
            latest[0], novelties.slot = now, slot


@kernel
def _learn(tail: Record, size: float) -> None:
    if size > ABSENT:
        learn(tail, size, surprise_of(tail, size))
    else:
        learn_ordinary(tail)
