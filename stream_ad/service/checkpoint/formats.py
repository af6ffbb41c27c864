"""What a checkpoint stores: a manifest in the state topic, and metadata beside the group's offset.

Kafka accepts a commit only from the partition's current owner. A manifest counts only once the commit
metadata names it, so a worker that has lost its partition can change nothing. Tools that reset offsets wipe
the metadata, which is how a reset shows.

Field names, tags and the order of array-like fields are the stored format. Rename with `name=`.
"""

import zlib
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from stream_ad.engine.merge_order import MergeKey
from stream_ad.errors import CorruptState, NewerFormat

FORMAT = 2
NO_ID = "0" * 32  # of every topic before Kafka 2.8
SKIP_KEY = "skip"  # of an operator's request in the state topic
_METADATA_BYTES = 4_096  # that brokers allow beside an offset
_PLAIN_MANIFEST_BYTES = 2**18  # that of gigabytes of state would outgrow a message, unless it is deflated
_OLD_SKIPS = 100
_IDLE_CHANGES = 16  # of feedback, in a partition whose offset stands still

# An operator asked for it; the engine raised an exception; workers died or hung.
SkipCause = Literal["skipped", "scoring_error", "fatal"]
LowWatermark = tuple[int, int, int]  # a merge key, and the source partition that breaks ties


class RecordRef(msgspec.Struct, array_like=True, frozen=True):
    """A record in the state topic. Its key is never used again, and compaction keeps its offset."""

    key: str
    offset: int


class MergeState(msgspec.Struct, frozen=True):
    """Where a routed partition's merge was. The held messages are read again, and need not be saved."""

    read_to: int
    held: tuple[tuple[int, int, int], ...]  # a source, and the offsets of its first and its last
    watermark: LowWatermark | None
    live_at: int  # when the last message came that was part of no backlog


class SnapshotRef(msgspec.Struct, frozen=True):
    """Where the chunks of each part of a snapshot are, and what it covers."""

    offset: int  # of the first message that is not in it
    messages: int
    parts: dict[str, list[RecordRef]]
    source_offsets: list[tuple[bytes, int]] = msgspec.field(default=[], name="origins")  # see routing.unwrap
    merge: MergeState | None = None  # at or before `offset`


class BudgetSplit(msgspec.Struct, tag="budget", frozen=True):
    """From `offset` on, the false-alarm budget is split this many ways."""

    offset: int
    partitions: int


class MemoryLimit(msgspec.Struct, tag="memory", frozen=True):
    """From `offset` on, the partition's keys may take so many bytes."""

    offset: int
    bytes: int


class SkippedOffset(msgspec.Struct, tag="skip", frozen=True):
    """The message at `offset` is left out."""

    offset: int
    cause: SkipCause = "skipped"


class ModelSwitch(msgspec.Struct, tag="model", frozen=True):
    """From `offset` on, this model version scores."""

    offset: int
    version: str  # its folder's name
    digest: str

    def at(self, offset: int) -> "ModelSwitch":
        return replace(self, offset=offset)


class IdleTime(msgspec.Struct, tag="idle", frozen=True):
    """Before the message at `offset` came, event time had reached `time`."""

    offset: int
    time: int


class FeedbackChange(msgspec.Struct, tag="feedback", frozen=True):
    """From `offset` on, the `Feedback` in these records holds."""

    offset: int
    revision: int  # a snapshot at that offset tells by this whether it has the change
    chunks: tuple[RecordRef, ...]


# To add a kind of entry, add it here and to `PipelineTask._apply_journal`.
JournalEntry = BudgetSplit | MemoryLimit | SkippedOffset | ModelSwitch | IdleTime | FeedbackChange
Entry = TypeVar("Entry", bound=JournalEntry)


class BackfillPhase(Enum):
    LEARN_ONLY = auto()  # a message has no output
    SCORE_ONLY = auto()  # it has a score, and cannot alert
    LIVE = auto()


class Backfill(msgspec.Struct, frozen=True):
    """Where the history ends in the source partition. Fixed before the pipeline's first output there."""

    topic_id: str = ""
    started: int = 0  # when the pipeline first ran, in milliseconds since 1970
    scores_from: int = 0
    alerts_from: int = 0

    def phase(self, offset: int) -> BackfillPhase:
        if offset >= self.alerts_from:
            return BackfillPhase.LIVE
        return BackfillPhase.SCORE_ONLY if offset >= self.scores_from else BackfillPhase.LEARN_ONLY


class CheckpointManifest(msgspec.Struct, frozen=True):
    """One pipeline's snapshots of a partition, and a journal of what replay could not work out by itself."""

    topic_id: str  # of the topic that the offsets count in
    # Replay from here rebuilds the state with no snapshot.
    first_offset: int | None = msgspec.field(default=None, name="origin")
    snapshots: tuple[SnapshotRef, ...] = ()  # the newest, then the one to fall back on
    journal: tuple[JournalEntry, ...] = ()  # in order of offset
    routed_from: tuple[str, int] | None = None  # the source's id, and its first offset that was routed
    backfill: Backfill = msgspec.field(default=Backfill(), name="warm_up")

    @property
    def replay_offset(self) -> int | None:
        return self.snapshots[0].offset if self.snapshots else self.first_offset

    def with_topic_ids(self, source: str, routed: str) -> "CheckpointManifest":
        """When an upgrade of the brokers gives the topics ids, they are still the same topics."""

        def known(saved: str, now: str) -> str:
            return now if saved == NO_ID else saved

        return replace(
            self,
            topic_id=known(self.topic_id, routed if self.routed_from else source),
            routed_from=self.routed_from and (known(self.routed_from[0], source), self.routed_from[1]),
            backfill=replace(self.backfill, topic_id=known(self.backfill.topic_id, source)),
        )

    def chunk_keys(self) -> set[str]:
        parts = (part for snapshot in self.snapshots for part in snapshot.parts.values())
        feedback = (it.chunks for it in self.entries(FeedbackChange))
        return {chunk.key for part in (*parts, *feedback) for chunk in part}

    def entries(self, kind: type[Entry]) -> list[Entry]:
        return [entry for entry in self.journal if isinstance(entry, kind)]

    def with_entry(self, entry: JournalEntry) -> "CheckpointManifest":
        return replace(self, journal=tuple(sorted((*self.journal, entry), key=lambda each: each.offset)))

    def without_entries(self, entries: list[Entry]) -> "CheckpointManifest":
        return replace(self, journal=tuple(entry for entry in self.journal if entry not in entries))

    def with_snapshot(self, snapshot: SnapshotRef) -> "CheckpointManifest":
        snapshots = snapshot, *self.snapshots[:1]
        oldest = snapshots[1].offset if snapshots[1:] else 0
        idle = [it for it in self.entries(IdleTime) if it.offset < oldest]
        # Only a rebuild or a reset of the offsets meets these again, and would find the older ones anew.
        skips = [it for it in self.entries(SkippedOffset) if it.offset < oldest and it.cause != "skipped"]
        changes = [it for it in self.entries(FeedbackChange) if it.offset <= oldest]
        saved = [it for it in changes if it.offset < oldest or it in changes[:-_IDLE_CHANGES]]
        kept = self.without_entries(idle).without_entries(skips[:-_OLD_SKIPS]).without_entries(saved)
        outdated = [it for it in self.entries(MemoryLimit) if it.offset < oldest][:-1]
        return replace(kept.without_entries(outdated), snapshots=snapshots)

    def with_memory_limit(self, limit: MemoryLimit) -> "CheckpointManifest":
        """In place of any that are yet to come."""
        later = [it for it in self.entries(MemoryLimit) if it.offset > limit.offset]
        return self.without_entries(later).with_entry(limit)


def encode_manifest(manifest: CheckpointManifest) -> bytes:
    text = msgspec.json.encode(manifest)
    return text if len(text) <= _PLAIN_MANIFEST_BYTES else zlib.compress(text)


def decode_manifest(payload: bytes) -> CheckpointManifest:
    try:
        text = payload if payload.startswith(b"{") else zlib.decompress(payload)
        return msgspec.json.decode(text, type=CheckpointManifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, zlib.error):
        raise CorruptState("the list of snapshots cannot be read") from None


def encode_record(payload: bytes) -> bytes:
    """Every record in the state topic is a checksum, a format number and then its payload."""
    version = FORMAT.to_bytes(2)
    return zlib.crc32(payload, zlib.crc32(version)).to_bytes(4) + version + payload


def decode_record(value: bytes | None) -> bytes:
    if value is None or len(value) < 6 or zlib.crc32(memoryview(value)[4:]).to_bytes(4) != value[:4]:
        raise CorruptState("a record is missing or fails its checksum")
    _require_known_format(int.from_bytes(value[4:6]))
    return value[6:]


def encode_skip_request(topic_id: str, offset: int) -> bytes:
    return encode_record(f"{topic_id}/{offset}".encode())


class Suspect(msgspec.Struct, array_like=True, frozen=True):
    """The offsets that may hold a poison message. With no range, the task did not close and any may."""

    start: int = 0
    stop: int = 0
    step: int = 0  # how many messages to try together
    build: int = 0  # the release and the settings that failed
    deaths: int = 0  # of workers that tried the message at `start` alone
    is_small: bool = False  # so it is tried with nothing else running: first whole, then by each message
    whole_deaths: int = 0  # of workers that tried it whole


class FaultStreak(msgspec.Struct, array_like=True, frozen=True):
    """The last poison message that was skipped, and how many have come in a row."""

    offset: int
    time: int  # seconds since 1970
    near: int  # each near to the one before it
    soon: int  # each soon after it


class Watermark(msgspec.Struct, array_like=True, frozen=True):
    """How far a source partition has been routed, while it or another has a backlog."""

    key: MergeKey
    is_behind: bool


class PipelineCommit(msgspec.Struct, array_like=True, frozen=True):
    """One pipeline's entry in the commit metadata. The group's own offset is that of the slowest."""

    offset: int  # every output for earlier messages is acknowledged
    manifest: RecordRef | None = None
    messages: int | None = None  # how many the state has taken in by then
    halted_at: int | None = None
    suspect: Suspect | None = None
    streak: FaultStreak | None = None
    watermark: Watermark | None = None
    keys: int | None = None  # that have state, for the console


class _FormatNumber(msgspec.Struct):
    format: int


class _CommitMetadata(_FormatNumber):
    generation: int
    topic_id: str
    pipelines: dict[str, PipelineCommit] = msgspec.field(name="marks")


@dataclass(frozen=True)
class Committed:
    """What the group has committed for one pipeline on one partition."""

    group_offset: int | None = None
    pipeline: PipelineCommit | None = None
    was_reset: bool = False  # something other than a worker set the offset


def encode_commit(pipelines: dict[str, PipelineCommit], topic_id: str, generation: int) -> tuple[int, str]:
    """The group's offset, and its metadata."""
    entries: dict[str, Any] = {name: _compact(each) for name, each in pipelines.items()}
    metadata = _CommitMetadata(FORMAT, generation, topic_id, entries)
    # Where many pipelines share the room, those that have the least to tell keep only the basics.
    by_need = sorted(pipelines, key=lambda name: _need(pipelines[name]), reverse=True)
    while len(text := msgspec.json.encode(metadata)) > _METADATA_BYTES and by_need:
        name = by_need.pop()
        entries[name] = _compact(
            replace(pipelines[name], suspect=None, streak=None, watermark=None, keys=None)
        )
    return min(each.offset for each in pipelines.values()), text.decode()


def _compact(commit: PipelineCommit) -> list[Any]:
    """Without the defaults at its end."""
    fields = [() if each == Suspect() else each for each in astuple(commit)]
    while fields[-1] is None:
        fields.pop()
    return fields


def _need(commit: PipelineCommit) -> tuple[int, bool, bool, bool]:
    suspect = commit.suspect or Suspect()
    return suspect.deaths, commit.streak is not None, commit.watermark is not None, suspect.step > 0


def decode_commit(pipeline: str, commit: tuple[int, str] | None, topic_id: str) -> Committed:
    if commit is None:
        return Committed()
    offset, text = commit
    try:
        _require_known_format(msgspec.json.decode(text or "", type=_FormatNumber).format)
        metadata = msgspec.json.decode(text, type=_CommitMetadata)
    except msgspec.DecodeError:
        return Committed(offset, was_reset=True)
    if metadata.topic_id not in (topic_id, NO_ID):
        return Committed()
    if offset != min((each.offset for each in metadata.pipelines.values()), default=None):
        return Committed(offset, was_reset=True)
    return Committed(offset, metadata.pipelines.get(pipeline))


def _require_known_format(version: int) -> None:
    if version > FORMAT:
        raise NewerFormat(
            f"the saved state has format {version}; this release reads up to {FORMAT}: upgrade stream-ad"
        )
