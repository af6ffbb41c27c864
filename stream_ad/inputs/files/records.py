"""Tells the formats of records apart, by their content, and reads them as JSON messages."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Literal

from stream_ad.inputs.files.documents import read_json_values, read_parquet
from stream_ad.inputs.files.reading import (
    FileOptions,
    cut_lines,
    not_text,
    open_bytes,
    opening_lines,
    read_text,
    require_text,
    to_bytes,
)
from stream_ad.inputs.files.table import read_table

_FIXED_SUFFIXES = {".csv", ".tsv", ".parquet"}
_LINES_SUFFIXES = {".jsonl", ".ndjson"}
_REMARK = re.compile(r"\s*(//|#|```|$)")
_ARRAY = re.compile(r"\s*\[\s*(\{|\]|$)")
_OBJECT = re.compile(r'\s*\{\s*("|\}|$)')


def has_fixed_fields(path: Path) -> bool:
    """Whether the first record shows every field that the file has."""
    return bool(_suffixes(path) & _FIXED_SUFFIXES)


def read_records(path: Path, options: FileOptions) -> Iterator[bytes]:
    with open_bytes(path) as stream:
        if stream.peek(5).startswith(b"PAR1\x15"):
            yield from read_parquet(stream, path)
            return
        lines = read_text(stream, options.encoding)
        opening = opening_lines(lines)
        if not opening:
            return
        require_text(opening[0], 1, options.encoding)
        if "\0" in opening[0]:
            raise not_text(1, options.encoding)
        start = next((number for number, line in enumerate(opening) if not _REMARK.match(line)), 0)
        layout = _layout(path, opening[start:])
        if layout == "lines":
            yield from _json_lines(cut_lines(chain(opening, lines)))
        elif layout == "table":
            yield from read_table(cut_lines(chain(opening, lines)), options)
        else:
            yield from read_json_values(chain(opening[start:], lines), is_array=layout == "array")


def _layout(path: Path, lines: list[str]) -> Literal["array", "objects", "lines", "table"]:
    first, second = [*(line.strip() for line in lines if not line.isspace()), "", ""][:2]
    if _ARRAY.match(first):
        return "lines" if first.endswith("]") and second.startswith(("[", "{")) else "array"
    if _OBJECT.match(first):
        return "objects" if second.startswith('"') else "lines"  # jq spreads an object over many lines
    # The first line may be cut, as `tail -c` leaves it.
    mostly_objects = 2 * sum(bool(_OBJECT.match(line)) for line in lines) >= len(lines)
    return "lines" if mostly_objects or _suffixes(path) & _LINES_SUFFIXES else "table"


def _json_lines(lines: Iterable[str]) -> Iterator[bytes]:
    return (to_bytes(line.rstrip("\r\n")) for line in lines if not line.isspace())


def _suffixes(path: Path) -> set[str]:
    return {suffix.lower() for suffix in path.suffixes[-2:]}
