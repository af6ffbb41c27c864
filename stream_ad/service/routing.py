"""When a topic has to be repartitioned by key, and the format of the routed topic that does it."""

import struct
import zlib
from collections.abc import Iterable, Sequence

from aiokafka.partitioner import murmur2
from msgspec.structs import replace

from stream_ad import limits
from stream_ad.engine.merge_order import FIRST_KEY, MergeKey
from stream_ad.service.checkpoint.formats import BackfillPhase, LowWatermark
from stream_ad.service.records import Headers, MergedMessage, Message, ProducerRecord, RoutedMessage

ORIGIN_HEADER = "stream-ad.origin"
# Only the source partition knows where its history ends, so each message carries its phase.
_HEADERS = {
    BackfillPhase.LIVE: ORIGIN_HEADER,
    BackfillPhase.SCORE_ONLY: f"{ORIGIN_HEADER}.past",
    BackfillPhase.LEARN_ONLY: f"{ORIGIN_HEADER}.learned",
}
_IDLE_HEADER = f"{ORIGIN_HEADER}.rest"
_WATERMARK_HEADER = f"{ORIGIN_HEADER}.watermark"
_KEY_HEADER = "stream-ad.merge-key"  # before the origin, in a backlog
_PHASES = {name: phase for phase, name in _HEADERS.items()}
_ORIGIN = struct.Struct(">16siqq")  # topic id, partition, offset, time stamp; then any event indexes
_KEY, _WATERMARK = struct.Struct(">qq"), struct.Struct(">qqi")
_NO_SOURCE = -1
_SAMPLED_KEYS = 16  # in each batch
_LEAST_KEYS = 4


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
                self._fits.add(tuple(each % self._partitions == self._partition for each in _hashes(key)))
                if len(self._keys) < _LEAST_KEYS:
                    self._keys.add(key)
        both_needed = self._fits - {(True, True)} == {(True, False), (False, True)}
        return both_needed and len(self._keys) >= _LEAST_KEYS


def _hashes(key: bytes) -> tuple[int, int]:
    """Java's and librdkafka's. Routing uses the second."""
    return murmur2(key) & 0x7FFFFFFF, zlib.crc32(key)


def likely_partitions(key: str, partitions: int) -> list[int]:
    return [each % partitions for each in reversed(_hashes(key.encode()))]


def partition_for_key(key: str, partitions: int) -> int:
    return zlib.crc32(key.encode()) % partitions


def wrap(
    message: Message,
    topic_id: str,
    phase: BackfillPhase = BackfillPhase.LIVE,
    event_indexes: Sequence[int] | None = None,
    merge_key: MergeKey | None = None,
) -> ProducerRecord:
    """The time stamp travels in the header: on the record, an old one would make it expire at once."""
    timestamp = -1 if message.timestamp is None else message.timestamp
    origin = _ORIGIN.pack(bytes.fromhex(topic_id), message.partition, message.offset, timestamp)
    if event_indexes:
        origin += struct.pack(f">{len(event_indexes)}I", *event_indexes)
    backlog = [(_KEY_HEADER, _KEY.pack(*merge_key))] if merge_key else []
    return message.key, message.value, [*message.headers, *backlog, (_HEADERS[phase], origin)], None


def watermark_marker(low: LowWatermark | None) -> ProducerRecord:
    """Says that all messages that sort before `low` have come, or without one that the backlog is over."""
    return None, None, [(_WATERMARK_HEADER, _WATERMARK.pack(*low) if low else b"")], None


def is_watermark(routed: Message) -> bool:
    return bool(routed.headers) and routed.headers[-1][0] == _WATERMARK_HEADER


def watermark_of(marker: Message) -> LowWatermark | None:
    value = marker.headers[-1][1] or b""
    return _WATERMARK.unpack(value) if len(value) == _WATERMARK.size else None


def is_of_backlog(routed: Message) -> bool:
    return _merge_key(routed.headers) is not None or is_watermark(routed)


def is_in_order(routed: Message) -> bool:
    return isinstance(routed, MergedMessage) and routed.in_order


def place_of(routed: Message) -> tuple[int, MergeKey, bool]:
    """Its source partition, its merge key, and whether that was given. A live one sorts by its time stamp."""
    if (origin := _origin(routed.headers)) is None:
        source = idle_source(routed)
        return _NO_SOURCE if source is None else source, FIRST_KEY, False
    _, source, _, timestamp = _ORIGIN.unpack_from(origin)
    key = _merge_key(routed.headers)
    return (source, _KEY.unpack(key), True) if key else (source, (timestamp, timestamp), False)


def _merge_key(headers: Headers) -> bytes | None:
    name, value = headers[-2] if len(headers) > 1 else ("", None)
    return value if name == _KEY_HEADER and value and len(value) == _KEY.size else None


def idle_marker(partition: int) -> ProducerRecord:
    """Says that a source partition has nothing more for now."""
    return None, None, [(_IDLE_HEADER, partition.to_bytes(4))], None


def idle_source(routed: Message) -> int | None:
    name, value = routed.headers[-1] if routed.headers else ("", None)
    return int.from_bytes(value) if name == _IDLE_HEADER and value and len(value) == 4 else None


def phase_of(routed: Message) -> BackfillPhase:
    return _PHASES.get(routed.headers[-1][0], BackfillPhase.LIVE) if routed.headers else BackfillPhase.LIVE


def _origin(headers: Headers) -> bytes | None:
    name, value = headers[-1] if headers else ("", None)
    fits = name in _PHASES and value and len(value) >= _ORIGIN.size and len(value) % 4 == 0
    return value if fits else None


def _as_stored(routed: Message) -> Message:
    return replace(routed, offset=routed.stored_at) if isinstance(routed, MergedMessage) else routed


def unwrap(
    routed: Sequence[Message], source_offsets: dict[bytes, int]
) -> tuple[list[Message], list[Message]]:
    """The messages as they were in their source, less repeats; and those that no worker wrote.

    `source_offsets` holds the last offset seen from each source partition. Each is forwarded in order and
    without gaps, so anything at or below that offset has come before.
    """
    messages: list[Message] = []
    foreign: list[Message] = []
    for message in routed:
        origin = _origin(message.headers)
        if origin is None:
            foreign.append(_as_stored(message))
            continue
        _, partition, offset, timestamp = _ORIGIN.unpack_from(origin)
        source = origin[:20]
        if offset > source_offsets.get(source, -1):
            source_offsets[source] = offset
            tail = origin[_ORIGIN.size :]
            event_indexes = struct.unpack(f">{len(tail) // 4}I", tail) if tail else None
            content = message.key, message.value, message.headers[: -2 if _merge_key(message.headers) else -1]
            arrival = None if is_in_order(message) else message.timestamp or 0
            messages.append(RoutedMessage(partition, offset, timestamp, *content, event_indexes, arrival))
    return messages, foreign
