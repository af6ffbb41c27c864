"""A file's messages to a topic."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from itertools import chain
from typing import Any

import msgspec

from stream_ad.errors import UserError
from stream_ad.inputs.messages import MessageBatch
from stream_ad.inputs.paths import Path, format_path, leaves, lookup
from stream_ad.service.connection import Connection
from stream_ad.service.tools.clients import create_topic, partition_counts
from stream_ad.service.tools.sending import Message, sending
from stream_ad.topology.section import suggestion


def produce(
    connection: Connection,
    topic: str,
    batches: Iterable[MessageBatch],
    notify: Callable[[str], None],
    key: Path | None = None,
    partitions: int | None = None,
    rate: float | None = None,
) -> Iterator[int]:
    """Yields counts of messages as Kafka acknowledges them."""
    # The input is read outside the event loop, so that Ctrl-C interrupts a wait on a pipe.
    with asyncio.Runner() as runner:
        existing = runner.run(partition_counts(connection)).get(topic)
        if existing and partitions and partitions != existing:
            raise UserError(f"--partitions is {partitions}, but {topic} exists and has {existing}")
        filled = filter(None, batches)
        if (first := next(filled, None)) is None:
            raise UserError("the input holds no messages")
        if key:
            _require_field(first.values, key)
        if not existing:
            runner.run(create_topic(connection, topic, partitions or 1))
            notify(f"Created the topic {topic}")
        clients = AsyncExitStack()
        try:
            sender = runner.run(clients.enter_async_context(sending(connection, topic, rate)))
            if sender.partitions > 1 and not key:
                notify(f"Without --key, the messages take turns over the {sender.partitions} partitions")
            for batch in chain([first], filled):
                for messages in sender.rounds(_keyed(batch.values, key)):
                    runner.run(sender.send(messages))
                    yield len(messages)
        finally:
            runner.run(clients.aclose())


def _keyed(values: Sequence[bytes | None], key: Path | None) -> list[Message]:
    return [(_key_of(value, key) if key else None, value) for value in values]


def _key_of(value: bytes | None, key: Path) -> bytes | None:
    found = lookup(_document(value), key)
    if found is None:
        return None
    return found.encode() if isinstance(found, str) else msgspec.json.encode(found)


def _document(value: bytes | None) -> Any:
    try:
        return msgspec.json.decode(value or b"")
    except (ValueError, RecursionError):
        return None  # it is sent all the same, and becomes the pipeline's dead letter


def _require_field(values: Sequence[bytes | None], key: Path) -> None:
    if any(_key_of(value, key) is not None for value in values):
        return
    records = (document for document in map(_document, values[:100]) if isinstance(document, dict))
    names = {format_path(path) for record in records for path, _ in leaves(record)}
    if (name := format_path(key)) not in names:
        raise UserError(f"--key: the input has no field {name!r}; {suggestion(name, sorted(names))}")
