"""A trained model, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ModelVersion:
    name: str  # v0001, v0002 and so on
    pipeline: Mapping[str, Any]  # the settings that it was trained with, as JSON
    files: Mapping[str, bytes]
