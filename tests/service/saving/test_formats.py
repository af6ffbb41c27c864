"""What a worker leaves in Kafka must stay readable, and damage must never pass for state."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.errors import CorruptState, NewerFormat
from stream_ad.service.saving.ledger import (
    Address,
    Ledger,
    SharedBudget,
    Skipped,
    Snapshot,
    decode_ledger,
    seal,
    unseal,
)
from stream_ad.service.saving.marks import Mark, Progress, encode_marks, progress_of

LEDGER_1 = (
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
    snapshot = Snapshot(9, 8, {"shared": [Address("C1.0", 4)]}, [(b"\x00\x01", 7)])
    journal = (SharedBudget(0, 3), Skipped(5))

    assert decode_ledger(unseal(LEDGER_1)) == Ledger("ab", 0, (snapshot,), journal, ("cd", 2))
    assert progress_of("p", (9, COMMIT_1), "ab") == Progress(9, Mark(9, Address("L1.1", 5), 8))
    assert progress_of("q", (9, COMMIT_1), "ab") == Progress(9, Mark(12, halted_at=12))


def test_the_groups_offset_is_the_slowest_pipelines():
    commit = encode_marks({"p": Mark(70), "q": Mark(30)}, "ab", 1)

    assert progress_of("p", commit, "ab") == Progress(30, Mark(70))


@pytest.mark.parametrize("commit", [(3, ""), (3, None), (3, '{"other": "tool"}'), (3, COMMIT_1)])
def test_an_offset_that_no_worker_set_is_a_reset(commit):
    assert progress_of("p", commit, "ab") == Progress(3, foreign=True)


def test_a_commit_for_an_earlier_topic_of_the_name_counts_for_nothing():
    assert progress_of("p", (9, COMMIT_1), "cd") == Progress()


def test_a_commit_of_a_newer_format_is_refused():
    with pytest.raises(NewerFormat):
        progress_of("p", (9, '{"format":2,"marks":"?"}'), "ab")


@given(st.binary(max_size=200), st.data())
def test_any_changed_byte_fails_the_checksum(payload, data):
    sealed = bytearray(seal(payload))
    assert unseal(bytes(sealed)) == payload
    sealed[data.draw(st.integers(0, len(sealed) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(CorruptState):
        unseal(bytes(sealed))


@given(st.integers(0, 250), st.integers(0, 20), st.binary(max_size=8))
def test_mangled_text_is_read_or_refused_and_never_crashes(at, cut, filler):
    ledger, commit = (text[:at] + filler + text[at + cut :] for text in (LEDGER_1[6:], COMMIT_1.encode()))
    with suppress(CorruptState):
        assert isinstance(decode_ledger(ledger), Ledger)
    with suppress(NewerFormat):
        assert progress_of("p", (9, commit.decode(errors="replace")), "ab").group_offset in (9, None)
