"""A pipeline's settings to the reader of its messages."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from stream_ad.inputs.events import EventReader, KafkaEnvelope, kafka_paths
from stream_ad.inputs.formats import collectd, debezium, logs, otel, prometheus, syslog, telegraf
from stream_ad.inputs.formats.csv_lines import CsvReader
from stream_ad.inputs.json_records import read_split
from stream_ad.inputs.paths import parse_path
from stream_ad.settings.conditions import Condition, matcher
from stream_ad.settings.formats import RegistrySettings
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.web import secret_of

if TYPE_CHECKING:
    from stream_ad.inputs.schema_registry import SchemaDecoder

_Read = Callable[[bytes], list[Any]]

_PRODUCERS: dict[str, _Read] = {
    "telegraf": telegraf.read_metrics,
    "influx": telegraf.read_metrics,
    "prometheus": prometheus.read_samples,
    "collectd": collectd.read_value_lists,
    "debezium": debezium.read_changes,
    "fluent-bit": logs.read_fluent_bit,
    "filebeat": logs.read_filebeat,
    "syslog": syslog.read_entries,
    "otel-logs": otel.read_logs,
    "otel-metrics": otel.read_metrics,
}
_CHANGES = {"op": Condition.model_validate(["c", "u", "r"])}  # those of Debezium that have a row to score


def event_reader(
    settings: PipelineSettings, own_time: Callable[[Any, int], int] | None = None
) -> EventReader:
    """Raises UserError. A Schema Registry is not asked until a message needs it."""
    read, require = settings.message_reader()
    if settings.csv:
        read = CsvReader(settings.csv.columns, settings.csv.delimiter).read
    read = _PRODUCERS.get(settings.format, read)
    if settings.split:
        read = partial(read_split, parse_path(settings.split))

    decoder = registry_decoder(settings.schema_registry, settings.topic) if settings.schema_registry else None
    named = kafka_paths(_texts_in(settings.model_dump()))
    return EventReader(
        read,
        key=[parse_path(field) for field in settings.key],
        time=parse_path(settings.time) if settings.time else None,
        hide_key=settings.hides_key,
        own_time=own_time,
        envelope=KafkaEnvelope(decoder, named) if decoder or named else None,
        keeps=_filter(settings),
        require=require,
        by_column=not (settings.is_series or settings.features),  # features are written into the records
    )


def _filter(settings: PipelineSettings) -> Callable[[Any], bool] | None:
    """It also drops what has nothing to score, and is no fault either."""
    conditions = (_CHANGES if settings.format == "debezium" else {}) | settings.filter
    matches = matcher(conditions)
    if settings.format in ("fluent-bit", "filebeat", "syslog"):
        return lambda line: not logs.is_blank(line) and matches(line)
    return matches if conditions else None


def registry_decoder(settings: RegistrySettings, topic: str) -> "SchemaDecoder":
    from stream_ad.inputs.schema_registry import RegistryClient, SchemaDecoder  # slow to import

    password = secret_of("schema_registry", settings.password, settings.password_file)
    login = f"{settings.username}:{password}" if settings.username else None
    files = settings.ca_file, settings.cert_file, settings.key_file
    return SchemaDecoder(RegistryClient(",".join(settings.url), login, *files), topic)


def _texts_in(section: Any) -> Iterator[str]:
    """Fields are named all over a pipeline, as keys and as values."""
    if isinstance(section, str):
        yield section
    elif isinstance(section, dict | list | tuple):
        for part in section.items() if isinstance(section, dict) else section:
            yield from _texts_in(part)
