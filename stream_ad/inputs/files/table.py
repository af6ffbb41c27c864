"""CSV and other delimited tables to JSON objects, one for each row.

In order: lines are split into rows, the header is found, column types are inferred, and rows are converted.
"""

import csv
import json
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from json.encoder import encode_basestring
from typing import NamedTuple

from stream_ad.errors import UserError
from stream_ad.inputs.files.streams import CODE_FENCE, FileOptions, first_lines, require_text
from stream_ad.inputs.messages import BadRow
from stream_ad.inputs.times import LocalDate, from_serial_date, looks_like_time, shows_day_first
from stream_ad.inputs.values import (
    BOOLEANS,
    JSON_NUMBER,
    DecimalMark,
    ParsedNumber,
    is_missing_number,
    is_zero_padded,
    parse_cell,
    parse_number,
)
from stream_ad.limits import MESSAGE_BYTES, VALUES_PER_EVENT

_SEPARATORS = "\t;|,"  # in a tie the comma loses, as it also occurs within numbers and text
_MAX_ROW_LINES = 1_000
_HEADER_WITHIN_ROWS = 200

_JSON_NUMBERS = re.compile(rf"(?:{JSON_NUMBER}\n)*+")
_JSON_NUMBER = re.compile(JSON_NUMBER)

# Not "time", which may as well count seconds.
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date(time)?|datum|fecha)($|[\W_])|^day$)|[a-z]Date(Time)?$")

_CHUNK_ROWS = 4096
_CHUNK_CHARACTERS = 2**20
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum|summe|gesamt)\b", re.IGNORECASE)


class Row(NamedTuple):
    """It keeps its own text, in case it becomes a dead letter."""

    line: int
    text: str
    cells: list[str]
    fault: str | None = None

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


def choose_separator(lines: list[str]) -> str:
    """The one that gives most rows the same number of cells."""

    def agreement(separator: str) -> tuple[float, int]:
        widths = [len(row.cells) for row in split_rows(lines, separator) if row.text.strip()]
        [(width, rows)] = Counter(widths or [0]).most_common(1)
        return (rows / len(widths), -_SEPARATORS.index(separator)) if width > 1 else (0, separator == ",")

    return max(_SEPARATORS, key=agreement)


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """A quote that never closes spoils its own line only: the lines that it swallowed are read again."""
    csv.field_size_limit(2 * MESSAGE_BYTES)
    fresh = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        size = 0
        while len(taken) < _MAX_ROW_LINES and (line := again.popleft() if again else next(fresh, "")):
            size = size + len(line) if taken else len(line)
            taken.append(line)
            if size > MESSAGE_BYTES:
                return
            yield line

    number = 1
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True):
                yield Row(number, "".join(taken), cells)
                number += len(taken)
                taken.clear()
        except csv.Error:
            pass
        if not taken:
            return
        yield _reparse_line(number, taken[0], separator)
        number += 1
        again.extendleft(reversed(taken[1:]))
        taken.clear()


def _reparse_line(number: int, line: str, separator: str) -> Row:
    if len(line) > MESSAGE_BYTES:
        return Row(number, line, [], f"is longer than {MESSAGE_BYTES // 2**20} MiB")
    # Text after a closing quote, such as a space, does no harm. An open quote reads on into the next line.
    reader = csv.reader([line, "\n"], delimiter=separator, skipinitialspace=True)
    cells = next(reader)
    return (
        Row(number, line, cells) if reader.line_num == 1 else Row(number, line, [], "has an unclosed quote")
    )


@dataclass(frozen=True)
class Header:
    names: list[str]
    cells: int  # in most rows; more than there are names where lines end in a separator
    line: int  # 0 where the table has no header
    notes: frozenset[int]  # lines between the header and the values that hold words, such as units


def find_header(sample: list[Row]) -> Header:
    """Among the first rows, below any title and above any row of units."""
    rows = [row for row in sample[:_HEADER_WITHIN_ROWS] if row.filled or row.fault]
    [(width, _)] = Counter(len(row.cells) for row in reversed(rows) if row.cells).most_common(1) or [(0, 0)]
    if not 0 < width <= VALUES_PER_EVENT:
        raise UserError(f"it is not JSON, Parquet or a table of up to {VALUES_PER_EVENT:,} columns")
    numeric = _numeric_columns([row for row in rows if len(row.cells) == width])
    above = _rows_above_values(rows, numeric, width)
    if not above:
        return Header(_unique_names([""] * width), width, 0, frozenset())

    # Of equally full rows, a later one wins only from beyond an empty row or a comment.
    header = above[0]
    for before, row in pairwise(above):
        apart = row.line > before.line + 1 or before.text.startswith("#")
        if (_names_in(row), apart) > (_names_in(header), False):
            header = row
    notes = (row.line for row in above if row.line > header.line and _is_note(row, numeric))
    cells = [unicodedata.normalize("NFC", cell.strip()) for cell in header.cells]
    body = [row.cells for row in rows if row.line > header.line and len(row.cells) == len(cells)]
    while cells and not cells[-1] and not any(values[len(cells) - 1].strip() for values in body):
        cells.pop()  # left by a separator at the end of each line
    if not cells:
        raise UserError(f"line {header.line} {header.fault}")
    return Header(_unique_names(cells), width, header.line, frozenset(notes))


def _numeric_columns(rows: list[Row]) -> list[int]:
    """The positions that hold numbers or times, in the rows furthest from any header."""
    last = rows[len(rows) // 2 :][-20:] if len(rows) > 1 else []
    numeric = []
    for position, column in enumerate(zip(*(row.cells for row in last), strict=True)):
        present = [cell for cell in map(str.strip, column) if not is_missing_number(cell)]
        if 2 * sum(map(_is_number_or_time, present)) > len(present):
            numeric.append(position)
    return numeric


def _numeric_flags(row: Row, numeric: list[int]) -> list[bool]:
    """For each of the row's values in those columns, whether it is a number or a time."""
    cells = (row.cells[position].strip() for position in numeric if position < len(row.cells))
    return [_is_number_or_time(cell) for cell in cells if not is_missing_number(cell)]


def _is_note(row: Row, numeric: list[int]) -> bool:
    """A few units look like numbers, such as 1, and a dash stands for none."""
    flags = _numeric_flags(row, numeric)
    cells = [cell.strip() for cell in row.cells]
    if row.fault or (any(flags) and any(map(looks_like_time, cells))):
        return False
    return 2 * sum(flags) < len(flags) or all(map(is_missing_number, cells))


def _rows_above_values(rows: list[Row], numeric: list[int], width: int) -> list[Row]:
    if not numeric:
        filled = Counter(row.filled for row in rows).most_common(1)[0][0]
        return next(
            rows[: position + 1] for position, row in enumerate(rows) if 2 * row.filled > filled or not filled
        )
    if width > 2 and rows[0].cells in ([*map(str, range(width))], ["", *map(str, range(width - 1))]):
        return rows[:1]  # as pandas names columns that have no names
    for position, row in enumerate(rows):
        flags = _numeric_flags(row, numeric)
        if len(row.cells) == width and flags and all(flags):
            return rows[:position]
    return rows[:1]


def _names_in(row: Row) -> int:
    return len({cell for cell in map(str.strip, row.cells) if cell and not _is_number_or_time(cell)})


def _unique_names(cells: list[str]) -> list[str]:
    written = set(cells)
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = cell or f"column{number}"
        while name in names or (name != cell and name in written):
            name = f"{name}_{number}"
        names[name] = None
    return list(names)


def _is_number_or_time(cell: str) -> bool:
    """A column's name seldom is."""
    return parse_number(cell) is not None or looks_like_time(cell)


class TextColumn:
    """Also the base of the others, which fall back on text for a cell that does not fit."""

    def to_json(self, cells: Sequence[str]) -> Sequence[str]:
        known = {cell: self.cell_to_json(cell.strip(" \t\0\xa0")) for cell in set(cells)}
        return [known[cell] for cell in cells]

    def cell_to_json(self, cell: str) -> str:
        return encode_basestring(unicodedata.normalize("NFC", cell)) if cell else "null"


class BooleanColumn(TextColumn):
    def cell_to_json(self, cell: str) -> str:
        if cell.lower() in BOOLEANS:
            return cell.lower()
        return "null" if is_missing_number(cell) else super().cell_to_json(cell)


@dataclass
class NumberColumn(TextColumn):
    name: str
    unit: str
    mark: DecimalMark | None  # None until a value holds a point or a comma
    points_may_group: bool

    def to_json(self, cells: Sequence[str]) -> Sequence[str]:
        joined = "\n".join(cells) + "\n"
        if self.mark is None and ("." in joined or "," in joined):
            self._decide_mark(cells)
        same_in_json = (self.mark == "point" or "." not in joined) and joined.count("\n") == len(cells)
        return cells if same_in_json and _JSON_NUMBERS.fullmatch(joined) else super().to_json(cells)

    def _decide_mark(self, cells: Sequence[str]) -> None:
        numbers = {cell: number for cell in map(str.strip, cells) if (number := parse_number(cell))}
        self.mark = _infer_mark(numbers.values())
        for cell, number in () if self.mark else numbers.items():
            is_ambiguous = number.point and number.comma and number.point != number.comma
            if is_ambiguous and ("," in cell or self.points_may_group):
                raise UserError(
                    f"a value in column {self.name!r} has the form {re.sub('[0-9]', '9', cell)}, "
                    "which could be thousands or decimals: add --decimal point or --decimal comma"
                )

    def cell_to_json(self, cell: str) -> str:
        if self.mark == "point" and _JSON_NUMBER.fullmatch(cell):
            return cell
        number = parse_number(cell)
        if number and number.unit in ("", self.unit) and not is_zero_padded(cell):
            return str(getattr(number, self.mark or "point") or number.point or number.comma)
        return "null" if is_missing_number(cell) else super().cell_to_json(cell)


@dataclass
class LocalDateColumn(TextColumn):
    day_first: bool

    def cell_to_json(self, cell: str) -> str:
        date = LocalDate.parse(cell)
        return super().cell_to_json(date.year_first(self.day_first) if date else cell)


@dataclass
class SerialDateColumn(TextColumn):
    numbers: NumberColumn

    def cell_to_json(self, cell: str) -> str:
        value = self.numbers.cell_to_json(cell)
        date = _JSON_NUMBER.fullmatch(value) and from_serial_date(value)
        return f'"{date}"' if date else value


class MessageColumn(TextColumn):
    """Reads each cell by itself, as a worker does with `format: csv`."""

    def cell_to_json(self, cell: str) -> str:
        return json.dumps(parse_cell(cell), ensure_ascii=False)


def infer_columns(
    samples: dict[str, Sequence[str]], separator: str, options: FileOptions
) -> list[TextColumn]:
    """One column for each name. Raises UserError where the values could be read in two ways."""
    if options.columns and not (options.decimal or options.dates):
        return [MessageColumn()] * len(samples)
    values = {
        name: Counter(cell for cell in map(str.strip, cells) if not is_missing_number(cell))
        for name, cells in samples.items()
    }
    numbers = {name: found for name, cells in values.items() if (found := _numbers(cells)) is not None}
    table_mark = _infer_mark(number for found in numbers.values() for number in found.values())
    # Semicolons come from places where the decimal mark is a comma, so there 1.234 is ambiguous too.
    points_may_group = separator == ";" or table_mark == "comma"
    if separator == "," and table_mark == "comma":
        table_mark = None  # a quoted "1,2" may as well be a list, so it does not speak for other columns
    columns: list[TextColumn] = []
    for name, cells in values.items():
        if name in numbers:
            mark = options.decimal or _infer_mark(numbers[name].values()) or table_mark
            unit = next((number.unit for number in numbers[name].values() if number.unit), "")
            column = NumberColumn(name, unit, mark, points_may_group)
            if are_dates := _are_serial_dates(column, numbers[name]):
                options.notify(
                    f"column {name!r} holds a spreadsheet's serial numbers, which are read as dates"
                )
            columns.append(SerialDateColumn(column) if are_dates else column)
        elif _mostly(cells, (cell for cell in cells if cell.lower() in BOOLEANS)):
            columns.append(BooleanColumn())
        elif _mostly(cells, dates := _local_dates(cells)):
            day_first = options.dates == "day-first" if options.dates else _infer_day_first(name, dates)
            columns.append(LocalDateColumn(day_first))
        else:
            columns.append(TextColumn())
    return columns


def _are_serial_dates(column: NumberColumn, cells: Collection[str]) -> bool:
    is_named = bool(cells and _DATE_NAME.search(column.name)) and not column.unit
    return is_named and all(from_serial_date(column.cell_to_json(cell)) for cell in cells)


def _mostly(cells: Counter[str], some: Iterable[str]) -> bool:
    return 2 * sum(cells[cell] for cell in some) >= cells.total()


def _numbers(cells: Counter[str]) -> dict[str, ParsedNumber] | None:
    """The numbers in a column of numbers. One that is empty so far is taken to be such a column."""
    numbers = {cell: number for cell in cells if (number := parse_number(cell))}
    units = {number.unit for number in numbers.values()} - {""}
    if len(units) > 1 or any(map(is_zero_padded, numbers)):
        return None
    return numbers if _mostly(cells, numbers) else None


def _infer_mark(numbers: Iterable[ParsedNumber]) -> DecimalMark | None:
    balance = sum((number.comma is None) - (number.point is None) for number in numbers)
    return None if balance == 0 else "point" if balance > 0 else "comma"


def _local_dates(cells: Iterable[str]) -> dict[str, LocalDate]:
    return {cell: date for cell in cells if (date := LocalDate.parse(cell)) and looks_like_time(cell)}


def _infer_day_first(name: str, dates: dict[str, LocalDate]) -> bool:
    if (day_first := shows_day_first(list(dates.values()))) is not None:
        return day_first
    raise UserError(
        f"the first dates in column {name!r} do not show whether the day or the month comes first: "
        "add --dates day-first or --dates month-first"
    )


def read_table(lines: Iterator[str], options: FileOptions) -> Iterator[bytes]:
    head = first_lines(lines)
    separator = choose_separator(head)
    rows = split_rows(chain(head, lines), separator)
    blank = f'{separator}" \t\r\n\0\x1a'
    chunks = _chunks(row for row in rows if row.text.strip(blank) and not CODE_FENCE.match(row.text))
    sample = next(chunks, None)
    if sample is None:
        return
    _require_text(sample, options)
    header = find_header(sample)
    if header.line == 0:
        options.notify(f"the table has no header, so its columns are column1 to {header.names[-1]}")
    elif any(row.line < header.line for row in sample):
        options.notify(f"line {header.line} is the header; the lines above it are left out")

    if notes := sorted(header.notes):
        options.notify(
            f"line {notes[0]} holds units or names, and is left out"
            if len(notes) == 1
            else f"{len(notes)} lines from line {notes[0]} on hold units or names, and are left out"
        )

    body = [row for row in sample if row.line > header.line and row.line not in header.notes]
    fitted = [_cells_of(row, header) for row in body]
    good = [cells for cells in fitted if isinstance(cells, list)]
    if 2 * len(good) < len(body):
        first = next(row for row in fitted if isinstance(row, BadRow))
        raise UserError(f"most rows do not fit the table: {first.detail}")
    samples = zip(*good, strict=True) if good else [()] * len(header.names)
    columns = infer_columns(dict(zip(header.names, samples, strict=True)), separator, options)

    ordinary_totals = sum(bool(_TOTAL.match(row.text)) for row in body) > 1
    for following in chain(chunks, [[]]):
        _require_text(body, options)
        fitted = [_cells_of(row, header) for row in body]
        if body and not following and not ordinary_totals and _TOTAL.match(body[-1].text):
            fitted[-1] = BadRow.of(body[-1].text, f"line {body[-1].line} is a row of totals")
        yield from _to_json(fitted, header, columns)
        body = following


def _chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += len(row.text)
        if len(chunk) == _CHUNK_ROWS or (size >= _CHUNK_CHARACTERS and len(chunk) >= 8):
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _require_text(rows: list[Row], options: FileOptions) -> None:
    for row in rows:
        if not row.text.isascii():
            require_text(row.text, row.line, options.encoding)


def _cells_of(row: Row, header: Header) -> list[str] | BadRow:
    """The row's cells, one for each name."""
    width = len(header.names)
    if row.fault:
        fault = row.fault
    elif row.cells == header.names:
        fault = "repeats the header"
    elif len(row.cells) == width:
        return row.cells
    elif width < len(row.cells) == header.cells and not "".join(row.cells[width:]).strip():
        return row.cells[:width]
    else:
        fault = f"has {len(row.cells)} values where the table has {width} columns"
    return BadRow.of(row.text, f"line {row.line} {fault}")


def _to_json(rows: list[list[str] | BadRow], header: Header, columns: list[TextColumn]) -> Iterator[bytes]:
    names = (encode_basestring(name).replace("%", "%%") for name in header.names)
    template = "{" + ",".join(f"{name}:%s" for name in names) + "}"
    cells = zip(*(row for row in rows if type(row) is list), strict=True)
    values = zip(*(column.to_json(part) for column, part in zip(columns, cells, strict=False)), strict=True)
    for row in rows:
        yield row if isinstance(row, BadRow) else (template % next(values)).encode()
