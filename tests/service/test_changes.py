"""Changes in a running system: each is said, and none brings a storm of alerts."""

import json
import re
import signal

import pytest

from tests.support.workers import until

pytestmark = pytest.mark.slow


def scores(shop, name="p"):
    return [json.loads(message.value()) for message in shop.output("scores", name)]


def assert_calm(later):
    """One payment in 500 is a fault, and the budget allows as many false alarms."""
    assert later and all(score["status"] == "scored" for score in later)
    assert sum(score["anomaly"] for score in later) < 0.015 * len(later)


def learned(shop, **settings):
    shop.create(**settings)
    shop.send(3_000)
    shop.work()


def test_a_changed_alert_policy_keeps_the_models_and_a_changed_detector_says_what_it_resets(shop):
    learned(shop)
    shop.pipelines(p={"alerts": {"false_alarms": "0.001"}})
    shop.send(1_000)
    assert "warning" not in shop.work().log
    assert_calm(scores(shop)[3_000:])

    shop.pipelines(p={"detectors": [{"knn": {"k": 3}}]})
    shop.send(2_000)
    worker = shop.start().ready()
    shop.settle()
    assert worker.metric("disruptions_total", kind="topology_changed") > 0
    assert_calm([score for score in scores(shop)[4_000:] if score["status"] == "scored"])


def test_a_running_worker_applies_a_changed_topology_and_refuses_a_bad_one(shop):
    shop.create()
    shop.send(700)
    worker = shop.start().ready()
    shop.pipelines(p={}, added={})
    worker.says("applying the topology")
    shop.send(300)
    until(lambda: worker.metric("messages_total", pipeline="added") >= 300, "the added pipeline's scores")

    good = shop.path.read_text()
    shop.kafka.create(f"{shop.app}.doomed.state")  # not compacted, which only Kafka can tell
    for text, cause in (
        (f"{good}\nkafak: 1", "did you mean"),
        (good.replace("added", "doomed"), "cleanup.policy"),
    ):
        shop.path.write_text(text)
        worker.signal(signal.SIGHUP)
        worker.says(cause)
        assert worker.ready().metric("topology_refused") == 1
    shop.send(300)
    shop.settle()
    worker.stop()
    assert shop.audit("p").repeats == 0


def test_an_added_pipeline_learns_from_history_and_speaks_only_of_what_is_new(shop):
    learned(shop)
    shop.pipelines(p={}, added={})
    shop.send(1_000)
    shop.work()

    old, new = scores(shop), scores(shop, "added")
    assert [each["p_value"] for each in new] == [each["p_value"] for each in old[3_000:]]


def test_added_partitions_split_the_budget_from_an_offset_that_replay_keeps(shop):
    shop.create()
    shop.send(3_000)
    worker = shop.start().ready()
    shop.settle()
    shop.kafka.grow(shop.topic, 3)
    worker.says("3 partitions share the false-alarm budget")
    shop.send(9_000)
    shop.settle()
    worker.kill()
    shop.send(3_000)
    shop.work()

    assert re.findall(r"from offset (\d+) on, 3 partitions", shop.logs()) == ["3000"]
    # The output topics keep their size, so that their readers' keys stay where they are.
    assert shop.audit("p", budgets={0: {0: 1, 3_000: 3}}).scores == 15_000


def test_offsets_reset_backwards_give_the_same_scores_again_and_forwards_pass_messages_by(shop):
    learned(shop)
    shop.kafka.reset(shop.app, shop.topic, 0, 1_000)
    assert "offset was reset to 1000" in shop.work().log
    assert len(scores(shop)) == 5_000
    assert shop.audit().scores == 3_000

    shop.send(2_000)
    shop.kafka.reset(shop.app, shop.topic, 0, 4_000)
    assert "offset was reset to 4000" in shop.work().log
    assert [score["offset"] for score in scores(shop)[5_000:]] == list(range(4_000, 5_000))
    assert_calm(scores(shop)[5_000:])


def test_a_deleted_group_carries_on_from_its_snapshot(shop):
    learned(shop)
    shop.kafka.delete_group(shop.app)
    shop.send(1_000)

    assert "no offset is committed" in shop.work().log
    assert shop.audit().repeats == 0


def worker_whose_topic_is_made_anew(shop):
    shop.create()
    shop.send(2_000)
    worker = shop.start().ready()
    shop.settle()
    shop.kafka.delete(shop.topic)
    shop.create()
    return worker


def test_a_topic_made_anew_that_is_still_empty_does_not_pass_for_a_truncated_one(shop):
    worker = worker_whose_topic_is_made_anew(shop)
    worker.says("is not the topic that was read before")
    shop.send(1_000)
    until(lambda: [score["offset"] for score in scores(shop)[-1_000:]] == list(range(1_000)), "its scores")

    assert worker.metric("disruptions_total", kind="history_changed") == 0
    assert_calm(scores(shop)[-1_000:])


def test_a_topic_made_anew_is_read_from_its_start_with_the_models_kept(shop):
    worker = worker_whose_topic_is_made_anew(shop)
    shop.send(3_000)  # more than before, so the old offset is valid again
    worker.says("is not the topic that was read before")
    until(lambda: worker.metric("disruptions_total", kind="topic_replaced") == 1, "the metric")
    until(lambda: [score["offset"] for score in scores(shop)[-3_000:]] == list(range(3_000)), "its scores")

    assert_calm(scores(shop)[-3_000:])


@pytest.mark.parametrize("routing", ["never", "always"])
def test_topics_that_gain_ids_in_an_upgrade_are_the_same_topics(shop, routing):
    shop.create()
    shop.pipelines(p={"key": "shop", "routing": routing})
    shop.send(700)
    shop.work(triggers=["no-topic-ids"])
    shop.send(300)
    assert "is not the topic" not in shop.work().log
    assert [score["offset"] for score in scores(shop)] == list(range(1_000))


def test_input_that_expired_unread_is_counted(shop):
    learned(shop)
    shop.send(2_000)
    shop.kafka.expire(shop.topic, 0, 4_000)
    worker = shop.start().ready()
    shop.settle()

    assert "deleted offsets 3000 to 3999" in worker.log
    assert worker.metric("expired_offsets_total") == 1_000
    assert_calm(scores(shop)[3_000:])


def outrun_the_snapshot(shop, **settings):
    learned(shop, **settings)
    shop.send(1_000)
    worker = shop.start().ready()
    shop.settle()
    worker.kill()


def test_retention_that_passes_the_snapshot_is_said(shop):
    outrun_the_snapshot(shop)
    shop.kafka.expire(shop.topic, 0, 3_500)
    shop.send(1_000)

    assert "deleted offsets 3000 to 3499, which came after the last snapshot" in shop.work().log
    assert [score["offset"] for score in scores(shop)] == list(range(5_000))
    assert_calm(scores(shop)[4_000:])


def test_compaction_that_passes_the_snapshot_is_said(shop):
    outrun_the_snapshot(shop)
    shop.kafka.configure(shop.topic, cleanup_policy="compact", segment_ms=100, min_cleanable_dirty_ratio=0)

    def compacted():
        shop.send(1)  # closes the segment
        return next(shop.kafka.read(shop.topic)).offset() > 3_500

    until(compacted, "compaction")
    assert "has removed messages since the last snapshot" in shop.work().log
    assert_calm(scores(shop)[3_000:])


def test_freezing_a_pipeline_with_an_idle_partition_keeps_the_others_scoring(shop):
    shop.create(partitions=2)
    shop.send(600, partition=0)
    shop.work()
    shop.pipelines(p={"learn": False})
    for partition in range(2):
        shop.send(1, partition=partition)

    assert "p/1: this partition has learned nothing" in shop.work().log
    last = {message.partition(): json.loads(message.value()) for message in shop.output("scores")}
    assert (last[0]["offset"], last[0]["status"], last[1]["status"]) == (600, "scored", "warming_up")
    assert "frozen" in last[1]["waiting"]["reason"]
