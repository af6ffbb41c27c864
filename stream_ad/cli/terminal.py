"""What commands print. Text is never read as markup, and never reaches the terminal with control codes."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from stream_ad.wording import counted, safe

if TYPE_CHECKING:
    from stream_ad.alerting.alerts import Alert
    from stream_ad.alerting.incidents import Incident

_MEMBERS_SHOWN = 3

_LOG_PROGRESS_SECONDS = 10


def show(line: str) -> None:
    """Print a line of the result, on standard output."""
    print(safe(line), flush=True)


def say(line: str) -> None:
    """Print a remark, on standard error."""
    print(safe(line), file=sys.stderr, flush=True)


def note(remark: str) -> None:
    say(f"note: {remark}")


def alert_line(alert: Alert, as_fired: bool = False) -> str:
    key = f"storm of {counted(alert.key_count, 'key')}" if alert.key_count else alert.key
    subject = alert.pipeline if key is None else f"{alert.pipeline}[{key}]"
    if alert.status == "firing" or as_fired:
        when, state = alert.escalated_at or alert.started_at, alert.severity.upper()
        # A silence has no odd event, and so no p-value of its own.
        figures = [alert.events and f"p={alert.p_value:.2g}", alert.escalated_at and "was a warning"]
    else:
        when, state = alert.ended_at, "resolved"
        figures = [alert.events and counted(alert.events, "event"), alert.cause or "ended"]
    details = ", ".join(str(it) for it in (*figures, alert.rule and f"rule {alert.rule}", alert.id) if it)
    return safe(f"{when or f'offset {alert.offset}'}  {state:8}  {subject}  {alert.summary} ({details})")


def incident_lines(incident: Incident) -> list[str]:
    """Its summary, and under that its likeliest causes."""
    when = f"{incident.started_at}  " if incident.started_at else ""
    lines = [f"{when}{incident.severity.upper():8}  {incident.summary} ({incident.id})"]
    shown = [
        it for it in incident.members if it.type not in ("silence", "blind") and incident.member_count > 1
    ]
    lines += [f"    {it.summary}" for it in shown[:_MEMBERS_SHOWN]]
    return list(map(safe, lines))


class ProgressMeter:
    """Calling it adds to the count."""

    def __init__(self, doing: str, unit: str, tell: Callable[[str], None]) -> None:
        self._doing, self._unit, self._tell = doing, unit, tell
        self._started, self._done = time.monotonic(), 0

    def __call__(self, count: int) -> None:
        self._done += count
        rate = self._done / max(time.monotonic() - self._started, 1e-3)
        self._tell(f"{self._doing}: {self._done:,} {self._unit}, {rate:,.0f} a second")

    def training(self, share: float) -> None:
        self._tell(f"Training the network: {share:.0%}")


@contextmanager
def progress(doing: str, unit: str = "events") -> Iterator[ProgressMeter]:
    """A live line on a terminal, else a line now and then."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn

    logged = time.monotonic()
    live = sys.stderr.isatty()
    display = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task = display.add_task(safe(doing))

    def tell(line: str) -> None:
        nonlocal logged
        now = time.monotonic()
        if live:
            display.update(task, description=safe(line))
        elif now - logged >= _LOG_PROGRESS_SECONDS:
            logged = now
            say(line)

    with display if live else nullcontext():
        yield ProgressMeter(doing, unit, tell)


def announce_compiling() -> None:
    """On a terminal, says once why a first run is slow to start. Cached kernels raise no such event."""
    from numba.core import event

    class Once(event.Listener):
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                note("compiling kernels, which only a first run has to do; it can take a minute")

        def on_end(self, _: object) -> None:
            pass

    if sys.stderr.isatty():
        event.register("numba:compile", Once())  # type: ignore[no-untyped-call]
