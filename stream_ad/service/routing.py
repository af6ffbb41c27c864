"""Bringing all of a key's messages to one partition, through an internal topic."""

import struct
import zlib
from collections.abc import Iterable, Sequence

from aiokafka.partitioner import murmur2

from stream_ad import limits
from stream_ad.service.records import Headers, Message, Record, SourceMessage
from stream_ad.service.saving.ledger import Era

ORIGIN_HEADER = "stream-ad.origin"
# Only the source partition knows where its history ends, so each message says which side it is on.
_HEADERS = {
    Era.LIVE: ORIGIN_HEADER,
    Era.PAST: f"{ORIGIN_HEADER}.past",
    Era.LEARNED: f"{ORIGIN_HEADER}.learned",
}
_REST_HEADER = f"{ORIGIN_HEADER}.rest"
_ERAS = {name: era for era, name in _HEADERS.items()}
_ORIGIN = struct.Struct(">16siqq")  # topic id, partition, offset, time stamp; then any picks
_SAMPLED_KEYS = 16  # in each batch
_CONVINCING_KEYS = 4


def routed_topic(app: str, pipeline: str) -> str:
    return f"{app}.{pipeline}.routed"


def first_unkeyed(kafka_keys: Iterable[bytes | None], keys: Iterable[str | None]) -> int | None:
    """The first message whose Kafka key is not its pipeline key, so that it may be on any partition."""
    for position, (kafka_key, key) in enumerate(zip(kafka_keys, keys, strict=True)):
        if key is not None and kafka_key != key.encode():
            return position
    return None


class PartitionerCheck:
    """Notices producers that set the right key but hash it differently, as Java and librdkafka do."""

    def __init__(self, partition: int, partitions: int) -> None:
        self._partition, self._partitions = partition, partitions
        self._keys: set[bytes] = set()
        self._fits: set[tuple[bool, ...]] = set()

    def looks_mixed(self, messages: Sequence[Message]) -> bool:
        """True if it takes both hashes to explain the keys here. One that fits neither means a third way."""
        for message in messages[:: len(messages) // _SAMPLED_KEYS + 1]:
            if (key := message.key) and len(key) <= limits.KEY_CHARACTERS:
                hashes = murmur2(key) & 0x7FFFFFFF, zlib.crc32(key)
                self._fits.add(tuple(each % self._partitions == self._partition for each in hashes))
                if len(self._keys) < _CONVINCING_KEYS:
                    self._keys.add(key)
        both_needed = self._fits - {(True, True)} == {(True, False), (False, True)}
        return both_needed and len(self._keys) >= _CONVINCING_KEYS


def partition_for_key(key: str, partitions: int) -> int:
    return zlib.crc32(key.encode()) % partitions


def wrap(message: Message, topic_id: str, era: Era = Era.LIVE, picks: Sequence[int] | None = None) -> Record:
    """The time stamp travels in the header: on the record, an old one would make it expire at once."""
    timestamp = -1 if message.timestamp is None else message.timestamp
    origin = _ORIGIN.pack(bytes.fromhex(topic_id), message.partition, message.offset, timestamp)
    if picks:
        origin += struct.pack(f">{len(picks)}I", *picks)
    return message.key, message.value, [*message.headers, (_HEADERS[era], origin)], None


def rest_note(partition: int) -> Record:
    """Says that a source partition has nothing more for now."""
    return None, None, [(_REST_HEADER, partition.to_bytes(4))], None


def resting_source(routed: Message) -> int | None:
    name, value = routed.headers[-1] if routed.headers else ("", None)
    return int.from_bytes(value) if name == _REST_HEADER and value and len(value) == 4 else None


def era_of(routed: Message) -> Era:
    return _ERAS.get(routed.headers[-1][0], Era.LIVE) if routed.headers else Era.LIVE


def _origin(headers: Headers) -> bytes | None:
    name, value = headers[-1] if headers else ("", None)
    fits = name in _ERAS and value and len(value) >= _ORIGIN.size and len(value) % 4 == 0
    return value if fits else None


def unwrap(routed: Sequence[Message], newest: dict[bytes, int]) -> tuple[list[Message], list[Message]]:
    """The messages as they were in their source, less repeats; and those that no worker wrote.

    `newest` holds the last offset seen from each source partition. Each is forwarded in order and
    without gaps, so anything at or below that offset has come before.
    """
    messages: list[Message] = []
    strays: list[Message] = []
    for message in routed:
        origin = _origin(message.headers)
        if origin is None:
            strays.append(message)
            continue
        _, partition, offset, timestamp = _ORIGIN.unpack_from(origin)
        source = origin[:20]
        if offset > newest.get(source, -1):
            newest[source] = offset
            tail = origin[_ORIGIN.size :]
            picks = struct.unpack(f">{len(tail) // 4}I", tail) if tail else None
            content = message.key, message.value, message.headers[:-1]
            messages.append(
                SourceMessage(partition, offset, timestamp, *content, picks, message.timestamp or 0)
            )
    return messages, strays
