import base64
import math
import random

import pytest

from stream_ad.errors import UserError
from stream_ad.offline.inference.pipeline import infer_pipeline
from tests.support import producers
from tests.support.commands import payments
from tests.support.pictures import sound
from tests.support.reading import batch_of

WORDS = "the parcel came late"
START = 1_772_323_200
METRICS = {"kind": "metrics", "time": "at"}


def inferred(messages, notes=None, keys=None, **given):
    sample = batch_of(*messages, keys=keys, headers=[()] * len(messages))
    return infer_pipeline(sample, given, [].append if notes is None else notes.append).settings


@pytest.mark.parametrize(
    ("document", "kind", "hint"),
    [
        ({"id": 7, "body": WORDS, "fraud": 0}, "text", ""),
        ({"level": "info", "msg": WORDS, "bytes": 512}, "logs", ""),
        ({"message": f"2026-03-01 12:00:07 {WORDS}"}, "logs", ""),
        ({"level": "INFO", "message": "served", "ms": 12}, "logs", ""),
        ({"request": "GET /cart HTTP/1.1", "status": "200", "request_time": 0.25}, "logs", ""),
        ({"endpoint": "/cart", "status": 200, "latency": 12}, None, ""),
        ({"MESSAGE": "Started the daily clean-up", "PRIORITY": "6"}, "logs", ""),
        ({"amount": 9.5, "message": WORDS}, None, "--kind text would"),
        ({"stars": 1, "review": "it broke on the first day"}, None, "--kind text --field review"),
        ({"amount": 9.5, "message": "OK"}, None, ""),
    ],
)
def test_records_that_hold_only_words_are_read_as_logs_or_text(document, kind, hint):
    notes = []
    assert inferred([document] * 5, notes, ignore=["fraud"]).get("kind") == kind
    assert hint in "".join(notes) and bool(notes) == bool(hint)


def rows(fields, step=lambda chance: 60, count=400):
    chance, at = random.Random(0), START
    return [{"at": (at := at + step(chance))} | fields(number, chance) for number in range(count)]


def irregular(chance):
    return chance.expovariate(1 / 60)


def wave(number, chance):
    return math.sin(number / 30) + chance.gauss(0, 0.1)


def hosts(number, chance):
    return {"region": f"r{number % 2}", "host": f"h{number % 4}", "cpu": wave(number, chance)}


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (rows(lambda n, c: {"value": c.random()}), METRICS),
        (rows(lambda n, c: {"value": wave(n, c)}, irregular), METRICS),
        (rows(lambda n, c: {"heat": wave(n, c), "volts": c.random(), "anomaly": int(n > 300)}), METRICS),
        (rows(hosts), METRICS | {"key": ["host"]}),
        (rows(lambda n, c: {"sensor": n % 5, "value": c.random()}), METRICS | {"key": ["sensor"]}),
        (rows(lambda n, c: {"device": "first", "value": c.random()}), METRICS | {"key": ["device"]}),
        (
            rows(
                lambda n, c: {"host": "ab"[n % 2], "metric": "xyz"[n % 3], "value": c.random() + 9 * (n % 3)}
            ),
            METRICS | {"key": ["host", "metric"]},
        ),
        (payments(400), {}),
        (rows(lambda n, c: {"amount": c.random()}, irregular), {}),
        (rows(lambda n, c: {"amount": c.random(), "fee": c.random(), "fraud": int(n > 300)}), {}),
        (rows(lambda n, c: {"id": f"{c.getrandbits(40):x}", "balance": wave(n, c)}), {}),
        (
            rows(
                lambda n, c: {"shop": (shop := c.choice("abc")), "amount": ord(shop) + c.random()}, irregular
            ),
            {},
        ),
        ([{"value": math.sin(number / 30)} for number in range(400)], {}),
    ],
)
def test_readings_in_time_are_metrics_and_independent_rows_are_not(events, expected):
    assert inferred(events) == expected


def test_a_kafka_key_can_tell_series_apart():
    events = rows(lambda n, c: {"value": c.random()}, count=200)
    found = inferred([it for it in events for _ in "ab"], keys=[b"a", b"b"] * 200)
    assert found == METRICS | {"key": ["_kafka.key"]}
    assert inferred(events, keys=[f"id-{number}".encode() for number in range(200)]) == METRICS


def test_the_users_choices_come_first():
    events = rows(hosts)
    assert inferred(events, kind="records") == inferred(events, detectors=["knn"]) == {}
    assert inferred(events, kind="metrics") == {"time": "at", "key": ["host"]}
    assert inferred(events, key=["host"], time="at") == {"kind": "metrics"}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (
            {"metrics": [{"name": "a", "tags": {}, "fields": {"b": 1}, "timestamp": 1}]},
            {"format": "telegraf"},
        ),
        (b"cpu,host=a idle=1 1772366400000000000", {"format": "influx"}),
        ({"schema": {}, "payload": producers.debezium({"a": 1}, START)}, {"format": "debezium"}),
        (producers.fluent_bit("up", "cart", 1.5), {"format": "fluent-bit"}),
        ({"@timestamp": "2026-03-01T12:00:00Z", "log": "GET /"}, {"format": "fluent-bit"}),
        ({"schema": {"fields": []}, "payload": {"a": 1}}, {"ignore": ["schema"]}),
        (b"21.5\n", {"format": "csv", "csv": {"columns": ["value"]}}),
        (producers.filebeat("up", "cart", "2026-03-01"), {"format": "filebeat"}),
        (producers.otel_logs({"a": ["up"]}, 1), {"format": "otel-logs"}),
        (producers.otel_metrics(1, 1), {"format": "otel-metrics"}),
        (b"a;b\n1;2", {"format": "csv", "csv": {"columns": ["a", "b"], "delimiter": ";"}}),
        (b"x,2", {"format": "csv", "csv": {"columns": ["column1", "column2"]}}),
        (b"2026-03-01T12:00:07|INFO|orders|created|7", {"kind": "logs"}),
        (b"2026-03-01 12:00:07,120 INFO the disk is full", {"kind": "logs"}),
        (WORDS.encode(), {"kind": "text"}),
        (sound(0), {"kind": "images"}),
        ({"a": {"jpeg": base64.b64encode(sound(0)).decode()}}, {"kind": "images", "fields": ["a.jpeg"]}),
        ({"rows": [{"ts": START, "v": 1}] * 2}, {"split": "rows"}),
        ({"ts": START, "lines": [{"price": 1}] * 2}, {}),
    ],
    ids=range(19),
)
def test_a_format_is_told_from_the_messages(message, expected):
    assert inferred([message] * 5) == expected


@pytest.mark.parametrize(
    "lines", [[b"bob,login,ok", b"ada,login,7"], [b"bob,login,ok", b"ada,logout,no", b"eve,view,7"]]
)
def test_an_event_of_words_is_not_taken_for_a_header(lines):
    assert inferred(lines)["csv"] == {"columns": ["column1", "column2", "column3"]}


def test_messages_that_name_a_schema_need_a_registry():
    with pytest.raises(UserError, match="--schema-registry"):
        inferred([b"\0\0\0\0\1\2"])
