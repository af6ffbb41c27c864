"""Dead letters in Kafka Connect's form: the original message, with headers that say what was wrong."""

import time

from stream_ad import limits
from stream_ad.service.records import Message, Record

_PREFIX = "__connect.errors."
POINTER_HEADER = "stream-ad.pointer"
_CONTEXT_HEADERS = 7
# Brokers refuse a time stamp that is more than an hour ahead of their clock.
_AHEAD_MS = 30 * 60_000


def dead_letter(pipeline: str, topic: str, message: Message, cause: str, detail: str) -> Record:
    context = {
        "topic": topic,
        "partition": str(message.partition),
        "offset": str(message.offset),
        "connector.name": pipeline,
        "stage": "TASK_PUT" if cause == "skipped" else "VALUE_CONVERTER",
        "exception.class.name": cause,
        "exception.message": detail[:1_000],
    }
    headers = [(_PREFIX + name, text.encode(errors="replace")) for name, text in context.items()]
    usable = 0 < (message.timestamp or 0) < time.time() * 1000 + _AHEAD_MS
    letter = message.key, message.value, [*message.headers, *headers], message.timestamp if usable else None
    return pointer(letter) if len(message.value or b"") > limits.MESSAGE_BYTES else letter


def pointer(letter: Record) -> Record:
    """For a message that cannot be copied. The headers still say where it is."""
    _, _, headers, timestamp = letter
    if headers[-1][0] == POINTER_HEADER:
        return letter
    return None, b"", [*headers[-_CONTEXT_HEADERS:], (POINTER_HEADER, b"true")], timestamp
