"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Broker = Annotated[
    str | None, typer.Option("--broker", metavar="HOST:PORT", help="Kafka brokers, separated by commas.")
]
KafkaConfig = Annotated[
    Path | None,
    typer.Option("--kafka-config", metavar="FILE", help="Kafka client settings, such as TLS and SASL."),
]
