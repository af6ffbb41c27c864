"""A pipeline's `csv` and `schema_registry` sections, and the settings that a `format` brings with it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from stream_ad.inputs.formats.logs import SERVICE, SERVICE_SOURCES
from stream_ad.inputs.formats.telegraf import SERIES, SERIES_SOURCES
from stream_ad.inputs.paths import overlaps, parse_path
from stream_ad.settings.section import Section, listed
from stream_ad.settings.web import Addresses, WebSection

_METRICS = {"kind": "metrics", "key": SERIES, "time": "timestamp", "fields": "fields"}
_LOGS = {"kind": "logs", "key": SERVICE, "time": "@timestamp"}
FORMAT_DEFAULTS: dict[str, dict[str, str]] = {
    "telegraf": _METRICS,
    "influx": _METRICS,
    "prometheus": _METRICS,
    "collectd": _METRICS,
    "otel-metrics": _METRICS,
    "fluent-bit": _LOGS,
    "filebeat": _LOGS,
    "syslog": {"kind": "logs", "key": "program"},
    "otel-logs": _LOGS | {"time": "timestamp"},
    "debezium": {"time": "source.ts_ms", "fields": "after"},
}
_ENTITY_NAME = re.compile(
    r"(?i)(^|[\W_])(host|instance|node|server|machine|pod|device|service)(_?(name|id))?$"
)
_ENTITIES: dict[str, tuple[str, ...]] = {
    "telegraf": ("tags.host",),
    "influx": ("tags.host",),
    "prometheus": ("tags.instance",),
    "collectd": ("tags.host",),
    "syslog": ("host",),
    "otel-metrics": ("resource.service.name", "resource.host.name", "resource.k8s.pod.name"),
}


def with_format_defaults(given: dict[str, Any], scores_text: bool = False) -> dict[str, Any]:
    defaults = dict(FORMAT_DEFAULTS.get(str(given.get("format")), {}))
    if (made := defaults.get("key")) in (SERIES, SERVICE):
        given = given | {"redact": _redacting(made, listed(given.get("redact") or []))}
    if given.get("window"):
        # A window makes its own fields, and by default counts all events together.
        defaults = {name: value for name, value in defaults.items() if name == "time"}
    elif scores_text:
        defaults.pop("fields", None)
    return given | {name: value for name, value in defaults.items() if given.get(name) is None}


def default_entity(of_format: str | None, key: Sequence[str]) -> tuple[str, ...]:
    """The format's fields, or the first of a key's several that names a host or the like."""
    if SERIES in key or of_format == "syslog":
        return _ENTITIES.get(of_format or "", ())
    return tuple(filter(_ENTITY_NAME.search, key))[:1] if len(key) > 1 else ()


def _redacting(made: str, redact: Sequence[Any]) -> Sequence[Any]:
    """A field that the format makes of others would quote them."""
    sources = SERIES_SOURCES if made == SERIES else SERVICE_SOURCES
    with suppress(ValueError, TypeError):  # the field's own check reports these
        if made not in redact and any(overlaps(parse_path(rule), it) for rule in redact for it in sources):
            return [*redact, made]
    return redact


class CsvSettings(Section):
    columns: Annotated[tuple[str, ...], BeforeValidator(listed), Field(min_length=1)]
    delimiter: str = ","

    @field_validator("columns")
    @classmethod
    def _each_once(cls, columns: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(columns)) < len(columns):
            raise ValueError("two columns have the same name")
        return columns

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str) -> str:
        if len(delimiter) != 1 or delimiter in '"\r\n':
            raise ValueError('expected one character, such as ";" or "\\t" in double quotes')
        return delimiter


class RegistrySettings(WebSection):
    url: Addresses

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str | list) else given

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        self._check_login("url")
        return self
