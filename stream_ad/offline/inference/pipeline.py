"""The format and the kind of a sample, and for metrics the time and the key that make them series."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np

from stream_ad.errors import UserError
from stream_ad.fields.profile import FieldType
from stream_ad.fields.sample import SampledField, ranks, sampled_fields
from stream_ad.inputs.events import KAFKA, Prepared
from stream_ad.inputs.messages import NO_TIME, MessageBatch, Unreadable
from stream_ad.inputs.paths import covers, format_path, lookup, parse_path
from stream_ad.inputs.times import to_millis
from stream_ad.inputs.values import as_text
from stream_ad.kernels import Floats, Ints
from stream_ad.offline.inference.event_time import infer_time
from stream_ad.offline.inference.findings import Findings
from stream_ad.offline.inference.format import find_format, infer_kind
from stream_ad.offline.overrides import Overrides, apply_overrides
from stream_ad.settings.formats import FORMAT_DEFAULTS
from stream_ad.settings.reading import event_reader, registry_decoder
from stream_ad.settings.section import listed

KAFKA_KEY = f"{KAFKA}.key"
SAMPLE_MESSAGES = 4096
_FORMAT_SAMPLE = 200  # messages that are enough to tell a format by
_KIND_SAMPLE = 512  # events that are enough to tell the kind and the time by
_READER_SETTINGS = ("topic", "format", "csv", "split", "filter", "schema_registry")

_MIN_READINGS = 30
_MIN_SERIES_LENGTH = 4
_MAX_TAGS = 8
_SOURCE_NAMES = (
    "host|hostname|sensor|device|machine|node|server|instance|station|meter|series|metric|name|id|key"
)


def infer_pipeline(sample: MessageBatch, given: dict[str, Any], notify: Callable[[str], None]) -> Findings:
    """What `given`, a pipeline as JSON, leaves open. `notify` hears of other ways to read the sample."""
    findings = Findings(given)
    # The flags are checked first, since they are used here before the kind that they depend on is known.
    apply_overrides(
        {name: given.get(name) or [] for name in ("key", "fields", "ignore")},
        Overrides(time=given.get("time")),
    )
    names = [name for entry in listed(given.get("detectors") or []) for name in listed(_names_in(entry))]
    if given.get("window") or "series" in names:
        findings.add("kind", "metrics", "the settings are those of metrics")
    if not given.get("format"):
        _find_format(sample[:_FORMAT_SAMPLE], findings)
    if findings.get("format") in FORMAT_DEFAULTS or given.get("window"):
        return findings
    if findings.get("kind") not in (None, "metrics"):
        return findings

    prepared = read_sample(sample, findings)
    documents = prepared.events.documents
    taken = [*(findings.get("ignore") or ()), *listed(given.get("key") or [])]
    if not findings.get("kind") and not given.get("fields"):
        infer_kind(documents[:_KIND_SAMPLE], taken, findings, notify)
    # Whoever names a detector of records means them to be scored as records.
    if findings.get("kind") == "metrics" or not (findings.get("kind") or names):
        _find_series(prepared, taken, findings)
    return findings


def read_sample(sample: MessageBatch, findings: Findings) -> Prepared:
    """With no setting but those that say how to read. A Kafka key is among the fields."""
    reading = {name: value for name in _READER_SETTINGS if (value := findings.get(name))}
    kind = findings.get("kind") if findings.get("kind") in ("logs", "text", "images") else "records"
    fields = findings.get("fields") if kind != "records" else None
    ignore = [KAFKA_KEY] if any(sample.keys or ()) else []  # to name it is to have it read
    settings = reading | {"kind": kind, "fields": fields, "key": [], "ignore": ignore}
    return event_reader(apply_overrides(settings, Overrides())).read(sample)


def with_useful_key(columns: list[SampledField]) -> tuple[list[SampledField], SampledField | None]:
    """The columns and the Kafka key's. A field that holds the same stands for it, and an id is dropped."""
    others = [it for it in columns if it.name != KAFKA_KEY]
    key = next((it for it in columns if it.name == KAFKA_KEY), None)
    if key is None or 2 * key.distinct > len(key.values):
        return others, None
    texts = list(map(as_text, key.values))
    duplicate = next((it for it in others if list(map(as_text, it.values)) == texts), None)
    return (others, duplicate) if duplicate else (columns, key)


def _names_in(entry: Any) -> Any:
    return list(entry) if isinstance(entry, dict) else entry


def _find_format(sample: MessageBatch, findings: Findings) -> None:
    given = {name: value for name in ("topic", "schema_registry") if (value := findings.get(name))}
    settings = apply_overrides(given, Overrides())
    decoder = settings.schema_registry and registry_decoder(settings.schema_registry, settings.topic)
    values, formats = [], []
    for value, _, _, _, _, headers, *_ in sample.rows():
        with suppress(Unreadable):
            if value and decoder:
                formats.append(decoder.format_of(value, headers or ()))
                value = decoder.value(value, headers or ())
            if value:
                values.append(value)
    if not decoder and 2 * sum(value.startswith(b"\0\0") for value in values) > len(values):
        raise UserError(
            "the messages name their schemas in a Schema Registry: "
            "give its address, with --schema-registry URL to `init` or --set schema_registry=URL to others"
        )
    found = Findings({})
    find_format(values, found, is_file=sample.headers is None)
    kind = found.get("kind") or FORMAT_DEFAULTS.get(found.get("format"), {}).get("kind")
    # Whoever names another kind does not want the messages read that way.
    if findings.get("kind") in (None, *([kind] if kind else ["records", "metrics"])):
        for setting, value in found.settings.items():
            findings.add(setting, value, found.reasons[setting])
    if format := next(filter(None, reversed(formats)), None):
        findings.add("format", format, "the messages name their schema in the registry")


def _find_series(prepared: Prepared, taken: list[str], findings: Findings) -> None:
    documents = prepared.events.documents[:SAMPLE_MESSAGES]
    time = findings.get("time") or infer_time(documents[:_KIND_SAMPLE], taken, lambda _: None)
    if time:
        times = np.array([_millis(lookup(document, parse_path(time))) for document in documents])
    else:
        times = _kafka_times(prepared)[:SAMPLE_MESSAGES]
    only = [parse_path(field) for field in listed(findings.get("fields") or [])]
    columns, _ = with_useful_key(sampled_fields(documents, [*taken, *filter(None, [time])]))
    if only:
        columns = [
            it
            for it in columns
            if it.type == FieldType.CATEGORY or any(covers(rule, it.path) for rule in only)
        ]
    given = [
        SampledField(path, [lookup(document, path) for document in documents])
        for path in map(parse_path, listed(findings.get("key") or []))
    ]
    if (key := _series_key(columns, times, given or None)) is None:
        return
    findings.add("kind", "metrics", "the events are readings that follow one another in time")
    if time:
        findings.add("time", format_path(parse_path(time)), "it holds times, and they rise")
    if key:
        findings.add("key", key, "each value is a series of its own")


def _kafka_times(prepared: Prepared) -> Floats:
    times = np.array([prepared.batch.timestamps[source] for source in prepared.events.sources], np.float64)
    return np.where(times == NO_TIME, np.nan, times)


def _millis(value: Any) -> float:
    try:
        return to_millis(value)
    except ValueError:
        return np.nan


def _series_key(
    columns: Sequence[SampledField], times: Floats, given: Sequence[SampledField] | None
) -> list[str] | None:
    """The fields that name a series, or None for independent rows. Only a `given` key is tried."""
    measures = [it for it in columns if _is_measure(it) and not _is_tag(it)]
    tags = [it for it in columns if _is_tag(it)]
    if not measures or len(times) < _MIN_READINGS:
        return None
    for key in _candidate_keys(tags[:_MAX_TAGS]) if given is None else [given]:
        if _are_series(_groups(key, times), times, measures, tags):
            # A file may hold one sensor after another, and the sample only the first.
            constant = [
                it for it in tags if given is None and it.distinct == 1 and it.name_ends_in(_SOURCE_NAMES)
            ]
            return [it.name for it in (*key, *constant)]
    return None


def _is_tag(column: SampledField) -> bool:
    if column.type == FieldType.NUMBER:  # sensors may be numbered
        is_whole = (column.numbers == column.numbers.round()).all()
        return (
            bool(is_whole)
            and column.name_ends_in(_SOURCE_NAMES)
            and not column.name_ends_in("metric|meter|series")
        )
    return column.type in (FieldType.CATEGORY, FieldType.ID)


def _is_measure(column: SampledField) -> bool:
    if column.type == FieldType.COUNTER:  # but not a row number
        return not (np.diff(column.numbers) == 1).all()
    return column.type == FieldType.NUMBER


def _candidate_keys(tags: Sequence[SampledField]) -> Iterator[Sequence[SampledField]]:
    varying = [tag for tag in tags if 1 < tag.distinct <= len(tag.values) / _MIN_SERIES_LENGTH]
    varying.sort(key=lambda tag: not tag.name_ends_in(_SOURCE_NAMES))
    for size in range(4):
        yield from combinations(varying, size)


def _groups(key: Sequence[SampledField], times: Floats) -> list[Ints]:
    """The positions of each series that is long enough to judge."""
    codes = np.zeros(len(times), np.int64)
    for column in key:
        codes = np.unique(codes * column.distinct + column.codes, return_inverse=True)[1]
    dated = np.flatnonzero(~np.isnan(times))
    order = dated[np.argsort(codes[dated], kind="stable")]
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return [group for group in groups if len(group) >= _MIN_SERIES_LENGTH]


def _are_series(
    groups: list[Ints], times: Floats, measures: list[SampledField], tags: list[SampledField]
) -> bool:
    if sum(map(len, groups)) < 0.8 * len(times):
        return False
    earlier, later = (
        np.concatenate([group[part] for group in groups]) for part in (slice(-1), slice(1, None))
    )
    # A reading may carry a state, which changes now and then. A payment has an id, or a country.
    if any((tag.codes[earlier] != tag.codes[later]).mean() > 0.2 for tag in tags):
        return False
    steps = times[later] - times[earlier]
    if (steps > 0).mean() < 0.7:
        return False
    usual = np.median(steps)
    is_regular = (np.abs(steps - usual) <= 0.1 * usual).mean() >= 0.6
    # A label of 0 and 1 comes in runs too, so it is no evidence.
    continuous = [it for it in measures if it.distinct > 2]
    autocorrelated = sum(_is_autocorrelated(it.numbers, groups) for it in continuous)
    return (
        (len(continuous) <= 1 or autocorrelated > 0)
        if is_regular
        else 0 < len(continuous) <= 2 * autocorrelated
    )


def _is_autocorrelated(numbers: Floats, groups: list[Ints]) -> bool:
    """Whether the lag-1 autocorrelation of ranks within the series is well beyond chance."""
    covariance = variance = count = 0.0
    for group in groups:
        ranked = ranks(numbers[group][~np.isnan(numbers[group])]) / len(group)
        covariance += float(ranked[:-1] @ ranked[1:])
        variance += float(ranked @ ranked)
        count += len(ranked)
    return bool(variance) and covariance / variance > max(0.3, 4 / count**0.5)
