"""/metrics, /healthz and /readyz, and the watchdog that ends a worker that is stuck."""

import asyncio
import faulthandler
import itertools
import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from stream_ad.errors import UserError
from stream_ad.service import metrics
from stream_ad.service.worker import Worker

STUCK_STATUS = 3
_HEARTBEAT_SECONDS = 0.2
_BEATS_PER_TIMER = 10  # each takes a new thread
_GRACE_SECONDS = 3  # /healthz fails for this long before the worker exits
_log = logging.getLogger(__name__)


class Health:
    """Read from other threads, so it holds only what the event loop last wrote down."""

    def __init__(self, get_worker: Callable[[], Worker]) -> None:
        self.halts: list[str] = []
        self.readiness_problems = ["starting"]
        self.conflicts: list[str] = []
        self._get_worker = get_worker
        self._last_heartbeat = time.monotonic()

    async def heartbeat(self) -> None:
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        for beat in itertools.count():
            self._last_heartbeat = time.monotonic()
            worker = self._get_worker()
            self.halts, self.readiness_problems = worker.halts(), worker.readiness_problems()
            self.conflicts = [worker.conflict] if worker.conflict else []
            metrics.TOPOLOGY_CONFLICT.set(bool(self.conflicts))
            metrics.READY.set(not self.readiness_problems)
            if not beat % _BEATS_PER_TIMER:
                # This timer needs no interpreter lock, so it also ends a C call that never gives it back.
                faulthandler.dump_traceback_later(worker.stuck_seconds + 4 * _GRACE_SECONDS, exit=True)
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    def stuck(self) -> str | None:
        worker = self._get_worker()
        deadline = time.monotonic() - worker.stuck_seconds
        since = {f"the pipeline {name}": each.busy_since for name, each in worker.executors.items()}
        for what, moment in (since | {"the event loop": self._last_heartbeat}).items():
            if moment is not None and moment < deadline:
                return f"{what} has been stuck for over {worker.stuck_seconds:g} seconds"
        return None

    def _watch(self) -> None:
        while True:
            was_stuck = self.stuck()
            time.sleep(_GRACE_SECONDS if was_stuck else _HEARTBEAT_SECONDS)
            if was_stuck and (stuck := self.stuck()):
                _log.error("%s (kafka.stuck_timeout); exiting, so that its partitions move", stuck)
                faulthandler.dump_traceback()
                os._exit(STUCK_STATUS)


def serve_http(health: Health, host: str, port: int) -> None:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, stuck = self.path.partition("?")[0], health.stuck()
            if path == "/metrics":
                self._answer(HTTPStatus.OK, generate_latest(), CONTENT_TYPE_PLAIN_0_0_4)
            elif path == "/healthz":
                # A restart does not mend a halted partition, and would interrupt the others.
                self._answer_probe(not stuck, [stuck] if stuck else health.halts)
            elif path == "/readyz":
                problems = [stuck] if stuck else health.readiness_problems
                # One that stands by is ready, or a rolling deploy would never stop those that it waits for.
                self._answer_probe(not problems, problems + health.conflicts)
            else:
                self._answer(HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n")

        def _answer_probe(self, healthy: bool, lines: list[str]) -> None:
            text = "\n".join(lines or ["ok"]) + "\n"
            self._answer(HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE, text.encode())

        def _answer(self, status: HTTPStatus, body: bytes, kind: str = "text/plain; charset=utf-8") -> None:
            with suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Probes come every few seconds."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise UserError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another --port, or 0 for any"
        ) from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    shown = f"[{host}]" if ":" in host else host
    _log.info("metrics and health on http://%s:%d/metrics", shown, server.server_port)
