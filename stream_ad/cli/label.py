"""`stream-ad label`: say whether an alert was right."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_ad.cli.options import Broker, KafkaConfig
from stream_ad.cli.terminal import show
from stream_ad.errors import UserError
from stream_ad.wording import counted

if TYPE_CHECKING:
    from stream_ad.feedback.labels import EventId
    from stream_ad.service.connection import Connection
    from stream_ad.settings.pipeline import PipelineSettings
    from stream_ad.topology.schema import Topology


def command(
    ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Of an alert or a score: payments/3/1042.")
    ],
    verdict: Annotated[
        str,
        typer.Argument(
            metavar="true|false|forget", help="A real fault, a false alarm, or no label after all."
        ),
    ],
    topology_file: Annotated[
        Path | None, typer.Option("--topology", metavar="FILE", help="Take the brokers and topics from here.")
    ] = None,
    broker: Broker = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Mark alerts as true or false, for `train` to learn rules from."""
    import asyncio

    from stream_ad.feedback.labels import LABEL_BY_WORD, parse_id
    from stream_ad.service.connection import resolve_connection
    from stream_ad.service.tools.labels import send_labels
    from stream_ad.topology.loading import load_topology

    if verdict.lower() not in LABEL_BY_WORD:
        raise UserError("end with true, false or forget, as in: stream-ad label payments/3/1042 false")
    events, label = list(dict.fromkeys(map(parse_id, ids))), LABEL_BY_WORD[verdict.lower()]
    name = events[0].pipeline
    if any(event.pipeline != name for event in events):
        raise UserError("these ids are of several pipelines: label one pipeline's at a time")
    topology = load_topology(topology_file) if topology_file else None
    settings = _settings(topology, name) if topology else None
    connection = resolve_connection(topology.kafka if topology else None, broker, kafka_config)
    source, topic = (
        (settings.topic, settings.feedback.topic_of(name)) if settings else _topics(connection, name)
    )
    if label is not None:
        _require_events(connection, source, events, settings)
    asyncio.run(send_labels(connection, topic, dict.fromkeys(events, label)))
    subject = str(events[0]) if len(events) == 1 else counted(len(events), "event")
    show(f"Took back the label of {subject}" if label is None else f"Labelled {subject} {verdict.lower()}")
    train = f"stream-ad train {source} --topology {topology_file or 'FILE'} --pipeline {name} --rules-only"
    show(f"It takes effect with: {train}")
    show("The console's rules follow it at the next mark there.")


def _settings(topology: Topology, name: str) -> PipelineSettings:
    from stream_ad.feedback.features import require_feedback
    from stream_ad.settings.section import suggestion

    if name not in topology.pipelines:
        raise UserError(
            f"unknown id: the topology has no pipeline {name!r}; {suggestion(name, topology.pipelines)}"
        )
    require_feedback(name, topology.pipelines[name])
    return topology.pipelines[name]


def _topics(connection: Connection, name: str) -> tuple[str, str]:
    """The pipeline's input and labels topics, from Kafka alone."""
    import asyncio

    from stream_ad.service.tools.labels import has_topic, input_topics
    from stream_ad.settings.pipeline import FeedbackSettings

    sources, topic = asyncio.run(input_topics(connection, name)), FeedbackSettings().topic_of(name)
    if not sources:
        cause = f"unknown id: no worker has run a pipeline {name!r} on Kafka at {connection}"
    elif len(sources) > 1:
        cause = f"several apps have a pipeline {name!r}"
    elif not has_topic(connection, topic):  # it has another name, so `train` would never read this one
        cause = f"there is no topic {topic}"
    else:
        return sources[0], topic
    raise UserError(f"{cause}; add --topology FILE")


def _require_events(
    connection: Connection, source: str, events: list[EventId], settings: PipelineSettings | None
) -> None:
    from stream_ad.feedback.labels import why_absent
    from stream_ad.service.tools.history import read_topic
    from stream_ad.service.tools.labels import message_of
    from stream_ad.settings.reading import event_reader

    history = read_topic(connection, source)
    for event in events:
        if absence := why_absent(event, source, history.spans):
            raise UserError(absence)
        message = message_of(history, event)
        if not message or (
            settings and event.place not in event_reader(settings).read(message).events.indexes
        ):
            raise UserError(f"unknown id {event}: {source} holds no such event at that offset")
