"""What a feature is given, and what it must do."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from stream_ad.inputs.paths import lookup_each, parse_path
from stream_ad.inputs.values import as_numbers, as_text, is_missing
from stream_ad.kernels import Floats, Ints
from stream_ad.settings.features import FeatureSettings
from stream_ad.state.stateful import Fingerprint, Stateful
from stream_ad.stats.scaling import LARGEST_RAW

NO_CODE, CODES = -1, 2**31


@dataclass(frozen=True, slots=True)
class KeyedEvents:
    documents: Sequence[Any]
    slots: Ints  # 0 for no key
    times: Ints
    watermark: int  # a window keeps what an event this late would need

    def numbers(self, field: str) -> Floats:
        """NaN for anything but a number of which sums stay finite."""
        numbers = as_numbers(lookup_each(self.documents, parse_path(field)))
        return np.where(np.abs(numbers) <= LARGEST_RAW, numbers, np.nan)

    def codes(self, field: str) -> Ints:
        """A hash of each value, uniform below CODES, or NO_CODE."""
        values = lookup_each(self.documents, parse_path(field))
        texts = [value if type(value) is str else "" if value is None else as_text(value) for value in values]
        sums = {it: NO_CODE if is_missing(it) else zlib.crc32(it.encode()) for it in set(texts)}
        checksums = np.fromiter(map(sums.__getitem__, texts), np.int64, len(texts))
        # A CRC is linear, so serial numbers would not spread evenly.
        mixed = checksums.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
        return np.where(checksums == NO_CODE, NO_CODE, (mixed >> np.uint64(33)).astype(np.int64))


class Feature(Stateful, ABC):
    """One feature's state for all keys."""

    value_type: ClassVar[type] = float  # as events hold it

    def __init__(self, settings: FeatureSettings, key: Fingerprint) -> None:
        super().__init__({**settings.fingerprint, **key})
        self.settings = settings

    @abstractmethod
    def update(self, events: KeyedEvents) -> Floats:
        """Takes the events one by one. Returns the value for each, or NaN."""
