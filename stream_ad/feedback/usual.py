"""What is usual in a stream, from a sample that may hold faults and the labelled patterns too."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stream_ad.inputs.paths import Path
from stream_ad.kernels import Floats, Ints
from stream_ad.supervised.conditions import Among, Condition, EventColumns, Range, roundest

_RARE, _COMMON = 0.05, 0.003  # a value may be both: then it can mark a pattern, but is no fault
_BODY, _FENCE, _GAP = 0.98, 1.75, 1.25  # beyond the body, a value is usual if no gap sets it apart
FEWEST_OF_A_KEY = 100
_LARGEST = 1e300


class Numbers:
    def __init__(self, numbers: Floats) -> None:
        self._sorted = np.sort(numbers[np.isfinite(numbers)].clip(-_LARGEST, _LARGEST))
        given = self._sorted if len(self._sorted) else np.zeros(1)
        self.median = float(given[len(given) // 2])
        self.least, self.is_whole = float(given[0]), bool((given % 1 == 0).all())
        below, above = _reach(self.median - given[::-1]), _reach(given - self.median)
        self.low = roundest(self.median - 1.05 * below, self.median - below)
        self.high = roundest(self.median + above, self.median + 1.05 * above)

    def share(self, low: float, high: float) -> float:
        inside = np.searchsorted(self._sorted, high, "right") - np.searchsorted(self._sorted, low, "left")
        return float(inside) / max(len(self._sorted), 1)

    def is_usual(self, value: float) -> bool:
        return not (value < self.low or value > self.high)

    def oddity(self, value: float) -> str | None:
        if value > self.high or (value > self.median and self.share(value, np.inf) <= _RARE):
            return "high"
        return (
            "low"
            if value < self.low or (value < self.median and self.share(-np.inf, value) <= _RARE)
            else None
        )


def _reach(distances: Floats) -> float:
    """How far usual values go, given their distances from the median in rising order."""
    reach = _FENCE * max(float(distances[int(_BODY * (len(distances) - 1))]), 0.0)
    for distance in distances[distances > reach].tolist():
        if distance > _GAP * reach:
            break
        reach = distance
    return reach


class Categories:
    def __init__(self, texts: Any) -> None:
        self._counts, self._total = Counter(texts), max(len(texts), 1)
        self.common = sorted(
            text for text, count in self._counts.items() if text and count >= max(2, self._total * _COMMON)
        )
        # Where many values are rare, a rare one is nothing special.
        self.is_open = self.share(["", *self.common]) < 0.97

    def share(self, texts: list[str]) -> float:
        return sum(self._counts[text] for text in texts) / self._total

    def is_usual(self, text: str) -> bool:
        return self.is_open or not text or text in self.common

    def oddity(self, text: str) -> str | None:
        return text if text and self.share([text]) <= _RARE else None


Profile = dict[Path, Numbers | Categories]


@dataclass(frozen=True)
class Background:
    columns: EventColumns
    keys: list[str | None]
    times: Ints
    fields: dict[Path, bool]  # whether each is a number

    @cached_property
    def _profiles(self) -> dict[str, Profile]:
        rows: dict[str, list[int]] = {}
        for row, key in enumerate(self.keys):
            rows.setdefault(key or "", []).append(row)
        own = {key: at for key, at in rows.items() if len(at) >= FEWEST_OF_A_KEY}
        return {key: self._profile(at) for key, at in (own | {"": list(range(len(self.keys)))}).items()}

    def _profile(self, rows: list[int]) -> Profile:
        return {
            path: Numbers(self.columns.numbers(path)[rows])
            if is_number
            else Categories(self.columns.texts(path)[rows])
            for path, is_number in self.fields.items()
        }

    def profile_of(self, key: str | None) -> Profile:
        """That of all events, for a key of which there are few."""
        return self._profiles.get(key or "", self._profiles[""])

    def usual(self) -> dict[str, list[Condition]]:
        return {key: list(_conditions(profile)) for key, profile in self._profiles.items()}


def _conditions(profile: Profile) -> Iterator[Condition]:
    for path, field in profile.items():
        if isinstance(field, Numbers):
            yield Range(path, field.low, field.high)
        elif not field.is_open:
            yield Among(path, tuple(field.common))
