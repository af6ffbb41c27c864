"""The JSON of collectd's `write_kafka`, in the shape of Telegraf's metrics."""

from typing import Any

from stream_ad.inputs.formats.telegraf import SERIES, series_name
from stream_ad.inputs.json_records import read_records
from stream_ad.inputs.messages import Unreadable

_TAGS = "host", "plugin_instance", "type_instance"


def read_value_lists(message: bytes) -> list[dict[str, Any]]:
    return list(map(_metric, read_records(message)))


def _metric(sent: dict[str, Any]) -> dict[str, Any]:
    plugin, kind, sources, values = map(sent.get, ("plugin", "type", "dsnames", "values"))
    if type(sources) is not list or type(values) is not list or len(sources) != len(values):
        raise Unreadable("wrong_format", "collectd's JSON has one of `values` for each of `dsnames`")
    if type(plugin) is not str or type(kind) is not str:
        raise Unreadable("wrong_format", "collectd's JSON has a `plugin` and a `type`")
    name = plugin if kind == plugin else f"{plugin}_{kind}"
    tags = {tag: sent[tag] for tag in _TAGS if sent.get(tag)}
    return {
        "name": name,
        "tags": tags,
        "fields": {
            name if it == "value" else f"{name}_{it}": value
            for it, value in zip(sources, values, strict=True)
        },
        "timestamp": sent.get("time"),
        SERIES: series_name(name, tags),
    }
