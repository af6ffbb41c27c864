"""A pipeline's settings to the reader of its messages."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from stream_ad.inputs.events import EventReader, KafkaEnvelope, kafka_paths
from stream_ad.inputs.formats import debezium, logs, otel, telegraf
from stream_ad.inputs.formats.csv_lines import CsvReader
from stream_ad.inputs.images import ImageReader
from stream_ad.inputs.json_records import read_records, read_split
from stream_ad.inputs.paths import parse_path
from stream_ad.inputs.texts import USUAL_FIELDS, TextReader
from stream_ad.topology.conditions import Condition, matcher
from stream_ad.topology.formats import RegistrySettings
from stream_ad.topology.schema import PipelineSettings
from stream_ad.topology.secrets import secret_of

if TYPE_CHECKING:
    from stream_ad.inputs.schema_registry import SchemaDecoder

_Read = Callable[[bytes], list[Any]]

_PRODUCERS: dict[str, _Read] = {
    "telegraf": telegraf.read_metrics,
    "influx": telegraf.read_metrics,
    "debezium": debezium.read_changes,
    "fluent-bit": logs.read_fluent_bit,
    "filebeat": logs.read_filebeat,
    "otel-logs": otel.read_logs,
    "otel-metrics": otel.read_metrics,
}
_CHANGES = {"op": Condition.model_validate(["c", "u", "r"])}  # those of Debezium that have a row to score


def event_reader(
    settings: PipelineSettings, *, hide_key: bool = False, own_time: Callable[[Any, int], int] | None = None
) -> EventReader:
    """Raises UserError. A Schema Registry is not asked until a message needs it."""
    read: _Read = read_records
    require = None
    if settings.kind == "images":
        pictures = picture_reader(settings)
        read, require = pictures.read, pictures.require_image
    elif settings.kind in ("logs", "text"):
        texts = text_reader(settings)
        read, require = texts.read, texts.require_text
    elif settings.format == "text":  # lines that a window counts
        read = text_reader(settings).read
    if settings.csv:
        read = CsvReader(settings.csv.columns, settings.csv.delimiter).read
    read = _PRODUCERS.get(settings.format, read)
    if settings.split:
        read = partial(read_split, parse_path(settings.split))

    decoder = registry_decoder(settings.schema_registry) if settings.schema_registry else None
    named = kafka_paths(_texts_in(settings.model_dump()))
    return EventReader(
        read,
        key=[parse_path(field) for field in settings.key],
        time=parse_path(settings.time) if settings.time else None,
        hide_key=hide_key,
        own_time=own_time,
        envelope=KafkaEnvelope(decoder, named) if decoder or named else None,
        keeps=_filter(settings),
        require=require,
    )


def _filter(settings: PipelineSettings) -> Callable[[Any], bool] | None:
    """It also drops what has nothing to score, and is no fault either."""
    conditions = (_CHANGES if settings.format == "debezium" else {}) | settings.filter
    matches = matcher(conditions)
    if settings.format in ("fluent-bit", "filebeat"):
        return lambda line: not logs.is_blank(line) and matches(line)
    return matches if conditions else None


def text_reader(settings: PipelineSettings) -> TextReader:
    # A raw message has no field names, so `redact` may call its text by any of the usual ones.
    names = [name for name in settings.redact if name in USUAL_FIELDS]
    names.append("text" if settings.kind == "text" else "message")
    return TextReader(settings.format, settings.fields, (*settings.ignore, *settings.key), raw_names=names)


def picture_reader(settings: PipelineSettings) -> ImageReader:
    return ImageReader(settings.fields, settings.images.folder, only_json=settings.format == "json")


def registry_decoder(settings: RegistrySettings) -> "SchemaDecoder":
    from stream_ad.inputs.schema_registry import RegistryClient, SchemaDecoder  # slow to import

    password = secret_of("schema_registry", settings.password, settings.password_file)
    login = f"{settings.username}:{password}" if settings.username else None
    files = settings.ca_file, settings.cert_file, settings.key_file
    return SchemaDecoder(RegistryClient(",".join(settings.url), login, *files))


def _texts_in(section: Any) -> Iterator[str]:
    """Fields are named all over a pipeline, as keys and as values."""
    if isinstance(section, str):
        yield section
    elif isinstance(section, dict | list | tuple):
        for part in section.items() if isinstance(section, dict) else section:
            yield from _texts_in(part)
