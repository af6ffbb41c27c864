"""What a kind of event adds to the report."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from stream_ad.fields.identifiers import identifiers_of
from stream_ad.kernels import Floats, Ints
from stream_ad.offline.report.alerts import ReportedAlert
from stream_ad.offline.report.timeline import Timeline
from stream_ad.offline.results import ScoredBatch
from stream_ad.settings.pipeline import PipelineSettings

Item = TypeVar("Item")


class KindView(ABC):
    """Its memory must not grow with the input, and it must keep nothing that is redacted."""

    template: ClassVar[str]  # extends page.html

    def __init__(self, settings: PipelineSettings, timeline: Timeline) -> None:
        self._settings, self._timeline = settings, timeline

    def _identifiers_of(self, document: Any) -> dict[str, str]:
        return identifiers_of(document, self._settings.redaction)

    @abstractmethod
    def observe(self, scored: ScoredBatch, places: Ints) -> None: ...

    @abstractmethod
    def context(self, alerts: Sequence[ReportedAlert]) -> dict[str, Any]:
        """What its template gets as `view`."""


class TopK(Generic[Item]):
    """The items with the highest scores, and of equal ones the earliest."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._kept: dict[object, tuple[float, Item]] = {}

    def offer(
        self,
        scores: Floats,
        make: Callable[[int], Item | None],
        group: Callable[[int], object] = lambda at: object(),
    ) -> None:
        """Makes only the items that get in, and keeps one of each group. A score of NaN never gets in."""
        kept = self._kept
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]
        for at, score in zip(order.tolist(), scores[order].tolist(), strict=True):
            last = min(reversed(kept), key=lambda one: kept[one][0]) if len(kept) == self._count else None
            if last is not None and score <= kept[last][0]:
                return
            name = group(at)
            if (name not in kept or score > kept[name][0]) and (item := make(at)) is not None:
                kept.pop(name if name in kept else last, None)
                kept[name] = score, item

    def items(self) -> list[Item]:
        return [item for _, item in sorted(self._kept.values(), key=lambda entry: -entry[0])]
