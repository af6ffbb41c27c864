import json
import signal

import pytest

from stream_ad.service.checkpoint import formats
from tests.support.audit import audit
from tests.support.workers import until

pytestmark = pytest.mark.slow


def state_records(shop):
    """What compaction will leave of the state topic."""
    latest = {message.key(): message.value() for message in shop.output("state")}
    return {key: value for key, value in latest.items() if value is not None}


def test_graceful_stops_and_handovers_repeat_nothing(shop):
    shop.create(partitions=2)
    shop.send(20_000)
    first = shop.start()
    until(lambda: first.metric("messages_total"), "the first output")
    second = shop.start().ready()
    shop.send(10_000)
    first.stop()
    shop.send(10_000)
    second.stop()
    third = shop.work()

    result = shop.audit()
    assert (result.scores, result.repeats) == (40_000, 0)
    assert "replaying" not in third.log and "warning" not in shop.logs()
    # The partition that stayed with the first worker was not loaded again.
    assert first.log.count("scoring") == 2


def test_after_kill_9_the_output_is_the_same(shop):
    shop.create()
    shop.send(2_000)
    shop.work()
    shop.send(10_000)
    worker = shop.start()
    until(lambda: shop.kafka.committed(shop.app, shop.topic)[0] > 2_000, "a commit")
    worker.kill()
    shop.send(2_000)
    shop.work()

    assert shop.audit().scores == 14_000


def test_an_idle_partition_is_committed_and_saved_without_a_stop(shop):
    shop.create()
    shop.pipelines(p={}, kafka={"snapshot_interval": "1s"})
    shop.send(1_000)
    worker = shop.start()
    until(lambda: any(b'[{"offset":1000' in value for value in state_records(shop).values()), "a snapshot")
    assert shop.kafka.lag(shop.app, shop.topic) == 0
    assert worker.metric("snapshot_bytes_total") > 0


@pytest.mark.parametrize("damage", ["damage-chunk", "die-after-chunk"])
def test_a_damaged_or_unfinished_snapshot_gives_way_to_the_one_before(shop, damage):
    shop.create()
    shop.send(2_000)
    shop.work()
    shop.send(2_000)
    worker = shop.start(triggers=[damage]).ready()
    shop.settle()
    worker.signal(signal.SIGTERM)
    worker.exit_status()
    shop.send(2_000)
    log = shop.work().log

    assert "after replaying from 2000" in log
    assert ("is damaged" in log) == (damage == "damage-chunk")
    assert shop.audit().scores == 6_000
    # Nothing is left but the last two manifests and the chunks that the last one names.
    records = state_records(shop)
    manifests = [value for key, value in records.items() if key.startswith(b"L")]
    assert len(manifests) == 2
    assert {key.decode() for key in records if key.startswith(b"C")} == formats.decode_manifest(
        formats.decode_record(manifests[-1])
    ).chunk_keys()


def test_a_damaged_manifest_gives_way_to_the_one_before(shop):
    shop.create()
    shop.send(2_000)
    shop.work()
    shop.kafka.expire(shop.topic, 0, 2_000)  # so the state cannot be rebuilt from the input
    shop.start(triggers=["damage-manifest"]).exit_status()
    shop.send(100)
    log = shop.work().log

    assert "list of snapshots is damaged" in log and "from offset 2000 with a snapshot" in log


def test_with_its_state_topic_deleted_a_partition_is_rebuilt_from_the_input(shop):
    shop.create()
    shop.send(2_000)
    shop.work()
    shop.kafka.delete(f"{shop.app}.p.state")
    shop.send(2_000)

    assert "damaged or gone" in shop.work().log
    assert shop.audit().repeats == 0


def test_a_worker_that_wakes_after_losing_its_partition_changes_nothing(shop):
    shop.create()
    shop.pipelines(p={}, kafka={"snapshot_interval": "200ms"})
    shop.send(10_000)
    sleeper = shop.start()
    until(lambda: sleeper.metric("messages_total"), "the first output")
    sleeper.signal(signal.SIGSTOP)
    shop.send(3_000)
    shop.work()
    sent = len(shop.output("scores"))
    sleeper.signal(signal.SIGCONT)
    sleeper.says("from offset 13000 with a snapshot")
    shop.send(1_000)
    shop.settle()

    assert "damaged" not in sleeper.log
    assert shop.audit().scores == 14_000
    assert all(json.loads(each.value())["offset"] < 10_000 for each in shop.output("scores")[sent:-1_000])


def test_rejected_outputs_hold_the_commit_back_until_they_are_accepted(shop):
    shop.create()
    shop.kafka.create(f"{shop.app}.p.scores", max_message_bytes=80)
    shop.send(1_000)
    worker = shop.start()
    worker.says(f"cannot write to {shop.app}.p.scores")
    until(lambda: worker.get("/readyz") == (503, f"cannot write to {shop.app}.p.scores\n"), "/readyz to fail")
    assert shop.kafka.committed(shop.app, shop.topic) == {0: 0}

    shop.kafka.configure(f"{shop.app}.p.scores", max_message_bytes=2**20)
    shop.settle()
    assert shop.audit().scores == 1_000
    assert worker.log.count("cannot write") == 1


def test_state_of_a_newer_format_is_refused_and_left_as_it_is(shop, monkeypatch):
    shop.create()
    monkeypatch.setattr(formats, "FORMAT", 3)
    shop.kafka.create(f"{shop.app}.p.state", cleanup_policy="compact")
    shop.kafka.send(f"{shop.app}.p.state", [(b"Lfuture.0", formats.encode_record(b"?"))])
    worker = shop.start()

    assert worker.exit_status() == 2
    assert worker.log.splitlines()[-1].endswith("format 3; this release reads up to 2: upgrade stream-ad")
    assert list(state_records(shop)) == [b"Lfuture.0"]


def test_the_audit_fails_a_worker_that_does_not_restore(shop):
    shop.create()
    for _ in range(2):
        shop.send(1_000)
        shop.work(triggers=["forget"])

    assert audit(shop.kafka, shop).different >= 1_000
