"""SIMD operations on sixteen float32 values, in whatever vector registers the processor has.

numba vectorises simple loops by itself, but keeps no running sums in registers across them.
Nothing here checks bounds, and arrays must be contiguous.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16

_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("Float32Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Any) -> None:
        super().__init__(manager, vector, _VECTOR)  # type: ignore[no-untyped-call]


_vector = _VectorType()
_operation: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _built(signature: Any, build: Callable[..., Any]) -> Any:
    return signature, lambda context, builder, _, arguments: build(builder, *arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _call(builder: Any, result: Any, name: str, *arguments: Any) -> Any:
    shape = ir.FunctionType(result, [one.type for one in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, shape, name)
    return builder.call(function, arguments)


@_operation
def load(typing: Any, array: Any, at: Any) -> Any:
    """`at` counts from the array's first value, whatever its shape."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _vector(array, types.int64), generate


@_operation
def store(typing: Any, array: Any, at: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.int64, _vector), generate


@_operation
def broadcast(typing: Any, value: Any) -> Any:
    def build(builder: Any, value: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _built(_vector(types.float32), build)


@_operation
def reduce_min(typing: Any, values: Any) -> Any:
    def build(builder: Any, values: Any) -> Any:
        found = _call(builder, ir.FloatType(), f"llvm.vector.reduce.fmin.v{WIDTH}f32", values)
        found.fastmath.add("nnan")
        return found

    return _built(types.float32(_vector), build)


@_operation
def add_squared_difference(typing: Any, total: Any, one: Any, other: Any) -> Any:
    def build(builder: Any, total: Any, one: Any, other: Any) -> Any:
        gap = builder.fsub(one, other)
        return _call(builder, _VECTOR, f"llvm.fmuladd.v{WIDTH}f32", gap, gap, total)

    return _built(_vector(_vector, _vector, _vector), build)


@_operation
def minimum(typing: Any, one: Any, other: Any) -> Any:
    def build(builder: Any, one: Any, other: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", one, other), one, other)

    return _built(_vector(_vector, _vector), build)


@_operation
def less_mask(typing: Any, one: Any, other: Any) -> Any:
    """A bit for each lane in which `one` is less than `other`."""

    def build(builder: Any, one: Any, other: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", one, other), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return _built(types.int64(_vector, _vector), build)


@_operation
def count_less(typing: Any, counts: Any, one: Any, other: Any) -> Any:
    """`counts`, plus one in each lane in which `one` is less than `other`."""

    def build(builder: Any, counts: Any, one: Any, other: Any) -> Any:
        more = builder.fadd(counts, _VECTOR([1.0] * WIDTH))
        return builder.select(builder.fcmp_ordered("<", one, other), more, counts)

    return _built(_vector(_vector, _vector, _vector), build)


@_operation
def where_less(typing: Any, one: Any, other: Any, chosen: Any, rest: Any) -> Any:
    """`chosen` in the lanes in which `one` is less than `other`, and `rest` in the others."""

    def build(builder: Any, one: Any, other: Any, chosen: Any, rest: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", one, other), chosen, rest)

    return _built(_vector(_vector, _vector, _vector, _vector), build)


@_operation
def blend(typing: Any, front: Any, back: Any, at: Any) -> Any:
    """The lanes of `front` before the one whose number `at` repeats, and then those of `back`."""

    def build(builder: Any, front: Any, back: Any, at: Any) -> Any:
        return builder.select(
            builder.fcmp_ordered("<", _VECTOR([float(lane) for lane in range(WIDTH)]), at), front, back
        )

    return _built(_vector(_vector, _vector, _vector), build)


@_operation
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        hints = [ir.IntType(32)(one) for one in (0, 3, 1)]  # to be read, kept close, and data
        _call(builder, ir.VoidType(), "llvm.prefetch.p0", address, *hints)

    return types.void(array, types.int64), generate


@_operation
def popcount(typing: Any, bits: Any) -> Any:
    return _built(types.int64(types.int64), lambda builder, bits: builder.ctpop(bits))


@_operation
def trailing_zeros(typing: Any, bits: Any) -> Any:
    """64 if no bit is set."""
    return _built(types.int64(types.int64), lambda builder, bits: builder.cttz(bits, cgutils.false_bit))
