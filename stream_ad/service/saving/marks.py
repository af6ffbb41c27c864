"""What a worker commits beside an offset.

Kafka accepts a commit only from the partition's current owner. A ledger counts only once a commit
names it, so a worker that has lost its partition can change nothing. Tools that reset offsets wipe this
text, which is how a reset shows.
"""

from dataclasses import dataclass

import msgspec

from stream_ad.service.saving.ledger import FORMAT, Address, require_known_format


class Mark(msgspec.Struct, array_like=True, frozen=True):
    """One pipeline's progress. The group's own offset is that of the slowest pipeline on the topic."""

    offset: int  # every output for earlier messages is acknowledged
    ledger: Address | None = None
    messages: int | None = None  # how many the state has taken in by then
    halted_at: int | None = None


class _Format(msgspec.Struct):
    format: int


class _Note(_Format):
    generation: int
    topic_id: str
    marks: dict[str, Mark]


@dataclass(frozen=True)
class Progress:
    """What the group has committed for one pipeline on one partition."""

    group_offset: int | None = None
    mark: Mark | None = None
    foreign: bool = False  # something other than a worker set the offset


def encode_marks(marks: dict[str, Mark], topic_id: str, generation: int) -> tuple[int, str]:
    note = _Note(FORMAT, generation, topic_id, marks)
    return min(mark.offset for mark in marks.values()), msgspec.json.encode(note).decode()


def progress_of(pipeline: str, commit: tuple[int, str] | None, topic_id: str) -> Progress:
    if commit is None:
        return Progress()
    offset, text = commit
    try:
        require_known_format(msgspec.json.decode(text or "", type=_Format).format)
        note = msgspec.json.decode(text, type=_Note)
    except msgspec.DecodeError:
        return Progress(offset, foreign=True)
    if note.topic_id != topic_id:
        return Progress()
    if offset != min((mark.offset for mark in note.marks.values()), default=None):
        return Progress(offset, foreign=True)
    return Progress(offset, note.marks.get(pipeline))
