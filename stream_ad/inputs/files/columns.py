"""What a table's columns hold, judged from the first rows, and their cells as JSON."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from json.encoder import encode_basestring

from stream_ad.errors import UserError
from stream_ad.inputs.files.numbers import JSON_NUMBER, Mark, Number, read_number
from stream_ad.inputs.files.reading import FileOptions
from stream_ad.inputs.times import LOCAL_DATE, looks_like_time

_MISSING = re.compile(r"|n/?a|n\.a\.|-?nan|nat|null|none|nil|\\n|-+|\?|#[a-z/0]+[!?]?", re.IGNORECASE)
_BOOLEANS = ("true", "false")
_LEADING_ZERO = re.compile(r"0[0-9]+")
_PLAIN_NUMBERS = re.compile(rf"(?:{JSON_NUMBER}\n)*+")
_PLAIN_NUMBER = re.compile(JSON_NUMBER)


def is_missing(cell: str) -> bool:
    return bool(_MISSING.fullmatch(cell))


def is_measurement(cell: str) -> bool:
    """Whether the cell is a number or a time, as a column's name seldom is."""
    return read_number(cell) is not None or looks_like_time(cell)


class TextColumn:
    """Also the base of the others, which fall back on text for a cell that does not fit."""

    def to_json(self, cells: Sequence[str]) -> Sequence[str]:
        known = {cell: self.cell_to_json(cell.strip(" \t\0\xa0")) for cell in set(cells)}
        return [known[cell] for cell in cells]

    def cell_to_json(self, cell: str) -> str:
        return encode_basestring(unicodedata.normalize("NFC", cell)) if cell else "null"


class BooleanColumn(TextColumn):
    def cell_to_json(self, cell: str) -> str:
        if cell.lower() in _BOOLEANS:
            return cell.lower()
        return "null" if is_missing(cell) else super().cell_to_json(cell)


@dataclass
class NumberColumn(TextColumn):
    name: str
    unit: str
    mark: Mark | None  # None until a value holds a point or a comma
    points_may_group: bool

    def to_json(self, cells: Sequence[str]) -> Sequence[str]:
        joined = "\n".join(cells) + "\n"
        if self.mark is None and ("." in joined or "," in joined):
            self._settle_mark(cells)
        same_in_json = (self.mark == "point" or "." not in joined) and joined.count("\n") == len(cells)
        return cells if same_in_json and _PLAIN_NUMBERS.fullmatch(joined) else super().to_json(cells)

    def _settle_mark(self, cells: Sequence[str]) -> None:
        numbers = {cell: number for cell in map(str.strip, cells) if (number := read_number(cell))}
        self.mark = _shown_mark(numbers.values())
        for cell, number in () if self.mark else numbers.items():
            in_doubt = number.point and number.comma and number.point != number.comma
            if in_doubt and ("," in cell or self.points_may_group):
                raise UserError(
                    f"a value in column {self.name!r} has the form {re.sub('[0-9]', '9', cell)}, "
                    "which could be thousands or decimals: add --decimal point or --decimal comma"
                )

    def cell_to_json(self, cell: str) -> str:
        if self.mark == "point" and _PLAIN_NUMBER.fullmatch(cell):
            return cell
        number = read_number(cell)
        if number and number.unit in ("", self.unit) and not _LEADING_ZERO.fullmatch(cell):
            return str(getattr(number, self.mark or "point") or number.point or number.comma)
        return "null" if is_missing(cell) else super().cell_to_json(cell)


@dataclass
class LocalDateColumn(TextColumn):
    day_first: bool

    def cell_to_json(self, cell: str) -> str:
        if parts := LOCAL_DATE.fullmatch(cell):
            first, _, second, year, clock = parts.groups("")
            day, month = (first, second) if self.day_first else (second, first)
            century = "" if len(year) == 4 else "19" if year >= "69" else "20"  # as POSIX has it
            cell = f"{century}{year}-{month:0>2}-{day:0>2}{clock.lstrip(',')}"
        return super().cell_to_json(cell)


def judge_columns(
    samples: dict[str, Sequence[str]], separator: str, options: FileOptions
) -> list[TextColumn]:
    """One column for each name. Raises UserError where the values could be read in two ways."""
    values = {
        name: Counter(cell for cell in map(str.strip, cells) if not is_missing(cell))
        for name, cells in samples.items()
    }
    numbers = {name: found for name, cells in values.items() if (found := _numbers(cells)) is not None}
    table_mark = _shown_mark(number for found in numbers.values() for number in found.values())
    # Semicolons come from places where the decimal mark is a comma, so there 1.234 is in doubt too.
    points_may_group = separator == ";" or table_mark == "comma"
    if separator == "," and table_mark == "comma":
        table_mark = None  # a quoted "1,2" may as well be a list, so it does not speak for other columns
    columns: list[TextColumn] = []
    for name, cells in values.items():
        if name in numbers:
            mark = options.decimal or _shown_mark(numbers[name].values()) or table_mark
            unit = next((number.unit for number in numbers[name].values() if number.unit), "")
            columns.append(NumberColumn(name, unit, mark, points_may_group))
        elif _mostly(cells, (cell for cell in cells if cell.lower() in _BOOLEANS)):
            columns.append(BooleanColumn())
        elif _mostly(cells, dates := [c for c in cells if LOCAL_DATE.fullmatch(c) and looks_like_time(c)]):
            day_first = options.dates == "day-first" if options.dates else _shows_day_first(name, dates)
            columns.append(LocalDateColumn(day_first))
        else:
            columns.append(TextColumn())
    return columns


def _mostly(cells: Counter[str], some: Iterable[str]) -> bool:
    return 2 * sum(cells[cell] for cell in some) >= cells.total()


def _numbers(cells: Counter[str]) -> dict[str, Number] | None:
    """The numbers in a column of numbers. One that is empty so far is taken to be such a column."""
    numbers = {cell: number for cell in cells if (number := read_number(cell))}
    units = {number.unit for number in numbers.values()} - {""}
    if len(units) > 1 or any(map(_LEADING_ZERO.fullmatch, numbers)):
        return None
    return numbers if _mostly(cells, numbers) else None


def _shown_mark(numbers: Iterable[Number]) -> Mark | None:
    balance = sum((number.comma is None) - (number.point is None) for number in numbers)
    return None if balance == 0 else "point" if balance > 0 else "comma"


def _shows_day_first(name: str, dates: list[str]) -> bool:
    parts = [match for date in dates if (match := LOCAL_DATE.fullmatch(date))]
    day_first = any(int(match[1]) > 12 for match in parts)
    month_first = any(int(match[3]) > 12 for match in parts)
    if day_first != month_first:
        return day_first
    if not month_first and parts[0][2] == ".":
        return True
    raise UserError(
        f"the first dates in column {name!r} do not show whether the day or the month comes first: "
        "add --dates day-first or --dates month-first"
    )
