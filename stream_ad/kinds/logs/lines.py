"""A document to a log line: its time, level, message and session. Stateless."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from stream_ad import limits
from stream_ad.inputs.json_records import read_records
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.paths import covers, lookup, parse_path
from stream_ad.inputs.texts import TextReader
from stream_ad.inputs.times import time_in, to_millis
from stream_ad.kinds.logs.gist import gist
from stream_ad.kinds.logs.headers import Level, first_line, named_level, split_entry
from stream_ad.kinds.logs.settings import LogPipelineSettings

_TIME_FIELDS = ("@timestamp", "timestamp", "time", "ts", "@t", "asctime", "Timestamp", "Time")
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
_WRAPPED = re.compile(
    r'(?:\S{20,40} std(?:out|err) F )?(?=\{\s*")'
)  # perhaps after a container runtime's header


class Line(msgspec.Struct, gc=False):
    level: Level
    message: str
    session: str | None


class LineReader:
    def __init__(self, settings: LogPipelineSettings) -> None:
        self._redaction, self.texts = settings.redaction, settings.text_reader()
        self._wrapped_texts = TextReader("json", [], settings.redact + settings.ignore, [])
        self._session = re.compile(settings.session) if settings.session else None
        unused = self._redaction.paths + [parse_path(field) for field in settings.ignore]
        self._time_fields, self._level_fields = (
            [name for name in names if not any(covers(rule, (name,)) for rule in unused)]
            for names in (_TIME_FIELDS, _LEVEL_FIELDS)
        )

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
        inner = _wrapped_record(text) if text.endswith("}") else {}
        if inner and (wrapped := self._wrapped_texts.text_of(inner)):
            entry, own = wrapped, self._stated_level(inner)
            stated = stated if own is None else own
        if self._redaction and not self.hides(document):  # before a secret can become part of a template
            text, entry = (self._redaction.scrub(one, document, inner) for one in (text, entry))
        level, message = split_entry(entry, stated)
        message = gist(message, entry)
        if self._session and (found := self._session.search(text, 0, limits.LOG_LINE_CHARACTERS)):
            return Line(level, message, found[found.lastindex or 0][: limits.QUOTED_CHARACTERS] or None)
        return Line(level, message, None)

    def hides(self, document: dict[str, Any]) -> bool:
        return any(self._redaction.hides(field) for field in self.texts.fields_of(document))

    def _stated_level(self, document: dict[str, Any]) -> Level | None:
        for name in self._level_fields:
            if name in document:
                return named_level(document[name])
        is_nested = "log" in document and "log.level" in self._level_fields
        return named_level(lookup(document, ("log", "level"))) if is_nested else None


def _wrapped_record(text: str) -> dict[str, Any]:
    """A program's own JSON, which a container runtime or a shipper has passed on as text."""
    with suppress(Unreadable):
        if header := _WRAPPED.match(text):
            return read_records(text[header.end() :].encode())[0]
    return {}
