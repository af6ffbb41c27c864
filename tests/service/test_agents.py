"""Each pipeline's Faust agent consumes a stream of fetched batches."""

import asyncio
import json
from collections import defaultdict
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from faust.agents import current_agent

from stream_ad.service.pipeline_task import BATCHES_AT_ONCE, PipelineAgent
from stream_ad.service.records import FetchedBatch
from tests.support.kafka_data import make_topic
from tests.support.transport import joined


def test_every_message_passes_through_the_stream_of_each_pipeline_that_reads_it(shop):
    shop.create(partitions=2)
    shop.pipelines(plain={}, routed={"key": "country", "routing": "always"})
    shop.send(600)
    worker = shop.work(triggers=["trace-streams"])

    streamed = defaultdict(set)
    for line in (worker.folder / "trace-streams").read_text().splitlines():
        agent, topic, partition, offsets = json.loads(line)
        streamed[agent, topic] |= {(partition, offset) for offset in offsets}
    inputs = {(each.partition(), each.offset()) for each in shop.kafka.read(shop.topic)}
    assert len(streamed.pop(("routed", f"{shop.app}.routed.routed"))) == 600  # at their places in the merge
    assert streamed == {("plain", shop.topic): inputs, ("routed", shop.topic): inputs}
    assert shop.audit().scores == 1_200


@pytest.fixture
def with_agents(broker, unique):
    """Runs `scenario(app, submit)`. `submit(pipeline, partition, process)` has an agent call `process`."""
    make_topic(broker, unique)
    agents = {}

    def declare(app):
        agents.update({name: PipelineAgent(app, name) for name in "pq"})

    def submit(pipeline, partition, process):
        batch = FetchedBatch(TopicPartition(unique, partition), [], 0)
        agents[pipeline].tasks[batch.topic_partition] = SimpleNamespace(process=process)
        return asyncio.create_task(agents[pipeline].submit(batch))

    async def run(scenario):
        async with joined(broker, unique, declare) as (transport, _), asyncio.timeout(30):
            return await scenario(transport.app, submit)

    return lambda scenario: asyncio.run(run(scenario))


def recording(seen):
    async def process(batch):
        seen.append((current_agent().name, batch.topic_partition.partition))

    return process


async def hang(_):
    await asyncio.Event().wait()


def test_a_batch_that_hangs_holds_up_no_other_partition_or_pipeline(with_agents):
    seen = []

    async def scenario(_, submit):
        stuck = submit("p", 0, hang)
        await submit("p", 1, recording(seen))
        await submit("q", 0, recording(seen))
        return stuck.cancel()

    assert with_agents(scenario)
    assert seen == [("p", 1), ("q", 0)]


def test_an_error_goes_to_the_submitter_and_restarts_no_agent(with_agents):
    async def fail(_):
        raise ZeroDivisionError

    async def scenario(app, submit):
        before = {actor.actor_task for actor in app.agents["p"].supervisor._services}
        for _ in range(2 * BATCHES_AT_ONCE):
            with pytest.raises(ZeroDivisionError):
                await submit("p", 0, fail)
        return [task.done() for task in before]

    assert with_agents(scenario) == [False] * BATCHES_AT_ONCE


def test_a_queued_batch_outlasts_a_new_generation_unless_it_is_withdrawn(with_agents):
    seen = []

    async def scenario(app, submit):
        busy = [submit("p", partition, hang) for partition in range(BATCHES_AT_ONCE)]
        withdrawn, kept = (submit("p", partition, recording(seen)) for partition in (100, 101))
        await asyncio.sleep(0.1)
        assert not seen
        app.consumer_generation_id += 1
        for submission in (withdrawn, *busy):
            submission.cancel()
        await kept

    with_agents(scenario)
    assert seen == [("p", 101)]
