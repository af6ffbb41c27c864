"""A trained network's scores to p-values: against the key's own scores, or everyone's while it is young."""

import numpy as np

from stream_ad.alerting import tails
from stream_ad.alerting.calibration import PERSISTENCE, EnsembleHistory, FieldHistory, judge
from stream_ad.kernels import Flags, Floats, Ints
from stream_ad.kinds.base import Verdicts
from stream_ad.state.section import Section

_RESOLUTION = 1e-3  # of scores that lie between 0 and about 1
_CLOSEST = 0.01  # to a ceiling


def odds(scores: Floats, ceiling: float) -> Floats:
    """Stretches a score that cannot pass `ceiling`. Left bounded, the worst text would raise no alert."""
    return scores / np.maximum(ceiling - scores, ceiling * _CLOSEST)


class _History:
    def __init__(self, fingerprint: str, keyed: bool) -> None:
        self.scores = EnsembleHistory([_RESOLUTION], fingerprint, keyed)
        self.runs = FieldHistory(fingerprint, keyed)

    def judge(self, scores: Floats, slots: Ints, learning: bool, persistence: bool) -> tuple[Floats, Flags]:
        no_fields = np.zeros((len(scores), 0), np.float32)
        judged = judge(
            scores[:, None].copy(),
            no_fields,
            slots,
            self.scores,
            self.runs,
            learning=learning,
            persistence=persistence,
        )
        return judged.surprise, judged.evidence == PERSISTENCE


class Calibration:
    def __init__(self, fingerprint: str, key: str | None) -> None:
        self._histories = {"pooled": _History(fingerprint, keyed=False)}
        if key is not None:
            self._histories["own"] = _History(fingerprint + key, keyed=True)

    def sections(self) -> dict[str, Section]:
        return {
            f"text.{prefix}.{name}": section
            for prefix, history in self._histories.items()
            for name, section in vars(history).items()
        }

    def judge(self, scores: Floats, slots: Ints, learning: bool) -> tuple[Verdicts, Flags]:
        """Also says for which events a run of unusual ones is the evidence."""
        by_key = self._histories.get("own")
        surprise, lasting = self._histories["pooled"].judge(scores, 0 * slots, learning, by_key is None)
        own = np.zeros(len(scores), np.bool_)
        if by_key:
            keyed = slots.nonzero()[0]
            own_surprise, own_lasting = by_key.judge(scores[keyed], slots[keyed], learning, True)
            known = ~np.isnan(own_surprise)
            own[keyed[known]] = True
            surprise[own], lasting[own] = own_surprise[known], own_lasting[known]
        return Verdicts(surprise, scores[:, None], own), lasting

    def refresh(self) -> None:
        for history in self._histories.values():
            tails.refresh(history.scores.tails, independent=False)
            tails.refresh(history.runs.tails, independent=True)
