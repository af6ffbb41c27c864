"""A category as three columns: one for its rarity, and two that place it at random."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from stream_ad.inputs.values import as_text, is_missing
from stream_ad.kernels import Floats

_NO_CATEGORY = (np.nan, np.nan, np.nan)


def category_code(text: str) -> int:
    return zlib.crc32(text.encode()) * 0x9E3779B1 >> 12 & 0xFFFFF


def code_at(position: float) -> int:
    """The code of the category whose first identity column holds `position`."""
    return round((position + 1) * 2**19 - 0.5)


@lru_cache(maxsize=4096)
def _columns_of_code(code: int) -> tuple[float, float, float]:
    return 0.0, (code + 0.5) / 2**19 - 1, ((code * 0x85EBCA6B >> 8 & 0xFFFFF) + 0.5) / 2**19 - 1


def category_columns(values: Sequence[Any]) -> Floats:
    texts = [value if type(value) is str else "" if value is None else as_text(value) for value in values]
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    columns = [_NO_CATEGORY if is_missing(text) else _columns_of_code(category_code(text)) for text in places]
    return np.array(columns)[[places[text] for text in texts]]
