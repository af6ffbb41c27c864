"""Labels, as messages: {"id": "payments/3/1042", "label": false}. The last one for an id holds."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from stream_ad.errors import UserError
from stream_ad.inputs.json_records import read_records
from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.values import as_text, as_truth, is_missing
from stream_ad.wording import counted, shortened

_ID = re.compile(r"([\w.-]{1,200})/(\d{1,9})/(\d{1,18})(?:/(\d{1,9}))?", re.ASCII)


class EventId(NamedTuple):
    pipeline: str
    partition: int
    offset: int
    place: int | None = None  # in a message of several events

    def __str__(self) -> str:
        return "/".join(str(part) for part in self if part is not None)


Labels = dict[EventId, bool | None]  # None takes a label back
LABEL_BY_WORD = {"true": True, "false": False, "forget": None}


def parse_id(text: str) -> EventId:
    if re.search(r"/(storm|silence-\d+)\s*$", text):
        advice = "label the scores of its keys" if "silence-" not in text else "see `alerts.silence`"
        raise UserError(f"{shortened(text)} is a storm or a silence, and a label is for one event: {advice}")
    if re.search(r"/blind-\d+\s*$", text):
        raise UserError(f"{shortened(text)} is about the pipeline, and a label is for one event")
    if not (found := _ID.fullmatch(text.strip())):
        raise UserError(f"{shortened(text)!r} is not the id of an alert or a score, such as payments/3/1042")
    return EventId(found[1], int(found[2]), int(found[3]), int(found[4]) if found[4] else None)


def label_message(event: EventId, label: bool | None) -> bytes:
    return msgspec.json.encode({"id": str(event), "label": label})


def read_labels(
    messages: Iterable[bytes | None], pipeline: str, source: str, notify: Callable[[str], None]
) -> Labels:
    """A message that is no label is passed over, since nobody can take it off a topic."""
    labels: Labels = {}
    faults, others = [], set()
    for message in filter(None, messages):
        try:
            for record in read_records(message):
                event, label = _label_in(record)
                if event.pipeline == pipeline:
                    labels[event] = label
                else:
                    others.add(event.pipeline)
        except (Unreadable, UserError) as fault:
            faults.append(fault)
    if faults:
        notify(f"passed over {counted(len(faults), 'message')} of {source}: {faults[0]}")
    if others and not labels:
        notify(f"the labels of {source} are for the pipeline {min(others)}, and this is {pipeline}")
    return labels


def _label_in(record: dict[str, Any]) -> tuple[EventId, bool | None]:
    fields = {name.strip().lower(): value for name, value in record.items()}
    if not fields.keys() >= {"id", "label"}:
        raise UserError('a label needs an "id", and a "label" of true or false')
    event, given = parse_id(as_text(fields["id"])), fields["label"]
    if (label := as_truth(given)) is None and not is_missing(given):
        raise UserError(f'{event} needs a "label" of true or false, not {shortened(as_text(given))!r}')
    return event, label


def why_absent(event: EventId, topic: str, spans: tuple[range, ...]) -> str | None:
    """`spans` are the offsets that the topic holds. None if the id is among them."""
    if event.partition >= len(spans):
        return f"unknown id {event}: {topic} has {counted(len(spans), 'partition')}, numbered from 0"
    span, where = spans[event.partition], f"partition {event.partition} of {topic}"
    if event.offset >= span.stop:
        return f"unknown id {event}: {where} ends before offset {span.stop}"
    if event.offset < span.start:
        return f"{event} is past retention: {where} now begins at offset {span.start}"
    return None
