"""The turns of recovery that are hard to bring about on a broker."""

from stream_ad.service.kafka.cluster import Topic
from stream_ad.service.kafka.topic_ids import NO_ID
from stream_ad.service.saving import recovery
from stream_ad.service.saving.ledger import Ledger, SharedBudget, Snapshot
from stream_ad.service.saving.marks import Mark, Progress

TOPIC = Topic("in", "ab", 1)
AT_900 = Progress(900, Mark(900))


def test_a_partition_that_lost_its_tail_goes_on_from_its_end():
    resume = recovery.resumption(AT_900, 800, False, TOPIC, range(850))

    assert (resume.offset, [kind for kind, _ in resume.notices]) == (850, ["history_changed"])


def test_without_topic_ids_a_shorter_partition_is_taken_for_a_new_topic():
    resume = recovery.resumption(AT_900, 800, False, Topic("in", NO_ID, 1), range(850))

    assert (resume.offset, resume.replaced) == (0, True)


def test_a_rebuild_reads_back_only_so_far():
    resume = recovery.Resumption(5_000_000)
    ledger = recovery.rebased(Ledger("ab", origin=0), None, resume, TOPIC, range(6_000_000))

    assert ledger.origin == 5_000_000 - recovery.WARM_UP_OFFSETS


def test_what_an_operator_jumps_over_is_not_replayed():
    snapshot, span = Snapshot(100, 100, {}), range(6_000_000)
    resume = recovery.resumption(Progress(5_000_000, foreign=True), 100, False, TOPIC, span)
    ledger = recovery.rebased(Ledger("ab", 0, (snapshot,)), snapshot, resume, TOPIC, span)

    assert [each.offset for each in ledger.snapshots] == [5_000_000]


def test_a_new_partition_count_waits_for_all_that_an_earlier_owner_may_have_sent():
    ledger = recovery.with_budget(Ledger("ab"), 2, horizon=50)

    assert recovery.with_budget(ledger, 2, horizon=900) == ledger
    assert recovery.with_budget(ledger, 4, horizon=900).journal == (SharedBudget(0, 2), SharedBudget(900, 4))
