import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.engine.pipeline import Pipeline
from stream_ad.inputs.files.reader import open_messages
from stream_ad.inputs.files.streams import FileOptions
from stream_ad.settings.section import Misplaced
from tests.support import producers
from tests.support.reading import batch_of, causes, read, reader
from tests.support.settings import settings_of

NOON = 1_772_366_400  # 2026-03-01T12:00:00Z
CPU = {"name": "cpu", "tags": {"host": "a", "cpu": "0"}, "fields": {"idle": 9.5}, "timestamp": NOON}
CSV = {"format": "csv", "csv": {"columns": ["at", "zip", "amount"]}}


def test_a_telegraf_series_is_the_same_in_json_in_a_batch_and_in_line_protocol():
    line = b"cpu,cpu=0,host=a idle=9.5 1772366400000000000\n"
    events = read(CPU, {"metrics": [CPU, CPU]}, line * 2, format="telegraf").events
    assert events.keys == ["cpu,cpu=0,host=a"] * 5 and set(events.times) == {NOON * 1000}
    assert [document["fields"] for document in events.documents] == [{"idle": 9.5}] * 5
    assert events.indexes == [None, 0, 1, 0, 1]


def test_line_protocol_keeps_its_types_and_escapes():
    line = (
        b'# note\nmy\\ disk,path=C:\\dir,a\\,b=x\\ y n=-3i,u=4u,f=1e3,ok=T,s="a \\"b\\", c=1\nd" 5\r\nup v=1'
    )
    first, second = read(line, format="influx").events.documents
    assert (first["name"], first["tags"]) == ("my disk", {"path": "C:\\dir", "a,b": "x y"})
    assert first["fields"] == {"n": -3, "u": 4, "f": 1000.0, "ok": True, "s": 'a "b", c=1\nd'}
    assert (second["_series"], second["timestamp"]) == ("up", None)


def test_tags_that_hold_commas_do_not_merge_series():
    one, other = (CPU | {"tags": tags} for tags in ({"a": "1,b=2"}, {"a": "1", "b": "2"}))
    assert len(set(read(one, other, format="telegraf").events.keys)) == 2


def test_a_metric_with_long_tags_is_still_a_series_of_its_own():
    metrics = [CPU | {"tags": {"label": "x" * 2_000, "name": name}} for name in "aba"]
    first, second, third = read(*metrics, format="telegraf").events.keys
    assert first == third != second and first.startswith("cpu,label=xx")


def test_a_redacted_tag_does_not_show_in_the_key():
    settings = settings_of(topic="t", format="telegraf", redact="tags.host")
    [key] = Pipeline("p", settings).read(batch_of(CPU)).events.keys
    assert key.startswith("redacted-")


def test_debezium_scores_the_row_after_a_change_and_counts_deletes():
    decimal = {
        "field": "total",
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": {"scale": "2"},
    }
    schema = {"fields": [{"field": "after", "fields": [decimal]}]}
    created, deleted = producers.debezium({"total": "BOI="}, NOON), producers.debezium(None, NOON, op="d")
    prepared = read({"schema": schema, "payload": created}, deleted, None, format="debezium")

    assert [document["after"] for document in prepared.events.documents] == [{"total": 12.5}]
    assert list(prepared.events.times) == [NOON * 1000]
    assert prepared.skipped == {"filtered": 1, "tombstones": 1}
    assert len(read(deleted, format="debezium", filter={"op": "d"}).events) == 1
    [document] = read(producers.debezium('{"n": 1}', NOON), format="debezium").events.documents
    assert document["after"] == {"n": 1}


def test_a_date_column_is_a_date_and_not_a_number_of_days():
    columns = [{"field": name, "type": "int32", "name": "io.debezium.time.Date"} for name in "abc"]
    change = producers.debezium({"a": 20_513, "b": None, "c": 2**31 - 1, "d": 20_513}, NOON)
    message = {"schema": {"fields": [{"field": "after", "fields": columns}]}, "payload": change}
    [document] = read(message, format="debezium").events.documents
    assert document["after"] == {"a": "2026-03-01", "b": None, "c": 2**31 - 1, "d": 20_513}


def test_a_numeric_column_with_no_scale_needs_no_schema():
    change = producers.debezium({"total": {"scale": 2, "value": "BOI="}}, NOON)
    assert read(change, format="debezium").events.documents[0]["after"] == {"total": 12.5}


@pytest.mark.parametrize("blank", ["", "\n", " \t\r\n", "\x1b[0m\n"])
@pytest.mark.parametrize(
    ("format", "shipped"), [("fluent-bit", producers.fluent_bit), ("filebeat", producers.filebeat)]
)
def test_a_blank_shipped_line_is_skipped_and_costs_no_other(format, shipped, blank):
    prepared = read([shipped(line, "cart", 1.0) for line in (blank, " up\n")], format=format)
    assert (prepared.events.indexes, prepared.skipped) == ([1], {"filtered": 1})


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ("fluent-bit", producers.fluent_bit("disk is full", "cart", NOON + 0.25)),
        ("fluent-bit", [{"date": NOON + 0.25, "log": "disk is full", "container_name": "cart"}]),
        ("filebeat", producers.filebeat("disk is full", "cart", "2026-03-01T12:00:00.250Z")),
        ("otel-logs", producers.otel_logs({"cart": ["disk is full"]}, NOON * 10**9 + 250_000_000)),
    ],
)
def test_a_shipped_line_has_its_service_and_its_time(format, message):
    events = read(message, format=format).events
    assert (events.keys, list(events.times)) == (["cart"], [NOON * 1000 + 250])


def test_an_opentelemetry_message_holds_many_events_and_a_blank_one_costs_no_other():
    prepared = read(producers.otel_logs({"a": ["up", ""], "b": ["down"]}, NOON * 10**9), format="otel-logs")
    assert prepared.events.keys == ["a", "a", "b"]
    assert [(it["body"], it["level"]) for it in prepared.events.documents][1:] == [
        ("(no body)", "ERROR"),
        ("down", "ERROR"),
    ]


def test_opentelemetry_metrics_become_series():
    events = read(producers.otel_metrics(2**40, NOON * 10**9), format="otel-metrics").events
    assert events.keys == ["queue.depth,queue=7,service.name=cart", "latency,service.name=cart"]
    assert [it["fields"] for it in events.documents] == [
        {"queue.depth": 2**40},
        {"latency_count": 4, "latency_sum": 0.5},
    ]


def sent_by(resource, metric="queue.depth", **settings):
    message = producers.otel_metrics(1, NOON * 10**9)
    message["resourceMetrics"][0]["scopeMetrics"][0]["metrics"][0]["name"] = metric
    attributes = [{"key": name, "value": {"stringValue": text}} for name, text in resource.items()]
    message["resourceMetrics"][0]["resource"] = {"attributes": attributes}
    return read(message, format="otel-metrics", **settings)


@pytest.mark.parametrize(
    ("attribute", "series"),
    [
        *((it, 2) for it in ("k8s.node.name", "k8s.container.name", "postgresql.table.name", "process.pid")),
        *((it, 1) for it in ("service.version", "container.image.name", "telemetry.sdk.name", "k8s.pod.uid")),
    ],
)
def test_senders_have_their_own_series_and_a_new_release_keeps_them(attribute, series):
    assert len({sent_by({attribute: value}).events.keys[0] for value in "ab"}) == series


@pytest.mark.parametrize(
    ("metric", "shared", "attribute", "series"),
    [
        ("haproxy.sessions.count", ["host.name"], "haproxy.proxy_name", 2),
        ("haproxy.sessions.count", ["host.name", "haproxy.addr"], "proxy_name", 2),
        ("haproxy.sessions.count", ["haproxy.proxy_name"], "haproxy.pid", 1),
        ("k8s.replicaset.available", ["k8s.namespace.name"], "k8s.replicaset.name", 2),
        ("k8s.replicaset.available", ["k8s.replicaset.name"], "k8s.replicaset.uid", 1),
        ("mysql.buffer_pool.pages", ["host.name"], "mysql.instance.endpoint", 2),
        ("redis.clients.connected", ["redis.version"], "server.port", 2),
        ("redis.clients.connected", ["server.port"], "redis.version", 1),
        ("k8s.deployment.available", ["k8s.deployment.name"], "k8s.replicaset.name", 1),
    ],
)
def test_a_sender_with_no_name_is_told_apart_by_what_outlasts_a_restart(metric, shared, attribute, series):
    resources = (dict.fromkeys(shared, "x") | {attribute: value} for value in "ab")
    assert len({sent_by(it, metric).events.keys[0] for it in resources}) == series


def test_a_named_sender_has_only_its_names_and_what_the_key_adds():
    pod = {"k8s.pod.name": "p", "k8s.pod.ip": "10.0.0.1", "k8s.replicaset.name": "r", "shard": "3"}
    assert sent_by(pod, "k8s.pod.cpu").events.keys[0] == "k8s.pod.cpu,k8s.pod.name=p,queue=7"
    assert sent_by(pod, key=["_series", "resource.shard"]).events.keys[1] == "latency,k8s.pod.name=p|3"


def test_a_point_with_no_recorded_value_is_missing_and_not_zero():
    message = producers.otel_metrics(0, NOON * 10**9)
    gauge, histogram = message["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]
    gauge["gauge"]["dataPoints"][0]["flags"] = 1
    histogram["histogram"]["dataPoints"] = [{"flags": 1}]
    assert [it["fields"] for it in read(message, format="otel-metrics").events.documents] == [
        {"queue.depth": None},
        {"latency_count": None, "latency_sum": None},
    ]


def test_a_huge_sender_is_refused_before_each_point_repeats_it():
    assert causes(sent_by({"host.name": "x" * 500_000})) == ["key_too_long"]


def test_a_format_only_fills_what_the_pipeline_leaves_open():
    def chosen(**given):
        settings = settings_of(topic="t", format="telegraf", **given)
        return settings.kind, settings.key, settings.time, settings.fields

    assert chosen() == ("metrics", ("_series",), "timestamp", ("fields",))
    assert chosen(kind="records", key=[], fields="fields.idle") == (
        "records",
        (),
        "timestamp",
        ("fields.idle",),
    )


def test_csv_lines_become_typed_records_and_a_header_is_no_event():
    lines = b'\xef\xbb\xbfat,zip,amount\r\n1, 00123, 2.5\r\n\r\n2,"a,\nb",N/A\r\n'
    prepared = read(lines, b"At,ZIP,amount", b"1,2", b'1,"2,3', **CSV)
    assert prepared.events.documents == [
        {"at": 1, "zip": "00123", "amount": 2.5},
        {"at": 2, "zip": "a,\nb", "amount": None},
    ]
    assert causes(prepared) == ["invalid_csv"] * 2 and prepared.skipped == {"empty_messages": 1}


@pytest.mark.parametrize("text", ["1,00123,2.5\n", "Export\n\namount;at;zip\n2,5;1;00123\n"])
def test_a_file_gives_a_csv_pipeline_the_same_events_with_a_header_or_without(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    _, [batch] = open_messages(path, FileOptions(columns=CSV["csv"]["columns"]), "records", "csv")
    assert reader(**CSV).read(batch).events.documents == [{"at": 1, "zip": "00123", "amount": 2.5}]


def test_lines_of_csv_give_the_same_events_from_a_file_as_from_a_topic(tmp_path):
    lines = b'at,zip,amount\n12%,$5,none\n3 kg,"1,234",13/01/2026\n7,00123,N/A\n'
    (path := tmp_path / "a.csv").write_bytes(lines)
    _, [batch] = open_messages(path, FileOptions(columns=CSV["csv"]["columns"]), "records", "csv")
    documents = read(lines, **CSV).events.documents
    assert reader(**CSV).read(batch).events.documents == documents
    assert documents[0] == {"at": 12, "zip": 5, "amount": "none"}


def test_a_counter_is_refused_where_no_detector_would_score_it():
    given = {"topic": "t", "kind": "metrics", "types": {"x": "counter"}}
    assert settings_of(**given, detectors=["series"]).types == {"x": "counter"}
    with pytest.raises(Misplaced, match="knn cannot score a counter's rate"):
        settings_of(**given, detectors=["knn"])


def test_the_limit_on_values_is_for_each_event_of_a_batch():
    assert len(read({"metrics": [CPU] * 2_000}, format="telegraf").events) == 2_000
    assert len(read({"rows": [CPU] * 2_000}, split="rows").events) == 2_000
    wide = dict.fromkeys(map(str, range(10_001)))
    assert causes(read(CPU | {"fields": wide}, format="telegraf")) == ["too_many_fields"]
    repeated = {"rows": [0] * 1_000, "shared": list(range(9_000))}
    assert causes(read({"rows": [wide]}, repeated, split="rows")) == ["too_many_fields"] * 2


def test_a_message_may_hold_json_lines_or_a_list_to_split():
    assert read(b'{"a": 1}\n{"a": 2}\n').events.indexes == [0, 1]
    batch = {"id": "d", "data": {"rows": [{"v": 1}, {"v": 2}]}}
    prepared = read(batch, {"id": "d"}, split="data.rows", key="id")
    assert prepared.events.documents == [{"id": "d", "data": {"rows": {"v": v}}} for v in (1, 2)]
    assert causes(prepared) == ["no_list"]


@pytest.mark.parametrize(
    "pipeline",
    [
        CSV,
        *(
            {"format": it}
            for it in ("telegraf", "debezium", "fluent-bit", "filebeat", "otel-logs", "otel-metrics")
        ),
    ],
    ids=lambda pipeline: pipeline["format"],
)
def test_a_message_with_any_part_spoilt_is_read_skipped_or_a_dead_letter(pipeline):
    events = reader(**pipeline)
    samples = [CPU, {"metrics": [CPU]}, producers.otel_logs({"a": ["b"]}, 1), producers.otel_metrics(1, 1)]
    samples += [{"schema": {"fields": [{"field": "after"}]}, "payload": producers.debezium({}, 1)}]
    samples += [producers.fluent_bit("a", "b", 1.0), producers.filebeat("a", "b", "c")]

    def spoilt(document):
        yield from (None, 7, "x", [], {}, [None], float("inf"))
        if isinstance(document, dict):
            yield from (document | {name: it} for name in document for it in spoilt(document[name]))
        if isinstance(document, list):
            yield from ([it] for it in spoilt(document[0]))

    def accounted_for(*messages):
        prepared = events.read(batch_of(*messages))
        assert len(set(prepared.events.sources)) + len(
            prepared.dead_letters
        ) + prepared.skipped.total() == len(messages)

    accounted_for(*(it for sample in samples for it in spoilt(sample)))
    lines = st.text('a1 ,="\\\n\r#i\0é', max_size=20).map(str.encode)
    settings(max_examples=50, deadline=None)(given(lines)(lambda line: accounted_for(line)))()


@pytest.mark.parametrize(
    ("pipeline", "said"),
    [
        ({"format": "csv"}, "name the cells"),
        ({"csv": {"columns": "a"}}, "format: csv"),
        ({"format": "csv", "csv": {"columns": ["a", "a"]}}, "same name"),
        ({"format": "telegraf", "kind": "images"}, "pictures"),
        ({"format": "text"}, "need fields"),
    ],
)
def test_a_format_that_cannot_work_is_refused(pipeline, said):
    with pytest.raises(Misplaced, match=said):
        settings_of(topic="t", **pipeline)
