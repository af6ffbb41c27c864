"""Files of raw lines: whether one holds logs or prose, and where each of its events ends."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from stream_ad.inputs.texts import LETTER_OR_DIGIT, LOG_LEVELS, without_colours
from stream_ad.inputs.times import has_stamp
from stream_ad.limits import TEXT_CHARACTERS

_LEVEL = re.compile(rf"\W*({'|'.join(LOG_LEVELS)})\b")
_LEVEL_AS_FIELD = re.compile(rf"[|\t] *({'|'.join(LOG_LEVELS)}) *[|\t]")
_STACK_TRACE = re.compile(
    r"[ \t]|Caused by: |Traceback \(|During handling of |The above exception |goroutine \d"
    r"|[\w.$]{1,200}(Error|Exception|Throwable)(:|\s*$)"
)
# Three words in a row, or a stretch of a script that is written without spaces.
_PHRASE = re.compile(r"[^\W\d_]{2}\W? [^\W\d_]{1,40}\W? [^\W\d_]{2}|[\u0e00-\u0eff\u3040-\u9fff]{8}")
_WORD = re.compile(r"[^\W\d_]{3}")
_MAX_EVENT_LINES = 1_000


def kind_of_lines(head: list[str]) -> Literal["logs", "text"] | None:
    """None for what may be a table."""
    lines = [line[:1000] for line in _possible_starts(head)]
    if not lines:
        return None
    dated = [line for line in lines if _begins_an_event(line) and " " in line and _WORD.search(line)]
    phrases = sum(map(has_phrase, lines))
    has_header = lines[0] not in dated[:1] and delimiter_of(lines)
    if 2 * sum(bool(has_stamp(it) and _LEVEL_AS_FIELD.search(it)) for it in lines) > len(lines) and has_stamp(
        lines[0]
    ):
        return "logs"
    if 2 * len(dated) > len(lines) and 5 * phrases > len(lines) and not has_header:
        return "logs"
    return "text" if 2 * phrases > len(lines) and not delimiter_of(lines) else None


def has_phrase(text: str) -> bool:
    return bool(_PHRASE.search(text, 0, 1000))


def delimiter_of(lines: list[str]) -> str | None:
    for delimiter in ",;\t|" if lines else "":
        rows = csv.reader((line.rstrip("\r\n") for line in lines), delimiter=delimiter)
        try:
            widths = [len(row) for row in rows]
        except csv.Error:  # such as a quote that never closes
            continue
        [(usual, count)] = Counter(widths).most_common(1)
        if usual > 1 and count >= 0.9 * len(widths) and usual in widths[:5]:
            return delimiter
    return None


def _as_shown(line: str) -> str:
    """As it looks in the terminal or web page that it was copied from."""
    return without_colours(line).replace("\xa0", " ")


def _possible_starts(head: list[str]) -> list[str]:
    return [it for it in map(_as_shown, head) if LETTER_OR_DIGIT.search(it) and not _STACK_TRACE.match(it)]


def _begins_an_event(line: str) -> bool:
    return line.startswith("{") or has_stamp(line) or bool(_LEVEL.match(line))


def log_events(lines: Iterable[str], head: list[str]) -> Iterator[str]:
    """Each line with those that continue it, such as a stack trace. `head` shows how events begin."""
    starts = list(map(_begins_an_event, _possible_starts(head)))
    dated = 2 * sum(starts) > len(starts)
    event: list[str] = []
    size, meaningful = 0, False
    for line in lines:
        if not (shown := _as_shown(line)) or shown.isspace():
            continue
        continues = _STACK_TRACE.match(shown) or (dated and not _begins_an_event(shown))
        full = len(event) == _MAX_EVENT_LINES or size > TEXT_CHARACTERS
        # Nothing can be added to JSON. A row of dashes belongs to the line after it.
        if event and (full or event[0].startswith("{") or (meaningful and not continues)):
            yield "\n".join(event)
            event, size, meaningful = [], 0, False
        event.append(line.rstrip("\r\n"))
        size += len(line)
        meaningful = meaningful or bool(LETTER_OR_DIGIT.search(shown))
    if event:
        yield "\n".join(event)
