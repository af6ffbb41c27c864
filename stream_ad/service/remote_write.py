"""Sends samples to Prometheus by its remote-write protocol 1.0. Scoring never waits for it."""

import asyncio
import logging
import struct
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import cramjam

from stream_ad.errors import UserError
from stream_ad.service import metrics
from stream_ad.service.series_sampler import Sample, SeriesSampler
from stream_ad.service.web_client import WebClient
from stream_ad.topology.remote_write import RemoteWriteSettings

_SAMPLES_AT_ONCE = 2_000
_QUEUED_BYTES = 32 * 2**20  # while Prometheus is away. The oldest go first
_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "User-Agent": "stream-ad",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}
_log = logging.getLogger(__name__)


class RemoteWriter:
    def __init__(self, app: str, settings: RemoteWriteSettings) -> None:
        """Raises a UserError as `WebClient` does."""
        self.sampler, self._interval = SeriesSampler(app, settings.max_series), settings.interval
        self._client = WebClient("remote_write", settings.url, settings)
        self._queue: deque[tuple[bytes, int]] = deque()  # requests, and how many samples each has
        self._problem: str | None = None
        for outcome in ("sent", "refused", "dropped"):
            metrics.REMOTE_SAMPLES.labels(outcome)

    async def run(self) -> None:
        thread = ThreadPoolExecutor(1, "remote-write")
        try:
            while True:
                await asyncio.sleep(self._interval)
                await asyncio.get_running_loop().run_in_executor(thread, self.flush)
        finally:
            thread.shutdown(wait=False)

    def flush(self) -> None:
        samples = self.sampler.take()
        for first in range(0, len(samples), _SAMPLES_AT_ONCE):
            some = samples[first : first + _SAMPLES_AT_ONCE]
            self._queue.append((bytes(cramjam.snappy.compress_raw(write_request(some))), len(some)))
        size = sum(len(body) for body, _ in self._queue)
        while size > _QUEUED_BYTES:
            body, count = self._queue.popleft()
            size -= len(body)
            metrics.REMOTE_SAMPLES.labels("dropped").inc(count)
        while self._queue and (outcome := self._post(self._queue[0][0])):
            metrics.REMOTE_SAMPLES.labels(outcome).inc(self._queue.popleft()[1])

    def _post(self, body: bytes) -> str | None:
        """What became of it, or None if it is to be tried again."""
        try:
            status = self._client.send("", body, _HEADERS)
        except UserError as error:
            self._report(str(error))
            return None
        if status // 100 == 2:
            self._report(None)
            return "sent"
        hint = "; Prometheus needs --web.enable-remote-write-receiver" * (status == 404)
        self._report(f"it answered with status {status}{hint}")
        return None if status >= 500 or status == 429 else "refused"

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            _log.warning("cannot write samples to %s: %s", self._client.url, problem)
        elif self._problem and not problem:
            _log.info("can write samples to %s again", self._client.url)
        self._problem = problem


def write_request(samples: Sequence[Sample]) -> bytes:
    """The protocol's WriteRequest: a TimeSeries for each, which has its labels and then its one sample."""
    series = []
    for metric, labels, value, time in samples:
        named = b"".join([_label(*pair) for pair in sorted((("__name__", metric), *labels))])
        series.append(
            _field(1, named + _field(2, b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(time)))
        )
    return b"".join(series)


@lru_cache(maxsize=2**15)
def _label(name: str, value: str) -> bytes:
    return _field(1, _field(1, name.encode()) + _field(2, value.encode(errors="replace")))


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


@lru_cache(maxsize=2**12)
def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
