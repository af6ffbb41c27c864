"""An event as its producer sent it, read from the input topic. Nothing that is redacted leaves this file."""

import asyncio
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from stream_ad.alerting.stamps import Stamper
from stream_ad.console.sources import NotFound, Sources
from stream_ad.engine.outputs import Score
from stream_ad.engine.pipeline import Pipeline
from stream_ad.engine.redacted_fields import RedactedFields
from stream_ad.errors import UserError
from stream_ad.explanations import HeatMap, Reason
from stream_ad.feedback.labels import EventId, why_absent
from stream_ad.fields.identifiers import identifiers_of, is_named_like_a_secret
from stream_ad.fields.rules import field_rules
from stream_ad.inputs.events import Events
from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.paths import format_path, leaves, lookup, parse_path
from stream_ad.inputs.values import as_number, as_text
from stream_ad.kinds.images.settings import ImagePipelineSettings
from stream_ad.pages.pictures import Picture, picture_of
from stream_ad.pages.quotes import Quoter
from stream_ad.redaction import REDACTED
from stream_ad.service.records import to_batch
from stream_ad.service.tools.history import TopicHistory
from stream_ad.wording import in_full, shortened

_AROUND, _MOST_BYTES = 300, 3 * 2**20  # messages on each side, in which to look for the key's others
_AROUND_A_READING = 10_000
_SHOWN_AROUND, _MOST_FIELDS, _TRACE_LINES = 8, 200, 60
_QUOTED, _QUOTED_AROUND = 4_000, 300  # characters
_SIDE = 900  # pixels


class Field(NamedTuple):
    name: str
    value: str
    reason: Reason | None  # if it is to blame


class Quote(NamedTuple):
    id: str
    time: int | None
    level: str  # of a log line
    text: str
    trace: list[str]


@dataclass(frozen=True)
class SourceEvent:
    pipeline: Pipeline
    id: EventId
    _events: Events  # with those around it
    _offsets: Sequence[int]  # of their messages
    _at: int

    def fields(self, reasons: Sequence[Reason]) -> list[Field]:
        """Those to blame first. Features are no part of the message, so only those are known that are."""
        settings, document = self.pipeline.settings, self._events.documents[self._at]
        rules, redaction = field_rules(settings), settings.redaction
        identifiers, blamed = identifiers_of(document, redaction), {it.field: it for it in reasons}
        shown = {it.field: Field(it.field, _in_words(it.value), it) for it in reasons}
        for path, value in islice(leaves(document), _MOST_FIELDS):
            name = redaction.masked(redaction.public_name(path))
            if name in blamed or not (
                rules.allows(path) or format_path(path) in (*identifiers, *settings.key)
            ):
                continue
            is_secret = isinstance(value, str) and is_named_like_a_secret(path) and name not in settings.key
            text = (
                REDACTED if redaction.hides(path) or is_secret else redaction.scrub(as_text(value), document)
            )
            shown[name] = Field(shortened(name), shortened(redaction.masked(text)), None)
        return list(shown.values())

    def quotes(self) -> list[Quote]:
        """Its own, among the nearest of the same key."""
        events, quoter, settings = self._events, Quoter(self.pipeline.settings), self.pipeline.settings
        same = [at for at, key in enumerate(events.keys) if key == events.keys[self._at]]
        place = same.index(self._at)
        quotes = []
        for at in same[max(place - _SHOWN_AROUND, 0) : place + _SHOWN_AROUND + 1]:
            document, time = events.documents[at], int(events.times[at])
            text = quoter.quote(document, _QUOTED if at == self._at else _QUOTED_AROUND)
            line = quoter.lines.read(document) if quoter.lines and text is not None else None
            level = line.level.name if line and line.has_level else ""
            trace = quoter.trace(document, _TRACE_LINES) if line and at == self._at else []
            shown_time = None if settings.hides_time or time == NO_TIME else time
            quotes.append(
                Quote(self._id_of(at), shown_time, level, REDACTED if text is None else text, trace)
            )
        return quotes

    def readings(self, score: Score) -> list[Score]:
        """Stand-ins for the scores of its key's other events, with their values alone.

        Only of the fields whose value its own score has as it was sent, so not of a counter.
        """
        events, stamper = self._events, Stamper(self.pipeline.name, self.pipeline.settings)

        def values(at: int, names: Iterable[str]) -> dict[str, float]:
            sent = ((it, as_number(lookup(events.documents[at], parse_path(it)))) for it in names)
            return {name: value for name, value in sent if math.isfinite(value)}

        own = values(self._at, score.values or ())
        plain = [name for name, value in (score.values or {}).items() if own.get(name) == value]
        unscored = replace(score, score=None, anomaly=False, expected=None)
        return [
            replace(
                unscored,
                id=self._id_of(at),
                time=stamper.time(int(events.times[at])),
                values=values(at, plain),
            )
            for at, key in enumerate(events.keys)
            if plain and key == score.key
        ]

    def _id_of(self, at: int) -> str:
        offset = self._offsets[self._events.sources[at]]
        return str(self.id._replace(offset=offset, place=self._events.indexes[at]))

    def picture(self, reasons: Sequence[Reason], heat_map: HeatMap | None) -> Picture | None:
        settings = self.pipeline.settings
        assert isinstance(settings, ImagePipelineSettings)
        return picture_of(settings, self._events.documents[self._at], _SIDE, reasons, heat_map)


def _in_words(value: float | str | None) -> str:
    return "missing" if value is None else value if isinstance(value, str) else in_full(value)


async def read_event(sources: Sources, event: EventId, time: int | None) -> SourceEvent:
    """`time` is that of its score, if known. Raises a UserError that says why it cannot be shown."""
    pipeline = sources.pipeline(event.pipeline)
    settings, topic = pipeline.settings, sources.topic(pipeline.settings.topic)
    held = range(0)
    if event.partition < topic.partitions:
        held = await sources.cluster.admin.offset_range(topic.name, event.partition)
    history = TopicHistory(
        sources.connection, topic.name, (held,) * topic.partitions, range(NO_TIME, -NO_TIME)
    )
    if absence := why_absent(event, topic.name, history.spans):
        raise NotFound(absence)

    async def read(start: int, stop: int) -> list[Any]:
        span = range(max(start, held.start), min(stop, held.stop))
        return [message async for some in history.read(event.partition, span) for message in some]

    messages = await read(event.offset, event.offset + 1)
    if messages and (settings.content == "text" or settings.is_series or settings.redact):
        around = min(
            _AROUND_A_READING if settings.is_series else _AROUND,
            _MOST_BYTES // (2 * len(messages[0].value or b"") + 1),
        )
        messages = await read(event.offset - around, event.offset + around + 1)
    batch = to_batch(messages)
    events = (await asyncio.to_thread(pipeline.read, batch)).events
    places = [
        (batch.offsets[source], index) for source, index in zip(events.sources, events.indexes, strict=True)
    ]
    if (event.offset, event.place) not in places:
        raise NotFound(f"{topic.name} holds no event {event}")
    at = places.index((event.offset, event.place))
    if time not in (None, events.times[at]):
        raise NotFound(f"another event has the id {event} by now, as when {topic.name} is made anew")

    redacted = RedactedFields(settings, pipeline.kind.records_in)
    redacted.observe(events)
    for path in redacted.unmatched:
        raise UserError(f"no event near this one has the field {path!r} of `redact`, so no value is shown")
    return SourceEvent(pipeline, event, events, batch.offsets, at)
