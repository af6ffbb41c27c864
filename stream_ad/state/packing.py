"""Snapshot parts as bytes: a format number, a checksum, then MessagePack. Nothing in them is code."""

import struct
import zlib
from typing import Any

import msgspec
import numpy as np

from stream_ad.errors import CorruptState, NewerFormat

FORMAT = 1

_MAGIC = b"SADS"
_HEADER = struct.Struct(">4sHI")
_ARRAY = 1
_DTYPES = frozenset({"|b1", "|i1", "|u1", "<i2", "<i4", "<i8", "<f2", "<f4", "<f8"})


def _pack_array(array: Any) -> msgspec.msgpack.Ext:
    if not isinstance(array, np.ndarray) or array.dtype.str not in _DTYPES:
        raise NotImplementedError(f"a snapshot cannot hold {type(array)}")
    return msgspec.msgpack.Ext(_ARRAY, _encoder.encode((array.dtype.str, array.shape, array.tobytes())))


def _unpack_array(code: int, packed: memoryview) -> Any:
    dtype, shape, content = _array_decoder.decode(packed)
    if code != _ARRAY or dtype not in _DTYPES:
        raise ValueError("not an array of numbers")
    return np.frombuffer(content, dtype).reshape(shape).copy()


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack_array)
_decoder = msgspec.msgpack.Decoder(ext_hook=_unpack_array)
_array_decoder = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], memoryview])


def pack(content: Any) -> bytes:
    body = _encoder.encode(content)
    return _HEADER.pack(_MAGIC, FORMAT, zlib.crc32(body)) + body


def unpack(part: bytes) -> Any:
    if len(part) < _HEADER.size or not part.startswith(_MAGIC):
        raise CorruptState("the saved state is damaged: it does not start as a snapshot does")
    _, written_format, checksum = _HEADER.unpack_from(part)
    if written_format > FORMAT:
        raise NewerFormat(
            f"the saved state has format {written_format} and this release reads up to {FORMAT}: "
            "upgrade stream-ad"
        )
    body = memoryview(part)[_HEADER.size :]
    if zlib.crc32(body) != checksum:
        raise CorruptState("the saved state is damaged: its checksum does not match")
    try:
        return _decoder.decode(body)
    except (ValueError, RecursionError) as error:
        raise CorruptState(f"the saved state is damaged: {error}") from None
