"""A base for detectors that are written in plain Python or NumPy."""

from abc import abstractmethod

import numpy as np

from stream_ad.detectors.base import Detector, Queries
from stream_ad.errors import UserError
from stream_ad.kernels import Floats, Singles
from stream_ad.state.stores import Blocks


class PlainDetector(Detector):
    """Takes one key's events at a time, and sees only the model that `fit` returned."""

    @abstractmethod
    def score_rows(self, rows: Singles, model: Singles) -> Floats:
        """A finite score for each row, which must not depend on the other rows."""

    def score(self, queries: Queries, models: Blocks) -> Floats:
        scores, order = np.empty(len(queries.rows)), np.argsort(queries.slots, kind="stable")
        slots, firsts = np.unique(queries.slots[order], return_index=True)
        for slot, events in zip(slots.tolist(), np.split(order, firsts[1:]), strict=False):
            scores[events] = self.score_rows(queries.rows[events], models[slot].copy())
        if not np.isfinite(scores).all():
            raise UserError(f"the detector {type(self).__name__} gave a score that is not a finite number")
        return scores
