"""What `replay` and `train` share: their flags, the job that those describe, and its summary."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_ad.cli.options import Broker, Dates, Decimal, Encoding, KafkaConfig
from stream_ad.cli.terminal import alert_line, announce_compiling, incident_lines, note
from stream_ad.errors import UserError
from stream_ad.kinds.registry import KINDS, scores_text
from stream_ad.wording import counted

if TYPE_CHECKING:
    from stream_ad.inputs.messages import MessageBatch
    from stream_ad.offline.job import Job
    from stream_ad.offline.source import BatchSource
    from stream_ad.topology.schema import Topology

if TYPE_CHECKING:
    from stream_ad.offline.job import Job


def _option(name: str, value: str, meaning: str) -> Any:
    return typer.Option(name, metavar=value, help=meaning)


@dataclass(frozen=True)
class JobFlags:
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A file, a folder, - or a topic.")]
    topology: Annotated[Path | None, _option("--topology", "FILE", "Take the settings from here.")] = None
    pipeline: Annotated[str | None, _option("--pipeline", "NAME", "Which of its pipelines.")] = None
    kind: Annotated[str | None, _option("--kind", "KIND", f"{', '.join(KINDS)}.  [default: inferred]")] = None
    detector: Annotated[list[str] | None, _option("--detector", "NAME", "A method; repeatable.")] = None
    key: Annotated[list[str] | None, _option("--key", "FIELD", "A model for each value; repeatable.")] = None
    time: Annotated[str | None, _option("--time", "FIELD", "The event time.  [default: inferred]")] = None
    field: Annotated[list[str] | None, _option("--field", "FIELD", "Score only these; repeatable.")] = None
    ignore: Annotated[list[str] | None, _option("--ignore", "FIELD", "Leave out; repeatable.")] = None
    label: Annotated[str | None, _option("--label", "FIELD", "Marks known anomalies; never scored.")] = None
    model: Annotated[Path | None, _option("--model", "DIR", "A trained model, with its settings.")] = None
    assignments: Annotated[
        list[str] | None, _option("--set", "KEY=VALUE", "Any pipeline setting, such as alerts.top_percent=1.")
    ] = None
    encoding: Encoding = "utf-8"
    decimal: Decimal = None
    dates: Dates = None
    broker: Broker = None
    kafka_config: KafkaConfig = None
    since: Annotated[str | None, _option("--since", "TIME", "On a topic: a time, or 7d for a week ago.")] = (
        None
    )
    until: Annotated[str | None, _option("--until", "TIME", "On a topic: where to stop.")] = None


def with_job_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Spell out a command's first parameter, a JobFlags, as its argument and options."""
    shared = inspect.signature(JobFlags).parameters
    types = inspect.get_annotations(JobFlags, eval_str=True)
    _, *own = inspect.signature(command, eval_str=True).parameters.values()

    @wraps(command)
    def spelled_out(**given: Any) -> None:
        command(JobFlags(**{name: given.pop(name) for name in shared}), **given)

    source, *options = (parameter.replace(annotation=types[name]) for name, parameter in shared.items())
    spelled_out.__signature__ = inspect.Signature([source, *own, *options])  # type: ignore[attr-defined]
    spelled_out.__annotations__ = types | {parameter.name: parameter.annotation for parameter in own}
    return spelled_out


def start_job(flags: JobFlags) -> Job:
    from stream_ad.inputs.files.reader import numbered, open_messages
    from stream_ad.inputs.files.streams import FileOptions
    from stream_ad.inputs.images import holds_images, image_messages, root_of
    from stream_ad.offline.config import (
        choose_pipeline,
        fit_to_source,
        for_folder,
        infer_config,
        resolve_config,
    )
    from stream_ad.offline.job import Job
    from stream_ad.offline.overrides import Overrides
    from stream_ad.offline.source import file_source
    from stream_ad.topology.loading import load_topology

    announce_compiling()
    topology = load_topology(flags.topology) if flags.topology else None
    if flags.pipeline and not topology:
        raise UserError("--pipeline names a pipeline of a topology: add --topology FILE")
    name = choose_pipeline(topology, flags.pipeline, flags.source) if topology else "replay"
    declared = topology.pipelines[name] if topology else None
    overrides = Overrides(
        flags.kind,
        flags.detector or (),
        flags.key or (),
        flags.time,
        flags.field or (),
        flags.ignore or (),
        flags.assignments or (),
    )
    resolve = partial(resolve_config, name, declared, flags.model, label=flags.label)

    path = Path(flags.source)
    is_file = flags.source == "-" or path.is_file()
    is_file |= path.is_dir() and declared is not None and declared.content == "image"
    if flags.broker or flags.kafka_config or (declared and declared.topic == flags.source and not is_file):
        source, sample = _topic_source(flags, topology)
        settled = declared or flags.model
        if not declared:  # a Schema Registry is asked by the topic's name
            overrides = replace(overrides, assignments=[f"topic='{flags.source}'", *overrides.assignments])
        config = resolve(overrides) if settled else infer_config(name, sample(), overrides, flags.label, note)
    elif flags.since or flags.until:
        raise UserError("--since and --until bound a topic's history: add --broker if INPUT is a topic")
    elif not is_file and not path.exists():
        raise UserError(f"there is no file {path}; to read a topic, add --broker")
    elif holds_images(path):
        kind = flags.kind or (None if declared or flags.model else "images")
        config = for_folder(resolve(replace(overrides, kind=kind)), root_of(path))
        source = file_source(path, numbered(image_messages(path, note, config.settings.key)))
    else:
        options = FileOptions(flags.encoding, flags.decimal, flags.dates, note)
        if declared or flags.model or any(map(_says_how_to_read, overrides.assignments)):
            config = resolve(overrides)
            settings = config.settings
            options = replace(options, columns=settings.csv.columns if settings.csv else ())
            _, batches = open_messages(
                path, options, settings.kind, settings.format, settings.content == "text"
            )
            source = file_source(path, batches)
        else:
            kind, batches = open_messages(path, options, flags.kind, scores_text=scores_text(flags.kind))
            source = file_source(path, batches)
            assert source.sample is not None
            overrides = replace(overrides, kind=flags.kind or (None if kind == "records" else kind))
            config = infer_config(name, source.sample, overrides, flags.label, note)
    config, field_check = fit_to_source(config, source, note)

    gc.set_threshold(100_000)  # a batch makes thousands of short-lived objects
    return Job(config, source, field_check, note)


def _says_how_to_read(assignment: str) -> bool:
    return assignment.partition("=")[0].strip() in ("kind", "format")


def _topic_source(
    flags: JobFlags, topology: Topology | None
) -> tuple[BatchSource, Callable[[], MessageBatch]]:
    """Also gives a way to sample the topic."""
    from stream_ad.offline.inference.pipeline import SAMPLE_MESSAGES
    from stream_ad.offline.source import BatchSource
    from stream_ad.service.connection import resolve_connection
    from stream_ad.service.routing import partition_for_key
    from stream_ad.service.tools.history import read_topic
    from stream_ad.settings.time_options import parse_time_option

    since, until = parse_time_option("--since", flags.since), parse_time_option("--until", flags.until)
    if since is not None and until is not None and since >= until:
        raise UserError("--since must be earlier than --until")
    connection = resolve_connection(topology.kafka if topology else None, flags.broker, flags.kafka_config)
    history = read_topic(connection, flags.source, since, until)
    bounded = " in that span of time" if flags.since or flags.until else ""
    home = partial(partition_for_key, partitions=history.partitions)
    source = BatchSource(f"the topic {flags.source}{bounded}", history.batches, history.partitions, home=home)
    return source, partial(history.sample, SAMPLE_MESSAGES)


def describe_silenced(job: Job) -> Iterator[str]:
    """What would have alerted, but for feedback or the alert policy."""
    counts = job.stats.counts
    if counts["suppressed"]:
        yield f"{counted(counts['suppressed'], job.noun)} suppressed by feedback"
    if counts["held_by_storm"]:
        yield f"{counted(counts['held_by_storm'], 'alert')} of single keys grouped into storms"
    if counts["held_by_turnover"]:
        yield f"{counted(counts['held_by_turnover'], 'key')} replaced or finished, with no alert"
    for setting in ("direction", "min_change", "for", "min_severity", "quiet"):
        if held := counts[f"held_by_{setting}"]:
            yield f"{counted(held, f'anomalous {job.noun}')} held back by alerts.{setting}"


def describe_replay(job: Job, trained: bool) -> Iterator[str]:
    from stream_ad.offline.budget_table import BudgetTable

    stats, counts = job.stats, job.stats.counts
    yield from job.describe_input()
    yield ""
    of_keys = f" of {counted(job.keys, 'key')}" if job.config.settings.key else ""
    yield (
        f"{counted(counts['events'], job.noun)}{of_keys}: "
        f"{counts['scored']:,} scored, {counts['warming_up']:,} warming up, {counts['anomalies']:,} anomalous"
    )
    if not counts["scored"]:
        if not counts["blind"]:
            yield "The input ended while the model was still warming up: give it more events, or a --model."
        if not counts["incidents"]:  # a limit needs no model
            return
    elif empty := counts["nothing_to_score"]:
        yield (
            f"Not judged: {counted(empty, job.noun)} with nothing to score, and "
            f"{counts['warming_up'] - empty:,} that the model warmed up on. No fault among them could alert."
        )
    elif counts["warming_up"]:
        whose = (
            "each key's first" if job.config.settings.key and job.config.settings.is_series else "the first"
        )
        yield (
            f"Not judged: {whose} {job.noun}s, up to offset {stats.last_warming_up:,}. "
            "The model warmed up on them, so no fault among them could alert."
        )
    yield from describe_silenced(job)
    yield from _describe_incidents(job)
    if trained and not (counts["incidents"] or job.config.settings.learn):
        yield "A frozen model is only as sure as its training set is large, so it may need a wider budget."
    if job.config.label or counts["scored"]:
        yield ""
    if job.config.label:
        yield from job.evaluation.describe()
    if counts["scored"]:
        yield from BudgetTable(job).describe()


def _describe_incidents(job: Job) -> Iterator[str]:
    stats, counts = job.stats, job.stats.counts
    if not counts["incidents"]:
        places = (
            f"{score:.1f} at offset {offset}" + (f" of partition {part}" if job.source.partitions > 1 else "")
            for score, part, offset in stats.highest
        )
        yield f"No incidents. Highest scores: {', '.join(places)}"
        return
    shown = f"; the {len(stats.incidents)} strongest" if len(stats.incidents) < counts["incidents"] else ""
    yield f"{counted(counts['incidents'], 'incident')}, {stats.grouper.open:,} still open{shown}:"
    for group in stats.incidents:
        first, *others = group.members.values()
        lines = incident_lines(group.incident()) if others else [alert_line(first.alert, as_fired=True)]
        yield from (f"  {line}" for line in lines)
