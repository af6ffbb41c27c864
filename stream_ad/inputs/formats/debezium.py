"""Debezium's change events: `before`, `after`, `source` and `op`, with or without a schema around them."""

import base64
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from stream_ad.inputs.json_records import check_shape, decode_json, read_records
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.values import unscaled

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_DATES = ("io.debezium.time.Date", "org.apache.kafka.connect.data.Date")


def read_changes(message: bytes) -> list[dict[str, Any]]:
    changes = []
    for record in read_records(message):
        change = record.get("payload", record)
        if change is None:  # a tombstone, as some converters write it
            continue
        if type(change) is not dict or "op" not in change:
            raise Unreadable("wrong_format", "a Debezium event has `op`; a flattened one is `format: json`")
        if type(change.get("after")) is str:  # MongoDB's connector writes the document as text
            change["after"] = decode_json(change["after"].encode())
            check_shape(change)
        for row in (change.get("before"), change.get("after")):
            _read_free_decimals(row)
        changes.append(_with_logical_types(change, record.get("schema")))
    return changes


def _read_free_decimals(row: Any) -> None:
    """A NUMERIC column with no fixed scale has a shape of its own, so it needs no schema."""
    for name, value in row.items() if type(row) is dict else ():
        if type(value) is dict and value.keys() == {"scale", "value"}:
            with suppress(TypeError, ValueError):
                row[name] = unscaled(base64.b64decode(value["value"], validate=True), value["scale"])


def _with_logical_types(value: Any, schema: Any) -> Any:
    """Only the schema tells a DECIMAL from text, and a DATE from a number, which would jump at midnight."""
    with suppress(TypeError, ValueError, KeyError, AttributeError, OverflowError):
        if schema.get("name") == _DECIMAL and type(value) is str:
            return unscaled(base64.b64decode(value), int(schema["parameters"]["scale"]))
        if schema.get("name") in _DATES and type(value) is int:
            return (date(1970, 1, 1) + timedelta(days=value)).isoformat()
        for field in schema.get("fields", ()) if type(value) is dict else ():
            if field["field"] in value:
                value[field["field"]] = _with_logical_types(value[field["field"]], field)
    return value
