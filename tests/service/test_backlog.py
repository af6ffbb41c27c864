"""A routed backlog reaches each key's model in time order, and so gives the alerts that `replay` gives."""

import json
import random
import time

import pytest

from stream_ad.service import routing
from tests.support.commands import stream_ad
from tests.support.workers import until

pytestmark = pytest.mark.slow

HOSTS, ROUNDS, SILENCE = 10, 1_440, range(800, 920)  # six hours, with a gap of thirty minutes
PIPELINE = {"kind": "metrics", "key": "host", "time": "at", "alerts": {}, "warm_up": {"alerts": "all"}}


def readings():
    """Each host's load climbs slowly, so that a reading which comes hours early or late is odd."""
    chance, start = random.Random(0), int(time.time()) - 15 * ROUNDS
    for turn in range(ROUNDS):
        for host in range(HOSTS):
            if host != 7 or turn not in SILENCE:
                load = round(100 + turn / 10 + chance.gauss(0, 1), 2)
                yield {"at": start + 15 * turn + host / 2, "host": f"web-{host}", "load": load}


def load(shop, rows, in_bulk):
    """On partitions of very unequal size, one of them empty. In bulk, one partition after the other."""
    chance, producer = random.Random(1), shop.kafka.producer()
    placed = [(chance.choices(range(3), (90, 9, 1))[0], row) for row in rows]
    for partition, row in sorted(placed, key=lambda each: each[0]) if in_bulk else placed:
        stamp = 0 if in_bulk else int(row["at"] * 1000)
        producer.produce(shop.topic, json.dumps(row).encode(), partition=partition, timestamp=stamp)
    assert producer.flush(60) == 0


def distinct(messages):
    return [json.loads(value) for value in {message.value() for message in messages}]


def told(alerts):
    return sorted((it["key"], it.get("type"), it["status"], it["started_at"]) for it in alerts)


def test_a_backlog_gives_the_scores_and_alerts_of_replay_across_a_crash(shop, tmp_path):
    shop.create(partitions=4)
    shop.pipelines(p=PIPELINE)
    load(shop, readings(), in_bulk=False)
    workers = [shop.start(triggers=["short-strides"]) for _ in range(2)]
    until(lambda: workers[0].metric("messages_total"), "the first scores")
    workers[0].kill()
    shop.settle()

    files = {role: tmp_path / f"{role}.jsonl" for role in ("scores", "alerts")}
    stream_ad("replay", shop.topic, "--topology", shop.path, *(f"--{it}={at}" for it, at in files.items()))
    scores, alerts = ([*map(json.loads, file.read_text().splitlines())] for file in files.values())
    published = distinct(shop.output("scores"))
    assert sum(it["anomaly"] for it in published) == sum(it["anomaly"] for it in scores)
    assert told(distinct(shop.output("alerts"))) == told(alerts)
    assert [it["key"] for it in alerts if it.get("type") == "silence"] == ["web-7"] * 2
    assert sorted(published, key=lambda it: it["id"]) == sorted(scores, key=lambda it: it["id"])
    assert shop.audit().merged == len(scores)


def test_history_that_was_loaded_in_bulk_is_scored_in_event_time_and_live_messages_do_not_wait(shop):
    shop.create(partitions=4)
    shop.pipelines(p=PIPELINE)
    rows = list(readings())
    load(shop, rows[:10_000], in_bulk=True)
    worker = shop.start().ready()
    shop.settle()
    load(shop, rows[10_000:], in_bulk=True)  # while the worker runs
    shop.settle()

    for partition in range(4):
        times = [json.loads(it.value())["time"] for it in shop.kafka.read(f"{shop.app}.p.scores", partition)]
        assert times == sorted(times)
    assert worker.metric("messages_total") == len(rows) and worker.metric("anomalies_total") == 0
    assert [it[:3] for it in told(distinct(shop.output("alerts")))] == [
        ("web-7", "silence", "firing"),
        ("web-7", "silence", "resolved"),
    ]

    replayed = stream_ad("replay", shop.topic, "--topology", shop.path, "--scores", "-").out.splitlines()
    assert sorted(replayed) == sorted(it.value().decode() for it in shop.output("scores"))

    routed = f"{shop.app}.p.routed"
    until(lambda: worker.metric("held_messages") == 0 == shop.kafka.lag(shop.app, routed), "the merge to end")
    shop.send_values(json.dumps(rows[-1] | {"at": time.time()}).encode(), partition=3)
    shop.settle()
    result = shop.audit()
    assert (result.merged, result.routed) == (len(rows), len(rows) + 1)

    # A worker that has lost its partition may still say that there is a backlog, which nobody then ends.
    _, _, headers, _ = routing.watermark_marker((0, 0, 0))
    shop.kafka.send(routed, [(None, None)], partition=routing.partition_for_key("web-9", 4), headers=headers)
    shop.send_values(json.dumps(rows[-1] | {"at": time.time()}).encode(), partition=3)
    until(lambda: worker.metric("held_messages") == 1, "the message to be held")
    until(lambda: worker.metric("messages_total") == len(rows) + 2, "its score")
