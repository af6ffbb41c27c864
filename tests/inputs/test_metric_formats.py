import pytest

from tests.support.reading import causes, read

SAMPLE = {
    "timestamp": "2026-03-01T12:00:00Z",
    "value": "12.5",
    "name": "node_cpu_seconds_total",
    "labels": {"__name__": "node_cpu_seconds_total", "mode": "idle", "cpu": "0", "instance": "web-1:9100"},
}
VALUES = {
    "values": [10, None],
    "dsnames": ["rx", "tx"],
    "time": 1772366400.0,
    "host": "web-1",
    "plugin": "interface",
    "plugin_instance": "eth0",
    "type": "if_octets",
    "type_instance": "",
}


def test_a_prometheus_series_has_all_its_labels_as_its_key_and_none_as_a_field():
    events = read(SAMPLE, SAMPLE | {"value": "NaN"}, format="prometheus").events
    assert events.keys == ["node_cpu_seconds_total,cpu=0,instance=web-1:9100,mode=idle"] * 2
    assert [it["fields"]["node_cpu_seconds_total"] for it in events.documents] == [12.5, None]
    assert events.times.tolist() == [1772366400_000] * 2


def test_collectds_values_are_named_after_their_plugin_type_and_source():
    memory = VALUES | {"plugin": "memory", "type": "memory", "dsnames": ["value"], "values": [7]}
    events = read([VALUES, memory], format="collectd").events
    assert events.keys[0] == "interface_if_octets,host=web-1,plugin_instance=eth0"
    assert [it["fields"] for it in events.documents] == [
        {"interface_if_octets_rx": 10, "interface_if_octets_tx": None},
        {"memory": 7},
    ]
    assert events.times.tolist() == [1772366400_000] * 2


@pytest.mark.parametrize(
    ("format", "message"),
    [("prometheus", VALUES), ("collectd", SAMPLE), ("collectd", VALUES | {"values": [1]})],
)
def test_another_shape_is_a_dead_letter(format, message):
    assert causes(read(message, format=format)) == ["wrong_format"]


@pytest.mark.parametrize("fields", ["a=1.5i", "a=1e3u,b=2", "a=1ui"])
def test_line_protocol_refuses_an_integer_that_is_none(fields):
    [letter] = read(f"cpu {fields} 1700000000000000000".encode(), format="influx").dead_letters
    assert letter.cause == "wrong_format"


@pytest.mark.parametrize("beside", ["", ',text="x"'])
def test_a_number_in_line_protocol_is_the_same_whatever_is_beside_it(beside):
    line = f"cpu a=7,b=7i,c=7u,d=-0,e=9007199254740993,f=9007199254740993i,g=1.5{beside}"
    [metric] = read(line.encode(), format="influx").events.documents
    assert repr([*metric["fields"].values()][:7]) == repr([7.0, 7, 7, -0.0, 2.0**53, 2**53 + 1, 1.5])
