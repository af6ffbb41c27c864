"""Messages to events: each with its document, key, time and origin. Stateless."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_ad import limits
from stream_ad.inputs.event_counts import check_count
from stream_ad.inputs.json_records import read_plain_records, read_records
from stream_ad.inputs.messages import NO_TIME, Headers, MessageBatch, Rejection, Unreadable
from stream_ad.inputs.paths import Path, format_path, lookup, lookup_each, parse_path
from stream_ad.inputs.times import MAX_MILLIS, MIN_MILLIS, to_millis
from stream_ad.inputs.values import as_text, is_missing
from stream_ad.kernels import Ints

if TYPE_CHECKING:
    from stream_ad.inputs.schema_registry import SchemaDecoder

# Each partition that a message goes to, with its `picks` there. Empty when no event has a key.
Routes = dict[int, list[int] | None]

KAFKA = "_kafka"  # the field that holds `key` and `headers`


@dataclass(frozen=True, slots=True)
class Events:
    """Parallel columns, in input order."""

    documents: Sequence[Any]
    keys: list[str | None]
    times: Ints  # milliseconds, or NO_TIME
    sources: list[int]  # each event's message, by position in the batch
    indexes: list[int | None]  # its place in that message, when the message holds several
    encoded: Any = None  # what the kind's `encode` made of the documents: a list or an array

    def __len__(self) -> int:
        return len(self.documents)

    def __getitem__(self, span: slice) -> "Events":
        columns = self.documents[span], self.keys[span], self.times[span], self.sources[span]
        return Events(*columns, self.indexes[span], None if self.encoded is None else self.encoded[span])


@dataclass(frozen=True, slots=True)
class Prepared:
    batch: MessageBatch
    events: Events
    dead_letters: list[Rejection]
    skipped: Counter[str]

    def with_encoded(self, encoded: Any) -> "Prepared":
        """A message becomes a dead letter when one of its events turned out to be Unreadable."""
        events = self.events
        if not isinstance(encoded, list) or Unreadable not in map(type, encoded):
            return replace(self, events=replace(events, encoded=encoded))
        faults = {
            at: it for at, it in zip(events.sources, encoded, strict=True) if isinstance(it, Unreadable)
        }
        letters = self.dead_letters + [Rejection(at, it.cause, it.detail) for at, it in faults.items()]
        kept = np.array([source not in faults for source in events.sources], np.bool_)
        columns: list[Any] = [events.documents, events.keys, events.sources, events.indexes, encoded]
        documents, keys, sources, indexes, encoded = (list(compress(column, kept)) for column in columns)
        events = Events(documents, keys, events.times[kept], sources, indexes, encoded)
        return replace(self, events=events, dead_letters=sorted(letters, key=lambda letter: letter.message))


def kafka_paths(names: Iterable[str]) -> list[Path]:
    """The paths below `_kafka` that are among these names."""
    paths = []
    for name in names:
        with suppress(ValueError):
            if name.startswith(f"{KAFKA}."):
                paths.append(parse_path(name)[1:])
    return paths


class KafkaEnvelope:
    """What comes with a Kafka message's value: the schema that it names, its key and its headers."""

    def __init__(self, decoder: "SchemaDecoder | None", named: list[Path]) -> None:
        """Only what is `named` becomes a field: a trace id in a header is nothing to score."""
        self._decoder = decoder
        self._has_key = any(path[0] == "key" for path in named)
        self._key_has_fields = any(path[0] == "key" and path[1:] for path in named)
        self._headers = {".".join(path[1:]) for path in named if path[0] == "headers"}  # "" is all of them

    def open(self, batch: MessageBatch, at: int, read: Callable[[bytes], list[Any]]) -> list[Any]:
        """The documents of one message. Raises Unreadable and Unavailable."""
        value, headers = batch.values[at] or b"", (batch.headers[at] if batch.headers else None) or ()
        documents = read(self._decoder.value(value, headers) if self._decoder else value)
        fields: dict[str, Any] = {}
        if self._has_key:
            fields["key"] = self._key(batch.keys[at] if batch.keys else None, headers)
        if self._headers:
            wanted, everything = self._headers, "" in self._headers
            fields["headers"] = dict.fromkeys(sorted(wanted - {""})) | {
                name: _printable(content) for name, content in headers if everything or name in wanted
            }
        for document in documents if fields else ():
            document.setdefault(KAFKA, fields)  # a file has no keys, but its events may carry them so
        return documents

    def _key(self, key: bytes | None, headers: Headers) -> Any:
        if key and self._decoder:
            key = self._decoder.key(key, headers)
        if key and self._key_has_fields:
            with suppress(Unreadable, IndexError):
                record = read_records(key)[0]
                # Kafka Connect's JSON converter wraps a key as it does a value.
                return record["payload"] if record.keys() == {"schema", "payload"} else record
        return _printable(key)


def _printable(content: bytes | None) -> str | None:
    """Binary ones, such as a Java Long, become hexadecimal."""
    if content is None:
        return None
    with suppress(UnicodeError):
        if (text := content.decode()).isprintable():
            return text
    return f"0x{content.hex()}"


@dataclass(frozen=True)
class EventReader:
    """A message is read whole or not at all, so a dead letter can be mended and sent again."""

    read_documents: Callable[[bytes], list[Any]]
    key: Sequence[Path]
    time: Path | None
    hide_key: bool
    own_time: Callable[[Any, int], int] | None = None  # used when no `time` is named
    envelope: KafkaEnvelope | None = None  # where reading needs a message's key or headers
    keeps: Callable[[Any], bool] | None = None  # the filter
    require: Callable[[Any], None] | None = None  # refuses a kept document that its kind cannot score
    by_column: bool = False  # see `read_plain_records`

    def read(self, batch: MessageBatch) -> Prepared:
        """Raises Unavailable."""
        hooks = self.own_time, self.envelope, self.keeps, self.require, *(batch.picks or ())
        if self.read_documents is read_records and not any(hooks):
            with suppress(Unreadable):
                if documents := read_plain_records(batch.values, self.by_column):
                    return self._one_each(batch, documents)
        return self._read_one_by_one(batch)

    def _one_each(self, batch: MessageBatch, documents: Sequence[Any]) -> Prepared:
        count, times = len(documents), batch.timestamps
        keys: list[Any] = self._keys_of(documents) if self.key else [None] * count
        if self.time:
            try:
                times = list(map(to_millis, lookup_each(documents, self.time)))
            except ValueError:
                times = list(map(self._time_of, documents, repeat(self.time), times))
        events = Events(documents, keys, _stamps(times), list(range(count)), [None] * count)
        return Prepared(batch, events, [], Counter())

    def _read_one_by_one(self, batch: MessageBatch) -> Prepared:
        documents: list[Any] = []
        keys: list[str | None] = []
        times: list[int] = []
        sources: list[int] = []
        indexes: list[int | None] = []
        dead_letters, skipped = [], Counter[str]()
        read_documents, envelope, require = self.read_documents, self.envelope, self.require
        selects = self.keeps is not None or any(batch.picks or ())
        for source, (message, sent) in enumerate(zip(batch.values, batch.timestamps, strict=True)):
            if message is None:
                skipped["tombstones"] += 1
                continue
            before = len(sources)
            try:
                if len(message) > limits.MESSAGE_BYTES:
                    raise Unreadable("too_large", f"the message has over {limits.MESSAGE_BYTES:,} bytes")
                found = envelope.open(batch, source, read_documents) if envelope else read_documents(message)
                if (count := len(found)) > 1:
                    check_count(count)  # a list that is named by its position was not counted
                if selects:
                    kept, filtered = self._select(found, batch.picks[source] if batch.picks else None)
                    found = [found[index] for index in kept]
                for document in found:
                    if require:
                        require(document)
                    keys.append(self._key_of(*map(lookup, repeat(document), self.key)) if self.key else None)
                    if self.time:
                        times.append(self._time_of(document, self.time, sent))
                    else:
                        times.append(self.own_time(document, sent) if self.own_time else sent)
            except Unreadable as fault:
                del keys[before:], times[before:]
                dead_letters.append(Rejection(source, fault.cause, fault.detail))
                continue
            documents += found
            if selects and filtered:
                skipped["filtered"] += filtered
            if count == 1 and found:
                sources.append(source)
                indexes.append(None)
            elif count:
                sources += [source] * len(found)
                indexes += kept if selects else range(count)
            else:
                skipped["empty_messages"] += 1
        return Prepared(
            batch, Events(documents, keys, _stamps(times), sources, indexes), dead_letters, skipped
        )

    def routes(self, read: Prepared, home: Callable[[str], int]) -> list[Routes]:
        """Where each message must go, so that each of its events reaches the `home` of its key."""
        batch, events = read.batch, read.events
        homes: list[dict[int, list[int]]] = [{} for _ in range(len(batch))]
        for source, key, index in zip(events.sources, events.keys, events.indexes, strict=True):
            if key is not None:
                homes[source].setdefault(home(key), []).append(index or 0)
        return [
            self._shared(batch, source, found) if len(found) > 1 else dict.fromkeys(found)
            for source, found in enumerate(homes)
        ]

    def _shared(self, batch: MessageBatch, source: int, homes: dict[int, list[int]]) -> Routes:
        """The first home also gets the events that are filtered or have no key, to count them once."""
        message, read = batch.values[source] or b"", self.read_documents
        count = len(self.envelope.open(batch, source, read) if self.envelope else read(message))
        first, *others = homes
        elsewhere = {index for other in others for index in homes[other]}
        return {**homes, first: [index for index in range(count) if index not in elsewhere]}

    def _select(self, found: list[Any], picks: Collection[int] | None) -> tuple[Sequence[int], int]:
        """The indexes of the documents to score here, and how many the filter drops."""
        here = range(len(found)) if picks is None else [index for index in picks if index < len(found)]
        kept = [index for index in here if self.keeps(found[index])] if self.keeps else here
        return kept, len(here) - len(kept)

    def _keys_of(self, documents: Sequence[Any]) -> list[Any]:
        """Most keys are one field of plain text, which is the key as it stands."""
        columns = [lookup_each(documents, path) for path in self.key]
        if len(columns) == 1 and not self.hide_key:
            [texts] = columns
            are_texts = set(map(type, texts)) == {str} and all(texts)
            if are_texts and max(map(len, texts)) <= limits.KEY_CHARACTERS:
                return texts
        return list(map(self._key_of, *columns))

    def _key_of(self, *values: Any) -> str | None:
        if len(values) == 1:
            key = "" if values[0] is None else as_text(values[0])
        else:
            parts = ["" if value is None else as_text(value) for value in values]
            escaped = (part.replace("\\", "\\\\").replace("|", "\\|") for part in parts)
            key = "|".join(escaped) if any(parts) else ""
        if len(key) > limits.KEY_CHARACTERS:
            raise Unreadable("key_too_long", f"the key has over {limits.KEY_CHARACTERS:,} characters")
        if key and self.hide_key:
            # Short on purpose: many card numbers share a digest, so trying them all does not give one back.
            return "redacted-" + blake2b(key.encode(), digest_size=5).hexdigest()
        return key or None

    @staticmethod
    def _time_of(document: Any, path: Path, sent: int) -> int:
        value = lookup(document, path)
        try:
            return to_millis(value)
        except ValueError as error:
            if is_missing(value):
                return sent
            raise Unreadable("bad_time", f"{format_path(path)}: {error}") from None


def _stamps(times: Sequence[int]) -> Ints:
    stamps = np.fromiter(times, np.int64, len(times))
    stamps[(stamps < MIN_MILLIS) | (stamps > MAX_MILLIS)] = NO_TIME
    return stamps
