"""The limit on a message's events. They are counted in its bytes, since decoding them is what costs."""

import numpy as np
from numpy.typing import NDArray

from stream_ad.inputs.messages import Unreadable
from stream_ad.kernels import kernel
from stream_ad.limits import EVENTS_PER_MESSAGE

_QUOTE, _BACKSLASH, _COMMA, _DOT, _SPACE = b'"\\,. '
_LIST, _END_OF_LIST, _OBJECT, _END_OF_OBJECT = b"[]{}"


def check_count(events: int) -> None:
    if events > EVENTS_PER_MESSAGE:
        raise Unreadable("too_many_events", f"the message has over {EVENTS_PER_MESSAGE:,} events")


def check_lines(message: bytes) -> None:
    if len(message) > EVENTS_PER_MESSAGE:
        check_count(max(message.count(b"\n"), message.count(b"\r")))


def check_json(message: bytes, list_name: str = "") -> None:
    """The events are the message's objects, or the items of all its lists of that name."""
    if len(message) > EVENTS_PER_MESSAGE and message.count(b",") + message.count(b"{") > EVENTS_PER_MESSAGE:
        text, name = (np.frombuffer(it, np.uint8) for it in (message, list_name.encode()))
        check_count(count_events(text, name))


@kernel(allocates=False)
def count_events(text: NDArray[np.uint8], list_name: NDArray[np.uint8]) -> int:
    """Of JSON or JSON Lines, in constant memory. Whether it is valid is left to the decoder."""
    records = items = depth = at = 0
    records_at = items_at = -1  # the depths of those, while there are any
    is_named = item_follows = False
    while at < len(text):
        byte = text[at]
        if item_follows and byte > _SPACE:
            items, item_follows = items + (byte != _END_OF_LIST), False
        if byte == _QUOTE:
            at = _end_of_string(text, at)
            is_named = _ends_in(text, at, list_name)
        elif byte == _OBJECT:
            records += depth in (0, records_at)
            depth, is_named = depth + 1, False
        elif byte == _LIST:
            depth += 1
            if depth == 1:
                records_at = 1
            elif is_named and items_at < 0:
                items_at, item_follows = depth, True
        elif byte in (_END_OF_LIST, _END_OF_OBJECT):
            records_at, items_at = -1 if depth == 1 else records_at, -1 if depth == items_at else items_at
            depth -= 1
        elif byte == _COMMA:
            is_named, item_follows = False, depth == items_at
        at += 1
    return max(records, items)


@kernel(allocates=False)
def _end_of_string(text: NDArray[np.uint8], start: int) -> int:
    at = start + 1
    while at < len(text) and text[at] != _QUOTE:
        at += 2 if text[at] == _BACKSLASH else 1
    return min(at, len(text))


@kernel(allocates=False)
def _ends_in(text: NDArray[np.uint8], end: int, name: NDArray[np.uint8]) -> bool:
    """Whether the string that ends there is the name, or a path to it."""
    start, same = end - len(name), 0
    if not len(name) or start < 1 or text[start - 1] not in (_QUOTE, _DOT):
        return False
    while same < len(name) and text[start + same] == name[same]:
        same += 1
    return same == len(name)
