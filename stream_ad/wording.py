"""Numbers, lengths of time and users' text, as people read them in alerts, terminals and pages."""

import math
import re
from collections.abc import Iterable, Sequence

from stream_ad import limits

_MOST_NAMED = 3
_LAST_WORD = re.compile(r"(?<=[^\w.+%@-])(?:\d{4,6} ){0,4}[\w.+%@-]{0,96}$", re.ASCII)
_UNITS = {"days": 86_400, "hours": 3_600, "minutes": 60, "seconds": 1}


def safe(text: str) -> str:
    """One line in which control codes, line breaks and direction overrides are spelled out."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def shortened(text: str, most: int = limits.QUOTED_CHARACTERS) -> str:
    """Never cut within a word or a grouped number: half an address or a card number would not be masked."""
    return text if len(text) <= most else _LAST_WORD.sub("", text[: most - 1], count=1) + "…"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed_in_words(names: Sequence[str]) -> str:
    """Such as `a and b`, or `a, b, c and 17 more`."""
    shown = list(map(shortened, names if len(names) <= _MOST_NAMED + 1 else names[:_MOST_NAMED]))
    *first, last = shown + [f"{len(names) - len(shown):,} more"] * (len(shown) < len(names))
    return f"{', '.join(first)} and {last}" if first else last


def plain(number: float) -> int | float:
    """So that a whole number is written without ".0"."""
    return int(number) if float(number).is_integer() and abs(number) < 2**53 else float(number)


def quotable(number: float) -> int | float | str:
    """As JSON can hold it."""
    return plain(number) if math.isfinite(number) else str(number)


def rounded(number: float, spread: float) -> int | float:
    """Without the digits that are noise beside the field's spread."""
    return plain(round(number, 2 - math.floor(math.log10(spread))))


def in_words(value: int | float | str) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    whole_digits = len(f"{abs(value):.0f}")
    return f"{value:,.{max(6, whole_digits + 2) if whole_digits <= 15 else 6}g}"


def in_full(number: float) -> str:
    """With every digit, as a rule's bound needs."""
    return f"{plain(number):,}"


def expected_in_words(expected: Iterable[int | float | str]) -> str:
    """A range of numbers such as `12 to 180`, or the usual categories such as `"web" or "app"`."""
    expected = list(expected)
    return (" or " if isinstance(expected[0], str) else " to ").join(dict.fromkeys(map(in_words, expected)))


def duration_in_words(millis: float) -> str:
    """Such as `90 seconds` or `2.5 hours`."""
    seconds = millis / 1000
    unit = next((name for name, length in _UNITS.items() if seconds >= 2 * length), "seconds")
    amount = seconds / _UNITS[unit]
    written = f"{amount:.2g}" if amount < 10 else f"{amount:,.0f}"
    return f"{written} {unit[:-1] if written == '1' else unit}"
