import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from stream_ad.service.gate import Gate


def test_other_work_waits_while_a_task_is_alone():
    async def scenario(threads):
        gate, order = Gate(), []
        async with gate.alone(1) as is_alone:
            other = asyncio.create_task(gate.run(threads, lambda: order.append("other")))
            await asyncio.sleep(0.05)
            await gate.run(threads, lambda: order.append("own"))
        await other
        return is_alone, order

    with ThreadPoolExecutor(2) as threads:
        assert asyncio.run(scenario(threads)) == (True, ["own", "other"])


def test_nobody_is_alone_while_abandoned_work_still_runs():
    async def scenario(threads):
        gate, release = Gate(), threading.Event()
        abandoned = asyncio.create_task(gate.run(threads, release.wait))
        await asyncio.sleep(0.05)
        abandoned.cancel()
        async with gate.alone(0.05) as during:
            release.set()
        async with gate.alone(10) as after:
            return during, after

    with ThreadPoolExecutor(2) as threads:
        assert asyncio.run(scenario(threads)) == (False, True)
