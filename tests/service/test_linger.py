import asyncio
import time

from stream_ad.service.executor import PipelineExecutor
from stream_ad.service.linger import Linger
from tests.support.settings import settings_of


def test_busy_partitions_take_few_steps_and_a_rare_message_does_not_wait():
    pipelines, linger = [PipelineExecutor("p", settings_of(topic="t", kind="metrics"))], Linger()

    async def steps_in_a_second():
        steps, end = 0, time.monotonic() + 1
        while time.monotonic() < end:
            await linger.wait(pipelines, partitions=8)
            steps += 1
        return steps

    async def busy():
        return sum(await asyncio.gather(*(steps_in_a_second() for _ in range(8))))

    assert 8 <= asyncio.run(busy()) <= 60
    time.sleep(0.1)
    assert list(linger.wait(pipelines, partitions=8).__await__()) == []  # it never yields to the loop
