"""Writes snapshots and manifests to one partition of a state topic, and reads them back.

Records are written once, under keys of their own. A worker deletes only records that were there before
one of its commits was accepted and that this commit does not name. A later owner uses only what such a
commit names, or what it writes itself, so no deletion can touch it, however late it arrives.
"""

import asyncio
import itertools
import secrets
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from aiokafka import TopicPartition

from stream_ad.engine.pipeline import Partition, Pipeline
from stream_ad.errors import CorruptState, DeviceError, UserError
from stream_ad.service import metrics
from stream_ad.service.admin import Admin, TopicInfo
from stream_ad.service.checkpoint.formats import (
    SKIP_KEY,
    CheckpointManifest,
    MergeState,
    RecordRef,
    SnapshotRef,
    decode_manifest,
    decode_record,
    encode_manifest,
    encode_record,
    encode_skip_request,
)
from stream_ad.service.context import RestartTask, TaskContext
from stream_ad.service.executor import PipelineExecutor
from stream_ad.service.processor import Processor
from stream_ad.service.transport.kafka import PRODUCE_BYTES, Transport

_MANIFEST, _CHUNK = "L", "C"  # how their keys begin
_CHUNK_BYTES = 500 * 2**10
_SCAN_BYTES = 4 * 2**20
_READ_PART_SECONDS = 30
_REPLAY_SECONDS = 4  # about the most that a crash leaves to be replayed, for all of a pipeline's partitions
_LEAST_WORK_SECONDS = 0.25  # or with many partitions, each would save its state all the time


class SnapshotError(Exception):
    """The engine failed while it saved or loaded its state. The cause is chained."""


class CheckpointStore:
    def __init__(self, admin: Admin, transport: Transport, topic: TopicInfo, partition: int) -> None:
        self.head: RecordRef | None = None  # the manifest that commits name
        self._admin, self._transport, self._topic = admin, transport, topic
        self._partition = TopicPartition(topic.name, partition)
        self._writer, self._serials = secrets.token_hex(6), itertools.count()
        self._referenced: set[str] = set()  # by the manifest that was written last
        self._in_use: set[str] = set()  # by the one that was committed last
        self._inherited_end = 0
        self._last_read: list[Any] = []
        self._offsets: dict[str, int] | None = None
        self._skips_read_to: dict[str, int] = {}  # by the topic that has halted

    async def write_parts(self, parts: AsyncIterable[tuple[str, bytes]]) -> dict[str, list[RecordRef]]:
        """Holds one part at a time in memory, or several small ones."""
        written: dict[str, list[RecordRef]] = {}
        waiting: list[tuple[str, bytes]] = []

        async def flush() -> None:
            records = await self._write(_CHUNK, [chunk for _, chunk in waiting])
            for (name, _), record in zip(waiting, records, strict=True):
                written[name].append(record)
            waiting.clear()

        async for name, part in parts:
            written[name] = []
            for piece in _chunks(part):
                waiting.append((name, piece))
                if sum(len(chunk) for _, chunk in waiting) >= PRODUCE_BYTES:
                    await flush()
        await flush()
        return written

    async def write_part(self, part: bytes) -> list[RecordRef]:
        return await self._write(_CHUNK, _chunks(part))

    async def write_manifest(self, manifest: CheckpointManifest) -> None:
        """Moves `head` to it. The manifest before it is kept to fall back on."""
        previous = self.head
        (self.head,) = await self._write(_MANIFEST, [encode_manifest(manifest)])
        self._referenced = manifest.chunk_keys() | {each.key for each in (self.head, previous) if each}

    async def delete_superseded(self) -> None:
        """To be called once a commit that names `head` was accepted."""
        before, self._in_use = self._in_use, self._referenced
        await self._delete(before - self._in_use)

    async def delete_orphans(self) -> None:
        """Deletes what earlier owners left unfinished. To be called after the first `delete_superseded`."""
        keep = self._in_use | {SKIP_KEY}
        await self._delete((await self._index()).keys() - keep)
        self._offsets, self._last_read = {}, []

    async def load_manifest(self, head: RecordRef | None) -> tuple[CheckpointManifest | None, bool]:
        """The manifest at `head` or else the newest that verifies, and whether `head` is damaged."""
        self._inherited_end = await self._admin.end_offset(*self._partition)
        if head and (manifest := await self._try_manifest(head)):
            return manifest, False
        offsets = await self._index()
        for key in sorted(offsets, key=offsets.__getitem__, reverse=True):
            if key.startswith(_MANIFEST) and (
                manifest := await self._try_manifest(RecordRef(key, offsets[key]))
            ):
                return manifest, head is not None
        return None, head is not None

    async def read_part(self, chunks: Iterable[RecordRef]) -> bytes:
        return b"".join([await self._read(chunk) for chunk in chunks])

    async def skip_requested(self, topic_id: str, offset: int) -> bool:
        end = await self._admin.end_offset(*self._partition)
        request = (SKIP_KEY.encode(), encode_skip_request(topic_id, offset))
        records = self._scan(self._skips_read_to.get(topic_id, 0), end)
        found = [(record.key, record.value) == request async for record in records]
        self._skips_read_to[topic_id] = end
        return any(found)

    async def _try_manifest(self, record: RecordRef) -> CheckpointManifest | None:
        with suppress(CorruptState):
            manifest = decode_manifest(await self._read(record))
            self.head = record
            return manifest
        return None

    async def _read(self, record: RecordRef) -> bytes:
        value = await self._value(record.key, record.offset)
        if value is None and (moved := (await self._index()).get(record.key)) is not None:
            value = await self._value(record.key, moved)  # a repeated write, or a copied topic
        return decode_record(value)

    async def _value(self, key: str, offset: int) -> bytes | None:
        if all(record.offset != offset for record in self._last_read):
            self._last_read, _ = await self._transport.reader.records(self._partition, offset)
        wanted = (key.encode(), offset)
        return next((each.value for each in self._last_read if (each.key, each.offset) == wanted), None)

    async def _index(self) -> dict[str, int]:
        """The offset of each record that was there when this worker took over."""
        if self._offsets is None:
            offsets = {}
            async for record in self._scan(0, self._inherited_end):
                key = (record.key or b"").decode(errors="replace")
                offsets[key] = record.offset
                if record.value is None:
                    del offsets[key]
            self._offsets = offsets
        return self._offsets

    async def _scan(self, offset: int, end: int) -> AsyncIterator[Any]:
        offset = max(offset, await self._admin.start_offset(*self._partition))
        while offset < end:
            records, next_offset = await self._transport.reader.records(self._partition, offset, _SCAN_BYTES)
            for record in records:
                if record.offset < end:
                    yield record
            offset = next_offset if next_offset > offset else end

    async def _write(self, prefix: str, payloads: list[bytes]) -> list[RecordRef]:
        keys = [f"{prefix}{self._writer}.{next(self._serials)}" for _ in payloads]
        records = [
            (key.encode(), encode_record(payload), (), None)
            for key, payload in zip(keys, payloads, strict=True)
        ]
        offsets = await self._transport.send(self._topic, self._partition.partition, records)
        return list(map(RecordRef, keys, offsets))

    async def _delete(self, keys: Iterable[str]) -> None:
        tombstones = [(key.encode(), None, (), None) for key in keys]
        await self._transport.send(self._topic, self._partition.partition, tombstones)


def _chunks(part: bytes) -> list[bytes]:
    return [part[start : start + _CHUNK_BYTES] for start in range(0, len(part), _CHUNK_BYTES)]


class Snapshotter:
    """Says when a task's next snapshot is due, and writes the parts that changed."""

    def __init__(self, context: TaskContext, store: CheckpointStore, base: SnapshotRef | None) -> None:
        """`base` is the snapshot that the state came from, unless it has to be written anew."""
        self._context, self._executor, self._store, self._base = context, context.executor, store, base
        self._taken_at = self._dirty_since = time.monotonic()
        self._work_seconds = self.all_work = 0.0  # since the last snapshot, and since the start

    @property
    def dirty(self) -> bool:
        return self._work_seconds > 0

    @property
    def age(self) -> float:
        """For how long there has been work that no snapshot holds."""
        return time.monotonic() - self._dirty_since if self.dirty else 0.0

    def add_work(self, seconds: float) -> None:
        if not self.dirty:
            self._dirty_since = time.monotonic()
        self._work_seconds += seconds
        self.all_work += seconds

    def due(self) -> bool:
        busy = self._work_seconds >= max(
            _REPLAY_SECONDS / max(self._executor.partitions, 1), _LEAST_WORK_SECONDS
        )
        old = self.dirty and time.monotonic() - self._taken_at >= self._context.kafka.snapshot_interval
        return (busy or old) and self._context.snapshot_turns.is_next(self._context.holder)

    async def take(self, processor: Processor, offset: int, merge: MergeState | None = None) -> SnapshotRef:
        began = time.monotonic()
        with self._context.snapshot_turns.taking(self._context.holder, processor.state.state_bytes):
            changed = await self._store.write_parts(self._changed_parts(processor.state))
        parts = (self._base.parts if self._base else {}) | changed
        source_offsets = sorted((processor.source_offsets or {}).items())
        self._base = SnapshotRef(offset, processor.messages, parts, source_offsets, merge)
        self._taken_at, self._work_seconds = time.monotonic(), 0.0
        metrics.SNAPSHOT_SECONDS.labels(self._executor.name).observe(self._taken_at - began)
        return self._base

    async def _changed_parts(self, state: Partition) -> AsyncIterator[tuple[str, bytes]]:
        try:
            parts = state.snapshot(self._base is None)
            while several := await self._executor.run_aside(partial(_next_megabyte, parts)):
                metrics.SNAPSHOT_BYTES.labels(self._executor.name).inc(sum(len(part) for _, part in several))
                for part in several:
                    yield part
        except DeviceError:
            raise
        except Exception as error:
            raise SnapshotError from error


def _next_megabyte(parts: Iterator[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
    several, size = [], 0
    while size < 2**20 and (part := next(parts, None)):
        several.append(part)
        size += len(part[1])
    return several


async def restore_snapshot(
    executor: PipelineExecutor, pipeline: Pipeline, store: CheckpointStore, snapshot: SnapshotRef
) -> tuple[Partition, list[str]]:
    """The state, and a line for each part of it that a changed topology has reset."""
    try:
        return await executor.run(pipeline.restore, _LazyParts(store, snapshot))
    except (UserError, RestartTask):
        raise
    except Exception as error:
        raise SnapshotError from error


class _LazyParts(Mapping[str, bytes]):
    """Fetches each part when the executor's thread asks for it."""

    def __init__(self, store: CheckpointStore, snapshot: SnapshotRef) -> None:
        self._store, self._parts = store, snapshot.parts
        self._loop = asyncio.get_running_loop()

    def __getitem__(self, name: str) -> bytes:
        reading = asyncio.run_coroutine_threadsafe(self._store.read_part(self._parts[name]), self._loop)
        try:
            return reading.result(_READ_PART_SECONDS)
        except TimeoutError:
            reading.cancel()
            raise RestartTask from None

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)
