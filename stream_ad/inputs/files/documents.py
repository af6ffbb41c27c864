"""Parquet, and JSON that is not one value a line, through DuckDB.

DuckDB reads a name as a pattern or a URL, so it only ever sees a name of ours, in a temporary folder.
"""

import io
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from stream_ad.errors import UserError
from stream_ad.inputs.files.reading import STANDARD_INPUT, to_bytes
from stream_ad.limits import MESSAGE_BYTES


def read_parquet(stream: io.BufferedReader, path: Path) -> Iterator[bytes]:
    with _scratch_file() as scratch:
        if path != STANDARD_INPUT and isinstance(stream.raw, io.FileIO) and stream.seekable():
            scratch.symlink_to(path.resolve())
        else:
            with scratch.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        query = 'SELECT to_json("whole row") FROM read_parquet(?, hive_partitioning = false) AS "whole row"'
        yield from _rows(query, scratch, "Parquet")


def read_json_values(text: Iterable[str], is_array: bool) -> Iterator[bytes]:
    """The items of an array, or objects that follow one another."""
    layout = "array" if is_array else "unstructured"
    with _scratch_file() as scratch:
        with scratch.open("wb") as copy:
            copy.writelines(to_bytes(piece) for piece in text if piece.rstrip() != "```")
        query = f"FROM read_json_objects(?, format = '{layout}', maximum_object_size = {MESSAGE_BYTES})"
        yield from map(_compact, _rows(query, scratch, "JSON"))


def _compact(value: bytes) -> bytes:
    try:
        return msgspec.json.format(value, indent=-1)
    except (msgspec.DecodeError, RecursionError):
        return value  # such as NaN, which is for the engine to judge


@contextmanager
def _scratch_file() -> Iterator[Path]:
    with TemporaryDirectory(prefix="stream-ad-") as folder:
        yield Path(folder, "input")


def _rows(query: str, file: Path, format_name: str) -> Iterator[bytes]:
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
            raise UserError(f"it is not valid {format_name} ({cause[:200]})") from None
