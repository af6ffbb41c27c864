"""A path to decompressed bytes and decoded lines, and the user's options for reading it."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from stream_ad.errors import UserError
from stream_ad.limits import MESSAGE_BYTES

STANDARD_INPUT = Path("-")
CODE_FENCE = re.compile(r"\s*```\w*\s*$")  # around what was copied from a chat or a README
_FIRST_LINES = 200
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_UNSUPPORTED = {
    b"PK\x03\x04": "it is a zip archive or an Excel workbook: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "it is an Excel workbook: save it as CSV",
    b"\x28\xb5\x2f\xfd": "it is compressed with zstd: pipe `zstd -dc` into `-`",
}


@dataclass(frozen=True)
class FileOptions:
    encoding: str = "utf-8"
    decimal: Literal["point", "comma"] | None = None  # None: as the values show
    dates: Literal["day-first", "month-first"] | None = None
    notify: Callable[[str], None] = lambda notice: None  # hears how an unusual file was understood
    columns: Sequence[str] = ()  # of `format: csv`


def input_name(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The content, decompressed. Any fault in reading it is reported with the file's name."""
    try:
        with ExitStack() as stack:
            source = sys.stdin.fileno() if path == STANDARD_INPUT else path
            stream = stack.enter_context(open(source, "rb", closefd=source is path))
            start = stream.peek(8)
            for magic, decompress in _DECOMPRESSORS.items():
                if start.startswith(magic):
                    stream = stack.enter_context(io.BufferedReader(decompress(stream)))
            for magic, cause in _UNSUPPORTED.items():
                if start.startswith(magic):
                    raise UserError(cause)
            yield stream
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile):
        raise UserError(f"cannot read {input_name(path)}: it is cut short or damaged") from None
    except (OSError, UserError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise UserError(f"cannot read {input_name(path)}: {cause}") from None


def read_text(stream: io.BufferedReader, encoding: str) -> Iterator[str]:
    """Lines with their ends. A line past the size limit comes in pieces."""
    try:
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")
    except LookupError:
        raise UserError(f"{encoding!r} is not a known text encoding") from None
    try:
        pieces = iter(partial(text.readline, MESSAGE_BYTES + 2), "")
        if first := next(pieces, "").removeprefix("\ufeff"):
            yield first
            yield from pieces
    except UnicodeError:
        raise UserError(f"it is not {encoding} text") from None


def cut_lines(pieces: Iterator[str]) -> Iterator[str]:
    """One piece for each line. Of a line past the size limit, that is enough to have it refused."""
    for piece in pieces:
        yield piece
        while len(piece) > MESSAGE_BYTES and piece[-1] not in "\r\n":
            piece = next(pieces, "")


def first_lines(lines: Iterator[str]) -> list[str]:
    """Take enough lines to tell a format by."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if len(head) == _FIRST_LINES or size > MESSAGE_BYTES:
            break
    return head


def require_text(line: str, number: int, encoding: str) -> None:
    try:
        line.encode()
    except UnicodeError:
        raise not_text(number, encoding) from None


def not_text(number: int, encoding: str) -> UserError:
    return UserError(
        f"line {number} is not {encoding} text: save the file as UTF-8, "
        "or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    )
