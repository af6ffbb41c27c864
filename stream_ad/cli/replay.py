"""`stream-ad replay`."""

from pathlib import Path
from typing import Annotated

import typer

from stream_ad.cli.jobs import (
    JobFlags,
    describe_replay,
    describe_silenced,
    start_job,
    with_job_flags,
)
from stream_ad.cli.terminal import note, progress, say, show

_ResultFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write these as JSON Lines; - is standard output.")
]


@with_job_flags
def command(
    flags: JobFlags,
    scores: _ResultFile = None,
    alerts: _ResultFile = None,
    incidents: _ResultFile = None,
    dead_letters: _ResultFile = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a report as one HTML file.")
    ] = None,
) -> None:
    """Score a file or a topic's history, as a worker would."""
    from stream_ad.offline.results import STANDARD_STREAM, ResultFiles, refuse_overwriting

    job = start_job(flags)
    model = job.config.load_model()
    paths = {
        "--scores": scores,
        "--alerts": alerts,
        "--incidents": incidents,
        "--dead-letters": dead_letters,
        "--report": report,
    }
    refuse_overwriting(
        paths, [job.source.path, flags.topology, flags.kafka_config, job.config.settings.model]
    )

    routed = False
    if job.config.settings.key and job.source.partitions > 1:
        with progress("Looking for keys in several partitions", "messages") as advance:
            routed = job.needs_routing(advance)
    if routed:
        note("events are routed by key, in the order of their times")
    files = ResultFiles(scores, alerts, incidents, dead_letters, report, job.config.settings)
    page = None
    if report:
        from stream_ad.offline.report.page import HtmlReport  # only a report needs Jinja2

        page = HtmlReport(job)
    with files, progress("Scoring", "messages") as advance:
        for scored in job.replay(model, routed, advance, advance.training):
            files.write(scored)
            if page:
                page.observe(scored)
        if page and files.report:
            used = [f"model: {model.name}"] if model else []
            files.report.write(page.html([*used, *job.describe_input(), *describe_silenced(job)]))

    tell = say if STANDARD_STREAM in paths.values() else show
    if model:
        tell(f"Model: {model.name} of {job.config.settings.model}")
    for line in describe_replay(job, trained=bool(model and model.reference)):
        tell(line)
