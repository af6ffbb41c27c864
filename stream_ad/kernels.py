"""How hot loops are compiled, and the array types that they take."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    # Fused multiply-add is the only liberty: reordered sums would make results depend on batch shape.
    return cast(
        Function, numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})(function)
    )
