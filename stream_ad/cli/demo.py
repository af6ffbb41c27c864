"""`stream-ad demo`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from stream_ad.cli.options import Broker, KafkaConfig
from stream_ad.cli.terminal import alert_line, show
from stream_ad.errors import UserError
from stream_ad.wording import counted

if TYPE_CHECKING:
    from stream_ad.alerting.alerts import Alert
    from stream_ad.demo.scenarios import Scenario


_KINDS = ("records", "metrics", "logs", "text", "images")  # named here, as the scenarios are slow to import


def command(
    kind: Annotated[
        str, typer.Option("--kind", metavar="KIND", help=f"One of {', '.join(_KINDS)}.")
    ] = "records",
    console: Annotated[
        bool, typer.Option("--console", help="Keep a made-up shop running, and serve the console on it.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The console's; 0 takes a free one.")] = 9465,
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Stream sample data through a worker and print its alerts. Without --broker it needs no Kafka."""
    from stream_ad.demo.runner import Reporter, run_demo, until_signalled
    from stream_ad.demo.scenarios import SCENARIOS
    from stream_ad.service.connection import resolve_connection
    from stream_ad.settings.section import suggestion

    if kind not in _KINDS:
        raise UserError(f"--kind: there is no demo of {kind!r}; {suggestion(kind, _KINDS)}")
    if console and kind != "records":
        raise UserError("--console has its own metrics, logs and records: leave --kind out")
    connection = resolve_connection(None, broker, kafka_config) if broker or kafka_config else None
    worker = [sys.executable, "-P", "-m", "stream_ad", "run", "--port", "0"]
    if kafka_config:
        worker += ["--kafka-config", str(kafka_config)]
    if console:
        from stream_ad.demo.live import run_live

        until_signalled(run_live(connection, worker, port, show))
    scenarios = SCENARIOS[kind]()
    reporter = Reporter(say=show, alert=lambda alert: show(alert_line(alert)))
    alerts = until_signalled(run_demo(scenarios, connection, worker, reporter))

    show("")
    for scenario in scenarios:
        show(outcome(scenario, alerts))
    show("See it live, in a browser: stream-ad demo --console")
    show("Try your own data: stream-ad replay FILE. To run on Kafka, see docs/tutorials/payments.md.")


def outcome(scenario: Scenario, alerts: Sequence[Alert]) -> str:
    """An anomaly counts as caught only if one of its own events opened an alert."""
    opened = {a.offset for a in alerts if a.pipeline == scenario.pipeline and a.status == "firing"}
    events, told = counted(len(scenario.messages), "event"), counted(len(opened), "alert")
    line = f"{scenario.pipeline}: {events}, {told}."
    if scenario.anomalies is None:
        return line
    anomalies, false = scenario.anomalies, counted(len(opened - scenario.anomalies.keys()), "false alarm")
    caught = {anomalies[at] for at in opened & anomalies.keys()}
    return f"{line} Caught {len(caught)} of {len(set(anomalies.values()))} anomalies, with {false}."
