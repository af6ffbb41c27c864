import json
import random
import signal
import time

import psutil

from tests.support.workloads import payments


def test_scores_and_alerts_are_the_engines_in_order_and_keyed_like_the_input(shop):
    shop.create(partitions=2)
    shop.send(4_000)
    worker = shop.start().ready()
    shop.settle()

    result = shop.audit()
    assert (result.scores, result.repeats) == (4_000, 0)
    assert result.alerts > 0
    assert worker.get("/healthz") == (200, "ok\n")
    assert worker.metric("messages_total", pipeline="p") == worker.metric("events_total") == 4_000
    assert worker.metric("alerts_total") == result.alerts
    assert worker.metric("lag_messages") == 0
    assert "http://127.0.0.1:" in worker.log


def test_tombstones_and_transactions_leave_gaps_that_the_commit_passes(shop):
    shop.create()
    shop.send_values(None, None)
    shop.send(300)
    producer = shop.kafka.producer(**{"transactional.id": shop.app})
    producer.init_transactions()
    for end in (producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        producer.produce(shop.topic, next(payments())[1])
        producer.flush()
        end()
    worker = shop.start().ready()
    shop.settle()

    assert shop.audit().scores == 301
    assert worker.metric("tombstones_total") == 2
    assert shop.kafka.committed(shop.app, shop.topic) == {0: 306}


def test_ten_thousand_malformed_messages_are_dead_letters_and_change_no_score(shop):
    chance, good = random.Random(1), [value for (_, value), _ in zip(payments(), range(2_000), strict=False)]
    kinds = (
        lambda: b"\xff" + chance.randbytes(30),
        lambda: chance.choice(good)[:-3],
        lambda: b"[" * 5_000,
        lambda: b"7",
    )
    mixed = [value for each in good for value in (*(chance.choice(kinds)() for _ in range(5)), each)]
    shop.pipelines(p={}, clean={"topic": f"{shop.topic}.clean"})
    moment = int(time.time() * 1000)
    for topic, values in ((shop.topic, mixed), (f"{shop.topic}.clean", good)):
        shop.kafka.create(topic)
        shop.kafka.send(topic, [(b"k", value) for value in values], timestamp=moment)
    shop.work()

    def verdicts(name):
        scores = [json.loads(message.value()) for message in shop.output("scores", name)]
        return [(score["p_value"], score["anomaly"], score["detectors"]) for score in scores]

    assert shop.audit("p").dead_letters == 10_000
    assert len(verdicts("p")) == 2_000
    assert verdicts("p") == verdicts("clean")


def test_a_dead_letter_is_the_original_with_kafka_connects_headers(shop):
    shop.create(retention_ms=-1)
    shop.pipelines(p={"warm_up": {"history": "all"}})
    now = int(time.time() * 1000)
    moment = now - 8 * 86_400_000  # older than its dead letters' retention
    shop.kafka.send(shop.topic, [(b"key", b"{oops")], headers=[("trace", b"\x00\x01")], timestamp=moment)
    worker = shop.start().ready()
    shop.settle()

    (letter,) = shop.output("dead_letters")
    assert (letter.key(), letter.value()) == (b"key", b"{oops") and letter.timestamp()[1] >= now
    headers = {name.removeprefix("__connect.errors."): value for name, value in letter.headers()}
    assert (headers["trace"], int(headers["stream-ad.timestamp"])) == (b"\x00\x01", moment)
    assert (headers["topic"], headers["partition"], headers["offset"]) == (shop.topic.encode(), b"0", b"0")
    assert headers["stage"] and headers["exception.message"]
    assert worker.metric("dead_letters_total", cause=headers["exception.class.name"].decode()) == 1


def test_a_score_that_is_too_large_goes_out_without_its_details(shop):
    chance = random.Random(0)
    names = [chance.randbytes(20).hex() for _ in range(200)]
    shop.create()
    shop.kafka.create(f"{shop.app}.p.scores", max_message_bytes=2_000)
    shop.pipelines(p={"kind": "metrics"})
    shop.send_values(*(json.dumps({it: chance.random() for it in names}).encode() for _ in range(3)))
    shop.work()

    scores = [json.loads(it.value()) for it in shop.output("scores")]
    assert [(it["offset"], it["truncated"], it["values"]) for it in scores] == [
        (at, True, {}) for at in range(3)
    ]


def test_what_is_too_large_for_its_output_topic_does_not_stop_the_stream(shop):
    noise = random.Random(0).randbytes(200_000)
    shop.create(max_message_bytes=2**25)
    for role in ("dead_letters", "scores"):
        shop.kafka.create(f"{shop.app}.p.{role}", max_message_bytes=20_000)
    shop.kafka.send(
        shop.topic, [(None, b"{"), (None, noise), (None, b" " * 17 * 2**20), (noise, b'{"a": 1}')]
    )
    shop.send(2_000)
    shop.work()

    small, *pointers = shop.output("dead_letters")
    assert small.value() == b"{"
    assert [(dict(each.headers())["__connect.errors.offset"], each.value()) for each in pointers] == [
        (b"1", b""),
        (b"2", b""),
    ]
    assert [json.loads(each.value())["offset"] for each in shop.output("scores")] == list(range(3, 2_004))


def test_a_redacted_value_is_in_no_key_and_no_dead_letter(shop):
    shop.create()
    shop.pipelines(p={"key": "shop", "redact": ["card"]})
    record = b'{"shop": "s", "card": "4111-1111", "amount": 3}'
    shop.kafka.send(shop.topic, [(b"4111-1111", record), (b"s", record), (b"4111-1111", record[:-1])])
    shop.work()

    assert [score.key() for score in shop.output("scores")] == [None, b"s"]
    (letter,) = shop.output("dead_letters")
    assert "4111" not in repr((letter.key(), letter.value(), letter.headers()))


def test_notices_are_logged_with_control_codes_spelled_out(shop):
    shop.create()
    shop.send_values(*(json.dumps({"row\x1b[2J\nerror": n, "a": n * 7 % 11}).encode() for n in range(1_500)))
    log = shop.work().log

    assert r"row\x1b[2J\nerror" in log
    assert "\x1b" not in log


def test_a_missing_input_is_waited_for_while_other_pipelines_run(shop):
    shop.create()
    shop.send(200)
    shop.pipelines(p={}, late={"topic": f"{shop.topic}.late"})
    worker = shop.start()
    worker.says(f"the topic {shop.topic}.late does not exist")
    shop.settle()
    assert worker.get("/readyz") == (503, f"waiting for the topic {shop.topic}.late\n")

    shop.kafka.create(f"{shop.topic}.late")
    shop.kafka.send(f"{shop.topic}.late", [next(payments())])
    shop.settle()
    assert shop.audit().scores == 201


def test_a_backlog_of_large_messages_is_not_held_in_memory(shop):
    shop.create()
    shop.send(200)
    worker = shop.start().ready()
    shop.settle()
    process = psutil.Process(worker.process.pid)
    before, peak = process.memory_info().rss, 0

    # 400 MB that Kafka delivers in a few compressed fetches.
    worker.signal(signal.SIGSTOP)
    producer = shop.kafka.producer(**{"compression.type": "lz4"})
    for _ in range(4_000):
        producer.produce(shop.topic, b'{"amount": 50}' + b" " * 100_000)
    producer.flush()
    worker.signal(signal.SIGCONT)
    while shop.kafka.lag(shop.app, shop.topic):
        peak = max(peak, process.memory_info().rss)

    assert 0 < peak < before + 60 * 2**20
