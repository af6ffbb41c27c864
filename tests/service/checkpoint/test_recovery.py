"""The turns of recovery that are hard to bring about on a broker."""

from stream_ad.service.admin import TopicInfo
from stream_ad.service.checkpoint import recovery
from stream_ad.service.checkpoint.formats import (
    NO_ID,
    BudgetSplit,
    CheckpointManifest,
    Committed,
    MergeState,
    PipelineCommit,
    SnapshotRef,
)

TOPIC = TopicInfo("in", "ab", 1)
AT_900 = Committed(900, PipelineCommit(900))


def test_a_partition_that_lost_its_tail_goes_on_from_its_end():
    resume = recovery.resume_point(AT_900, 800, False, TOPIC, range(850))

    assert (resume.offset, [kind for kind, _ in resume.disruptions]) == (850, ["history_changed"])


def test_without_topic_ids_a_shorter_partition_is_taken_for_a_new_topic():
    resume = recovery.resume_point(AT_900, 800, False, TopicInfo("in", NO_ID, 1), range(850))

    assert (resume.offset, resume.replaced) == (0, True)


def test_a_rebuild_reads_back_only_so_far():
    resume = recovery.ResumePoint(5_000_000)
    manifest = recovery.rebased(
        CheckpointManifest("ab", first_offset=0), None, resume, TOPIC, range(6_000_000)
    )

    assert manifest.first_offset == 5_000_000 - recovery.REBUILD_OFFSETS


def test_what_an_operator_jumps_over_is_not_replayed():
    snapshot, span = SnapshotRef(100, 100, {}), range(6_000_000)
    resume = recovery.resume_point(Committed(5_000_000, was_reset=True), 100, False, TOPIC, span)
    manifest = recovery.rebased(CheckpointManifest("ab", 0, (snapshot,)), snapshot, resume, TOPIC, span)

    assert [each.offset for each in manifest.snapshots] == [5_000_000]


def test_held_messages_that_have_expired_are_not_read_again():
    merge = MergeState(900, ((0, 100, 200), (1, 400, 899)), (5, 5, 0), 0)
    snapshot = SnapshotRef(700, 700, {}, merge=merge)
    manifest = CheckpointManifest("ab", 0, (snapshot,))
    manifest = recovery.rebased(manifest, snapshot, recovery.ResumePoint(800), TOPIC, range(500, 1_000))

    assert manifest.snapshots[0].merge == MergeState(900, ((1, 500, 899),), (5, 5, 0), 0)


def test_a_new_partition_count_waits_for_all_that_an_earlier_owner_may_have_sent():
    manifest = recovery.with_budget_split(CheckpointManifest("ab"), 2, takeover_offset=50)

    assert recovery.with_budget_split(manifest, 2, takeover_offset=900) == manifest
    assert recovery.with_budget_split(manifest, 4, takeover_offset=900).journal == (
        BudgetSplit(0, 2),
        BudgetSplit(900, 4),
    )
