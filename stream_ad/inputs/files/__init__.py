"""Files to messages."""

from collections.abc import Iterator
from pathlib import Path

import duckdb

from stream_ad.inputs.messages import MessageBatch


def read_messages(path: Path | str) -> Iterator[MessageBatch]:
    """Each row of the file as a JSON message."""
    rows = duckdb.connect().execute("SELECT to_json(t) FROM read_csv(?) t", [str(path)])
    offset = 0
    while batch := rows.fetchmany(4096):
        yield MessageBatch.numbered([row.encode() for (row,) in batch], offset)
        offset += len(batch)
