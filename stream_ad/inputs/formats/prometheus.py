"""The JSON of prometheus-kafka-adapter, one sample each, in the shape of Telegraf's metrics."""

import math
from typing import Any

from stream_ad.inputs.formats.telegraf import SERIES, series_name
from stream_ad.inputs.json_records import read_records
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.values import as_number


def read_samples(message: bytes) -> list[dict[str, Any]]:
    return list(map(_metric, read_records(message)))


def _metric(sample: dict[str, Any]) -> dict[str, Any]:
    name, labels = sample.get("name"), sample.get("labels")
    if type(name) is not str or type(labels) is not dict or "value" not in sample:
        raise Unreadable(
            "wrong_format", "a sample of prometheus-kafka-adapter has `name`, `labels` and `value`"
        )
    tags, value = (
        {label: it for label, it in labels.items() if label != "__name__"},
        as_number(sample["value"]),
    )
    return {
        "name": name,
        "tags": tags,
        "fields": {name: value if math.isfinite(value) else None},  # NaN also marks a series as stale
        "timestamp": sample.get("timestamp"),
        SERIES: series_name(name, tags),
    }
