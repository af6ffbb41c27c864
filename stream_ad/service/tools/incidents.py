"""What is firing now, by the incidents topic."""

from collections.abc import AsyncGenerator
from contextlib import suppress

import msgspec
from aiokafka import ConsumerRecord

from stream_ad.alerting.incidents import Incident
from stream_ad.errors import UserError
from stream_ad.service.connection import Connection
from stream_ad.service.tools.clients import partition_counts, reader, records_so_far
from stream_ad.settings.pipeline import app_topics


def track_firing(firing: dict[str, Incident], record: ConsumerRecord) -> None:
    """Brings them up to date with one more record of the topic."""
    with suppress(ValueError, RecursionError):
        incident = msgspec.json.decode(record.value or b"", type=Incident)
        firing[incident.id] = incident
        if incident.status == "resolved":
            del firing[incident.id]


async def open_incidents(connection: Connection, app: str) -> AsyncGenerator[Incident, None]:
    """The oldest first."""
    topic, firing = app_topics(app)["incidents"], dict[str, Incident]()
    if topic not in await partition_counts(connection):
        raise UserError(f"there is no topic {topic} that this login may see; `stream-ad run` creates it")
    async with reader(connection, skip_expired=True) as consumer:
        async for record in records_so_far(consumer, topic):
            track_firing(firing, record)
    for incident in firing.values():
        yield incident
