"""Parts the level and the message of a log entry from the rest of its header."""

import re
from enum import IntEnum
from typing import Any

from stream_ad import limits
from stream_ad.inputs.texts import LETTER_OR_DIGIT, LOG_LEVELS, without_colours
from stream_ad.inputs.times import find_stamp, has_words


class Level(IntEnum):
    DEBUG = 0
    INFO = 1
    WARN = 2
    ERROR = 3
    FATAL = 4


_LEVELS = {name: Level[level] for name, level in LOG_LEVELS.items()}
_GLOG = {"I": Level.INFO, "W": Level.WARN, "E": Level.ERROR, "F": Level.FATAL}
_SYSLOG = (*[Level.FATAL] * 3, Level.ERROR, Level.WARN, Level.INFO, Level.INFO, Level.DEBUG)
_PRIORITIES = {str(number): level for number, level in enumerate(_SYSLOG)}  # journald writes them as text

_WITHIN = 160  # characters
_NAMES = "|".join(_LEVELS)
_CAPITALS = re.compile(rf"[ \t\[<|(:]({_NAMES})(?![^\s\]:|>),])")
_MARKED = re.compile(
    rf"[\[<\t|](?:\w{{1,30}}:)?({_NAMES}) {{0,5}}[\]>\t|]"
    rf"|(?:^|[ \"])(?:level|lvl|severity)(?:=|\": ?)\"?({_NAMES})\b",
    re.IGNORECASE | re.ASCII,
)
_PRIORITY = re.compile(r"<(\d{1,3})>")
_PROGRAM = re.compile(
    r"(?:[A-Z][a-z][a-z] [ \d]?\d \d\d:\d\d:\d\d \S++ [^\s:]++|\d\d:\d\d\S{0,20} \S++ [^\s\[]++\[\d++\]): "
)
# What stands between the level and the message: threads, loggers, process ids and separators.
_PADDING = re.compile(
    r"(?:[\s\]|:>)-]++|\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]|\d++ (?=---|[^\s:]++:\d++\])"
    r"|[A-Za-z][\w$]*+(?:\.[\w$]++)++(?<!Error)(?<!Exception)(?::\d++\]|:(?= )|(?= ++[-:\[]))"
    r"|(?<=\|)[^\s|]++\|)*+"
)
_TROUBLE = re.compile(
    r"error|fail|exception|fatal|panic|critical|denied|refused|timed out|unable to|cannot|could not"
    r"|out of memory|segfault|corrupt|warning"
)
_SERVER_ERROR = re.compile(r'HTTP/[\d.]{1,3}" 5\d\d ')
_PYTHON_TRACE = "Traceback (most recent call last)"


def named_level(value: Any) -> Level | None:
    """The level that a JSON field gives: a name, or a number of syslog (0 to 7) or of pino (10 to 60)."""
    if type(value) is str:
        return _PRIORITIES.get(value, _LEVELS.get(value.upper()))
    if type(value) is int and 0 <= value <= 60:
        return _SYSLOG[value] if value < 8 else Level(max(value // 10 - 2, 0))
    return None


def first_line(text: str) -> str:
    """The first line that says something."""
    if "\n" in text:
        text = next((line for line in text.split("\n") if LETTER_OR_DIGIT.search(line)), "")
    return without_colours(text[: limits.LOG_LINE_CHARACTERS])


def split_entry(text: str, level: Level | None = None) -> tuple[Level, str]:
    """An entry's level, unless that is known already, and its message as one line."""
    line = first_line(text)
    stamp = find_stamp(line)
    start = stamp.end() if stamp else 0
    if level is None or stamp:
        stated, start = _header_level(line, start)
        level = stated if level is None else level
    message = line[_PADDING.match(line, start).end() :].rstrip() if start else line.strip()  # type: ignore[union-attr]
    if "\n" in text and (not LETTER_OR_DIGIT.search(message) or message.startswith(_PYTHON_TRACE)):
        message = _headline(text, message)
    return _implied_level(message) if level is None else level, message


def _header_level(line: str, start: int) -> tuple[Level | None, int]:
    """The stated level, and where the header ends. `start` is the end of its time stamp."""
    if start and line[0] in _GLOG and line[1:5].isdigit():
        return _GLOG[line[0]], start
    found = _CAPITALS.search(" " + line, 0, _WITHIN)
    if found and not has_words(line, start, found.start()):
        return _LEVELS[found[1]], max(start, found.end() - 1)
    if found := _MARKED.search(line, 0, _WITHIN):
        level = _LEVELS[(found[1] or found[2]).upper()]
        if line[found.start()] != '"' and not has_words(line, start, found.start() + 1):
            return level, max(start, found.end())
        if found[2]:  # level=error may come after the message
            return level, start
    if start and (program := _PROGRAM.search(line, 0, _WITHIN)):
        start = max(start, program.end())
    priority = _PRIORITY.match(line)
    return _SYSLOG[int(priority[1]) % 8] if priority else None, start


def _headline(text: str, message: str) -> str:
    """For an entry whose first line is only a header, or the opening of a Python traceback."""
    lines = [line for line in text.split("\n") if LETTER_OR_DIGIT.search(line)][1:]
    if lines and (message.startswith(_PYTHON_TRACE) or lines[0].startswith(_PYTHON_TRACE)):
        lines = [line for line in lines if not line[0].isspace() and not line.startswith(_PYTHON_TRACE)]
    return first_line(lines[0]).strip() if lines else message


def _implied_level(message: str) -> Level:
    if '" 5' in message and _SERVER_ERROR.search(message):
        return Level.ERROR
    return Level.WARN if "HTTP/" not in message and _TROUBLE.search(message.lower()) else Level.INFO
