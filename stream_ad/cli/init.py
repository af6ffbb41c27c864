"""`stream-ad init`."""

from __future__ import annotations

import os
import re
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_ad.cli.options import Broker, Dates, Decimal, Encoding, KafkaConfig, KindName
from stream_ad.cli.terminal import note, say
from stream_ad.errors import UserError
from stream_ad.kinds.registry import scores_text
from stream_ad.wording import counted

if TYPE_CHECKING:
    from stream_ad.fields.sample import SampledField
    from stream_ad.inputs.events import Prepared

_LOGIN = {"username": "SCHEMA_REGISTRY_USERNAME", "password": "SCHEMA_REGISTRY_PASSWORD"}
_MAX_NAMED = 12


def command(
    source: Annotated[
        str, typer.Argument(metavar="INPUT", help="A file, a folder of pictures, - or a topic.")
    ],
    topic: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where a file's events will be.  [default: its name]")
    ] = None,
    kind: Annotated[
        KindName | None,
        typer.Option("--kind", help="What the events are.  [default: inferred]"),
    ] = None,
    schema_registry: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help=f"For Avro and the like. A login is from {' and '.join(_LOGIN.values())}."
        ),
    ] = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    dates: Dates = None,
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Look at a file or at a topic's latest messages, and print a topology for them.

    INPUT is a topic when --broker or --kafka-config is given. Nothing is written to Kafka.
    """
    from stream_ad.inputs.files.reader import numbered, open_messages
    from stream_ad.inputs.files.streams import FileOptions, input_name
    from stream_ad.inputs.images import holds_images, image_messages
    from stream_ad.inputs.messages import MessageBatch
    from stream_ad.offline.inference.advice import advise, record_types
    from stream_ad.offline.inference.pipeline import SAMPLE_MESSAGES, infer_pipeline, read_sample
    from stream_ad.offline.overrides import Overrides, apply_overrides
    from stream_ad.service.connection import resolve_connection
    from stream_ad.settings.formats import FORMAT_DEFAULTS, default_entity
    from stream_ad.settings.section import listed
    from stream_ad.topology.writing import topology_lines

    path, brokers, found = Path(source), None, None
    if broker or kafka_config:
        from stream_ad.service.tools.history import read_topic

        connection = resolve_connection(None, broker, kafka_config)
        sample = read_topic(connection, source).sample(SAMPLE_MESSAGES)
        brokers, topic, name = str(connection), topic or source, f"the topic {source}"
    elif source != "-" and not path.exists():
        raise UserError(f"there is no file {path}; to read a topic, add --broker")
    else:
        if holds_images(path):
            found, batches = "images", numbered(image_messages(path, say))
        else:
            found, batches = open_messages(
                path, FileOptions(encoding, decimal, dates, say), kind, scores_text=scores_text(kind)
            )
        sample, name = next(batches, MessageBatch.numbered([])), input_name(path)
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", path.absolute().name.partition(".")[0])
        topic = topic or stem.strip("-")[:100] or "events"
    if not any(sample.values):
        raise UserError(f"{name} holds no messages to look at")
    apply_overrides({"topic": topic}, Overrides())

    address = {"url": schema_registry} if schema_registry else {}
    login = {key: variable for key, variable in _LOGIN.items() if address and os.environ.get(variable)}
    registry = address | {key: os.environ[variable] for key, variable in login.items()}
    given: dict[str, Any] = {"kind": kind or (found != "records" and found), "schema_registry": registry}
    given["topic"] = topic if brokers is None else source
    findings = infer_pipeline(sample, {key: value for key, value in given.items() if value}, say)
    prepared = read_sample(sample, findings)
    _require_events(prepared, name)
    scored = advise(prepared, findings, say)

    defaults = FORMAT_DEFAULTS.get(findings.get("format"), {})
    settings = (
        {"kind": given["kind"] or "records"} | defaults | findings.settings | ({"kind": kind} if kind else {})
    )
    reasons = dict.fromkeys(defaults, "as the format has it") | findings.reasons
    if entity := default_entity(settings.get("format"), listed(settings.get("key") or [])):
        settings["alerts"] = {"group_by": list(entity)}
        reasons["alerts"] = "the alerts of one entity make one incident"
    if kind or "kind" not in reasons:
        reasons["kind"] = "as --kind says" if kind else _KINDS[settings["kind"]]
    remarks = [f"Written by `stream-ad init` from {counted(len(prepared.events), 'event')} of {name}."]
    if settings["kind"] in ("records", "metrics"):
        are_series = settings["kind"] == "metrics"
        remarks += _field_remarks(scored, are_series, {} if are_series else record_types(prepared, findings))
    elif settings["kind"] in ("text", "images"):
        remarks.append("This kind needs the extra `neural`.")
    if kafka_config:
        remarks.append(f"Give each command --kafka-config {kafka_config}")
    remarks += ["", "Save it as FILE, and then:", "  stream-ad check FILE", "  stream-ad run FILE"]
    written = address | {key: f"${{{variable}}}" for key, variable in login.items()}
    lines = topology_lines(topic, brokers, written, settings, reasons, remarks)
    # A topology is UTF-8, whatever the terminal's encoding.
    sys.stdout.buffer.write("".join(f"{line}\n" for line in lines).encode())


_KINDS = {
    "records": "the events are independent rows",
    "logs": "the lines are those of a log",
    "text": "the lines are prose",
    "images": "the files are pictures",
}


def _require_events(prepared: Prepared, name: str) -> None:
    causes = Counter(letter.detail for letter in prepared.dead_letters)
    for cause, _ in causes.most_common(1):
        if causes.total() > len(prepared.events):
            raise UserError(f"most messages of {name} cannot be read: {cause}")
        note(f"{counted(causes.total(), 'message')} would be dead letters, as when {cause}")
    if not len(prepared.events):
        raise UserError(f"{name} holds no events to look at")


def _field_remarks(
    columns: list[SampledField], are_series: bool, decided: dict[tuple[str, ...], str]
) -> Iterator[str]:
    from stream_ad.fields.profile import FieldType

    titles = {"number": "Numbers", "category": "Not scored, as no number" if are_series else "Categories"}
    groups: dict[str, list[str]] = {title: [] for title in titles.values()}
    for column in columns:
        field_type = "number" if are_series and column.type == FieldType.COUNTER else column.type
        field_type = decided.get(column.path, field_type)
        groups.setdefault(titles.get(field_type, f"Not scored, as {field_type}"), []).append(column.name)
    for title, names in groups.items():
        more = f" and {len(names) - _MAX_NAMED} more" if names[_MAX_NAMED:] else ""
        if names:
            yield from textwrap.wrap(
                f"{title}: {', '.join(names[:_MAX_NAMED])}{more}", 100, subsequent_indent="  "
            )
