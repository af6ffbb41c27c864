"""Micro-batched inference, shared by all networks."""

import hashlib
import sys
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from stream_ad.neural.devices import Array, device_errors
from stream_ad.neural.settings import InferenceSettings

_BATCHES_SORTED_TOGETHER = 8
_BATCHES_BEFORE_REGROWING = 256
_ENTRY_OVERHEAD_BYTES = 256


@dataclass(eq=False)
class _Request:
    waiting: deque[tuple[bytes, Array]]
    deadline: float
    results: dict[bytes, Array] = field(default_factory=dict)
    error: BaseException | None = None


@dataclass
class _WorkItem:
    key: bytes
    item: Array
    requests: list[_Request]


class Batcher:
    """Runs `network` on batches drawn from all callers.

    An item is an array, such as token ids or pixels; `network` turns a list of them into one array each.
    Calling the batcher blocks until the caller's results are ready. They are shared, so they are read-only.
    It has no thread, and so nothing to close: the callers take turns to run the network for everyone.
    """

    def __init__(
        self,
        network: Callable[[list[Array]], Iterable[Array]],
        settings: InferenceSettings,
        *,
        padded: bool = True,
        max_tokens: int = sys.maxsize,
    ) -> None:
        """Unless `padded`, all the items of a batch have one length."""
        self._network, self._padded, self._most_tokens = network, padded, max_tokens
        self._settings = settings
        self._cache = _LruCache(int(settings.cache_mb * 2**20))
        self._changed = threading.Condition()
        self._requests: deque[_Request] = deque()  # those with items waiting
        self._running = False
        self._size = settings.batch_size
        self._batches_at_size = 0

    @device_errors()
    def __call__(self, items: Sequence[Array]) -> list[Array]:
        keys = [_digest(item) for item in items]
        distinct = dict(zip(keys, items, strict=True))
        request = _Request(deque(), time.monotonic() + self._settings.max_wait_ms / 1000)
        with self._changed:
            for key, item in sorted(distinct.items(), key=lambda entry: len(entry[1])):
                if (result := self._cache.get(key)) is None:
                    request.waiting.append((key, item))
                else:
                    request.results[key] = result
            if request.waiting:
                self._requests.append(request)
        try:
            while pending := self._wait_for_turn(request, len(distinct)):
                self._run_batches(pending)
        finally:
            with self._changed:
                if request in self._requests:
                    self._requests.remove(request)
        if request.error:
            raise request.error
        return [request.results[key] for key in keys]

    def _wait_for_turn(self, request: _Request, wanted: int) -> list[_WorkItem]:
        """The items that this thread is to run, or none once its own request is over."""
        with self._changed:
            while len(request.results) < wanted and not request.error:
                if self._running:
                    self._changed.wait()
                    continue
                left = min(other.deadline for other in self._requests) - time.monotonic()
                if left <= 0 or sum(len(other.waiting) for other in self._requests) >= self._size:
                    self._running = True
                    return self._dequeue()
                self._changed.wait(left)
        return []

    def _dequeue(self) -> list[_WorkItem]:
        """Take items from the callers in rotation, so that a long request does not hold up a short one."""
        pending: dict[bytes, _WorkItem] = {}
        while self._requests and len(pending) < self._size * _BATCHES_SORTED_TOGETHER:
            request = self._requests.popleft()
            key, item = request.waiting.popleft()
            pending.setdefault(key, _WorkItem(key, item, [])).requests.append(request)
            if request.waiting:
                self._requests.append(request)
        return list(pending.values())

    def _run_batches(self, drawn: list[_WorkItem]) -> None:
        pending = sorted(drawn, key=lambda work: len(work.item))
        try:
            while pending:
                shortest = len(pending[0].item)
                longest = shortest * 5 // 4 + 8 if self._padded else shortest  # more would be mostly padding
                size = min(self._size, max(self._most_tokens // max(shortest, 1), 1))
                batch = [work for work in pending[:size] if len(work.item) <= longest]
                if self._run(batch):
                    del pending[: len(batch)]
        except BaseException as error:
            for work in pending:
                for request in work.requests:
                    request.error = error
            raise
        finally:
            with self._changed:
                self._running = False
                self._changed.notify_all()

    def _run(self, batch: list[_WorkItem]) -> bool:
        """Run one batch and hand out its results. False if it must be tried again in smaller ones."""
        try:
            results = [np.array(result) for result in self._network([work.item for work in batch])]
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            self._size, self._batches_at_size = len(batch) // 2, 0
            return False
        self._batches_at_size += 1
        if self._batches_at_size == _BATCHES_BEFORE_REGROWING:  # the shortage may have passed
            self._size, self._batches_at_size = min(self._size * 2, self._settings.batch_size), 0
        with self._changed:
            for work, result in zip(batch, results, strict=True):
                result.flags.writeable = False
                self._cache.put(work.key, result)
                for request in work.requests:
                    request.results[work.key] = result
            self._changed.notify_all()
        return True


def _digest(item: Array) -> bytes:
    return hashlib.blake2b(f"{item.dtype.str}{item.shape}".encode() + item.tobytes(), digest_size=16).digest()


class _LruCache:
    """The most recently used results that fit in a number of bytes."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._results: OrderedDict[bytes, Array] = OrderedDict()

    def get(self, key: bytes) -> Array | None:
        if key in self._results:
            self._results.move_to_end(key)
        return self._results.get(key)

    def put(self, key: bytes, result: Array) -> None:
        if key not in self._results:
            self._results[key] = result
            self._free -= result.nbytes + _ENTRY_OVERHEAD_BYTES
        while self._free < 0:
            self._free += self._results.popitem(last=False)[1].nbytes + _ENTRY_OVERHEAD_BYTES
