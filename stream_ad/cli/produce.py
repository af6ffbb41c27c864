"""`stream-ad produce`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from stream_ad.cli.options import Broker, Dates, Decimal, Encoding, KafkaConfig, KindName
from stream_ad.cli.terminal import progress, say, show
from stream_ad.errors import UserError
from stream_ad.kinds.registry import scores_text
from stream_ad.wording import counted


def command(
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A file, a folder of pictures, or -.")],
    topic: Annotated[str, typer.Option(metavar="NAME", help="Created if it is missing.")],
    key: Annotated[str | None, typer.Option(metavar="FIELD", help="The field to use as Kafka key.")] = None,
    partitions: Annotated[
        int | None, typer.Option(min=1, max=10_000, metavar="N", help="For a new topic.  [default: 1]")
    ] = None,
    rate: Annotated[
        float | None, typer.Option(metavar="N", help="Messages a second.  [default: no limit]")
    ] = None,
    kind: Annotated[
        KindName | None,
        typer.Option("--kind", help="What the file's events are.  [default: inferred]"),
    ] = None,
    encoding: Encoding = "utf-8",
    decimal: Decimal = None,
    dates: Dates = None,
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Send a file to Kafka, one message for each row, line or picture."""
    from stream_ad.inputs.files.reader import numbered, open_messages
    from stream_ad.inputs.files.streams import FileOptions
    from stream_ad.inputs.images import holds_images, image_messages
    from stream_ad.inputs.paths import parse_path
    from stream_ad.service.connection import resolve_connection
    from stream_ad.service.tools.produce import produce

    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic):
        raise UserError("--topic: use up to 249 letters, digits, dots, dashes and underscores")
    if rate is not None and not 0 < rate < float("inf"):
        raise UserError("--rate must be a number above 0")
    try:
        key_path = None if key is None else parse_path(key)
    except ValueError as error:
        raise UserError(f"--key: {error}") from None
    connection = resolve_connection(None, broker, kafka_config)
    if kind in (None, "images") and holds_images(source):
        batches = numbered(image_messages(source, say, [key] if key else [], with_content=True))
    else:
        _, batches = open_messages(
            source, FileOptions(encoding, decimal, dates, say), kind, scores_text=scores_text(kind)
        )

    sent = 0
    try:
        with progress(f"Sending to {topic}", "messages") as advance:
            for count in produce(connection, topic, batches, say, key_path, partitions, rate):
                sent += count
                advance(count)
    finally:
        # Also after an error or Ctrl-C, which leave the user needing to know where to go on.
        if sent:
            show(f"Sent {counted(sent, 'message')} to {topic}")
