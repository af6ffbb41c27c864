"""`stream-ad demo`."""

import sys
from typing import Annotated

import typer

from stream_ad.cli.options import Broker, KafkaConfig
from stream_ad.cli.terminal import show
from stream_ad.errors import UserError

_KINDS = ("records", "metrics", "logs", "text", "images")  # named here, as the scenarios are slow to import
_NEXT = """
Try next:
  stream-ad demo --console    the shop live, with a chart of each incident in your browser
  stream-ad demo --kind KIND  more on records, metrics or logs; also text and images
  stream-ad replay FILE       your own table or log, with no Kafka
To run on Kafka, see docs/tutorials/payments.md."""


def command(
    kind: Annotated[
        str | None,
        typer.Option("--kind", metavar="KIND", help=f"In place of the shop, one of {', '.join(_KINDS)}."),
    ] = None,
    console: Annotated[
        bool, typer.Option("--console", help="Keep the shop running, and serve the console on it.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The console's; 0 takes a free one.")] = 9465,
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Stream a made-up shop through a worker, and show what it caught. Needs no Kafka without --broker."""
    from stream_ad.demo.runner import run_demo, until_signalled
    from stream_ad.demo.scenarios import SCENARIOS, SHOP_STORY, shop_scenarios
    from stream_ad.demo.summary import summary
    from stream_ad.service.connection import resolve_connection
    from stream_ad.settings.section import suggestion

    if kind is not None and kind not in _KINDS:
        raise UserError(f"--kind: there is no demo of {kind!r}; {suggestion(kind, _KINDS)}")
    if console and kind:
        raise UserError("--console has its own metrics, logs and records: leave --kind out")
    connection = resolve_connection(None, broker, kafka_config) if broker or kafka_config else None
    worker = [sys.executable, "-P", "-m", "stream_ad", "run", "--port", "0"]
    if kafka_config:
        worker += ["--kafka-config", str(kafka_config)]
    if console:
        from stream_ad.demo.live import run_live

        until_signalled(run_live(connection, worker, port, show))
    for line in () if kind else (*SHOP_STORY, ""):
        show(line)
    scenarios = SCENARIOS[kind]() if kind else shop_scenarios()
    alerts = until_signalled(run_demo(scenarios, connection, worker, show))
    for line in ("", *summary(scenarios, alerts), *_NEXT.splitlines()):
        show(line)
