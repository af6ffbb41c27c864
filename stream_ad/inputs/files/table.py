"""CSV and its kin to JSON objects, one for each row."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from json.encoder import encode_basestring

from stream_ad.errors import UserError
from stream_ad.inputs.files.columns import TextColumn, judge_columns
from stream_ad.inputs.files.header import Header, find_header
from stream_ad.inputs.files.reading import BadRow, FileOptions, opening_lines, require_text
from stream_ad.inputs.files.rows import Row, choose_separator, split_rows

CHUNK_ROWS = 4096
CHUNK_CHARACTERS = 2**20
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum|summe|gesamt)\b", re.IGNORECASE)


def read_table(lines: Iterator[str], options: FileOptions) -> Iterator[bytes]:
    opening = opening_lines(lines)
    separator = choose_separator(opening)
    rows = split_rows(chain(opening, lines), separator)
    blank = f'{separator}" \t\r\n\0\x1a'
    chunks = _chunks(row for row in rows if row.text.strip(blank))
    sample = next(chunks, None)
    if sample is None:
        return
    _require_text(sample, options)
    header = find_header(sample)
    if header.line == 0:
        options.notify(f"the table has no header, so its columns are column1 to {header.names[-1]}")
    elif any(row.line < header.line for row in sample):
        options.notify(f"line {header.line} is the header; the lines above it are left out")

    body = [row for row in sample if row.line > header.line]
    fitted = [_fit(row, header) for row in body]
    good = [cells for cells in fitted if isinstance(cells, list)]
    if 2 * len(good) < len(body):
        first = next(row for row in fitted if isinstance(row, BadRow))
        raise UserError(f"most rows do not fit the table: {first.detail}")
    samples = zip(*good, strict=True) if good else [()] * len(header.names)
    columns = judge_columns(dict(zip(header.names, samples, strict=True)), separator, options)

    ordinary_totals = sum(bool(_TOTAL.match(row.text)) for row in body) > 1
    for following in chain(chunks, [[]]):
        _require_text(body, options)
        fitted = [_fit(row, header) for row in body]
        if body and not following and not ordinary_totals and _TOTAL.match(body[-1].text):
            fitted[-1] = BadRow.of(body[-1].text, f"line {body[-1].line} is a row of totals")
        yield from _to_json(fitted, header, columns)
        body = following


def _chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += len(row.text)
        if len(chunk) == CHUNK_ROWS or (size >= CHUNK_CHARACTERS and len(chunk) >= 8):
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _require_text(rows: list[Row], options: FileOptions) -> None:
    for row in rows:
        if not row.text.isascii():
            require_text(row.text, row.line, options.encoding)


def _fit(row: Row, header: Header) -> list[str] | BadRow:
    """The row's cells, one for each name."""
    width = len(header.names)
    if row.fault:
        fault = row.fault
    elif row.line in header.notes or row.cells == header.names:
        fault = "holds units or names, not values"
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
