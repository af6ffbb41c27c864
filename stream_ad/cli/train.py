"""`stream-ad train`, and where it gets its feedback from: the pipeline's labels topic, or a file."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_ad.cli.jobs import JobFlags, start_job, with_job_flags
from stream_ad.cli.terminal import note, progress, show
from stream_ad.errors import UserError
from stream_ad.wording import counted

if TYPE_CHECKING:
    from stream_ad.feedback.labels import EventId, Labels
    from stream_ad.feedback.rules import RuleSet
    from stream_ad.inputs.messages import MessageBatch
    from stream_ad.models.version import ModelVersion
    from stream_ad.offline.job import Job
    from stream_ad.service.connection import Connection


@with_job_flags
def command(
    flags: JobFlags,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The model folder.  [default: the pipeline's model]"),
    ] = None,
    time_limit: Annotated[
        str | None, typer.Option(metavar="TIME", help="Finish within about this long, such as 90s or 10m.")
    ] = None,
    refit: Annotated[
        bool | None,
        typer.Option(
            "--refit/--rules-only",
            help="Fit the model anew, or only learn rules from feedback.  "
            "[default: only rules, if there is feedback and the pipeline learns from its stream]",
        ),
    ] = None,
    feedback_file: Annotated[
        Path | None,
        typer.Option(
            "--feedback", metavar="FILE", help="Take ids and labels from here, not the labels topic."
        ),
    ] = None,
) -> None:
    """Fit a model, learn rules from feedback, and save them as a new version."""
    from stream_ad.models.folder import require_writable
    from stream_ad.offline.feedback import describe_rules, newest_version, save_rules
    from stream_ad.offline.training import Trainer
    from stream_ad.settings.durations import parse_seconds

    try:
        seconds = None if time_limit is None else parse_seconds(time_limit + "s" * time_limit[-1:].isdigit())
    except ValueError as error:
        raise UserError(f"--time-limit: {error}") from None
    job = start_job(flags)
    config, folder = job.config, out or job.config.settings.model
    if folder is None:
        raise UserError("add --out DIR, the folder to save the model in")
    require_writable(folder)
    earlier = newest_version(folder, config.settings.model)
    feedback = FeedbackSource(flags, job, feedback_file, earlier)
    refit = feedback.wants_refit(refit)
    rule_set = feedback.rule_set(refit)

    if refit:
        trainer = Trainer(job, rule_set if rule_set.examples else None, feedback.faults)
        with progress("Training", "messages") as advance:
            version = trainer.train(folder, advance, advance.training, seconds)
        for line in [*job.describe_input(), *trainer.descriptions]:
            show(line)
    else:
        version = save_rules(config, folder, earlier, rule_set)
    for line in describe_rules(config, rule_set) if rule_set.examples or not refit else ():
        show(line)

    saved, events, labelled = folder / version.name, job.stats.counts["events"], job.stats.counts["labelled"]
    if not refit:
        kept = (
            "The trained model stays as it was"
            if version.reference
            else "The pipeline goes on learning from its stream"
        )
        show(f"Saved as {saved}. {kept}; --refit would fit one anew")
        if config.from_topology and config.settings.model is None:
            show(f"Give the pipeline `model: {folder}`, and restart its workers once: they keep their state")
        return
    if trainer.descriptions:
        events += labelled
    elif labelled:
        show(f"Left out {counted(labelled, 'event')} that {flags.label or 'feedback'} marks as anomalous")
    show(f"Trained on {counted(events, 'event')}, and saved as {saved}")


class FeedbackSource:
    def __init__(self, flags: JobFlags, job: Job, file: Path | None, earlier: ModelVersion | None) -> None:
        self._flags, self._job, self._earlier = flags, job, earlier
        config = job.config
        self._connection = None if job.source.path else _connection(flags)
        self._labels: Labels = _labels_in(file, config.name) if file else {}
        # Ids are offsets in the pipeline's own topic, and would name other events in another.
        self._is_labelled_input, self._labelled_at = bool(file), 0
        if not file and self._connection and config.from_topology and flags.source == config.settings.topic:
            from stream_ad.service.tools.labels import labels_on

            self._is_labelled_input = True
            self._labels, self._labelled_at = labels_on(
                self._connection, config.settings.feedback.topic_of(config.name), config.name, note
            )

    @property
    def faults(self) -> list[EventId]:
        return [event for event, label in self._labels.items() if label]

    def wants_refit(self, asked: bool | None) -> bool:
        """Feedback alone never costs a pipeline what it has learned from its stream."""
        from stream_ad.kinds.supervised import supervised_choices

        config, from_file = self._job.config, self._connection is None
        if asked is False and not self._is_labelled_input:
            raise UserError("--rules-only needs the pipeline's own topic with --topology, or --feedback FILE")
        if asked and from_file and self._labels:
            raise UserError("a file is read once: train without --feedback, and then again with it")
        if asked is not None or not self._labels:
            return asked is not False
        frozen = bool(self._earlier and self._earlier.reference) and not config.settings.learn
        return not from_file and bool(config.label or (frozen and not supervised_choices(config.settings)))

    def rule_set(self, refit: bool) -> RuleSet:
        """Without labels, the rules of the version before. Labels of no use never hold up a refit."""
        from stream_ad.offline.feedback import earlier_rules

        earlier = earlier_rules(self._job.config, self._earlier, note)
        try:
            return self._learned(earlier) if self._labels else earlier
        except UserError as error:
            if not refit:
                raise
            note(f"no rules were learned: {error}")
            return earlier

    def _learned(self, earlier: RuleSet) -> RuleSet:
        from msgspec.structs import replace

        from stream_ad.engine.pipeline import Pipeline
        from stream_ad.feedback.labels import why_absent
        from stream_ad.offline.feedback import learn_rules
        from stream_ad.offline.source import BatchSource, merged

        config, source = self._job.config, self._job.source
        history = None
        if self._connection:
            from stream_ad.service.tools.history import read_topic
            from stream_ad.service.tools.labels import around

            history = read_topic(self._connection, self._flags.source)
            kept = {it.id for it in earlier.examples}
            sought = [
                event for event, label in self._labels.items() if label is not None and str(event) not in kept
            ]
            if not config.settings.features:  # which take each key's whole history
                source = BatchSource(source.name, partial(around, history, sought), history.partitions)
        else:  # every file numbers its events from 0, so the same id may now name another
            again = {str(event) for event, label in self._labels.items() if label is not None}
            earlier = replace(earlier, examples=[it for it in earlier.examples if it.id not in again])

        def absence(event: EventId) -> str:
            known = history and why_absent(event, history.topic, history.spans)
            return known or f"unknown id {event}: {source.name} holds no such event"

        with progress("Looking for the labelled events", "messages") as advance:

            def batches() -> Iterator[MessageBatch]:
                for batch in merged(source, Pipeline(config.name, config.settings)):
                    yield batch
                    advance(len(batch))

            learned = learn_rules(config, self._labels, earlier, batches(), absence, note)
        return replace(learned, labelled_at=self._labelled_at)


def _connection(flags: JobFlags) -> Connection:
    from stream_ad.service.connection import resolve_connection
    from stream_ad.topology.loading import load_topology

    kafka = load_topology(flags.topology).kafka if flags.topology else None
    return resolve_connection(kafka, flags.broker, flags.kafka_config)


def _labels_in(file: Path, pipeline: str) -> Labels:
    from stream_ad.feedback.labels import read_labels
    from stream_ad.inputs.files.reader import open_messages
    from stream_ad.inputs.files.streams import FileOptions

    _, batches = open_messages(file, FileOptions("utf-8", None, None, note), "records")
    if not (
        labels := read_labels((it for batch in batches for it in batch.values), pipeline, str(file), note)
    ):
        raise UserError(f'{file} holds no label such as {{"id": "{pipeline}/0/1042", "label": false}}')
    return labels
