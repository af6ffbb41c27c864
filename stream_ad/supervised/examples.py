"""Labelled events, as the supervised methods take them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from stream_ad.features.fields import Fields
from stream_ad.features.rules import FieldRules
from stream_ad.inputs.paths import Path
from stream_ad.kernels import Floats, Ints
from stream_ad.supervised.conditions import EventColumns

NORMAL_CLASS = -1
_FIRST_REVIEW, _REVIEW_EVERY = 64, 512
_USUAL_LISTED = 3

Origin = tuple[int, str | None]  # an event's partition and key


class Feature(msgspec.Struct, frozen=True):
    path: Path
    is_number: bool
    typical: float | str  # among normal events
    usual: tuple[float | str, ...]  # a range, or the commonest categories


def usable_fields(
    documents: Sequence[Any], rules: FieldRules, origins: Sequence[Origin] = ()
) -> dict[Path, bool]:
    """Whether each is a number. As in a stream, ids, counters and time stamps are left out."""
    keys = [key for _, key in origins] or [None] * len(documents)
    used = sorted(surveyed(documents, keys, rules).used, key=lambda it: it.path)
    partitions = Counter(partition for partition, _ in origins)
    if len(partitions) > 1:  # a serial number is in order only within a partition
        [(largest, _)] = partitions.most_common(1)
        rows = [row for row, (partition, _) in enumerate(origins) if partition == largest]
        left_out = surveyed([documents[row] for row in rows], [keys[row] for row in rows], rules).left_out
        used = [field for field in used if field.path not in left_out]
    return {field.path: field.kind == "number" for field in used}


def surveyed(documents: Sequence[Any], keys: Sequence[str | None], rules: FieldRules) -> Fields:
    """What a worker would make of the fields of these events."""
    places: dict[str | None, int] = {}
    fields, slots = Fields(rules), np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
    for start, end in pairwise([0, *range(_FIRST_REVIEW, len(documents), _REVIEW_EVERY), len(documents)]):
        fields.search(documents[start:end], slots[start:end])
        fields.review()
    return fields


@dataclass(frozen=True)
class Examples:
    columns: EventColumns
    fields: dict[Path, bool]  # whether each is a number
    classes: list[str]  # the targets
    labels: Ints  # a position in `classes`, or NORMAL_CLASS
    weights: Floats  # how many events of the input each one stands for

    @cached_property
    def features(self) -> list[Feature]:
        normal, features = self.labels == NORMAL_CLASS, []
        for path, is_number in self.fields.items():
            if is_number:
                numbers = self.columns.numbers(path)[normal]
                numbers = np.sort(numbers[np.isfinite(numbers)])
                places = [len(numbers) // 2, len(numbers) // 100, -1 - len(numbers) // 100]
                typical, *usual = numbers[places].tolist() if len(numbers) else [0.0]
            else:
                common = Counter(self.columns.texts(path)[normal]).most_common(_USUAL_LISTED)
                typical, usual = common[0][0], [text for text, _ in common if text]
            features.append(Feature(path, is_number, typical, tuple(usual)))
        return features
