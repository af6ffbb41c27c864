"""Finds a table's header among its first rows, below any title and above any row of units."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from stream_ad.errors import UserError
from stream_ad.inputs.files.columns import is_measurement, is_missing
from stream_ad.inputs.files.rows import Row
from stream_ad.limits import VALUES_PER_EVENT

_SEARCHED_ROWS = 200


@dataclass(frozen=True)
class Header:
    names: list[str]
    cells: int  # in most rows; more than there are names where lines end in a separator
    line: int  # 0 where the table has no header
    notes: frozenset[int]  # lines between the header and the values that hold only words, such as units


def find_header(sample: list[Row]) -> Header:
    rows = [row for row in sample[:_SEARCHED_ROWS] if row.filled or row.fault]
    [(width, _)] = Counter(len(row.cells) for row in reversed(rows) if row.cells).most_common(1) or [(0, 0)]
    if not 0 < width <= VALUES_PER_EVENT:
        raise UserError(f"it is not JSON, Parquet or a table of up to {VALUES_PER_EVENT:,} columns")
    measured = _measured_columns([row for row in rows if len(row.cells) == width])
    above = _rows_above_values(rows, measured, width)
    if not above:
        return Header(_unique_names([""] * width), width, 0, frozenset())

    # Of equally full rows, a later one wins only from beyond an empty row or a comment.
    header = above[0]
    for before, row in pairwise(above):
        apart = row.line > before.line + 1 or before.text.startswith("#")
        if (_names_in(row), apart) > (_names_in(header), False):
            header = row
    notes = (row.line for row in above if row.line > header.line and set(_kinds(row, measured)) == {False})
    cells = [unicodedata.normalize("NFC", cell.strip()) for cell in header.cells]
    body = [row.cells for row in rows if row.line > header.line and len(row.cells) == len(cells)]
    while cells and not cells[-1] and not any(values[len(cells) - 1].strip() for values in body):
        cells.pop()  # left by a separator at the end of each line
    if not cells:
        raise UserError(f"line {header.line} {header.fault}")
    return Header(_unique_names(cells), width, header.line, frozenset(notes))


def _measured_columns(rows: list[Row]) -> list[int]:
    """The positions that hold numbers or times, in the rows furthest from any header."""
    last = rows[len(rows) // 2 :][-20:] if len(rows) > 1 else []
    measured = []
    for position, column in enumerate(zip(*(row.cells for row in last), strict=True)):
        present = [cell for cell in map(str.strip, column) if not is_missing(cell)]
        if 2 * sum(map(is_measurement, present)) > len(present):
            measured.append(position)
    return measured


def _kinds(row: Row, measured: list[int]) -> list[bool]:
    """For each value in a measured column, whether it is a measurement."""
    cells = (row.cells[position].strip() for position in measured if position < len(row.cells))
    return [is_measurement(cell) for cell in cells if not is_missing(cell)]


def _rows_above_values(rows: list[Row], measured: list[int], width: int) -> list[Row]:
    if not measured:
        filled = Counter(row.filled for row in rows).most_common(1)[0][0]
        return next(
            rows[: position + 1] for position, row in enumerate(rows) if 2 * row.filled > filled or not filled
        )
    if width > 2 and rows[0].cells in ([*map(str, range(width))], ["", *map(str, range(width - 1))]):
        return rows[:1]  # as pandas names columns that have no names
    for position, row in enumerate(rows):
        kinds = _kinds(row, measured)
        if len(row.cells) == width and kinds and all(kinds):
            return rows[:position]
    return rows[:1]


def _names_in(row: Row) -> int:
    return len({cell for cell in map(str.strip, row.cells) if cell and not is_measurement(cell)})


def _unique_names(cells: list[str]) -> list[str]:
    written = set(cells)
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = cell or f"column{number}"
        while name in names or (name != cell and name in written):
            name = f"{name}_{number}"
        names[name] = None
    return list(names)
