import json
import math
import random
import re

import pytest
from confluent_kafka import Producer
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stream_ad.demo import cards
from stream_ad.inputs.paths import format_path
from stream_ad.settings.reading import event_reader
from stream_ad.topology.loading import load_topology
from tests.support.commands import json_lines, stream_ad, write_lines, write_table
from tests.support.examples import script
from tests.support.kafka_data import make_topic, topic_names
from tests.support.pictures import sound
from tests.support.producers import debezium
from tests.support.reading import batch_of
from tests.support.registry import LocalRegistry, avro, record

START = 1_772_323_200


def initialised(folder, *arguments):
    result = stream_ad("init", *arguments)
    assert result.status == 0, result.err
    (path := folder / "topology.yaml").write_text(result.out, "utf-8")
    [pipeline] = load_topology(path).pipelines.values()
    return path, pipeline


def readings(time, host, value, count=120):
    return [{time: START + n // 2 * 60, host: "ab"[n % 2], value: math.sin(n / 20)} for n in range(count)]


def test_payments_get_their_key_and_time_and_neither_a_label_nor_a_card_number_leaks(tmp_path):
    chance, example = random.Random(0), script("payments")
    rows = [
        example.payment(n, chance) | {"is_fraud": int(n == 7), "cardNumber": f"4111{n % 9}"}
        for n in range(600)
    ]
    path, pipeline = initialised(tmp_path, write_lines(tmp_path / "my shop.2026.jsonl", rows))

    assert (pipeline.topic, pipeline.kind) == ("my-shop", "records")
    assert (pipeline.key, pipeline.time) == (("merchant.id",), "created_at")
    assert (pipeline.ignore, pipeline.redact) == (("is_fraud",), ("cardNumber",))
    assert "payment_id" in path.read_text() and "4111" not in path.read_text()


def test_cards_get_features_and_no_field_is_listed_as_scored_that_replay_leaves_out(tmp_path):
    file = write_lines(tmp_path / "cards.jsonl", cards.payments(days=2))
    path, pipeline = initialised(tmp_path, file)
    assert pipeline.key == ("card_id",)
    assert {it.function: it.inputs for it in pipeline.features.values()} == {
        "count": (),
        "distinct": ("merchant_id",),
        "sum": ("amount",),
        "since_last": (),
        "speed": ("lat", "lon"),
        "ratio_to_usual": ("amount",),
        "first_seen": ("country",),
    }
    replayed = stream_ad("replay", file, "--topology", path)
    left_out = set(re.findall(r"left out: (\w+)", replayed.out))
    listed = re.findall(r"# Not scored, as .*: (.*)", path.read_text())
    assert replayed.status == 0 and "merchant_id" in left_out
    assert set(", ".join(listed).split(", ")) == left_out


def test_features_fit_what_the_sample_has_and_take_no_name_that_a_field_has(tmp_path):
    chance = random.Random(0)
    rows = [
        {"user": {"id": chance.randrange(200)}, "price": chance.random(), "times_usual": chance.random()}
        for _ in range(600)
    ]
    pipeline = initialised(tmp_path, write_lines(tmp_path / "untimed.jsonl", rows))[1]
    assert (pipeline.key, list(pipeline.features)) == (("user.id",), ["key_times_usual"])
    once_each = [row | {"user": {"id": f"u{at}"}} for at, row in enumerate(rows)]
    assert not initialised(tmp_path, write_lines(tmp_path / "once.jsonl", once_each))[1].features


def test_private_fields_are_found_by_their_values_too_and_however_far_back_they_stand(tmp_path):
    filler, chance = dict.fromkeys(map("c{}".format, range(70)), 1), random.Random(0)
    rows = [
        {
            "schema": {"fields": [{"field": name} for name in filler]},
            "payload": filler
            | {"who": f"u{n % 5}@example.com", "paid_with": "4111 1111 1111 1111", "api_key": "k"}
            | {"order": 4_000_000_000_000_000 + n, "amount": chance.random(), "fraud": int(n == 7)},
        }
        for n in range(100)
    ]
    pipeline = initialised(tmp_path, write_lines(tmp_path / "orders.jsonl", rows))[1]
    assert pipeline.redact == ("payload.who", "payload.paid_with", "payload.api_key")
    assert pipeline.ignore == ("schema", "payload.fraud")


def test_a_kafka_key_that_holds_a_private_field_is_redacted_with_it(broker, unique, tmp_path):
    make_topic(broker, unique)
    producer, chance = Producer({"bootstrap.servers": broker}), random.Random(0)
    for _ in range(100):
        row = {"email": f"u{chance.randrange(5)}@example.com", "balance": chance.random()}
        producer.produce(unique, json.dumps(row), json.dumps({"email": row["email"]}))
    producer.flush()
    path, pipeline = initialised(tmp_path, unique, "--broker", broker)
    replayed = stream_ad("replay", unique, "--topology", path, "--scores", "-")
    assert pipeline.key == ("_kafka.key",) and len(json_lines(replayed.out)) == 100
    assert "example.com" not in replayed.out + replayed.err


NAMES = st.text(st.sampled_from(list("a1 .:#\"'\\${}[],&*!|>%@`-\n\t\x1b\x85\u2028é💥")), max_size=6)


@given(NAMES)
@example("${HOME}")
@example("$${a")
@example("null")
@example("1e3")
@settings(max_examples=25, deadline=None, derandomize=True)
def test_any_field_name_reads_back_as_it_is(tmp_path_factory, name):
    folder = tmp_path_factory.mktemp("init")
    _, pipeline = initialised(
        folder, write_lines(folder / "a.jsonl", readings(f"{name} time", name, f"{name}!"))
    )
    assert (pipeline.key, pipeline.time) == ((format_path((name,)),), format_path((f"{name} time",)))


def test_what_init_prints_for_a_table_passes_check_and_scores_as_replay_alone_does(tmp_path):
    table = write_table(tmp_path / "no", readings("Time (UTC)", "host.name: #1", "${load}", 400))
    path, pipeline = initialised(tmp_path, table)
    assert pipeline.kind == "metrics" and stream_ad("check", path).status == 0
    declared, inferred = (
        [
            (it["key"], it["time"], it["score"])
            for it in json_lines(stream_ad("replay", table, "--scores", "-", *flags).out)
        ]
        for flags in (["--topology", path], [])
    )
    assert declared == inferred and len(declared) == 400 and declared[1][0] == "b"


@pytest.mark.parametrize("terminals", [20, 120, 200, 300, 2000])
def test_init_lists_the_categories_that_replay_scores(tmp_path, terminals):
    dice = random.Random(terminals)
    rows = [
        {name: f"n{dice.randrange(terminals)}" for name in ("terminal_id", "payer", "payee")}
        | {"channel": dice.choice("abc"), "size": dice.random()}
        for _ in range(300)
    ]
    path, _ = initialised(tmp_path, table := write_table(tmp_path / "a.csv", rows))
    said, done = (
        set(re.search("(?i)categories: (.*)", text)[1].split(", "))
        for text in (path.read_text(), stream_ad("replay", table, "--topology", path).out)
    )
    assert said == done


def test_a_text_among_readings_is_not_listed_as_scored(tmp_path):
    rows = [row | {"unit": "C"} for row in readings("time", "host", "heat")]
    path, _ = initialised(tmp_path, write_lines(tmp_path / "a.jsonl", rows))
    assert "# Numbers: heat\n# Not scored, as no number: unit\n" in path.read_text()


def test_line_protocol_and_a_folder_of_pictures_are_recognised(tmp_path):
    (lines := tmp_path / "out.txt").write_text("\n".join(list(script("hosts").lines())[:50]))
    pipeline = initialised(tmp_path, lines, "--topic", "telegraf")[1]
    assert (pipeline.topic, pipeline.format, pipeline.kind) == ("telegraf", "influx", "metrics")
    (tmp_path / "a.jpg").write_bytes(sound(0))
    assert initialised(tmp_path, tmp_path)[1].kind == "images"


def test_a_live_avro_topic_gets_a_topology_that_passes_check(broker, unique, tmp_path):
    make_topic(broker, unique, 2)
    producer, chance = Producer({"bootstrap.servers": broker}), random.Random(0)
    with LocalRegistry() as registry:
        frame = avro(registry.url, unique, record(till="string", cents="int"), {"till": "t0", "cents": 0})[:7]
        for till in chance.choices("123", k=300):
            producer.produce(unique, frame + till.encode() + bytes([2 * chance.randrange(64)]), f"t{till}")
        producer.flush()
        assert "--schema-registry" in stream_ad("init", unique, "--broker", broker).err

        path, pipeline = initialised(tmp_path, unique, "--broker", broker, "--schema-registry", registry.url)
        checked = stream_ad("check", path)
        replayed = stream_ad("replay", unique, "--topology", path, "--scores", "-")
    assert (pipeline.format, pipeline.key) == ("avro", ("till",))
    assert checked.status == 0 and "300 events" in checked.out
    assert len(json_lines(replayed.out)) == 300
    assert [name for name in topic_names(broker) if unique in name] == [unique]


@pytest.mark.parametrize(
    ("content", "flags", "said"),
    [
        (None, [], "add --broker"),
        ("", [], "no messages"),
        ("{}\n" + '{"a": \n' * 3, [], "cannot be read"),
        (json.dumps({"a": 1}), ["--topic", "a b"], "topic: use up to"),
        (json.dumps({"a": 1}), ["--schema-registry", "registry:8081"], "write an address"),
    ],
)
def test_what_gives_no_topology_gives_one_line(tmp_path, content, flags, said):
    if content is not None:
        (tmp_path / "in.jsonl").write_text(content)
    result = stream_ad("init", tmp_path / "in.jsonl", *flags)
    assert (result.status, result.out) == (2, "") and said in result.err and result.err.count("\n") == 1


def test_debeziums_snapshot_is_left_out(tmp_path):
    rows = [debezium({"amount": number % 17}, START + number, op="r") for number in range(100)]
    _, pipeline = initialised(tmp_path, write_lines(tmp_path / "changes.jsonl", rows))
    changes = [debezium({"amount": 1}, START, op) for op in "rcud"]
    assert [it["op"] for it in event_reader(pipeline).read(batch_of(*changes)).events.documents] == ["c", "u"]
