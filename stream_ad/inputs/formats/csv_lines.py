"""Messages that hold one or more lines of CSV."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from stream_ad.inputs.event_counts import check_lines
from stream_ad.inputs.json_records import STARTS_AS_JSON, read_records
from stream_ad.inputs.messages import BadRow, Unreadable
from stream_ad.inputs.values import parse_cell


class CsvReader:
    def __init__(self, columns: Sequence[str], delimiter: str) -> None:
        self._columns, self._delimiter = columns, delimiter
        self._header = [name.lower() for name in columns]

    def read(self, message: bytes) -> list[dict[str, Any]]:
        """Blank lines and the header are no events. JSON, which `produce` makes of a table, is read too."""
        if STARTS_AS_JSON.match(message):
            return read_records(message)
        if isinstance(message, BadRow):
            raise Unreadable("invalid_csv", message.detail)
        records = []
        for cells in rows_of(message, self._delimiter):
            if len(cells) != len(self._columns):
                detail = f"a line has {len(cells)} cells, and `csv.columns` names {len(self._columns)}"
                raise Unreadable("invalid_csv", detail)
            if [cell.lower() for cell in cells] != self._header:
                records.append(dict(zip(self._columns, map(parse_cell, cells), strict=True)))
        return records


def rows_of(message: bytes, delimiter: str) -> list[list[str]]:
    check_lines(message)
    try:
        lines = io.StringIO(message.decode("utf-8-sig"), newline="")
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        return [cells for row in rows if any(cells := [cell.strip() for cell in row])]
    except UnicodeError:
        raise Unreadable("invalid_csv", "the message is not UTF-8") from None
    except csv.Error as error:
        raise Unreadable("invalid_csv", f"the line is not CSV: {error}") from None
