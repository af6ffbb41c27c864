"""What a worker does before it takes partitions."""

from tests.support.workers import until


def test_a_second_topology_with_the_same_app_takes_nothing_until_the_first_has_left(shop):
    shop.create(partitions=2)
    first = shop.start().ready()
    shop.path = shop.path.with_name("other.yaml")
    shop.pipelines(other={})
    second = shop.start().ready()
    text = "standing by until the workers that run p have left the group, so nothing watches other"
    assert second.get("/readyz") == (200, f"{text}\n") and text in second.log
    assert second.metric("topology_conflict") == 1
    first.says("have other, which this one lacks")
    shop.send(200)
    until(lambda: first.metric("messages_total") == 200, "the first to score both partitions")

    first.stop()
    second.says("the group runs one topology again")
    shop.send(100)
    until(lambda: second.metric("messages_total") == 100, "the second to take over")


def test_with_an_empty_kernel_cache_a_sample_is_scored_first_and_leaves_no_trace(shop):
    shop.create()
    shop.send(700)
    log = shop.work(triggers=["empty-cache"]).log
    assert log.index("compiling kernels") < log.index("joining the group")
    assert shop.audit().scores == 700
