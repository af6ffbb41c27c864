"""A pipeline's settings to the text of a commented topology."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml

from stream_ad.wording import safe

_ORDER = (
    "kind",
    "format",
    "csv",
    "split",
    "filter",
    "key",
    "time",
    "features",
    "fields",
    "images",
    "ignore",
    "redact",
    "mask",
    "alerts",
)
_PLAIN = re.compile(r"[A-Za-z_][\w.-]*|\d+[mh]", re.ASCII)
_CHOICES = {
    "key": "# key: FIELD # one model for each value",
    "time": "# time: FIELD # by default, Kafka's time stamp",
    "filter": "# filter: {FIELD: VALUE} # score only these events",
    "alerts": "# alerts: {false_alarms: 1/week} # the budget of the whole pipeline",
}


def topology_lines(
    topic: str,
    brokers: str | None,
    registry: Mapping[str, str],
    settings: Mapping[str, Any],
    reasons: Mapping[str, str],
    remarks: Iterable[str],
) -> Iterator[str]:
    """The `registry` may hold variables. All else is written so that it reads back as it is."""
    yield from (f"# {safe(remark)}".rstrip() for remark in remarks)
    yield ""
    yield f"app: {_flow(f'stream-ad-{topic[:100]}')} # the consumer group, and the prefix of the state topics"
    if brokers:
        yield "kafka:"
        yield f"  brokers: {_quoted(f'${{KAFKA_BROKERS:-{brokers}}}')}"
    else:
        yield "# kafka: {brokers: HOST:PORT} # by default, KAFKA_BROKERS or localhost:9092"
    yield "# console: https://HOST # where people reach `stream-ad console`, for links in alerts"
    yield "# remote_write: http://HOST:9090 # a Prometheus, for each series and its range in Grafana"
    if registry:
        yield "schema_registry:"
        yield from (f"  {name}: {_quoted(value)}" for name, value in registry.items())
    yield ""
    yield "pipelines:"
    name = topic[:100]
    yield f"  {_flow(name)}: # writes to {name}.scores, {name}.alerts and {name}.dead-letters"
    yield f"    topic: {_flow(topic)}"
    for setting in (it for it in _ORDER if it in settings):
        value = settings[setting]
        if setting == "features":
            yield f"    features: # {safe(reasons[setting])}"
            yield from (f"      {name}: {_flow(feature)}" for name, feature in value.items())
            continue
        one = value[0] if setting == "key" and isinstance(value, list) and len(value) == 1 else value
        yield f"    {setting}: {_flow(one)} # {safe(reasons[setting])}"
    yield ""
    yield from (f"    {line}" for setting, line in _CHOICES.items() if setting not in settings)


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_flow(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    is_plain = _PLAIN.fullmatch(value) and yaml.safe_load(value) == value
    return value if is_plain else _quoted(value.replace("${", "$${"))


def _quoted(text: str) -> str:
    return yaml.dump(text, default_style='"', width=math.inf, allow_unicode=text.isprintable()).rstrip("\n")
