"""A message that kills or hangs its worker becomes a dead letter, and no other does."""

import asyncio
import signal
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiokafka import TopicPartition

from stream_ad.service.checkpoint.formats import FaultStreak, PipelineCommit, Suspect, encode_commit
from stream_ad.service.connection import resolve_connection
from stream_ad.service.executor import PipelineExecutor
from stream_ad.service.isolation import ATTEMPTS
from stream_ad.service.tools.skip import request_skip
from tests.support.sabotage import DIE, DIE_DECODING, HANG
from tests.support.shop import Shop
from tests.support.workers import until

pytestmark = pytest.mark.slow

QUICK = {"session_timeout": "1s"}
ROUTED = {"key": "shop", "routing": "always"}
KILLED = -signal.SIGKILL


def poison(fault, pipeline=b"p"):
    return b'{"shop":"shop-1","amount":1,%s}' % (fault % pipeline)


def supervise(shop, is_done):
    """Starts a worker whenever the last has ended. Returns the exit statuses, and the one that lives."""
    statuses, worker = [], shop.start()
    while until(lambda worker=worker: is_done() or not worker.alive, "the poison") and not worker.alive:
        statuses.append(worker.exit_status())
        assert len(statuses) < 12, shop.logs()
        worker = shop.start()
    return statuses, worker


def around(shop, value):
    """Puts it at offset 300 of partition 0."""
    shop.create(partitions=2)
    shop.send(300, partition=0, keyed=False)
    shop.send_values(value, partition=0)
    for partition in (0, 1):
        shop.send(300, partition=partition, keyed=False)


def is_found(shop, value, **pipelines):
    shop.pipelines(**pipelines)
    around(shop, value)
    statuses, worker = supervise(shop, shop.letters)
    shop.settle()
    worker.kill()  # the next replays across the skip
    shop.send(50, partition=0, keyed=False)
    shop.work()

    assert shop.letters() == [(0, 300, "fatal")]
    assert shop.audit("p", skipped=[(0, 300)]).scores == 950
    return statuses


def a_death_in_scoring_spares_other_partitions_and_pipelines(shop):
    assert is_found(shop, poison(DIE), kafka=QUICK, p={}, other={}) == [KILLED] * 5
    assert shop.audit("other").scores == 951


def a_death_in_a_routed_pipeline(shop):
    assert set(is_found(shop, poison(DIE), kafka=QUICK, p=ROUTED)) == {KILLED}


def a_death_in_routing(shop):
    assert is_found(shop, poison(DIE_DECODING), kafka=QUICK, p=ROUTED) == [KILLED] * 5


def a_hang(shop):
    shop.pipelines(kafka=QUICK | {"stuck_timeout": "3s"}, p={})
    shop.create()
    worker = shop.start().ready()
    shop.send_values(poison(HANG))
    until(lambda: worker.get("/healthz")[0] == 503, "/healthz to fail")
    assert worker.exit_status() == 3
    assert "the pipeline p has been stuck for over 3 seconds" in worker.log
    assert shop.kafka.committed(shop.app, shop.topic) == {0: 0}

    assert supervise(shop, shop.letters)[0] == [3, 3]
    assert shop.letters() == [(0, 0, "fatal")]


def kills_that_always_come_at_one_message_do_not_count_against_it(shop):
    shop.pipelines(kafka=QUICK, p={})
    shop.create()
    shop.kafka.create(scores := f"{shop.app}.p.scores", max_message_bytes=80)
    shop.send(20)
    for _ in range(5):
        worker = shop.start()
        worker.says(f"cannot write to {scores}")
        worker.kill()
    shop.kafka.configure(scores, max_message_bytes=2**20)
    worker = shop.start()
    shop.settle()

    assert shop.audit().scores == 20
    assert worker.metric("batch_messages_count") == 1  # one trial has cleared them all


def a_failed_gpu_ends_the_worker_and_is_no_attempt(shop):
    shop.pipelines(kafka=QUICK, p={})
    shop.create()
    shop.send_values(poison(DIE))
    assert [shop.start().exit_status() for _ in range(3)] == [KILLED] * 3
    for _ in range(2):
        worker = shop.start(triggers=["broken-gpu"])
        assert worker.exit_status() == 1
        last = worker.log.splitlines()[-1]
        assert last.endswith(
            "error: the GPU has failed (an illegal memory access); exiting, so that its partitions move"
        )
        assert "attempt 2 of 3" in worker.log


def deaths_in_a_row_halt_until_an_operator_skips(shop):
    """The fourth is made up in the commit, since each takes several workers."""
    shop.pipelines(kafka=QUICK, p=ROUTED, other={})
    shop.create()
    shop.send(10)
    shop.work()
    shop.send_values(poison(DIE_DECODING))
    shop.send(10)
    suspect = Suspect(10, 11, 1, PipelineExecutor("p", shop.topology.pipelines["p"]).build, ATTEMPTS)
    streak = FaultStreak(9, int(time.time()), 3, 3)
    pipelines = {"p": PipelineCommit(10, suspect=suspect, streak=streak), "other": PipelineCommit(10)}
    shop.commit({TopicPartition(shop.topic, 0): encode_commit(pipelines, shop.kafka.topic_id(shop.topic), 0)})
    worker = shop.start()
    worker.says("--pipeline p --partition 0 --offset 10")
    until(lambda: len(shop.output("scores", "other")) == 21, "the other pipeline")
    until(lambda: worker.get("/healthz")[1].startswith("p/0: halted by a fault at offset 10"), "the halt")

    connection = resolve_connection(shop.topology.kafka, None, None)
    assert asyncio.run(request_skip(connection, shop.topology, "p", 0, 10))
    shop.settle()
    assert shop.letters() == [(0, 10, "skipped")]
    assert shop.audit("p", skipped=[(0, 10)]).scores == 20 and worker.ready().metric("halted") == 0


SCENARIOS = [
    a_death_in_scoring_spares_other_partitions_and_pipelines,
    a_death_in_a_routed_pipeline,
    a_death_in_routing,
    a_hang,
    kills_that_always_come_at_one_message_do_not_count_against_it,
    a_failed_gpu_ends_the_worker_and_is_no_attempt,
    deaths_in_a_row_halt_until_an_operator_skips,
]


@pytest.fixture(scope="module")
def outcomes(broker, tmp_path_factory):
    """Most of each scenario is waiting for a dead worker's session to end, so they run side by side."""

    def run(scenario, folder):
        with Shop(folder, broker, f"t{uuid.uuid4().hex[:10]}") as shop:
            try:
                scenario(shop)
            except Exception as error:
                error.add_note(shop.logs())
                raise

    with ThreadPoolExecutor(len(SCENARIOS)) as threads:
        yield {each: threads.submit(run, each, tmp_path_factory.mktemp("shop")) for each in SCENARIOS}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_workers_that_end(outcomes, scenario):
    assert outcomes[scenario].result() is None
