"""Per-key state, indexed by key slot, in three shapes: fixed rows, growing blocks and plain objects."""

from typing import Any, Protocol

import numba
import numpy as np
from numba.extending import intrinsic
from numba.np.numpy_support import carray
from numpy.typing import DTypeLike, NDArray

from stream_ad.kernels import Ints, Singles, kernel

_ARRAY_OVERHEAD = 160  # numpy's header and the allocator's


class Store(Protocol):
    def reserve(self, slots: int) -> None: ...
    def clear(self, slots: Ints) -> None: ...
    def dump(self, first: int, last: int) -> Any: ...
    def load(self, first: int, dumped: Any) -> None: ...
    def bytes_for(self, keys: int) -> int:
        """The memory in use. It decides evictions, so it never depends on how the arrays grew."""
        ...


def _lengthened(array: NDArray[Any], slots: int) -> NDArray[Any]:
    if slots <= len(array):
        return array
    longer = np.zeros((max(slots, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


class Rows:
    """One number for each slot, or with `width` one row. All start at zero."""

    def __init__(self, dtype: DTypeLike, width: int | None = None) -> None:
        self.data: NDArray[Any] = np.zeros(1 if width is None else (1, width), dtype)

    def widen(self, width: int) -> None:
        if width > self.data.shape[1]:
            self.data = np.pad(self.data, ((0, 0), (0, width - self.data.shape[1])))

    def reserve(self, slots: int) -> None:
        self.data = _lengthened(self.data, slots)

    def clear(self, slots: Ints) -> None:
        self.data[slots] = 0

    def dump(self, first: int, last: int) -> NDArray[Any]:
        return self.data[first:last]

    def load(self, first: int, dumped: NDArray[Any]) -> None:
        if dumped.ndim == 2:
            self.widen(dumped.shape[1])
        self.data[first : first + len(dumped)] = dumped

    def bytes_for(self, keys: int) -> int:
        return keys * self.data[:1].nbytes


class Blocks:
    """A two-dimensional array of any size for each slot. Kernels reach them with `block_of(table, slot)`."""

    def __init__(self) -> None:
        self._blocks: dict[int, NDArray[Any]] = {}
        self._bytes = 0
        self.table: Ints = np.zeros((1, 3), np.int64)  # address, rows, columns

    def __getitem__(self, slot: int) -> NDArray[Any]:
        return self._blocks[slot]

    def __setitem__(self, slot: int, block: NDArray[Any]) -> None:
        self.discard(slot)
        self._blocks[slot] = block = np.ascontiguousarray(block)
        self._bytes += block.nbytes + _ARRAY_OVERHEAD
        self.table[slot] = (block.ctypes.data, *block.shape)

    def __contains__(self, slot: int) -> bool:
        return slot in self._blocks

    def slots(self) -> list[int]:
        return sorted(self._blocks)

    def discard(self, slot: int) -> None:
        if (block := self._blocks.pop(slot, None)) is not None:
            self._bytes -= block.nbytes + _ARRAY_OVERHEAD
            self.table[slot] = 0

    def reserve(self, slots: int) -> None:
        self.table = _lengthened(self.table, slots)

    def clear(self, slots: Ints) -> None:
        for slot in slots.tolist():
            self.discard(slot)

    def dump(self, first: int, last: int) -> list[NDArray[Any] | None]:
        return [self._blocks.get(slot) for slot in range(first, last)]

    def load(self, first: int, dumped: list[NDArray[Any] | None]) -> None:
        for slot, block in enumerate(dumped, first):
            if block is not None:
                self[slot] = block

    def bytes_for(self, keys: int) -> int:
        return self._bytes + keys * self.table[:1].nbytes


class Objects:
    """Text, numbers, lists and dicts for the slots that have any, each counted at a typical size."""

    def __init__(self, bytes_each: int) -> None:
        self.data: dict[int, Any] = {}
        self._bytes_each = bytes_each

    def reserve(self, slots: int) -> None:
        """A dict needs no room made."""

    def clear(self, slots: Ints) -> None:
        for slot in slots.tolist():
            self.data.pop(slot, None)

    def dump(self, first: int, last: int) -> list[Any]:
        return [self.data.get(slot) for slot in range(first, last)]

    def load(self, first: int, dumped: list[Any]) -> None:
        self.data.update((slot, value) for slot, value in enumerate(dumped, first) if value is not None)

    def bytes_for(self, keys: int) -> int:
        return len(self.data) * self._bytes_each


def _address_to_pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(address), generate


_pointer: Any = intrinsic(_address_to_pointer)


@kernel
def block_of(table: Ints, slot: int) -> Singles:
    """A slot's float32 block. The view is good only while its Blocks keeps that array."""
    block: Singles = carray(_pointer(table[slot, 0]), (table[slot, 1], table[slot, 2]), np.float32)
    return block


@kernel
def double_block_of(table: Ints, slot: int) -> NDArray[np.float64]:
    block: NDArray[np.float64] = carray(
        _pointer(table[slot, 0]), (table[slot, 1], table[slot, 2]), np.float64
    )
    return block
