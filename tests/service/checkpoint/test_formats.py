"""What a worker leaves in Kafka must stay readable, and damage must never pass for state."""

import itertools
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.errors import CorruptState, NewerFormat
from stream_ad.service.checkpoint.formats import (
    BudgetSplit,
    CheckpointManifest,
    Committed,
    FaultStreak,
    MemoryLimit,
    PipelineCommit,
    RecordRef,
    SkippedOffset,
    SnapshotRef,
    Suspect,
    Watermark,
    decode_commit,
    decode_manifest,
    decode_record,
    encode_commit,
    encode_manifest,
    encode_record,
)

MANIFEST_1 = (
    b'\x57\x6c\xf8\x93\x00\x01{"topic_id":"ab","origin":0,'
    b'"snapshots":[{"offset":9,"messages":8,"parts":{"shared":[["C1.0",4]]},'
    b'"origins":[["AAE=",7]]}],'
    b'"journal":[{"type":"budget","offset":0,"partitions":3},{"type":"skip","offset":5}],'
    b'"routed_from":["cd",2]}'
)
COMMIT_1 = (
    '{"format":1,"generation":4,"topic_id":"ab","marks":{"p":[9,["L1.1",5],8,null],"q":[12,null,null,12]}}'
)


def test_format_1_is_read():
    snapshot = SnapshotRef(9, 8, {"shared": [RecordRef("C1.0", 4)]}, [(b"\x00\x01", 7)])
    journal = (BudgetSplit(0, 3), SkippedOffset(5))

    assert decode_manifest(decode_record(MANIFEST_1)) == CheckpointManifest(
        "ab", 0, (snapshot,), journal, ("cd", 2)
    )
    assert decode_commit("p", (9, COMMIT_1), "ab") == Committed(9, PipelineCommit(9, RecordRef("L1.1", 5), 8))
    assert decode_commit("q", (9, COMMIT_1), "ab") == Committed(9, PipelineCommit(12, halted_at=12))


def test_the_groups_offset_is_the_slowest_pipelines():
    commit = encode_commit({"p": PipelineCommit(70), "q": PipelineCommit(30)}, "ab", 1)

    assert decode_commit("p", commit, "ab") == Committed(30, PipelineCommit(70))


def test_what_is_known_of_faults_and_backlogs_is_committed_and_takes_little_room_otherwise():
    running = PipelineCommit(9, messages=8, suspect=Suspect())
    troubled = PipelineCommit(
        9, None, 8, 9, Suspect(9, 20, 1, 7, 2), FaultStreak(3, 5, 1, 1), Watermark((1, 2), True)
    )
    commit = encode_commit({"p": running, "q": troubled}, "ab", 1)

    assert [decode_commit(name, commit, "ab").pipeline for name in "pq"] == [running, troubled]
    assert '"p":[9,null,8,null,[]]' in commit[1]


def test_where_pipelines_fill_the_metadata_the_strongest_suspicion_is_kept():
    far, manifest = 10**10, RecordRef("L0123456789ab.100", 10**6)
    pipelines = {
        f"pipeline-{number}": PipelineCommit(
            far, manifest, far, None, Suspect(far, far, 1, far, int(number == 3))
        )
        for number in range(40)
    }
    commit = encode_commit(pipelines, "ab", 1)

    assert len(commit[1]) <= 4_096
    assert decode_commit("pipeline-3", commit, "ab").pipeline == pipelines["pipeline-3"]
    assert decode_commit("pipeline-39", commit, "ab").pipeline == PipelineCommit(far, manifest, far)


def test_the_journal_keeps_an_operators_skips_and_those_that_replay_needs():
    skips = [SkippedOffset(0), *(SkippedOffset(offset, "fatal") for offset in range(1, 500))]
    manifest = CheckpointManifest("ab", 0, (SnapshotRef(300, 300, {}),), tuple(skips))

    assert manifest.with_snapshot(SnapshotRef(400, 400, {})).journal == (skips[0], *skips[200:])


@pytest.mark.parametrize("commit", [(3, ""), (3, None), (3, '{"other": "tool"}'), (3, COMMIT_1)])
def test_an_offset_that_no_worker_set_is_a_reset(commit):
    assert decode_commit("p", commit, "ab") == Committed(3, was_reset=True)


def test_a_commit_for_an_earlier_topic_of_the_name_counts_for_nothing():
    assert decode_commit("p", (9, COMMIT_1), "cd") == Committed()


def test_a_commit_of_a_newer_format_is_refused():
    with pytest.raises(NewerFormat):
        decode_commit("p", (9, '{"format":3,"marks":"?"}'), "ab")


@given(st.binary(max_size=200), st.data())
def test_any_changed_byte_fails_the_checksum(payload, data):
    record = bytearray(encode_record(payload))
    assert decode_record(bytes(record)) == payload
    record[data.draw(st.integers(0, len(record) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(CorruptState):
        decode_record(bytes(record))


@given(st.integers(0, 250), st.integers(0, 20), st.binary(max_size=8))
def test_mangled_text_is_read_or_refused_and_never_crashes(at, cut, filler):
    manifest, commit = (text[:at] + filler + text[at + cut :] for text in (MANIFEST_1[6:], COMMIT_1.encode()))
    with suppress(CorruptState):
        assert isinstance(decode_manifest(manifest), CheckpointManifest)
    with suppress(NewerFormat):
        assert decode_commit("p", (9, commit.decode(errors="replace")), "ab").group_offset in (9, None)


def test_the_manifest_of_ten_gigabytes_fits_one_message():
    def snapshot(first):
        refs = (RecordRef(f"C0123456789ab.{it}", 10**8 + it) for it in itertools.count(first))
        return SnapshotRef(first, 0, {f"keys-{it}": list(itertools.islice(refs, 3)) for it in range(9_375)})

    manifest = CheckpointManifest("ab", snapshots=(snapshot(50_000), snapshot(0)))
    assert len(payload := encode_manifest(manifest)) < 500_000 and decode_manifest(payload) == manifest


def test_memory_limits_are_kept_from_the_one_that_holds_at_the_older_snapshot():
    manifest = CheckpointManifest("ab")
    for offset in (0, 5, 10, 90, 30):  # the last takes the place of one that was yet to come
        manifest = manifest.with_memory_limit(MemoryLimit(offset, 1))
    manifest = manifest.with_snapshot(SnapshotRef(10, 0, {})).with_snapshot(SnapshotRef(20, 0, {}))
    assert [it.offset for it in manifest.journal] == [5, 10, 30]
