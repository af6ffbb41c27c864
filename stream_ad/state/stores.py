"""Per-key state, indexed by key slot, in three shapes: fixed rows, growing blocks and plain objects."""

import operator
from abc import ABC, abstractmethod
from functools import cache
from typing import Any

import msgspec
import numba
import numpy as np
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox
from numba.np.arrayobj import populate_array
from numpy.typing import DTypeLike, NDArray

from stream_ad.kernels import Ints
from stream_ad.state.packing import Arrays

_ARRAY_OVERHEAD = 160  # numpy's header and the allocator's


class Store(ABC):
    @abstractmethod
    def reserve(self, slots: int) -> None: ...

    @abstractmethod
    def clear(self, slots: Ints) -> None: ...

    @abstractmethod
    def dump(self, first: int, last: int) -> Any: ...

    @abstractmethod
    def load(self, saved: Any) -> None:
        """Takes a value for each slot from 0. Room for them has been reserved."""

    @abstractmethod
    def bytes_for(self, keys: int) -> int:
        """The memory in use. It decides evictions, so it never depends on how the arrays grew."""


def lengthened(array: NDArray[Any], slots: int) -> NDArray[Any]:
    if slots <= len(array):
        return array
    longer = np.zeros((max(slots, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def require_dtype(array: NDArray[Any], dtype: np.dtype[Any]) -> None:
    if array.dtype is not dtype and array.dtype != dtype:  # a record's fields are slow to compare
        raise TypeError(f"a store of {dtype} was given {array.dtype}")


def as_declared(saved: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A snapshot does not say that records are aligned, and to a kernel that makes them another type."""
    require_dtype(saved, dtype)
    return saved.view(dtype) if dtype.names else saved


class Rows(Store):
    """One number or record for each slot, or with `width` a row of them. All start at zero."""

    def __init__(self, dtype: DTypeLike, width: int | None = None) -> None:
        self.data: NDArray[Any] = np.zeros(1 if width is None else (1, width), dtype)

    def widen(self, width: int) -> None:
        if width > self.data.shape[1]:
            added = np.zeros((len(self.data), width - self.data.shape[1]), self.data.dtype)
            self.data = np.concatenate([self.data, added], axis=1, dtype=self.data.dtype)

    def reserve(self, slots: int) -> None:
        self.data = lengthened(self.data, slots)

    def clear(self, slots: Ints) -> None:
        self.data[slots] = 0

    def dump(self, first: int, last: int) -> NDArray[Any]:
        return self.data[first:last]

    def load(self, saved: NDArray[Any]) -> None:
        require_dtype(saved, self.data.dtype)
        if saved.ndim == 2:
            self.widen(saved.shape[1])
        self.data[: len(saved)] = saved

    def bytes_for(self, keys: int) -> int:
        return keys * self.data[:1].nbytes


class Blocks(Store):
    """An array of any size for each slot, with one or two dimensions.

    A kernel can take it as an argument and read `blocks[slot]`, which there is empty if the slot has none.
    """

    def __init__(self, dtype: DTypeLike, dimensions: int = 2) -> None:
        self.dtype, self._dimensions = np.dtype(dtype), dimensions
        self._blocks: dict[int, NDArray[Any]] = {}
        self._bytes = 0
        self._index: Ints = np.zeros((1, _INDEX_WIDTH), np.int64)  # for kernels: an address, then a shape
        self._index_address = self._index.ctypes.data

    def __deepcopy__(self, memo: Any) -> "Blocks":
        copy = Blocks(self.dtype, self._dimensions)  # with addresses of its own
        copy.reserve(len(self._index))
        for slot, block in self._blocks.items():
            copy[slot] = block.copy()
        return copy

    def __getitem__(self, slot: int) -> NDArray[Any]:
        return self._blocks[slot]

    def __setitem__(self, slot: int, block: NDArray[Any]) -> None:
        require_dtype(block, self.dtype)
        if block.ndim != self._dimensions:
            raise TypeError(f"a store of arrays with {self._dimensions} dimensions was given {block.ndim}")
        self.discard(slot)
        self._blocks[slot] = block = np.ascontiguousarray(block)
        self._bytes += block.nbytes + _ARRAY_OVERHEAD
        self._index[slot, : 1 + block.ndim] = (block.ctypes.data, *block.shape)

    def __contains__(self, slot: int) -> bool:
        return slot in self._blocks

    def slots(self) -> list[int]:
        return sorted(self._blocks)

    def sizes(self, slots: Ints, axis: int) -> Ints:
        """The length of each slot's block along an axis, or zero if it has none."""
        sizes: Ints = self._index[slots, 1 + axis]
        return sizes

    def discard(self, slot: int) -> None:
        if (block := self._blocks.pop(slot, None)) is not None:
            self._bytes -= block.nbytes + _ARRAY_OVERHEAD
            self._index[slot] = 0

    def reserve(self, slots: int) -> None:
        self._index = lengthened(self._index, slots)
        self._index_address = self._index.ctypes.data

    def clear(self, slots: Ints) -> None:
        for slot in slots.tolist():
            self.discard(slot)

    def dump(self, first: int, last: int) -> Arrays:
        return Arrays(self.dtype, list(map(self._blocks.get, range(first, last))))

    def load(self, saved: list[NDArray[Any] | None]) -> None:
        for slot, block in enumerate(saved):
            if block is not None:
                self[slot] = as_declared(block, self.dtype)

    def bytes_for(self, keys: int) -> int:
        return self._bytes + keys * self._index[:1].nbytes

    @property
    def _numba_type_(self) -> "_BlocksType":
        return _type_of_blocks(self.dtype, self._dimensions)


class Objects(Store):
    """Text, numbers, lists and dicts for the slots that have any, each counted at a typical size."""

    def __init__(self, bytes_each: int = 0) -> None:
        self.data: dict[int, Any] = {}
        self._bytes_each = bytes_each

    def reserve(self, slots: int) -> None:
        """A dict needs no room made."""

    def clear(self, slots: Ints) -> None:
        for slot in slots.tolist():
            self.data.pop(slot, None)

    def dump(self, first: int, last: int) -> list[Any]:
        return list(map(self.data.get, range(first, last)))

    def load(self, saved: list[Any]) -> None:
        self.data.update((slot, value) for slot, value in enumerate(saved) if value is not None)

    def bytes_for(self, keys: int) -> int:
        return len(self.data) * self._bytes_each


class Structs(Objects):
    """A `msgspec.Struct` for the slots that have one. The names of its fields are stored."""

    def __init__(self, of_type: type[msgspec.Struct]) -> None:
        super().__init__()
        self._type = of_type

    def dump(self, first: int, last: int) -> list[Any]:
        dumped: list[Any] = msgspec.to_builtins(super().dump(first, last))
        return dumped

    def load(self, saved: list[Any]) -> None:
        super().load([it and msgspec.convert(it, self._type) for it in saved])


# What follows teaches numba to index a Blocks. In compiled code it is a pointer to its `_index`.

_INDEX_WIDTH = 3


class _BlocksType(numba.types.Type):
    def __init__(self, block: Any) -> None:
        self.block = block
        super().__init__(f"Blocks({block})")


@cache
def _type_of_blocks(dtype: np.dtype[Any], dimensions: int) -> _BlocksType:
    return _BlocksType(numba.types.Array(numba.from_dtype(dtype), dimensions, "C"))


@register_model(_BlocksType)
class _BlocksModel(models.PrimitiveModel):
    def __init__(self, manager: Any, blocks: Any) -> None:
        super().__init__(manager, blocks, cgutils.intp_t.as_pointer())


def _unbox_blocks(blocks_type: Any, blocks: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(blocks, "_index_address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(context.builder.bitcast(pointer, cgutils.intp_t.as_pointer()))


def _block_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    number, block_type = cgutils.intp_t, signature.return_type
    entry = builder.gep(arguments[0], [builder.mul(arguments[1], number(_INDEX_WIDTH))])
    address, *shape = (builder.load(builder.gep(entry, [number(at)])) for at in range(1 + block_type.ndim))
    size = number(context.get_abi_sizeof(context.get_data_type(block_type.dtype)))
    strides = [*(builder.mul(columns, size) for columns in shape[1:]), size]
    block = context.make_array(block_type)(context, builder)
    data = builder.inttoptr(address, block.data.type)
    populate_array(block, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
    return block._getvalue()


@infer_global(operator.getitem)
class _IndexBlocks(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        blocks = arguments[0]
        return blocks.block(blocks, numba.types.intp) if isinstance(blocks, _BlocksType) else None


unbox(_BlocksType)(_unbox_blocks)
lower_builtin(operator.getitem, _BlocksType, numba.types.intp)(_block_at)
