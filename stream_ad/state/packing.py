"""Snapshot parts as bytes: a format number, a checksum, then MessagePack. Nothing in them is code."""

import struct
import zlib
from functools import cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_ad.errors import CorruptState, NewerFormat

FORMAT = 2

_MAGIC = b"SADS"
_HEADER = struct.Struct(">4sHI")
_ARRAY, _ARRAYS = 1, 2  # MessagePack extension codes
_NUMBERS = frozenset({"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<i8", "<f2", "<f4", "<f8"})

# A number's dtype is its name. A record's is its size, and each field's name, _Dtype, shape and offset.
_Dtype = str | tuple[int, list[tuple[str, Any, tuple[int, ...], int]]]
_Content = tuple[tuple[int, ...], memoryview]  # a shape, and bytes


class Arrays:
    """Many arrays whose dtype is stored once. They are unpacked as a list."""

    def __init__(self, dtype: np.dtype[Any], items: list[NDArray[Any] | None]) -> None:
        self.dtype, self.items = dtype, items


@cache
def _describe(dtype: np.dtype[Any]) -> _Dtype:
    if dtype.fields:
        fields = [(name, _describe(it[0].base), it[0].shape, it[1]) for name, it in dtype.fields.items()]
        return dtype.itemsize, fields
    if dtype.str in _NUMBERS:
        return dtype.str
    raise NotImplementedError(f"a snapshot cannot hold arrays of {dtype}")


def _dtype_from(described: _Dtype) -> np.dtype[Any]:
    if isinstance(described, str):
        if described not in _NUMBERS:
            raise ValueError("not an array of numbers")
        return np.dtype(described)
    names, kinds, shapes, offsets = zip(*described[1], strict=True)
    formats = list(zip(map(_dtype_from, msgspec.convert(kinds, list[_Dtype])), shapes, strict=True))
    layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": described[0]}
    record: np.dtype[Any] = np.dtype(layout)
    return record


def _pack_extension(value: Any) -> msgspec.msgpack.Ext:
    if isinstance(value, Arrays):
        contents = [None if it is None else (it.shape, it.tobytes()) for it in value.items]
        return msgspec.msgpack.Ext(_ARRAYS, _encoder.encode((_describe(value.dtype), contents)))
    if isinstance(value, np.ndarray):
        return msgspec.msgpack.Ext(
            _ARRAY, _encoder.encode((_describe(value.dtype), value.shape, value.tobytes()))
        )
    raise NotImplementedError(f"a snapshot cannot hold {type(value)}")


def _unpack_extension(code: int, packed: memoryview) -> Any:
    if code == _ARRAY:
        described, shape, content = _array_decoder.decode(packed)
        return _array(_dtype_from(described), shape, content)
    if code == _ARRAYS:
        described, contents = _arrays_decoder.decode(packed)
        dtype = _dtype_from(described)
        return [None if it is None else _array(dtype, *it) for it in contents]
    raise ValueError("not an array of numbers")


def _array(dtype: np.dtype[Any], shape: tuple[int, ...], content: memoryview) -> NDArray[Any]:
    return np.frombuffer(content, np.uint8).copy().view(dtype).reshape(shape)


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack_extension)
_decoder = msgspec.msgpack.Decoder(ext_hook=_unpack_extension)
_array_decoder = msgspec.msgpack.Decoder(tuple[_Dtype, tuple[int, ...], memoryview])
_arrays_decoder = msgspec.msgpack.Decoder(tuple[_Dtype, list[_Content | None]])


def pack(content: Any) -> bytes:
    body = _encoder.encode(content)
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(body)) + body


def format_of(part: bytes) -> int:
    if len(part) < _HEADER.size or not part.startswith(_MAGIC):
        raise CorruptState("the saved state is damaged: it does not start as a snapshot does")
    written_format: int = _HEADER.unpack_from(part)[1]
    return written_format


def unpack(part: bytes) -> Any:
    if (written_format := format_of(part)) > FORMAT:
        raise NewerFormat(
            f"the saved state has format {written_format} and this release reads up to {FORMAT}: "
            "upgrade stream-ad"
        )
    body = memoryview(part)[_HEADER.size :]
    if zlib.crc32(body) != _HEADER.unpack_from(part)[2]:
        raise CorruptState("the saved state is damaged: its checksum does not match")
    try:
        return _decoder.decode(body)
    except (ValueError, RecursionError) as error:
        raise CorruptState(f"the saved state is damaged: {error}") from None
