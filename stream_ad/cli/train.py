"""`stream-ad train`."""

from pathlib import Path
from typing import Annotated

import typer

from stream_ad.cli.jobs import JobFlags, describe_input, start_job, with_job_flags
from stream_ad.cli.terminal import counted, progress, show
from stream_ad.errors import UserError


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
) -> None:
    """Fit a model on normal events, and save it as a new version."""
    from stream_ad.models.folder import require_writable
    from stream_ad.topology.durations import parse_seconds

    try:
        seconds = None if time_limit is None else parse_seconds(time_limit + "s" * time_limit[-1:].isdigit())
    except ValueError as error:
        raise UserError(f"--time-limit: {error}") from None
    job = start_job(flags)
    folder = out or job.plan.settings.model
    if folder is None:
        raise UserError("add --out DIR, the folder to save the model in")
    require_writable(folder)
    with progress("Training", "messages") as advance:
        version = job.train(folder, advance, advance.training, seconds)

    for line in describe_input(job):
        show(line)
    if labelled := job.tally.counts["labelled"]:
        show(f"Left out {counted(labelled, 'event')} that {flags.label} marks as anomalous")
    show(f"Trained on {counted(job.tally.counts['events'], 'event')}, and saved as {folder / version.name}")
