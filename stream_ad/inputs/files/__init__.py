"""Files to messages. `produce` sends these bytes unchanged, so a backtest and Kafka see the same events."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from stream_ad.inputs.files.reading import BadRow, FileOptions
from stream_ad.inputs.files.records import read_records
from stream_ad.inputs.messages import MessageBatch

__all__ = ["BadRow", "FileOptions", "read_messages"]

BATCH_MESSAGES = 4096
BATCH_BYTES = 4 * 2**20

_READERS = {"records": read_records}


def read_messages(
    path: Path | str, options: FileOptions | None = None, kind: str = "records"
) -> Iterator[MessageBatch]:
    """One message for each row of a file, or of standard input for `-`. Raises UserError."""
    offset = 0
    for values in _batches(_READERS[kind](Path(path), options or FileOptions())):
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
