"""Scaled events, as detectors see them."""

import math
from typing import NamedTuple

import numpy as np

from stream_ad.kernels import Ints, Singles, kernel
from stream_ad.state.stores import Blocks

# In arithmetic, negative zero is the field's centre; its sign still tells it from a real value.
MISSING = np.float32(-0.0)

# What a column of a vector holds. A category takes three: its rarity, then two that place it at random.
NUMBER, RARITY, IDENTITY = 0, 1, 2


@kernel
def is_missing(value: float) -> bool:
    return value == 0 and math.copysign(1.0, value) < 0


class Queries(NamedTuple):
    """Events of interleaved keys. Those before event i are `windows[slots[i]][:, :ends[i]]`."""

    rows: Singles
    slots: Ints
    ends: Ints
    windows: Blocks
