"""A sample's fields, each with its values and its inferred type."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from stream_ad.fields.profile import FieldProfile, FieldType
from stream_ad.inputs.paths import Path, covers, format_path, leaves, parse_path
from stream_ad.inputs.values import as_number, as_text, column, is_missing
from stream_ad.kernels import Floats, Ints

_PROFILED_VALUES = 512


@dataclass(frozen=True)
class SampledField:
    path: Path
    values: Sequence[Any]  # one for each document; None where it is missing

    @property
    def name(self) -> str:
        return format_path(self.path)

    def name_ends_in(self, words: str) -> bool:
        """Whether its name ends in one of these words, which are set off by bars."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", " ".join(self.path)).lower().strip()
        return bool(re.search(rf"(^| )({words})$", spaced))

    @cached_property
    def type(self) -> FieldType:
        return FieldProfile.of(self.values, _PROFILED_VALUES).infer_type(self.path[-1])

    @cached_property
    def codes(self) -> Ints:
        """Equal values get the same code, counting from 0."""
        seen: dict[str, int] = {}
        return np.array([seen.setdefault(as_text(value), len(seen)) for value in self.values], np.int64)

    @property
    def distinct(self) -> int:
        return int(self.codes.max()) + 1

    @cached_property
    def numbers(self) -> Floats:
        return np.array([as_number(value) for value in self.values])

    @property
    def is_complete(self) -> bool:
        return sum(value is None for value in self.values) <= 0.1 * len(self.values)


def sampled_fields(documents: Sequence[Any], without: Iterable[str], most: int = 64) -> list[SampledField]:
    """Up to `most` fields, found in about as many documents from across the sample."""
    excluded = [parse_path(field) for field in without]
    spread = documents[:: len(documents) // most + 1]
    paths = dict.fromkeys(
        path for document in spread for path, value in leaves(document) if not is_missing(value)
    )
    wanted = (path for path in paths if not any(covers(rule, path) for rule in excluded))
    return [
        SampledField(path, [None if is_missing(value) else value for value in column(documents, path)])
        for path in islice(wanted, most)
    ]


def ranks(numbers: Floats) -> Floats:
    """Centred, and shared among ties, so that neither a scale nor an outlier matters."""
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    ranked: Floats = (np.cumsum(counts) - counts / 2)[places] - len(numbers) / 2
    return ranked
