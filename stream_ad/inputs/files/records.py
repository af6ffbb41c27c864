"""Tells the formats of records apart, by their content, and reads them as JSON messages."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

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
        first = opening[start]
        is_array = bool(_ARRAY.match(first))
        if is_array or (_OBJECT.match(first) and _is_spread_out(opening[start:])):
            yield from read_json_values(chain(opening[start:], lines), is_array)
        elif _is_json_lines(path, opening[start:]):
            yield from _json_lines(cut_lines(chain(opening, lines)))
        else:
            yield from read_table(cut_lines(chain(opening, lines)), options)


def _is_spread_out(lines: list[str]) -> bool:
    """Whether objects run over several lines, as `jq` prints them."""
    return len(lines) > 1 and lines[1].lstrip().startswith('"')


def _is_json_lines(path: Path, lines: list[str]) -> bool:
    if _suffixes(path) & _LINES_SUFFIXES or _OBJECT.match(lines[0]):
        return True
    # The first line may be cut, as `tail -c` leaves it.
    return 2 * sum(bool(_OBJECT.match(line)) for line in lines) >= len(lines)


def _json_lines(lines: Iterable[str]) -> Iterator[bytes]:
    return (to_bytes(line.rstrip("\r\n")) for line in lines if not line.isspace())


def _suffixes(path: Path) -> set[str]:
    return {suffix.lower() for suffix in path.suffixes[-2:]}
