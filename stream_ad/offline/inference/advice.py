"""What `init` adds to an inferred pipeline: choices that a user should see before they apply."""

from collections.abc import Callable

import numpy as np

from stream_ad.engine.clock import Clock
from stream_ad.fields.profile import FieldType
from stream_ad.fields.rules import FieldRules
from stream_ad.fields.sample import SampledField, ranks, sampled_fields
from stream_ad.fields.schema import RecordSchema
from stream_ad.inputs.events import KAFKA, Prepared
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.paths import Path, lookup, parse_path
from stream_ad.inputs.texts import USUAL_FIELDS
from stream_ad.inputs.values import as_text
from stream_ad.limits import FIELDS_PER_PIPELINE
from stream_ad.offline.inference.event_time import infer_time
from stream_ad.offline.inference.features import propose_features
from stream_ad.offline.inference.findings import Findings
from stream_ad.offline.inference.pipeline import SAMPLE_MESSAGES, with_useful_key
from stream_ad.redaction import EMAIL, Redaction, is_card_number
from stream_ad.settings.formats import FORMAT_DEFAULTS

_LABEL_NAMES = "label|anomaly|anomalous|outlier|fraud|changepoint|target"
_PRIVATE_NAMES = (
    "(card|cc|account|phone|passport) ?(number|num|no)|credit ?card|pan|iban|ssn|cvv|cvc|e ?mail( address)?"
    "|phone|password|passwd|secret|token|api ?key|authorization|cookie"
)
_SOURCE_NAMES = "(service|app|application|container|unit|camera)( name| id)?"
_ENTITY_NAMES = (
    "(merchant|shop|store|customer|account|tenant|user|device|sensor|host|machine|site)( id| name)?"
)
_MIN_EXPLAINED = 0.25  # the share of a number's variance that makes a field worth a model for each value


def advise(prepared: Prepared, findings: Findings, notify: Callable[[str], None]) -> list[SampledField]:
    """Returns the fields that are left to score."""
    documents = prepared.events.documents[:SAMPLE_MESSAGES]
    defaults = FORMAT_DEFAULTS.get(findings.get("format"), {})
    kind = findings.get("kind") or defaults.get("kind", "records")
    ignored = findings.get("ignore") or []
    columns, kafka_key = with_useful_key(sampled_fields(documents, ignored, FIELDS_PER_PIPELINE))
    private = [it for it in columns if _looks_private(it)]
    if (
        kafka_key
        and all(it is not kafka_key for it in private)
        and any(_contains(kafka_key, it) for it in private)
    ):
        private.append(kafka_key)
    if private:
        findings.add(
            "redact", [it.name for it in private], "these look private: they are never quoted in an output"
        )
    if findings.get("format") == "debezium":
        findings.add("filter", {"op": ["c", "u"]}, "not a snapshot's rows, which are old and unlike changes")
    if "fields" in defaults:
        columns = [it for it in columns if it.path[0] == defaults["fields"]]
    if "key" in defaults:
        return columns
    has_numbers = kind in ("records", "metrics")
    labels = [it.name for it in columns if has_numbers and it.name_ends_in(_LABEL_NAMES) and it.distinct <= 3]
    if labels and len(labels) < len(columns):
        findings.extend("ignore", labels, "these look like labels, which would give the answer away")

    # A log line's time is found by itself.
    if kind != "logs" and "time" not in defaults and (time := infer_time(documents[:512], labels, notify)):
        findings.add("time", time, "it holds times, and they rise")
    columns = [it for it in columns if it.name not in (*labels, findings.get("time"))]
    if kind == "records":
        has_time = bool(findings.get("time") or (prepared.events.times != NO_TIME).any())
        propose_features(columns, has_time, findings)
    if kind != "metrics":
        _advise_key(columns, kafka_key, kind, findings)
    return [it for it in columns if it.name not in (findings.get("key") or ()) and it.path[0] != KAFKA]


def record_types(prepared: Prepared, findings: Findings) -> dict[Path, str]:
    """As a worker decides them: from a field's first values, which may differ from the whole sample."""
    documents = prepared.events.documents[:SAMPLE_MESSAGES]
    paths = [parse_path(field) for field in findings.get("key") or ()]
    keys = [as_text([lookup(document, path) for path in paths]) for document in documents]
    never = [parse_path(field) for field in findings.get("ignore") or ()]
    slots = np.unique(keys, return_inverse=True)[1]
    schema, clock = RecordSchema(FieldRules((), never, {}, Redaction(()))), Clock()
    while (span := slice(clock.events, clock.events + clock.until_maintenance)).stop <= len(documents):
        schema.observe(documents[span], slots[span])
        clock.advance(prepared.events.times[span])
        schema.decide_types()
    return schema.left_out | {field.path: field.kind for field in schema.used}


def _looks_private(column: SampledField) -> bool:
    """By its values too, since a Kafka key or a column of CSV has no name to go by."""
    texts = [as_text(value) for value in column.values[:64] if value is not None]
    private = sum(bool(EMAIL.fullmatch(text)) or is_card_number(text) for text in texts)
    return column.name_ends_in(_PRIVATE_NAMES) or private > 0.8 * len(texts)


def _contains(key: SampledField, field: SampledField) -> bool:
    """As a Kafka key of JSON holds its row's primary key."""
    pairs = zip(key.values[:64], field.values, strict=False)
    found = [as_text(value) in as_text(whole) for whole, value in pairs if value is not None]
    return sum(found) > 0.8 * len(found)


def _advise_key(
    columns: list[SampledField], kafka_key: SampledField | None, kind: str, findings: Findings
) -> None:
    texts = (*USUAL_FIELDS, *(findings.get("fields") or ()))
    tags = [it for it in columns if it.is_complete and it.name not in texts and _repeats(it)]
    if kafka_key and any(it is kafka_key for it in tags) and kind != "text":
        findings.add("key", [kafka_key.name], "the messages' Kafka key: one model for each value")
    if kind in ("logs", "images"):
        for tag in (it for it in tags if it.name_ends_in(_SOURCE_NAMES)):
            findings.add("key", [tag.name], "one model for each value")
    if kind == "records":
        numbers = [it for it in columns if it.type == FieldType.NUMBER and it.distinct > 10]
        entities = [
            it for it in tags if it.name_ends_in(_ENTITY_NAMES) and not any(it is other for other in numbers)
        ]
        shares = [(_explained_variance(it, tag), tag.name, it.name) for tag in entities for it in numbers]
        if shares and (best := max(shares))[0] >= _MIN_EXPLAINED:
            findings.add("key", [best[1]], f"one model for each value, since {best[2]} depends on it")


def _repeats(column: SampledField) -> bool:
    return 1 < column.distinct <= len(column.values) / 2


def _explained_variance(number: SampledField, tag: SampledField) -> float:
    """The share of the variance in ranks that lies between the tag's values, less what chance would give."""
    known = ~np.isnan(number.numbers)
    ranked, codes = ranks(number.numbers[known]), tag.codes[known]
    counts = np.bincount(codes)
    means = np.bincount(codes, ranked) / np.maximum(counts, 1)
    freedom = len(ranked) - np.count_nonzero(counts)
    if freedom < 30 or not ranked.any():
        return 0.0
    return float(1 - np.square(ranked - means[codes]).sum() / freedom / ranked.var(ddof=1))
