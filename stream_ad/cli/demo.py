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
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Stream sample data through a worker and print its alerts. Without --broker it needs no Kafka."""
    from stream_ad.demo.runner import Reporter, run_demo
    from stream_ad.demo.scenarios import SCENARIOS
    from stream_ad.service.connection import resolve_connection
    from stream_ad.settings.section import suggestion

    if kind not in _KINDS:
        raise UserError(f"--kind: there is no demo of {kind!r}; {suggestion(kind, _KINDS)}")
    connection = resolve_connection(None, broker, kafka_config) if broker or kafka_config else None
    worker = [sys.executable, "-P", "-m", "stream_ad", "run", "--port", "0"]
    if kafka_config:
        worker += ["--kafka-config", str(kafka_config)]
    scenarios = SCENARIOS[kind]()
    reporter = Reporter(say=show, alert=lambda alert: show(alert_line(alert)))
    alerts = run_demo(scenarios, connection, worker, reporter)

    show("")
    for scenario in scenarios:
        show(outcome(scenario, alerts))
    show("Try your own data: stream-ad replay FILE. To run on Kafka, see docs/first-run.md.")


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
