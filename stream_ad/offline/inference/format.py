"""Which format a sample of messages is in, and whether its records are really logs or text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from stream_ad.inputs.access_logs import LogTextReader
from stream_ad.inputs.files.lines import delimiter_of, has_phrase, kind_of_lines
from stream_ad.inputs.formats import syslog
from stream_ad.inputs.formats.csv_lines import rows_of
from stream_ad.inputs.formats.telegraf import is_line_protocol
from stream_ad.inputs.images import BASE64_IMAGE, IMAGE_BYTES
from stream_ad.inputs.json_records import STARTS_AS_JSON, decode_json
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.paths import covers, format_path, leaves, lookup, parse_path
from stream_ad.inputs.texts import LOG_LEVELS
from stream_ad.inputs.values import parse_cell
from stream_ad.offline.inference.event_time import infer_time
from stream_ad.offline.inference.findings import Findings

_PRODUCERS: dict[str, tuple[str, Callable[[dict[str, Any]], Any]]] = {
    "telegraf": (
        "Telegraf's metrics",
        lambda it: any(
            _has(one, "name", "tags", "fields", "timestamp") for one in (it, lookup(it, ("metrics", "0")))
        ),
    ),
    "prometheus": (
        "prometheus-kafka-adapter's samples",
        lambda it: _has(it, "name", "value", "timestamp") and _has(it.get("labels"), "__name__"),
    ),
    "collectd": ("collectd's values", lambda it: _has(it, "values", "dsnames", "plugin", "type")),
    "debezium": ("Debezium's changes", lambda it: _has(it.get("payload", it), "op", "source", "after")),
    "otel-logs": ("OpenTelemetry's logs", lambda it: "resourceLogs" in it),
    "otel-metrics": ("OpenTelemetry's metrics", lambda it: "resourceMetrics" in it),
    "filebeat": (
        "Filebeat's log lines",
        lambda it: "filebeat" in (lookup(it, ("@metadata", "beat")), lookup(it, ("agent", "type"))),
    ),
    "fluent-bit": (
        "Fluent Bit's log lines",
        lambda it: (
            (("@timestamp" in it or type(it.get("date")) is float) and type(it.get("log")) is str)
            or ("@timestamp" in it and _has(it.get("kubernetes"), "pod_name", "container_name"))
        ),
    ),
    "syslog": ("syslog's entries", syslog.is_record),
}

_LOG_FIELDS = {"message", "msg", "log", "line", "@message", "textpayload"}
_LEVEL_FIELDS = {"level", "severity", "levelname", "lvl", "loglevel", "log.level", "stream", "priority"}
_NO_MEASURE = re.compile(r"(?i)(^|[\W_])(id|index|label|time|timestamp|ts|at|date)$")


def find_format(values: Sequence[bytes], findings: Findings, is_file: bool) -> None:
    """Also finds the kind, where the messages have no fields."""
    if _majority(values, IMAGE_BYTES.match):
        findings.add("kind", "images", "the messages are pictures")
    elif _majority(values, STARTS_AS_JSON.match):
        _of_json(_objects(values), findings)
    elif _majority(values, is_line_protocol):
        findings.add("format", "influx", "the messages are in Influx line protocol")
    elif not is_file:  # whose reader has judged its lines already
        _of_lines(values, findings)


def _of_json(records: list[dict[str, Any]], findings: Findings) -> None:
    for format, (what, fits) in _PRODUCERS.items():
        if _majority(records, fits):
            findings.add("format", format, f"the messages are {what}")
            return
    if _majority(records, lambda it: it.keys() == {"schema", "payload"} and _has(it["schema"], "fields")):
        findings.add("ignore", ["schema"], "Kafka Connect's description of the payload")
    images = Counter(
        path for it in records for path, value in leaves(it) if type(value) is str and _is_image(value)
    )
    for path, count in images.most_common(1):
        if 2 * count > len(records):
            findings.add("kind", "images", "the messages hold pictures")
            findings.add("fields", [format_path(path)], "the picture, in base64")
            return
    for name in records[0] if records else ():
        items = [item for it in records if type(it.get(name)) is list for item in it[name]][:512]
        # An order's lines are part of one event, but items that each have a time are events.
        is_batch = len(items) > len(records) and all(type(item) is dict for item in items)
        if is_batch and infer_time(items, (), lambda _: None):
            findings.add(
                "split", format_path((name,)), "each item of this list is an event with its own time"
            )
            return


def _of_lines(values: Sequence[bytes], findings: Findings) -> None:
    lines = [line for value in values for line in value.decode(errors="replace").splitlines()[:1]]
    if _majority(lines, lambda line: "," not in line and type(parse_cell(line.strip())) in (int, float)):
        findings.add("format", "csv", "each message is a bare number")
        findings.add("csv", {"columns": ["value"]}, "the name of that number")
    elif _majority(lines, syslog.is_line):
        findings.add("format", "syslog", "the messages are syslog's lines")
    elif not (kind := kind_of_lines(lines)) and (delimiter := delimiter_of(lines)):
        findings.add("format", "csv", "the messages are lines of CSV")
        columns, why = _csv_columns(values, delimiter)
        findings.add(
            "csv", {"columns": columns} | ({"delimiter": delimiter} if delimiter != "," else {}), why
        )
    elif _majority(lines, lambda line: re.search(r"[^\W\d_]{3}", line) and "\0" not in line):
        findings.add("kind", kind or "logs", "the messages are lines of text")


def _csv_columns(values: Sequence[bytes], delimiter: str) -> tuple[list[str], str]:
    rows = []
    for value in values:
        with suppress(Unreadable):
            rows += rows_of(value, delimiter)
    [(width, _)] = Counter(map(len, rows)).most_common(1) or [(1, 0)]
    if rows and len(set(rows[0])) == width and _is_header(rows[0], rows):
        return rows[0], "from the header, which is skipped wherever it comes"
    return [
        f"column{number + 1}" for number in range(width)
    ], "no header was seen, so give these better names"


def _is_header(first: list[str], rows: list[list[str]]) -> bool:
    """A topic's sample may begin anywhere, and an event taken for the header would be printed and skipped."""
    others = [row for row in rows if row != first]
    recurs = any(cell == name for row in others for cell, name in zip(row, first, strict=False))
    return _are_words(first) and not recurs and 2 * sum(map(_are_words, others)) < len(others)


def _are_words(cells: list[str]) -> bool:
    return all(type(parse_cell(cell)) is str and not cell[0].isdigit() for cell in cells)


def _is_image(text: str) -> bool:
    return len(text) > 64 and bool(BASE64_IMAGE.match(text) or text.startswith("data:image/"))


def _objects(values: Sequence[bytes]) -> list[dict[str, Any]]:
    found: list[Any] = []
    for value in values:
        with suppress(Unreadable):
            document = decode_json(value)
            found += document[:1] if type(document) is list else [document]
    return [it for it in found if type(it) is dict]


def _has(document: Any, *names: str) -> bool:
    return type(document) is dict and all(name in document for name in names)


def _majority(items: Sequence[Any], fits: Callable[[Any], Any]) -> bool:
    return 2 * sum(bool(fits(item)) for item in items) > len(items)


def infer_kind(
    documents: Sequence[Any], taken: Iterable[str], findings: Findings, notify: Callable[[str], None]
) -> None:
    """Records with numbers to score stay records, unless they have a log level or are HTTP requests."""
    taken = list(taken)
    reader = LogTextReader("json", (), taken, (), ())
    if _majority(documents, lambda it: (request := reader.request_of(it)) and request.method):
        findings.add("kind", "logs", "the events are those of an access log")
        return
    with_prose = [
        it for it in documents if has_phrase(text := reader.text_of(it)) or (text and _names_a_level(it))
    ]
    if 2 * len(with_prose) <= len(documents):
        if field := _sentence_field(documents[:20]):
            notify(f"scoring the events as records; --kind text --field {field} would score its words")
        return
    [field] = reader.fields_of(with_prose[0])
    values = [
        (".".join(path), value)
        for document in documents[:20]
        for path, value in leaves(document)
        if not any(covers(parse_path(name), path) for name in taken)
    ]
    has_level = any(name.lower() in _LEVEL_FIELDS for name, _ in values)
    looks_logged = kind_of_lines([reader.text_of(document) for document in with_prose]) == "logs"
    is_log = field.lower() in _LOG_FIELDS and (has_level or looks_logged or field.lower() == "log")
    kind = "logs" if is_log else "text"
    if kind == "text" and any(
        type(it) in (int, float) and not _NO_MEASURE.search(name) for name, it in values
    ):
        notify(f"scoring the events as records; --kind text would score the words in {field!r}")
    else:
        findings.add("kind", kind, f"the field {field!r} holds {'log lines' if kind == 'logs' else 'prose'}")


def _names_a_level(document: dict[str, Any]) -> bool:
    levels = (value for name, value in document.items() if name.lower() in _LEVEL_FIELDS)
    return any(type(it) is str and it.upper() in LOG_LEVELS for it in levels)


def _sentence_field(documents: Sequence[Any]) -> str | None:
    """The field in which most documents have a sentence."""
    values = (leaf for document in documents for leaf in leaves(document))
    with_prose = Counter(path for path, value in values if type(value) is str and value.count(" ") >= 4)
    return next(
        (format_path(path) for path, count in with_prose.most_common(1) if 2 * count > len(documents)), None
    )
