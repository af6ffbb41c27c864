"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from stream_ad.kinds.registry import KINDS

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[tuple(KINDS)]

TopologyFile = Annotated[Path, typer.Argument(metavar="TOPOLOGY", help="The topology's YAML file.")]
Broker = Annotated[
    str | None, typer.Option("--broker", metavar="HOST:PORT", help="Kafka brokers, separated by commas.")
]
KafkaConfig = Annotated[
    Path | None,
    typer.Option("--kafka-config", metavar="FILE", help="Kafka client settings, such as TLS and SASL."),
]

# How a file is read; these three fill stream_ad.inputs.files.FileOptions.
Encoding = Annotated[str, typer.Option("--encoding", metavar="NAME", help="The file's text encoding.")]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    typer.Option("--decimal", help="A table's decimal mark, where its values leave it in doubt."),
]
Dates = Annotated[
    Literal["day-first", "month-first"] | None,
    typer.Option("--dates", help="How a table writes 01/02/2026, where its values leave it in doubt."),
]
