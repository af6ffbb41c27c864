"""A partition's features: it keeps each key's past, and writes what that gives into the events."""

from collections.abc import Collection
from typing import Any

import numpy as np

from stream_ad.features.base import Feature, KeyedEvents
from stream_ad.features.distinct import Distinct
from stream_ad.features.first_seen import FirstSeen
from stream_ad.features.previous import SinceLast, Speed
from stream_ad.features.totals import Count, Sum
from stream_ad.features.usual import RatioToUsual
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME
from stream_ad.kernels import Floats, Ints
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.state.stateful import Stateful

_FUNCTIONS: dict[str, type[Feature]] = {
    "count": Count,
    "distinct": Distinct,
    "sum": Sum,
    "since_last": SinceLast,
    "speed": Speed,
    "ratio_to_usual": RatioToUsual,
    "first_seen": FirstSeen,
}


class FeatureHistory:
    def __init__(self, settings: PipelineSettings) -> None:
        self._features = {
            name: _FUNCTIONS[it.function](it, settings.key_fingerprint)
            for name, it in settings.features.items()
        }
        self._timed = [name for name, it in settings.features.items() if it.needs_time]
        self._told: set[str] = set()

    def sections(self) -> dict[str, Stateful]:
        """One for each feature, so that a change to one resets no other."""
        return {_section(name): feature for name, feature in self._features.items()}

    def add_to(self, events: Events, slots: Ints, watermark: int | None) -> list[str]:
        """Changes the events' documents in place. Returns what the user has yet to be told."""
        notices = [it for it in self._problems(events) if it not in self._told]
        self._told.update(notices)
        keyed = KeyedEvents(
            events.documents, slots, events.times, NO_TIME if watermark is None else watermark
        )
        for name, feature in self._features.items():
            values = _as_values(feature.update(keyed), feature.value_type)
            for document, value in zip(events.documents, values, strict=True):
                document[name] = value
        return notices

    def _problems(self, events: Events) -> list[str]:
        names = set().union(*events.documents)
        problems = [
            f"the feature {name} takes the place of the events' own field of that name"
            for name in self._features
            if name in names
        ]
        if self._timed and (events.times == NO_TIME).any():
            problems.append(f"events with no time have no {', '.join(self._timed)}: see `time`")
        return problems

    def restored(self, reset: Collection[str]) -> list[str]:
        return [
            f"the feature {name} is new or has changed: it starts with no history"
            for name in self._features
            if _section(name) in reset
        ]


def _section(name: str) -> str:
    return f"features.{name}"


def _as_values(numbers: Floats, value_type: type) -> list[Any]:
    missing = np.isnan(numbers)
    values: list[Any] = np.where(missing, 0, numbers).astype(value_type).tolist()
    for at in missing.nonzero()[0].tolist():
        values[at] = None
    return values
