"""A JSON message to its records, within the limits on their size and depth."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from stream_ad import limits
from stream_ad.inputs.event_counts import check_json
from stream_ad.inputs.flat_records import FlatRecords, decode_object
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.paths import Path, format_path, lookup

STARTS_AS_JSON = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*["}]')

_decoder = msgspec.json.Decoder()
_decode = _decoder.decode
_SMALL_MESSAGE_BYTES = 2 * limits.VALUES_PER_EVENT  # no more values than the limit fit in these
_MAX_REPEATED_VALUES = 500 * limits.VALUES_PER_EVENT
_TYPE_NAMES = {str: "a string", list: "a list", bool: "true or false", type(None): "null"}


def read_records(message: bytes, list_name: str | None = None) -> list[dict[str, Any]]:
    """The message's object, or the objects of its array or of its lines.

    Where they are batches, `list_name` names their lists of events, and the caller checks the shape of each.
    """
    document = decode_json(message, list_name or "")
    records = document if type(document) is list else [document]
    suspect = list_name is None and may_pass_limits(message)
    for record in records:
        if type(record) is not dict:
            found = _TYPE_NAMES.get(type(record), "a number")
            raise Unreadable("not_an_object", f"a record must be a JSON object, and this is {found}")
        if suspect:
            check_shape(record)
    return records


def may_pass_limits(message: bytes) -> bool:
    """Counting bytes is far cheaper than `check_shape`, and clears nearly every message."""
    return len(message) > _SMALL_MESSAGE_BYTES or message.count(b"{") + message.count(b"[") > limits.NESTING


def read_plain_records(messages: Sequence[Any], by_column: bool = False) -> Sequence[dict[str, Any]] | None:
    """Each message's record, with no Python for each. None unless all are one small, strict JSON object.

    `by_column` is for a reader that changes no record, and looks at few of them whole.
    """
    if not messages or None in messages:
        return None
    if max(map(len, messages)) > _SMALL_MESSAGE_BYTES:
        return None
    try:
        if by_column and (flat := FlatRecords.of(messages)):
            return flat
        ends = np.fromiter(map(len, messages), np.int64, len(messages)).cumsum()
        brackets = np.flatnonzero((np.frombuffer(b"".join(messages), np.uint8) | 0x20) == ord("{"))  # and "["
        if np.diff(brackets.searchsorted(ends), prepend=0).max() > limits.NESTING:
            return None
        return list(map(decode_object, messages))
    except (ValueError, RecursionError):
        return None


def decode_json(message: bytes, list_name: str = "") -> Any:
    check_json(message, list_name)
    try:
        return _decode(message)
    except (ValueError, RecursionError) as error:
        return _decode_leniently(message, error)


def _decode_leniently(message: bytes, error: Exception) -> Any:
    """Python and Java producers write NaN and Infinity, which strict JSON lacks."""
    with suppress(ValueError, RecursionError):
        if b"\n" in message.strip():
            return _decoder.decode_lines(message)
    try:
        document = json.loads(message)
        msgspec.json.encode(document)  # refuses text that no output could hold, such as half a surrogate pair
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        cause = "the message is not UTF-8" if isinstance(error, UnicodeError) else str(error)
        if message.startswith(b"\0"):
            cause = "it starts as a Schema Registry message does: set `schema_registry`"
        raise Unreadable("invalid_json", cause) from None
    return document


def check_shape(record: dict[str, Any], copies: int = 1) -> None:
    """`copies` is how many events of the message hold this record."""
    level: list[Any] = [record]
    values = 0
    for _ in range(limits.NESTING):
        values += sum(map(len, level))
        if values > limits.VALUES_PER_EVENT:
            raise Unreadable("too_many_fields", f"the record has over {limits.VALUES_PER_EVENT:,} values")
        if values * copies > _MAX_REPEATED_VALUES:
            raise Unreadable("too_many_fields", f"its events repeat over {_MAX_REPEATED_VALUES:,} values")
        children = (child for one in level for child in (one.values() if type(one) is dict else one))
        if not (level := [child for child in children if type(child) in (dict, list)]):
            return
    raise _too_deep()


def _too_deep() -> Unreadable:
    return Unreadable("too_deep", f"the record is nested over {limits.NESTING} levels deep")


def read_split(path: Path, message: bytes) -> list[Any]:
    """Each event is the whole document, with one item in place of the list."""
    events = []
    for document in read_records(message, path[-1]):
        items = lookup(document, path)
        if items is None:
            raise Unreadable("no_list", f"the message lacks {format_path(path)}, which `split` names")
        items = items if type(items) is list else [items]
        check_shape(_with_item(document, path, None), copies=len(items))
        for item in items:
            check_shape({"": item})
            events.append(_with_item(document, path, item))
    return events


def _with_item(parent: Any, path: Path, item: Any) -> Any:
    if not path:
        return item
    if type(parent) is list:
        at = int(path[0])
        return [*parent[:at], _with_item(parent[at], path[1:], item), *parent[at + 1 :]]
    if path[0] not in parent:
        return parent | {".".join(path): item}
    return parent | {path[0]: _with_item(parent[path[0]], path[1:], item)}
