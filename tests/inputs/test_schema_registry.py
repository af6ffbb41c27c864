"""Messages from Confluent's own serialisers. SCHEMA_REGISTRY_URL names a real registry to use."""

import base64
import io
import json
import os
import shutil
import ssl
import subprocess
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.errors import Unavailable, UserError
from stream_ad.offline.inference.pipeline import infer_pipeline, read_sample
from stream_ad.topology.loading import load_topology
from tests.support.broker import free_port
from tests.support.commands import stream_ad, write_lines
from tests.support.pictures import sound
from tests.support.reading import batch_of, causes, read, reader
from tests.support.registry import BY_TOPIC, LocalRegistry, avro, record

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
ANY_OBJECT = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}


@pytest.fixture(scope="module")
def stand_in():
    with LocalRegistry() as registry:
        yield registry


@pytest.fixture
def url(stand_in):
    return os.environ.get("SCHEMA_REGISTRY_URL") or stand_in.url


def framed(url, subject, schema, payload):
    return b"\0" + SchemaRegistryClient({"url": url}).register_schema(subject, schema).to_bytes(4) + payload


def test_avro_is_read_with_the_schema_that_wrote_it_as_that_changes(url, unique):
    money = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
    old = {"at": {"type": "long", "logicalType": "timestamp-millis"}, "amount": money, "shop": "string"}
    new = {"at": old["at"], "amount": money, "tip": ["null", "double"]}
    first = avro(url, unique, record(**old), {"at": NOON, "amount": Decimal("-12.50"), "shop": "a"})
    second = avro(url, unique + "2", record(**new), {"at": NOON, "amount": Decimal(3), "tip": 0.5})

    events = read(first, second, first, format="avro", schema_registry=url, time="at", key="shop").events
    assert [(it["amount"], it.get("tip")) for it in events.documents] == [
        (-12.5, None),
        (3, 0.5),
        (-12.5, None),
    ]
    assert events.keys == ["a", None, "a"] and set(events.times) == {NOON.timestamp() * 1000}


def test_an_id_means_the_schema_in_the_context_of_its_subject(tmp_path):
    with LocalRegistry() as registry:
        key = framed(registry.url, "t-key", Schema(json.dumps(record(till="int")), "AVRO"), b"\x0e")
        staging = registry.context(".staging").url
        value = avro(staging, "t", record(amount="int"), {"amount": 3})
        assert key[:5] == value[:5]
        events = (
            reader(schema_registry=registry.url, key="_kafka.key.till")
            .read(batch_of(value, keys=[key]))
            .events
        )
        assert (events.keys, events.documents[0]["amount"]) == (["7"], 3)
        findings = infer_pipeline(batch_of(value), {"topic": "t", "schema_registry": registry.url}, print)
        assert read_sample(batch_of(value), findings).events.documents == [{"amount": 3}]

        named_otherwise = avro(staging, "Refund", record(back="int"), {"back": 1})
        assert read(named_otherwise, schema_registry=staging).events.documents == [{"back": 1}]


def test_a_schema_of_another_subject_is_found_where_the_subject_limits_the_search():
    with LocalRegistry() as registry:
        registry.limits_to_subject = True
        message = avro(registry.url, "Payment", record(amount="int"), {"amount": 3})
        assert read(message, schema_registry=registry.url).events.documents == [{"amount": 3}]


def test_an_avro_schema_may_refer_to_another(url, unique):
    shop, payload = record("Shop", id="string"), io.BytesIO()
    framed(url, f"{unique}-shop", Schema(json.dumps(shop), "AVRO"), b"")
    fastavro.schemaless_writer(payload, record(shop=shop), {"shop": {"id": "a"}})
    schema = Schema(json.dumps(record(shop="Shop")), "AVRO", [SchemaReference("Shop", f"{unique}-shop", 1)])
    message = framed(url, unique, schema, payload.getvalue())
    assert read(message, schema_registry=url).events.documents == [{"shop": {"id": "a"}}]


def test_a_topic_may_hold_a_union_of_types_that_refer_to_a_shared_one(url, unique):
    def refer(*names):
        return [SchemaReference(name, f"{unique}-{name}", 1) for name in names]

    for schema, needs in (
        (record("Shop", n="int"), ()),
        (record("Sale", shop="Shop"), ("Shop",)),
        (record("Refund", back="Shop"), ("Shop",)),
    ):
        framed(url, f"{unique}-{schema['name']}", Schema(json.dumps(schema), "AVRO", refer(*needs)), b"")
    frame = framed(url, unique, Schema('["Sale", "Refund"]', "AVRO", refer("Sale", "Refund")), b"")
    events = read(frame + b"\0\2", frame + b"\2\4", schema_registry=url).events
    assert events.documents == [{"shop": {"n": 1}}, {"back": {"n": 2}}]


def test_what_java_writes_and_python_would_refuse_is_no_dead_letter(stand_in, unique):
    schema = record(until={"type": "long", "logicalType": "timestamp-millis"}, note="string")
    schema["fields"][1]["default"] = None  # of the wrong type
    never = b"\xfe" + b"\xff" * 8 + b"\x01"
    frame = framed(stand_in.url, unique, Schema(json.dumps(schema), "AVRO"), b"")
    broken = framed(stand_in.url, unique, Schema(json.dumps(record(a="Unknown")), "AVRO"), b"\0")

    prepared = read(frame + b"\0\2a", frame + never + b"\2b", broken, schema_registry=[stand_in.url] * 2)
    assert prepared.events.documents == [
        {"until": "1970-01-01T00:00:00Z", "note": "a"},
        {"until": 2**63 - 1, "note": "b"},
    ]
    assert causes(prepared) == ["invalid_schema"]


def test_json_schema_and_plain_json_share_a_topic(url, unique):
    message = framed(url, unique, Schema(json.dumps(ANY_OBJECT), "JSON"), b'{"a": 1}')
    prepared = read(message, {"a": 2}, message[:-1], format="json-schema", schema_registry=url)
    assert prepared.events.documents == [{"a": 1}, {"a": 2}] and causes(prepared) == ["invalid_json"]


def test_texts_pictures_and_producers_formats_come_in_avro_too(url, unique):
    line = avro(url, unique + "a", "string", "disk is full")
    assert read(line, kind="logs", schema_registry=url).events.documents == [{"message": "disk is full"}]
    shot = avro(url, unique + "b", record(image="bytes"), {"image": sound(0)})
    [document] = read(shot, kind="images", format="avro", schema_registry=url).events.documents
    assert base64.b64decode(document["image"]) == sound(0)
    schema = record(op="string", after=record("Row", n="int"), source=record("Source", ts_ms="long"))
    change = avro(url, unique + "c", schema, {"op": "c", "after": {"n": 1}, "source": {"ts_ms": 2 * 10**12}})
    assert list(read(change, format="debezium", schema_registry=url).events.times) == [2 * 10**12]


def test_a_key_may_have_a_schema_or_only_look_so(url, unique):
    keys = [avro(url, unique, record(id="int"), {"id": 7}), (5).to_bytes(8)]
    batch = batch_of({}, {}, keys=keys)
    assert reader(key="_kafka.key.id", schema_registry=url).read(batch).events.keys == ["7", None]
    assert reader(key="_kafka.key", schema_registry=url).read(batch).events.keys[1] == "0x0000000000000005"


def test_an_unknown_id_or_a_damaged_payload_is_a_dead_letter(url, unique):
    good = avro(url, unique, record(card="string"), {"card": "4111-1111"})
    unknown = [b"\0" + number.to_bytes(4) + good[5:] for number in (999_999, 2**32 - 1)]
    prepared = read(*unknown, good[:-2], good, format="avro", schema_registry=url)
    assert causes(prepared) == ["unknown_schema", "unknown_schema", "invalid_payload"]
    assert len(prepared.events) == 1 and "4111" not in str(prepared.dead_letters)
    assert "schema_registry" in read(good).dead_letters[0].detail


@pytest.fixture(scope="module")
def types():
    """A schema with two message types, which imports one of the user's and one of Google's."""
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in (
        """name: "shop.proto" package: "pay" syntax: "proto3"
        message_type {name: "Shop" field {name: "id" number: 1 type: TYPE_STRING}}""",
        """name: "pay.proto" package: "pay" syntax: "proto3"
        dependency: ["shop.proto", "google/protobuf/timestamp.proto"]
        enum_type {name: "Status" value {name: "OK" number: 0} value {name: "DECLINED" number: 1}}
        message_type {name: "Refund" field {name: "why" number: 1 type: TYPE_STRING}}
        message_type {
          name: "Payment"
          field {name: "total_cents" number: 1 type: TYPE_INT64}
          field {name: "status" number: 2 type_name: ".pay.Status"}
          field {name: "shop" number: 3 type_name: ".pay.Shop"}
          field {name: "at" number: 4 type_name: ".google.protobuf.Timestamp"}
          field {name: "lines" number: 5 type_name: ".pay.Payment.Line" label: LABEL_REPEATED}
          nested_type {name: "Line" field {name: "price" number: 1 type: TYPE_DOUBLE}}
        }""",
    ):
        pool.Add(text_format.Parse(text, descriptor_pb2.FileDescriptorProto()))
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"pay.{name}"))


def protobuf(url, message, headers=None, **options):
    serialise = ProtobufSerializer(type(message), SchemaRegistryClient({"url": url}), BY_TOPIC | options)
    return serialise(message, SerializationContext("pay", "value", headers))


def test_protobuf_is_read_whichever_of_its_schemas_types_it_has(stand_in, types):
    paid = types("Payment")(total_cents=2**40, status=1, shop={"id": "a"}, at=NOON, lines=[{"price": 2.5}])
    messages = paid, types("Refund")(why="late"), types("Payment.Line")(price=1), types("Payment")()
    values = [protobuf(stand_in.url, message) for message in messages]
    prepared = read(*values, values[0][:5] + b"\x02\x12", format="protobuf", schema_registry=stand_in.url)
    assert prepared.events.documents == [
        {
            "total_cents": 2**40,
            "status": "DECLINED",
            "shop": {"id": "a"},
            "at": "2026-03-01T12:00:00Z",
            "lines": [{"price": 2.5}],
        },
        {"why": "late"},
        {"price": 1},
        {"total_cents": 0, "status": "OK", "lines": []},
    ]
    assert causes(prepared) == ["invalid_payload"]


def test_a_registry_that_gives_protobuf_only_as_text_is_named_as_the_cause(stand_in):
    message = framed(stand_in.url, "text", Schema('syntax = "proto3"; message A {}', "PROTOBUF"), b"\0")
    assert "format=serialized" in read(message, schema_registry=stand_in.url).dead_letters[0].detail


def test_a_header_may_name_the_schema_by_its_guid(stand_in, types):
    headers, in_header = [[], []], {"schema.id.serializer": header_schema_id_serializer}
    values = (
        avro(stand_in.url, "guid", record(n="int"), {"n": 0}, headers[0], **in_header),
        protobuf(stand_in.url, types("Payment.Line")(price=3), headers[1], **in_header),
    )
    events = reader(schema_registry=stand_in.url).read(batch_of(*values, headers=headers)).events
    assert events.documents == [{"n": 0}, {"price": 3}]


def test_any_payload_ends_as_events_or_a_dead_letter(stand_in, types):
    schema = record(
        a={"type": "array", "items": "double"}, b=["null", "string"], c={"type": "map", "values": "int"}
    )
    frames = (
        avro(stand_in.url, "any", schema, {"a": [], "b": None, "c": {}}),
        protobuf(stand_in.url, types("Payment")()),
    )
    events = reader(schema_registry=stand_in.url)

    @given(st.sampled_from(frames), st.binary(max_size=30))
    @settings(max_examples=200, deadline=None)
    def check(frame, payload):
        prepared = events.read(batch_of(frame[:5] + payload))
        assert len(prepared.events) + len(prepared.dead_letters) == 1

    check()


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        ((503, b"busy"), "answered 503"),
        ((401, {"error_code": 401}), "username and password"),
        ((404, b"<html>no such route</html>"), "answered 404"),
        ((404, {"error_code": 404}), "answered 404"),
        ((200, b"<html>sign in</html>"), "not a schema"),
    ],
)
def test_an_outage_is_never_a_dead_letter_and_the_same_batch_is_read_after_it(failure, said):
    with LocalRegistry() as registry:
        batch = batch_of(*[avro(registry.url, "t", record(n="int"), {"n": 1})] * 3)
        events = reader(schema_registry=registry.url)
        registry.failure = failure
        with pytest.raises(Unavailable, match=said):
            events.read(batch)
        registry.failure = None
        assert len(events.read(batch).events) == 3
        registry.failure = failure  # a known schema needs no registry
        assert len(events.read(batch).events) == 3


def test_a_registry_that_is_down_is_an_outage():
    with pytest.raises(Unavailable, match="cannot use the Schema Registry"):
        read(b"\0\0\0\0\1\2", schema_registry=f"http://127.0.0.1:{free_port()}")


def test_a_flood_of_one_unknown_id_asks_the_registry_once(stand_in):
    events, before = reader(schema_registry=stand_in.url), stand_in.requests
    assert len(events.read(batch_of(*[b"\0\0\1\0\0\2"] * 100)).dead_letters) == 100
    assert stand_in.requests - before == 2  # with its subject, and without


def test_certificates_are_verified_and_a_password_comes_from_a_file(tmp_path, require):
    require([] if shutil.which("openssl") else ["openssl"], "TLS")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2 -subj /CN=registry "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key -out crt -nodes"
    )
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    crt, key, secret = (tmp_path / name for name in ("crt", "key", "secret"))
    secret.write_text("horse:battery\n")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=crt)
    tls.load_cert_chain(crt, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    authorization = "Basic " + base64.b64encode(b"me:horse:battery").decode()
    with LocalRegistry(tls, authorization) as registry:
        registry.answer("/subjects/t/versions", {"schema": json.dumps(record(n="int"))}, authorization)
        access = {"url": registry.url, "username": "me", "password_file": secret}
        access |= {"ca_file": crt, "cert_file": crt, "key_file": key}

        assert read(b"\0\0\0\0\1\2", schema_registry=access).events.documents == [{"n": 1}]
        for change, error, said in (
            ({"ca_file": None}, Unavailable, "CERTIFICATE_VERIFY_FAILED"),
            ({"username": "you"}, Unavailable, "401"),
            ({"password_file": tmp_path / "absent"}, UserError, "cannot read"),
            ({"ca_file": secret}, UserError, "as PEM"),
        ):
            with pytest.raises(error, match=said):
                read(b"\0\0\0\0\1\2", schema_registry=access | change)


def test_a_password_reaches_neither_a_model_nor_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "correct-horse")
    text = "app: a\nschema_registry: %s\npipelines: {p: {topic: t, format: avro}}"
    (topology := tmp_path / "t.yaml").write_text(
        text % '{url: "http://127.0.0.1:1", username: me, password: "${SECRET}"}'
    )
    rows = write_lines(tmp_path / "rows.jsonl", [{"a": n % 17, "b": n % 13} for n in range(700)])

    assert stream_ad("train", rows, "--topology", topology, "--out", tmp_path / "model").status == 0
    assert not any(
        b"horse" in file.read_bytes() for file in (tmp_path / "model").glob("*/*") if file.is_file()
    )
    assert "horse" not in repr(load_topology(topology))
    assert stream_ad("replay", rows, "--model", tmp_path / "model").status == 0
    for registry, said in (
        ('"http://me:${SECRET}@127.0.0.1:1"', "with no login in it"),
        ("", "needs `schema_reg"),
    ):
        topology.write_text(text % registry)
        with pytest.raises(UserError, match=said) as refusal:
            load_topology(topology)
        assert "horse" not in str(refusal.value)


def test_a_decimal_whose_scale_passes_its_precision_is_read(stand_in, unique):
    schema = record(amount={"type": "bytes", "logicalType": "decimal", "precision": 64, "scale": 127})
    digits = (125 * 10**126).to_bytes(55)
    message = framed(
        stand_in.url, unique, Schema(json.dumps(schema), "AVRO"), bytes([2 * len(digits)]) + digits
    )
    assert read(message, schema_registry=stand_in.url).events.documents == [{"amount": 12.5}]


def test_googles_common_types_need_not_be_in_the_registry(stand_in, unique):
    text = """name: "price.proto" syntax: "proto3"
    dependency: ["google/type/decimal.proto", "google/type/interval.proto"]
    message_type {name: "Price" field {name: "net" number: 1 type_name: ".google.type.Decimal"}}"""
    descriptor = text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString()
    schema = Schema(base64.b64encode(descriptor).decode(), "PROTOBUF")
    message = framed(stand_in.url, unique, schema, b"\0\x0a\x06\x0a\x0412.5")
    assert read(message, schema_registry=stand_in.url).events.documents == [{"net": 12.5}]
