"""Keeps the made-up shop running through a worker, with the console on it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack

import msgspec

from stream_ad.console.access import Access
from stream_ad.console.server import listen, serving
from stream_ad.demo.runner import deployed
from stream_ad.demo.shop import CALM_SECONDS, PAUSE_SECONDS, PIPELINES, Shop
from stream_ad.service.connection import Connection
from stream_ad.service.tools.produce import open_sender

_HISTORY, _LIVE_PAUSE, _FIRST_LIVE_FAULT = 7_200, 120, 5  # seconds
_SECONDS_AT_ONCE = 600


async def run_live(
    connection: Connection | None, worker_command: Sequence[str], port: int, say: Callable[[str], None]
) -> None:
    """Until it is cancelled."""
    listener, url = listen("127.0.0.1", port)
    async with AsyncExitStack() as running:
        command = [*worker_command, "--console", url]
        topology, cluster, worker = await running.enter_async_context(
            deployed(PIPELINES, connection, command, say)
        )
        await running.enter_async_context(serving(topology, cluster, Access("127.0.0.1", None), listener))
        senders = {
            name: await running.enter_async_context(open_sender(cluster, settings.topic, None))
            for name, settings in topology.pipelines.items()
        }
        say("A made-up shop: 12 hosts, 3 services and their payments, with two hours of history.")
        say("Something breaks every two or three minutes. Ctrl-C ends it.")
        say(f"The console is at {url}")

        began = int(time.time())
        shop, sent = Shop(began - _HISTORY + CALM_SECONDS), began - _HISTORY
        while True:
            worker.require_alive()
            due: dict[str, list[tuple[bytes | None, bytes]]] = {name: [] for name in senders}
            for second in range(sent + 1, (sent := min(sent + _SECONDS_AT_ONCE, int(time.time()))) + 1):
                if second == began:
                    shop.expect_fault(began + _FIRST_LIVE_FAULT)
                for name, event in shop.events(second, PAUSE_SECONDS if second < began else _LIVE_PAUSE):
                    due[name].append((name.encode(), msgspec.json.encode(event)))
            for name, sender in senders.items():
                for messages in sender.rounds(due[name]):
                    await sender.send(messages)
            await asyncio.sleep(max(sent + 1 - time.time(), 0))
