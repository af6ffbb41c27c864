"""Files to messages. `produce` sends these bytes unchanged, so a backtest and Kafka see the same events.

The content tells the layout: a table, lines, JSON that spans lines, or Parquet. DuckDB reads the last two.
"""

import io
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import msgspec

from stream_ad.errors import UserError
from stream_ad.inputs.files.lines import kind_of_lines, log_events
from stream_ad.inputs.files.streams import (
    CODE_FENCE,
    STANDARD_INPUT,
    FileOptions,
    cut_lines,
    first_lines,
    not_text,
    open_bytes,
    read_text,
    require_text,
)
from stream_ad.inputs.files.table import read_table
from stream_ad.inputs.formats import Format
from stream_ad.inputs.formats.telegraf import is_line_protocol
from stream_ad.inputs.messages import MessageBatch, to_bytes
from stream_ad.limits import MESSAGE_BYTES

BATCH_MESSAGES = 4096
BATCH_BYTES = 4 * 2**20

_FIXED_SUFFIXES = {".csv", ".tsv", ".parquet"}
_LINES_SUFFIXES = {".jsonl", ".ndjson"}
_COMMENT = re.compile(r"\s*(//|#|```|$)")
_ARRAY = re.compile(r"\s*\[\s*(\{|\]|$)")
_OBJECT = re.compile(r'\s*\{\s*("|\}|$)')


def open_messages(
    path: Path | str,
    options: FileOptions,
    kind: str | None,
    format: Format = "auto",
    scores_text: bool = False,
) -> tuple[str, Iterator[MessageBatch]]:
    """The kind, and one message for each event of a file, or of standard input for `-`. Raises UserError.

    When no kind is given, the file's name and content decide. A kind that `scores_text` takes raw lines.
    """
    messages = _read_messages(Path(path), options, kind, format, scores_text)
    found = next(messages)
    if kind is None and found != "records":
        options.notify(f"reading the lines as {found}; --kind names another kind")
    return found, numbered(messages)


def numbered(messages: Iterable[bytes]) -> Iterator[MessageBatch]:
    offset = 0
    for values in _batches(messages):
        yield MessageBatch.numbered(values, offset)
        offset += len(values)


def _batches(messages: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for message in messages:
        batch.append(message)
        size += len(message)
        if size >= BATCH_BYTES or len(batch) == BATCH_MESSAGES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def has_fixed_fields(path: Path) -> bool:
    """Whether the first record shows every field that the file has."""
    return bool(_suffixes(path) & _FIXED_SUFFIXES)


def _read_messages(
    path: Path, options: FileOptions, kind: str | None, format: Format, scores_text: bool
) -> Iterator[Any]:
    """First the kind, which is inferred when it is None, and then each message."""
    with open_bytes(path) as stream:
        if stream.peek(5).startswith(b"PAR1\x15"):
            yield kind or "records"
            yield from read_parquet(stream, path)
            return
        lines = read_text(stream, options.encoding)
        head = first_lines(lines)
        start = next((number for number, line in enumerate(head) if not _COMMENT.match(line)), 0)
        layout = _layout(path, head[start:])
        if layout == "table" and _has_own_syntax(format, head[start:], options.columns):
            layout = "lines"
        if kind is None:
            kind = _kind(path, layout, head)
            scores_text = kind != "records"
        yield kind
        if not head:
            return
        require_text(head[0], 1, options.encoding)
        if "\0" in head[0].rstrip("\r\n").removesuffix("\0"):
            raise not_text(1, options.encoding)
        whole = cut_lines(chain(head, lines))
        if scores_text and _is_raw(path, layout, format):
            yield from map(to_bytes, log_events(whole, head)) if kind == "logs" else _each_line(whole)
        elif layout == "lines":
            is_csv = format == "csv"  # whose first cell may begin with anything
            yield from _each_line(line for line in whole if is_csv or not _COMMENT.match(line))
        elif layout == "table":
            yield from read_table(whole, options)
        else:
            yield from read_json_values(chain(head[start:], lines), is_array=layout == "array")


def _has_own_syntax(format: Format, lines: list[str], columns: Sequence[str]) -> bool:
    """Whether the lines are messages as they stand: line protocol, or CSV that lacks its header."""
    if format == "csv":
        return not any(all(name in line for name in columns) for line in lines)
    if format != "auto":
        return format in ("influx", "telegraf")
    return 2 * sum(is_line_protocol(to_bytes(line)) for line in lines) > len(lines)


def _kind(path: Path, layout: str, head: list[str]) -> str:
    if ".log" in _suffixes(path):
        return "logs"
    return (layout == "table" and not has_fixed_fields(path) and kind_of_lines(head)) or "records"


def _is_raw(path: Path, layout: str, format: Format) -> bool:
    """Whether lines of logs or text are sent as they are. A line of JSON is, and still reads as JSON."""
    if format in ("json", "text", "csv"):
        return format == "text"
    return layout == "lines" or (layout == "table" and not has_fixed_fields(path))


def _layout(path: Path, lines: list[str]) -> Literal["array", "objects", "lines", "table"]:
    first, second = [*(line.strip() for line in lines if not line.isspace()), "", ""][:2]
    if _ARRAY.match(first):
        return "lines" if first.endswith("]") and second.startswith(("[", "{")) else "array"
    if _OBJECT.match(first):
        return "objects" if second.startswith('"') else "lines"  # jq spreads an object over many lines
    # The first line may be cut, as `tail -c` leaves it.
    mostly_objects = 2 * sum(bool(_OBJECT.match(line)) for line in lines) >= len(lines)
    return "lines" if mostly_objects or _suffixes(path) & _LINES_SUFFIXES else "table"


def _each_line(lines: Iterable[str]) -> Iterator[bytes]:
    return (to_bytes(line.rstrip("\r\n")) for line in lines if not line.isspace())


def _suffixes(path: Path) -> set[str]:
    return {suffix.lower() for suffix in path.suffixes[-2:]}


def read_parquet(stream: io.BufferedReader, path: Path) -> Iterator[bytes]:
    with _scratch_file() as scratch:
        if path != STANDARD_INPUT and isinstance(stream.raw, io.FileIO) and stream.seekable():
            scratch.symlink_to(path.resolve())
        else:
            with scratch.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        query = 'SELECT to_json("whole row") FROM read_parquet(?, hive_partitioning = false) AS "whole row"'
        yield from _duckdb_rows(query, scratch, "Parquet")


def read_json_values(text: Iterable[str], is_array: bool) -> Iterator[bytes]:
    """The items of an array, or objects that follow one another."""
    layout = "array" if is_array else "unstructured"
    with _scratch_file() as scratch:
        last = ""
        with scratch.open("wb") as copy:
            for piece in text:
                if not CODE_FENCE.match(piece):
                    copy.write(to_bytes(piece))
                    last = piece.rstrip()[-1:] or last
        if is_array and last != "]":  # DuckDB takes an array that is cut after a comma for a whole one
            raise UserError("it is not valid JSON (it does not end with the array's ]: is it cut short?)")
        query = f"FROM read_json_objects(?, format = '{layout}', maximum_object_size = {MESSAGE_BYTES})"
        yield from map(_compact, _duckdb_rows(query, scratch, "JSON"))


def _compact(value: bytes) -> bytes:
    try:
        return msgspec.json.format(value, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return value  # such as NaN, which is for the engine to judge


@contextmanager
def _scratch_file() -> Iterator[Path]:
    """DuckDB reads a name as a pattern or a URL, so it is only ever given this one."""
    with TemporaryDirectory(prefix="stream-ad-") as folder:
        yield Path(folder, "input")


def _duckdb_rows(query: str, file: Path, format_name: str) -> Iterator[bytes]:
    import duckdb  # slow to import, and other formats do without it

    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        try:
            database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            result = database.execute(query, [str(file)])
            while rows := result.fetchmany(1024):
                yield from ((row or "null").encode() for (row,) in rows)
        except duckdb.Error as error:
            cause = re.split(r"Error: ", str(error))[-1].partition("\n")[0].strip()
            cause = re.sub(rf"""( in file)? ?["']{re.escape(str(file))}["']""", "", cause)
            if "input length is 0" in cause:
                cause = "a comma in the array has no value after it: remove the comma"
            raise UserError(f"it is not valid {format_name} ({cause[:200]})") from None
