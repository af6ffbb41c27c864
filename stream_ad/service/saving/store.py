"""One partition of a state topic.

Records are written once, under keys of their own. A worker deletes only records that were there before
one of its commits was accepted and that this commit does not name. A later owner uses only what such a
commit names, or what it writes itself, so no deletion can touch it, however late it arrives.
"""

import itertools
import secrets
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec

from stream_ad.errors import CorruptState
from stream_ad.service.kafka.cluster import Cluster, Topic
from stream_ad.service.kafka.outbox import BATCH_BYTES, Outbox
from stream_ad.service.saving.ledger import Address, Ledger, decode_ledger, seal, unseal

CHUNK_BYTES = 500 * 2**10
SKIP_KEY = "skip"
_LEDGER, _CHUNK = "L", "C"
_SCAN_BYTES = 4 * 2**20


def skip_request(topic_id: str, offset: int) -> bytes:
    return seal(f"{topic_id}/{offset}".encode())


class Store:
    def __init__(self, cluster: Cluster, outbox: Outbox, topic: Topic, partition: int) -> None:
        self.head: Address | None = None  # the ledger that commits name
        self._cluster, self._outbox, self._topic, self._partition = cluster, outbox, topic, partition
        self._writer, self._serials = secrets.token_hex(6), itertools.count()
        self._in_use: set[str] = set()
        self._inherited_end = 0
        self._last_read: list[Any] = []
        self._offsets: dict[str, int] | None = None
        self._skips_read_to = 0

    async def load(self, head: Address | None) -> tuple[Ledger | None, bool]:
        """The ledger at `head` or else the newest that verifies, and whether `head` is damaged."""
        self._inherited_end = await self._cluster.end_of(self._topic.name, self._partition)
        if head and (ledger := await self._try_ledger(head)):
            return ledger, False
        offsets = await self._index()
        for key in sorted(offsets, key=offsets.__getitem__, reverse=True):
            if key.startswith(_LEDGER) and (ledger := await self._try_ledger(Address(key, offsets[key]))):
                return ledger, head is not None
        return None, head is not None

    async def save(self, ledger: Ledger, commit: Callable[[], Awaitable[None]]) -> None:
        """Once this returns, the ledger is the one that the next owner will load."""
        previous = self.head
        (self.head,) = await self._write(_LEDGER, [msgspec.json.encode(ledger)])
        await commit()
        before, self._in_use = self._in_use, ledger.keys() | {self.head.key}
        if previous:
            self._in_use.add(previous.key)
        await self._delete(before - self._in_use)

    async def sweep(self) -> None:
        """Delete what earlier owners left unfinished. To be called after a `save`."""
        keep = self._in_use | {SKIP_KEY}
        leftovers = (await self._index()).keys() - keep
        await self._delete(leftovers)
        self._offsets, self._last_read = {}, []

    async def write_parts(self, parts: AsyncIterable[tuple[str, bytes]]) -> dict[str, list[Address]]:
        """Holds one part at a time in memory, or several small ones."""
        written: dict[str, list[Address]] = {}
        waiting: list[tuple[str, bytes]] = []

        async def flush() -> None:
            addresses = await self._write(_CHUNK, [chunk for _, chunk in waiting])
            for (name, _), address in zip(waiting, addresses, strict=True):
                written[name].append(address)
            waiting.clear()

        async for name, part in parts:
            written[name] = []
            for start in range(0, len(part), CHUNK_BYTES):
                waiting.append((name, part[start : start + CHUNK_BYTES]))
                if sum(len(chunk) for _, chunk in waiting) >= BATCH_BYTES:
                    await flush()
        await flush()
        return written

    async def read_part(self, chunks: Iterable[Address]) -> bytes:
        return b"".join([await self._read(chunk) for chunk in chunks])

    async def skip_requested(self, topic_id: str, offset: int) -> bool:
        end = await self._cluster.end_of(self._topic.name, self._partition)
        request = (SKIP_KEY.encode(), skip_request(topic_id, offset))
        found = [
            (record.key, record.value) == request async for record in self._scan(self._skips_read_to, end)
        ]
        self._skips_read_to = end
        return any(found)

    async def _try_ledger(self, address: Address) -> Ledger | None:
        with suppress(CorruptState):
            ledger = decode_ledger(await self._read(address))
            self.head = address
            return ledger
        return None

    async def _read(self, address: Address) -> bytes:
        value = await self._value(address.key, address.offset)
        if value is None and (moved := (await self._index()).get(address.key)) is not None:
            value = await self._value(address.key, moved)  # a repeated write, or a copied topic
        return unseal(value)

    async def _value(self, key: str, offset: int) -> bytes | None:
        if all(record.offset != offset for record in self._last_read):
            self._last_read, _ = await self._cluster.read(self._topic.name, self._partition, offset)
        place = (key.encode(), offset)
        return next((each.value for each in self._last_read if (each.key, each.offset) == place), None)

    async def _index(self) -> dict[str, int]:
        """Where each record is that was there when this worker took over."""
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
        place = self._topic.name, self._partition
        offset = max(offset, await self._cluster.start_of(*place))
        while offset < end:
            records, following = await self._cluster.read(*place, offset, _SCAN_BYTES)
            for record in records:
                if record.offset < end:
                    yield record
            offset = following if following > offset else end

    async def _write(self, kind: str, payloads: list[bytes]) -> list[Address]:
        keys = [f"{kind}{self._writer}.{next(self._serials)}" for _ in payloads]
        records = [
            (key.encode(), seal(payload), (), None) for key, payload in zip(keys, payloads, strict=True)
        ]
        return list(map(Address, keys, await self._outbox.send(self._topic, self._partition, records)))

    async def _delete(self, keys: Iterable[str]) -> None:
        await self._outbox.send(
            self._topic, self._partition, [(key.encode(), None, (), None) for key in keys]
        )
