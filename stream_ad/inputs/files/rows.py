"""Lines of a table to rows of cells. A row keeps its own text, in case it becomes a dead letter."""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stream_ad.limits import MESSAGE_BYTES

SEPARATORS = "\t;|,"  # in a tie the comma loses, as it also occurs within numbers and text
LINES_PER_ROW = 1_000


class Row(NamedTuple):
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
        return (rows / len(widths), -SEPARATORS.index(separator)) if width > 1 else (0, separator == ",")

    return max(SEPARATORS, key=agreement)


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """A quote that never closes spoils its own line only: the lines that it swallowed are read again."""
    csv.field_size_limit(2 * MESSAGE_BYTES)
    fresh = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        size = 0
        while len(taken) < LINES_PER_ROW and (line := again.popleft() if again else next(fresh, "")):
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
        yield _salvage(number, taken[0], separator)
        number += 1
        again.extendleft(reversed(taken[1:]))
        taken.clear()


def _salvage(number: int, line: str, separator: str) -> Row:
    if len(line) > MESSAGE_BYTES:
        return Row(number, line, [], f"is longer than {MESSAGE_BYTES // 2**20} MiB")
    # Text after a closing quote, such as a space, does no harm. An open quote reads on into the next line.
    reader = csv.reader([line, "\n"], delimiter=separator, skipinitialspace=True)
    cells = next(reader)
    return (
        Row(number, line, cells) if reader.line_num == 1 else Row(number, line, [], "has an unclosed quote")
    )
