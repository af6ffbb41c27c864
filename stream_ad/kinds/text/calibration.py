"""A trained network's scores to p-values: against the key's own scores, or everyone's while it is young."""

import numpy as np

from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.state.stateful import Fingerprint, Stateful
from stream_ad.stats.calibration import PERSISTENCE
from stream_ad.stats.scores import ScoreHistory

_RESOLUTION = 1e-3  # of scores that lie between 0 and about 1


class Calibration:
    def __init__(self, fingerprint: Fingerprint, key: Fingerprint | None) -> None:
        self._histories = {"pooled": ScoreHistory([_RESOLUTION], fingerprint, keyed=False)}
        if key is not None:
            self._histories["own"] = ScoreHistory([_RESOLUTION], {**fingerprint, **key}, keyed=True)

    def sections(self) -> dict[str, Stateful]:
        return {
            name: section
            for prefix, history in self._histories.items()
            for name, section in history.sections(f"text.{prefix}").items()
        }

    def judge(self, scores: Floats, slots: Ints, learning: bool) -> tuple[Floats, Flags, Flags]:
        """Each surprise, whether the key's own history gave it, and whether a run is the evidence."""
        by_key = self._histories.get("own")
        column = scores[:, None].copy()
        surprise, evidence, *_ = self._histories["pooled"].judge(column, 0 * slots, learning, by_key is None)
        own = np.zeros(len(scores), np.bool_)
        if by_key:
            keyed = slots.nonzero()[0]
            own_surprise, own_evidence, *_ = by_key.judge(column[keyed], slots[keyed], learning, True)
            known = ~np.isnan(own_surprise)
            own[keyed[known]] = True
            surprise[own], evidence[own] = own_surprise[known], own_evidence[known]
        return surprise, own, evidence == PERSISTENCE

    def refresh(self) -> None:
        for history in self._histories.values():
            history.refresh()
