"""Parses a document into a log line: its time, level, normalised message and session. Stateless."""

import re
from contextlib import suppress
from enum import IntEnum
from http import HTTPStatus
from typing import Any

import msgspec

from stream_ad import limits
from stream_ad.inputs.access_logs import LogTextReader, Request, request_in
from stream_ad.inputs.json_records import read_records
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.paths import covers, lookup, parse_path
from stream_ad.inputs.texts import LETTER_OR_DIGIT, LOG_LEVELS, without_colours
from stream_ad.inputs.times import find_stamp, has_words, time_in, to_millis
from stream_ad.kinds.logs.settings import LogPipelineSettings


class Level(IntEnum):
    DEBUG = 0
    INFO = 1
    WARN = 2
    ERROR = 3
    FATAL = 4


_TIME_FIELDS = (
    *("@timestamp", "timestamp", "time", "ts", "@t", "asctime", "Timestamp", "Time"),
    *("time_iso8601", "time_local", "start_time", "StartUTC"),  # of access logs
)
_TRACE_FIELDS = (
    *("stack_trace", "stacktrace", "stackTrace", "stack", "exception", "exc_info", "traceback", "@x"),
    *("error.stack_trace", "error.stack", "err.stack", "exception.stacktrace"),
)
_ERROR_FIELDS = ("error", "err", "error.message", "err.message")  # Go has these in place of exceptions
_LEVEL_FIELDS = (
    "level",
    "severity",
    "levelname",
    "log.level",
    "lvl",
    "severity_text",
    "@l",
    "Level",
    "PRIORITY",
)
_LONGEST_DURATION = 10**11  # milliseconds: a field `time` may say how long something took
# A JSON object, perhaps after a container runtime's header.
_WRAPPED = re.compile(r'(?:\S{20,40} std(?:out|err) F )?(?=\{\s*")')

_LEVELS = {name: Level[level] for name, level in LOG_LEVELS.items()}
_GLOG = {"I": Level.INFO, "W": Level.WARN, "E": Level.ERROR, "F": Level.FATAL}
_SYSLOG = (*[Level.FATAL] * 3, Level.ERROR, Level.WARN, Level.INFO, Level.INFO, Level.DEBUG)
_PRIORITIES = {str(number): level for number, level in enumerate(_SYSLOG)}  # journald writes them as text

_WITHIN = 160  # characters
# The look-ahead spares most places the long list.
_CAPITALS = re.compile(rf"[ \t\[<|(:](?=[A-Z]{{3}}|[A-Z]?[^\0-~])({'|'.join(_LEVELS)})(?![^\s\]:\uff1a|>),])")
_MARKED = re.compile(r"[\[<\t|](?:\w{1,30}:)?([^\W\d_]{2,20}+)(?=( {0,5}[\]>\t|]))")
_NAMED = re.compile(r'(?i)(?:^|[ "])(?:level|lvl|severity)(?:=|": ?)"?([^\W\d_]{2,20}+)\b')
_PRIORITY = re.compile(r"<(\d{1,3})>")
_PROGRAM = re.compile(
    r"(?:[A-Z][a-z][a-z] [ \d]?\d \d\d:\d\d:\d\d \S++ [^\s:]++|\d\d:\d\d\S{0,20} \S++ [^\s\[]++\[\d++\]): "
)
# What stands between the level and the message: threads, loggers, process ids and separators.
_PADDING = re.compile(
    r"(?:[\s\]|:\uff1a>)-]++|\[(?:[^\[\]]++|\[[^\[\]]*+\])*+\]|\d++ (?=---|[^\s:]++:\d++\])"
    r"|[A-Za-z][\w$]*+(?:\.[\w$]++)++(?<!Error)(?<!Exception)(?::\d++\]|:(?= )|(?= ++[-:\[])))*+"
)
_PROBLEM_WORDS = re.compile(
    r"error|fail|exception|fatal|panic|critical|denied|refused|timed out|unable to|cannot|could not"
    r"|out of memory|segfault|corrupt|warning"
)
_PYTHON_TRACE = "Traceback (most recent call last)"

_STATUSES = {str(status.value): status.name for status in HTTPStatus}
_REQUEST = re.compile(r'"([A-Z]++) (\S++) HTTP/[\d.]{1,3}" (\d{3})(?: (\d++|-))?')
_QUOTED = re.compile(r' "(?:[^"\\]++|\\.)*+"?')
_EXCEPTION = re.compile(
    r"(?:\n(?:Caused by: )?| ---> )(?:[\w$]++\.)*+(\w{0,80}(?:Error|Exception))(?=:|\r?\n|$| [\[(])"
)
# Java's causes, and what follows the frames of a Python traceback, are exceptions whatever their names.
_CAUSE = re.compile(r"\nCaused by: (?:[\w$]++\.)++([\w$]{1,80})(?=:|\r?\n|$)")
_NAMELESS = re.compile(r"\n(?:Error|Exception|panic): ([^\r\n]{1,200})")
_RAISED = re.compile(r"\n {2}[^\n]*+\n(?:\w++\.)*+(\w{1,80})(?=:|\r?\n|$)")


class Line(msgspec.Struct, gc=False):
    level: Level
    message: str
    session: str | None
    has_level: bool  # or else `level` is only what its words imply
    request: Request | None  # if it is of an access log


class LineReader:
    def __init__(self, settings: LogPipelineSettings) -> None:
        self._redaction, self.texts = settings.redaction, settings.text_reader()
        hidden = settings.redact + settings.ignore
        self._wrapped_texts = LogTextReader("json", [], hidden, [], hidden)
        self._session = re.compile(settings.session) if settings.session else None
        unused = self._redaction.paths + [parse_path(field) for field in settings.ignore]
        self._time_fields, self._level_fields = (
            [name for name in names if not any(covers(rule, (name,)) for rule in unused)]
            for names in (_TIME_FIELDS, _LEVEL_FIELDS)
        )
        self._traces, self._errors = (
            [path for path in map(parse_path, names) if not any(covers(rule, path) for rule in unused)]
            for names in (_TRACE_FIELDS, _ERROR_FIELDS)
        )
        self._cause_names = {it for path in self._traces + self._errors for it in (path[0], ".".join(path))}

    def time_of(self, document: dict[str, Any], sent: int) -> int:
        for name in self._time_fields if len(document) > 1 else ():
            if name in document:
                with suppress(ValueError):
                    if (millis := to_millis(document[name])) > _LONGEST_DURATION:
                        return millis
        return time_in(first_line(self.texts.text_of(document)), sent)

    def read(self, document: dict[str, Any]) -> Line:
        text = entry = self.texts.text_of(document)
        stated = self._stated_level(document) if len(document) > 1 else None
        inner = wrapped_record(text) if text.endswith("}") else {}
        if inner and (wrapped := self._wrapped_texts.text_of(inner)):
            entry, own = wrapped, self._stated_level(inner)
            stated = stated if own is None else own
        if self._redaction and not self.hides(document):  # before a secret can become part of a template
            text, entry = (self._redaction.scrub(one, document, inner) for one in (text, entry))
        stated, message = split_entry(entry, stated)
        if request := request_in(message):
            level = max(
                Level.ERROR if request.status >= 500 else Level.DEBUG,
                Level.INFO if stated is None else stated,
            )
            message = _access_log_message(message)
        else:
            level = _implied_level(message) if stated is None else stated
            if trace := self._trace(inner, document, level) or ("\n" in entry and entry):
                message = _with_exception(message, trace)
        found = self._session and self._session.search(text, 0, limits.LOG_LINE_CHARACTERS)
        session = (found[found.lastindex or 0][: limits.QUOTED_CHARACTERS] or None) if found else None
        return Line(level, message, session, stated is not None or request is not None, request)

    def trace_of(self, document: dict[str, Any]) -> str:
        """What an entry has besides its first line, without the values of redacted fields."""
        text = self.texts.text_of(document)
        inner = wrapped_record(text) if text.endswith("}") else {}
        entry = self._redaction.scrub((inner and self._wrapped_texts.text_of(inner)) or text, document, inner)
        return self._trace(inner, document, Level.ERROR).removeprefix("\n") or entry.partition("\n")[2]

    def _trace(self, inner: dict[str, Any], document: dict[str, Any], level: Level) -> str:
        """From a field of its own."""
        if self._cause_names.isdisjoint(record := inner or document):
            return ""
        for path in self._traces + self._errors * (level >= Level.ERROR):
            if type(text := lookup(record, path)) is str and text:
                text = self._redaction.scrub(text[: limits.TEXT_CHARACTERS], document, inner)
                return f"\n{text}" if path in self._traces else f"\nError: {text}"
        return ""

    def hides(self, document: dict[str, Any]) -> bool:
        return any(self._redaction.hides(field) for field in self.texts.fields_of(document))

    def _stated_level(self, document: dict[str, Any]) -> Level | None:
        for name in self._level_fields:
            if name in document:
                return named_level(document[name])
        is_nested = "log" in document and "log.level" in self._level_fields
        return named_level(lookup(document, ("log", "level"))) if is_nested else None


def wrapped_record(text: str) -> dict[str, Any]:
    """A program's own JSON, which a container runtime or a shipper has passed on as text."""
    with suppress(Unreadable):
        if header := _WRAPPED.match(text):
            return read_records(text[header.end() :].encode())[0]
    return {}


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


def split_entry(text: str, level: Level | None = None) -> tuple[Level | None, str]:
    """The level that an entry states, unless that is known already, and its message as one line."""
    line = first_line(text)
    stamp = find_stamp(line)
    start = stamp.end() if stamp else 0
    if level is None or stamp:
        stated, start = _header_level(line, start)
        level = stated if level is None else level
    message = line[_PADDING.match(line, start).end() :].rstrip() if start else line.strip()  # type: ignore[union-attr]
    if "\n" in text and (not LETTER_OR_DIGIT.search(message) or message.startswith(_PYTHON_TRACE)):
        message = _first_message_line(text, message)
    return level, message


def _header_level(line: str, start: int) -> tuple[Level | None, int]:
    """The stated level, and where the header ends. `start` is the end of its time stamp."""
    if start and line[0] in _GLOG and line[1:5].isdigit():
        return _GLOG[line[0]], start
    found = _CAPITALS.search(" " + line, 0, _WITHIN)
    if found and not has_words(line, start, found.start()):
        return _LEVELS[found[1]], max(start, found.end() - 1)
    for found in _MARKED.finditer(line, 0, _WITHIN):
        if (level := _LEVELS.get(found[1].upper())) is not None:
            if not has_words(line, start, found.start() + 1):
                return level, max(start, found.end(2))
            break
    found = _NAMED.search(line, 0, _WITHIN) if "=" in line or '":' in line else None
    if found and (level := _LEVELS.get(found[1].upper())) is not None:
        is_header = line[found.start()] != '"' and not has_words(line, start, found.start() + 1)
        return level, max(start, found.end()) if is_header else start  # it may come after the message
    if start and (program := _PROGRAM.search(line, 0, _WITHIN)):
        start = max(start, program.end())
    priority = _PRIORITY.match(line)
    return _SYSLOG[int(priority[1]) % 8] if priority else None, start


def _first_message_line(text: str, message: str) -> str:
    """For an entry whose first line is only a header, or the opening of a Python traceback."""
    lines = [line for line in text.split("\n") if LETTER_OR_DIGIT.search(line)][1:]
    if lines and (message.startswith(_PYTHON_TRACE) or lines[0].startswith(_PYTHON_TRACE)):
        lines = [line for line in lines if not line[0].isspace() and not line.startswith(_PYTHON_TRACE)]
    return first_line(lines[0]).strip() if lines else message


def _implied_level(message: str) -> Level:
    return Level.WARN if "HTTP/" not in message and _PROBLEM_WORDS.search(message.lower()) else Level.INFO


def _with_exception(message: str, trace: str) -> str:
    """One handler logs every kind of exception with the same words, so the last one's name goes first.

    One with no name of its own is known by its text."""
    by_place = _RAISED if _PYTHON_TRACE in trace else _CAUSE
    found = [*_EXCEPTION.finditer(trace), *by_place.finditer(trace)]
    name = max(found, key=re.Match.end)[1] if found else ""
    if name in ("", "Error", "Exception") and (nameless := _NAMELESS.findall(trace)):
        return message if nameless[-1] in message else f"{message}: {nameless[-1]}"
    return message if name in message else f"{name}: {message}"


def _access_log_message(message: str) -> str:
    """An access log's template is its status. Referrers and browsers vary without end, so they go."""
    if not (request := _REQUEST.match(message)):
        return message
    method, target, status, size = request.groups()
    path, rest = target.partition("?")[0], _QUOTED.sub("", message[request.end() :])
    sent = f", {size} bytes" if size and size != "-" else ""
    return f"{_STATUSES.get(status, 'UNNAMED')}: status {status} for {method} {path}{sent}{rest}"
