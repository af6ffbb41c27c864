"""OpenTelemetry's logs and metrics in its JSON encoding, `otlp_json`. A message holds many of them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from stream_ad.inputs.formats.logs import SERVICE
from stream_ad.inputs.formats.telegraf import SERIES, series_name
from stream_ad.inputs.json_records import STARTS_AS_JSON, check_shape, decode_json
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.values import as_text
from stream_ad.limits import KEY_CHARACTERS, NESTING

_LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL")  # four severity numbers each
# The attributes of a resource that name a sender, such as a host, a container or a table.
_IDENTITY = re.compile(
    r"(?!telemetry\.|os\.|process\.runtime\.|.*\b(image|cpu|replicaset)\.)"
    r"(.*\.(name|namespace)|service\.instance\.id|deployment\.environment|process\.pid)"
)
# These change with a restart or a release, and would start a new series needlessly.
_VOLATILE = re.compile(
    r"^(telemetry|os|process|container|vcs)\."
    r"|(^|[._-])(version|image|revision|commit|build|sha|hash|uid|uuid|pid|time)($|[._-])"
)
_SENDER_CHARACTERS = 4 * KEY_CHARACTERS
_NO_RECORDED_VALUE = 1  # among a point's flags

_Events = Callable[[list[Any], dict[str, Any]], Iterator[dict[str, Any]]]  # from a resource's scopes


def read_logs(message: bytes) -> list[dict[str, Any]]:
    return _read(message, "resourceLogs", "scopeLogs", "logRecords", _lines)


def read_metrics(message: bytes) -> list[dict[str, Any]]:
    """In the shape of Telegraf's, with the metric's name as that of its field."""
    return _read(message, "resourceMetrics", "scopeMetrics", "dataPoints", _points)


def _read(
    message: bytes, resources: str, scopes: str, items: str, events_of: _Events
) -> list[dict[str, Any]]:
    if not STARTS_AS_JSON.match(message):
        raise Unreadable("wrong_format", "the message is not JSON: set the exporter's encoding to otlp_json")
    request, events = decode_json(message, items), list[dict[str, Any]]()
    try:
        for sender in request[resources]:
            resource = _attributes(sender.get("resource", {}))
            own = list(events_of(sender.get(scopes, []), resource))
            check_shape(resource, copies=len(own))
            events += own
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        raise Unreadable("wrong_format", f"the message is not OpenTelemetry's `{resources}`") from None
    for event in events:
        check_shape(event | {"resource": None})
    return events


def _lines(scopes: list[Any], resource: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for scope, record in ((one, it) for one in scopes for it in one.get("logRecords", ())):
        body, number = _value(record.get("body", {})), record.get("severityNumber")
        level = _LEVELS[(number - 1) // 4] if type(number) is int and 1 <= number <= 24 else None
        yield {
            # An event may have only a name, and must not cost the message its other lines.
            "body": ("" if body is None else as_text(body)).strip() or record.get("eventName") or "(no body)",
            "level": level or record.get("severityText"),
            "timestamp": _nanos(record, "timeUnixNano") or _nanos(record, "observedTimeUnixNano"),
            "attributes": _attributes(record),
            "resource": resource,
            "scope": scope.get("scope", {}).get("name"),
            "trace_id": record.get("traceId"),
            SERVICE: resource.get("service.name"),
        }


def _points(scopes: list[Any], resource: dict[str, Any]) -> Iterator[dict[str, Any]]:
    senders = _Sender(resource)
    for metric in (metric for scope in scopes for metric in scope.get("metrics", ())):
        sender = senders.tags_for(name := metric["name"])
        for shape in ("gauge", "sum", "histogram", "exponentialHistogram", "summary"):
            for point in metric.get(shape, {}).get("dataPoints", ()):
                tags = sender | _attributes(point)
                if shape in ("gauge", "sum"):
                    fields: dict[str, Any] = {
                        name: int(point["asInt"]) if "asInt" in point else _double(point.get("asDouble"))
                    }
                else:
                    fields = {
                        f"{name}_count": int(point.get("count", 0)),
                        f"{name}_sum": _double(point.get("sum")),
                    }
                if int(point.get("flags", 0)) & _NO_RECORDED_VALUE:
                    fields = dict.fromkeys(fields)
                yield {
                    "name": name,
                    "tags": tags,
                    "fields": fields,
                    "timestamp": _nanos(point, "timeUnixNano"),
                    "resource": resource,
                    SERIES: series_name(name, tags),
                }


class _Sender:
    """The attributes of a resource that tell its series from those of another."""

    def __init__(self, resource: dict[str, Any]) -> None:
        self._names = {name: it for name, it in resource.items() if _IDENTITY.fullmatch(name)}
        self._steady = {name: it for name, it in resource.items() if not _VOLATILE.search(name)} | self._names
        # For each namespace, whether a name is in it.
        self._is_named = {space: False for name in self._steady for space in _namespaces(name)}
        self._is_named |= {space: True for name in self._names for space in _namespaces(name)}
        self._sizes = [
            sum(len(name) + len(as_text(it)) for name, it in tags.items())
            for tags in (self._steady, self._names)
        ]

    def tags_for(self, metric: str) -> dict[str, Any]:
        """Its names, if one of them is that of the thing measured. Otherwise any attribute may matter.

        That thing shares a namespace with its metrics: `haproxy.proxy_name` with `haproxy.sessions.count`.
        """
        is_named = next((self._is_named[it] for it in _namespaces(metric) if it in self._is_named), True)
        if len(metric) + self._sizes[is_named] > _SENDER_CHARACTERS:  # each point would repeat all that
            detail = f"a metric's name and its sender's have over {_SENDER_CHARACTERS:,} characters"
            raise Unreadable("key_too_long", detail)
        return self._names if is_named else self._steady


def _namespaces(name: str) -> list[str]:
    """From the narrowest to the one that holds all names."""
    parts = name.split(".", NESTING)
    return [".".join(parts[:depth]) for depth in reversed(range(len(parts)))]


def _nanos(holder: dict[str, Any], name: str) -> int | None:
    return int(holder.get(name, 0)) or None


def _double(value: Any) -> float | None:
    return None if value is None else float(value)


def _attributes(holder: dict[str, Any], name: str = "attributes") -> dict[str, Any]:
    return {str(pair["key"]): _value(pair.get("value", {})) for pair in holder.get(name, ())}


def _value(tagged: dict[str, Any]) -> Any:
    for tag, value in tagged.items():
        if tag == "kvlistValue":
            return _attributes(value, "values")
        if tag == "arrayValue":
            return [_value(item) for item in value.get("values", ())]
        return int(value) if tag == "intValue" else value  # 64-bit integers are written as text
    return None
