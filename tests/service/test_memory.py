import json
import random

import pytest

from stream_ad.service.memory import MemoryBudget
from tests.support.alerting import rounds
from tests.support.workers import until

MB = 2**20


def budget(total, fixed=0, **used):
    made = MemoryBudget(total * MB)
    made.assign("own", [0], evicts=False)
    made.report(("own", 0), fixed * MB, fixed * MB)
    for name, sizes in used.items():
        made.assign(name, range(len(sizes)), evicts=True)
        for partition, size in enumerate(sizes):
            made.report((name, partition), size * MB, size * MB)
    return made


def shares(total, fixed=0, **used):
    made = budget(total, fixed, **used)
    return [round(made.share_of((name, at)) / MB) for name, sizes in used.items() for at in range(len(sizes))]


def test_each_partition_has_what_it_holds_and_an_equal_part_of_the_rest():
    assert shares(1000, a=[0, 0], b=[0, 0]) == [250] * 4
    assert shares(1000, fleet=[400, 300], logs=[0]) == [517, 407, 77]


def test_when_memory_is_short_only_the_largest_give_way():
    assert shares(1000, fleet=[900, 700], logs=[100]) == [445, 445, 143]


def test_a_new_partition_has_room_to_grow_while_memory_is_short():
    assert shares(1000, fleet=[2000], logs=[0]) == [1000, 50]
    assert shares(1000, fleet=[2000], logs=[440]) == [516, 500]


def test_a_pipeline_with_its_own_memory_leaves_less_to_share():
    assert shares(1000, fixed=600, a=[0, 0]) == [200, 200]


def test_partitions_that_leave_free_their_share_and_those_that_stay_keep_their_size():
    made = budget(1000, a=[500, 500], b=[0])
    made.assign("a", [1], evicts=True)
    made.report(("a", 0), 500 * MB, 500 * MB)  # as its task closes
    assert made.share_of(("a", 1)) // MB == 775


def send_fleet(shop, hosts, turns, first=0):
    dice = random.Random(first)
    rows = rounds(hosts, first + turns, lambda *_: round(dice.gauss(100, 1), 1))[first * hosts :]
    shop.kafka.send(shop.topic, [(it["host"].encode(), json.dumps(it).encode()) for it in rows])


def define(shop, memory):
    shop.pipelines(top={"memory": memory}, p={"kind": "metrics", "key": "host", "time": "at", "alerts": {}})


@pytest.mark.slow
def test_a_worker_stays_within_its_memory_and_its_successor_evicts_the_same_keys(shop):
    shop.create(partitions=3)
    define(shop, "6MiB")
    worker = shop.start().ready()
    send_fleet(shop, 3_000, 4)
    shop.settle()
    keys, evicted = worker.metric("keys"), worker.metric("evicted_keys_total")
    assert evicted and 500 < keys < 6 * MB / 5_232 + 3 * 512  # what came since the last maintenance
    worker.kill()

    define(shop, "64MiB")
    worker = shop.start().ready()
    until(lambda: worker.metric("keys") == keys, "the same state")
    send_fleet(shop, 3_000, 2, first=4)
    until(lambda: worker.metric("keys") == 3_000, "room for all keys")


@pytest.mark.slow
def test_a_worker_that_is_given_too_much_state_sheds_it_with_no_further_event(shop):
    shop.create(partitions=2)
    define(shop, "64MiB")
    send_fleet(shop, 3_000, 2)
    shop.work()
    define(shop, "8MiB")
    worker = shop.start().ready()
    until(lambda: 1_000 < worker.metric("keys") < 8 * MB / 5_232, "evictions")
    assert worker.metric("evicted_keys_total") > 1_000
