"""The JSON of log shippers. Each line gains the name of the service that wrote it."""

import re
from collections.abc import Sequence
from typing import Any

from stream_ad.inputs.json_records import read_records
from stream_ad.inputs.paths import Path, lookup, parse_path
from stream_ad.inputs.texts import COLOUR_CODE

SERVICE = "_service"
_BLANK = re.compile(rf"(?:[\s\0]|{COLOUR_CODE.pattern})*+")

# Never a pod or a container id: those change with each deployment, and the history would be lost.
_FLUENT_BIT = [
    parse_path(field)
    for field in (
        "service",
        'kubernetes.labels."app.kubernetes.io/name"',
        "kubernetes.labels.app",
        "kubernetes.container_name",
        "container_name",
        "_SYSTEMD_UNIT",
        "SYSTEMD_UNIT",
        "ident",
    )
]
_FILEBEAT = [
    parse_path(field)
    for field in (
        "service.name",
        "fields.service",
        "kubernetes.labels.app_kubernetes_io/name",
        "kubernetes.labels.app",
        "kubernetes.container.name",
        "container.name",
        "event.dataset",
        "host.name",
    )
]
SERVICE_SOURCES = [*_FLUENT_BIT, *_FILEBEAT, ("resource", "service.name")]


def read_fluent_bit(message: bytes) -> list[dict[str, Any]]:
    lines = _with_service(message, _FLUENT_BIT)
    for line in lines:
        line.setdefault("@timestamp", line.get("date"))  # its name in outputs other than Kafka
    return lines


def read_filebeat(message: bytes) -> list[dict[str, Any]]:
    return _with_service(message, _FILEBEAT)


def is_blank(line: dict[str, Any]) -> bool:
    text = line["log"] if type(line.get("log")) is str else line.get("message")
    return type(text) is str and bool(_BLANK.fullmatch(text))


def _with_service(message: bytes, paths: Sequence[Path]) -> list[dict[str, Any]]:
    lines = read_records(message)
    for line in lines:
        line[SERVICE] = None
        for path in paths:
            if type(name := lookup(line, path)) is str and name:
                line[SERVICE] = name
                break
    return lines
