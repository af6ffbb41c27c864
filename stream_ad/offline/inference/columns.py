"""A sample's fields, each with its values and with what the engine would take it for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from stream_ad.features.survey import Survey
from stream_ad.inputs.paths import Path, covers, format_path, leaves, parse_path
from stream_ad.inputs.values import as_number, as_text, column, is_missing
from stream_ad.kernels import Floats, Ints

_SURVEYED = 512


@dataclass(frozen=True)
class Column:
    path: Path
    values: Sequence[Any]  # one for each document; None for a gap

    @property
    def name(self) -> str:
        return format_path(self.path)

    def is_called(self, words: str) -> bool:
        """Whether its name ends in one of these words, which are set off by bars."""
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", " ".join(self.path)).lower().strip()
        return bool(re.search(rf"(^| )({words})$", spaced))

    @cached_property
    def verdict(self) -> str:
        """The word number or category, or what else it is."""
        survey = Survey()
        for value in islice((value for value in self.values if value is not None), _SURVEYED):
            survey.note(value, 0)
        return survey.verdict(self.path[-1])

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


def columns_of(documents: list[Any], without: Iterable[str], most: int = 64) -> list[Column]:
    """The first `most` fields that about as many of the documents have."""
    excluded = [parse_path(field) for field in without]
    glimpsed = documents[:: len(documents) // most + 1]
    paths = dict.fromkeys(
        path for document in glimpsed for path, value in leaves(document) if not is_missing(value)
    )
    wanted = (path for path in paths if not any(covers(rule, path) for rule in excluded))
    return [
        Column(path, [None if is_missing(value) else value for value in column(documents, path)])
        for path in islice(wanted, most)
    ]


def ranks(numbers: Floats) -> Floats:
    """Centred, and shared among ties, so that neither a scale nor an outlier matters."""
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    ranked: Floats = (np.cumsum(counts) - counts / 2)[places] - len(numbers) / 2
    return ranked
