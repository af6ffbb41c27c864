"""Syslog, as lines or as the JSON of rsyslog's usual templates, to `host`, `program` and `message`."""

import re
from typing import Any

from stream_ad.inputs.json_records import STARTS_AS_JSON, read_records
from stream_ad.inputs.texts import TextReader

_TIME = r"(?P<time>\d{4}-\d\d-\d\dT\d\d:\d\d:[\d.]++(?:Z|[+-]\d\d:\d\d))"
# RFC 3164, or rsyslog's files and its default for Kafka. A level in place of the host is some other log.
_TRADITIONAL = re.compile(
    rf"(?:<(?P<priority>\d{{1,3}})>)?(?:{_TIME}|[A-Z][a-z][a-z] [ \d]\d \d\d:\d\d:\d\d) "
    r"(?!(?i:trace|debug|info|notice|warn|warning|error|critical|fatal) )(?P<host>\w[\w.:-]*+) "
    r"(?P<program>[^\s\[:]++)(?:\[[^\s\]]*+\])?: ?"
)
_RFC_5424 = re.compile(
    rf"<(?P<priority>\d{{1,3}})>1 (?:{_TIME}|-) (?P<host>\S++) (?P<program>\S++) \S++ \S++ "
    r"(?:-|(?:\[(?:[^\]\\]|\\.)*+\])++) ?\ufeff?"
)
# Each field, and its other names in templates.
_NAMES = {
    "@timestamp": ("timereported",),
    "host": ("hostname", "sysloghost", "logsource"),
    "program": ("programname", "app-name", "syslogtag", "syslog-tag", "tag"),
    "severity": ("syslogseverity-text", "syslogseverity"),
    "message": ("msg",),
}
_AFTER_PROGRAM = re.compile(r"[\[:/].*")  # a process id, or a part such as postfix/smtpd's
_LINES = TextReader("text", ["message"], (), ())


def read_entries(message: bytes) -> list[dict[str, Any]]:
    entries = read_records(message) if STARTS_AS_JSON.match(message) else map(_parsed, _LINES.read(message))
    return list(map(_with_usual_names, entries))


def is_line(line: str) -> bool:
    return bool(_header(line))


def is_record(record: dict[str, Any]) -> bool:
    has_facility = not record.keys().isdisjoint(("facility", "syslogfacility", "syslogfacility-text"))
    return has_facility and all(
        type(_with_usual_names(dict(record))[it]) is str for it in ("program", "message")
    )


def _header(line: str) -> re.Match[str] | None:
    return _TRADITIONAL.match(line) or _RFC_5424.match(line)


def _parsed(entry: dict[str, Any]) -> dict[str, Any]:
    """A line with no header is all message."""
    if not (header := _header(entry["message"])):
        return entry
    return {
        "@timestamp": header["time"],
        "host": header["host"],
        "program": header["program"],
        "severity": int(header["priority"]) % 8 if header["priority"] else None,
        "message": entry["message"][header.end() :],
    }


def _with_usual_names(entry: dict[str, Any]) -> dict[str, Any]:
    """Moved and not copied, so that `redact` need name only one."""
    for name, others in _NAMES.items():
        entry[name] = entry.pop(next(filter(entry.__contains__, (name, *others)), name), None)
    if type(program := entry["program"]) is str:
        entry["program"] = _AFTER_PROGRAM.sub("", program) or program.partition("[")[0]
    return entry
