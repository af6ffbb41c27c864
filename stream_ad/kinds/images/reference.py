"""What is normal for each of some slots: their gallery, and what its scores usually are."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Floats
from stream_ad.kinds.images.gallery import FEWEST_PICTURES, Gallery, Panel, spread
from stream_ad.kinds.images.looks import Look
from stream_ad.state.stateful import Fingerprint, Stateful
from stream_ad.stats.calibration import PERSISTENCE, ScoreCalibrator
from stream_ad.stats.pooling import Scope

MOST_CALIBRATING = 1024
_ONE_BY_ONE = 256  # more pictures than this are left out in _GROUPS, to save refits
_GROUPS = 16


class ImageEvidence(NamedTuple):
    surprise: float
    scores: Floats
    distances: Floats  # of each patch
    lasting: bool  # whether a run of unusual pictures is the evidence
    fault: bool


class Example(NamedTuple):
    """A picture to train on."""

    slot: int
    look: Look
    calibrates: bool  # false when the network has learned it, and so finds it too ordinary


class Reference:
    """With `keyed` it has a slot for each key. Without, it pools all pictures in slot 0."""

    def __init__(self, panel: Panel, fingerprint: Fingerprint, *, keyed: bool, persistence: bool) -> None:
        self._panel = panel
        self.gallery = Gallery(panel, fingerprint, keyed)
        self.history = ScoreCalibrator(
            list(panel.resolutions.values()), Scope(fingerprint, keyed, persistence)
        )

    def sections(self, prefix: str) -> dict[str, Stateful]:
        return {f"{prefix}.gallery": self.gallery, **self.history.sections(prefix)}

    def judge(self, slot: int, look: Look, learning: bool) -> ImageEvidence | None:
        """None while the slot is warming up."""
        if not self.gallery.is_ready(slot):
            return None
        scores, distances = self.gallery.score(slot, look)
        judged = self.history.calibrate(scores[None], np.array([slot]), learning)
        if np.isnan(surprise := float(judged.surprise[0])):
            return None
        return ImageEvidence(surprise, scores, distances, judged.evidence[0] == PERSISTENCE, judged.faults[0])

    def train(self, examples: Sequence[Example], progress: Callable[[float], None]) -> int:
        """Keeps the pictures, and calibrates by scoring each against the others. Returns how many were."""
        by_slot: dict[int, list[int]] = {}
        for at, example in enumerate(examples):
            by_slot.setdefault(example.slot, []).append(at)
        wanted = [
            at
            for at, one in enumerate(examples)
            if one.calibrates and len(by_slot[one.slot]) > FEWEST_PICTURES
        ]
        chosen, scores = set(spread(wanted, MOST_CALIBRATING)), dict[int, Floats]()
        for slot, members in by_slot.items():
            left_out = [at for at in members if at in chosen]
            groups = min(len(left_out), _ONE_BY_ONE if len(members) <= _ONE_BY_ONE else _GROUPS)
            for group in (set(left_out[first::groups]) for first in range(groups)):
                self.gallery.fill(slot, [examples[at].look for at in members if at not in group])
                scores |= {at: self.gallery.score(slot, examples[at].look)[0] for at in group}
                progress(len(scores) / len(chosen))
            self.gallery.fill(slot, [examples[at].look for at in members])
        if order := sorted(scores):
            slots = np.array([examples[at].slot for at in order])
            self.history.fit(np.array([scores[at] for at in order]), slots)
        return len(scores)
