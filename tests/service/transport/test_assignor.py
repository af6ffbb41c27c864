import pytest
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.service.transport.admission import PipelineId, pipelines_of
from stream_ad.service.transport.assignor import StickyAssignor, Subscription, balance
from stream_ad.topology.schema import Topology

TOPICS = ("a", "b", "c")
partitions = st.tuples(st.sampled_from(TOPICS), st.integers(0, 9))
subscriptions = st.builds(
    Subscription, st.dictionaries(st.sampled_from(TOPICS), st.just([]), min_size=1), st.sets(partitions)
)


@given(st.dictionaries(st.text("xyz", min_size=1), subscriptions, min_size=1, max_size=5), st.integers(0, 8))
def test_each_partition_goes_to_one_of_its_topics_readers_and_shares_are_even(members, size):
    sizes = {topic: size for subscription in members.values() for topic in subscription.sources}
    shares = balance(members, sizes)

    for topic in sizes:
        given_out = [
            [p for t, p in shares[name] if t == topic]
            for name, subscription in members.items()
            if topic in subscription.sources
        ]
        assert sorted(partition for share in given_out for partition in share) == list(range(size))
        assert max(map(len, given_out)) - min(map(len, given_out)) <= 1
    assert sum(map(len, shares.values())) == sum(sizes.values())


def test_a_new_member_takes_only_what_evens_the_load():
    before = balance({name: Subscription({"a": []}) for name in "xy"}, {"a": 6})
    after = balance({name: Subscription({"a": []}, before.get(name, set())) for name in "wxy"}, {"a": 6})

    assert after["x"] < before["x"] and after["y"] < before["y"] and len(after["w"]) == 2


def test_topics_of_one_partition_go_to_different_members():
    shares = balance({name: Subscription({"a": [], "b": []}) for name in "xy"}, {"a": 1, "b": 1})

    assert [len(share) for share in shares.values()] == [1, 1]


class Cluster:
    def partitions_for_topic(self, _):
        return {0, 1}


def worker(**topics):
    assignor = StickyAssignor({name: PipelineId(topic, "") for name, topic in topics.items()})
    assignor.subscription.sources = {topic: [] for topic in topics.values()}
    return assignor


def rebalance(*group):
    """How many partitions each worker gets."""
    members = {f"m{n}": it.metadata(it.subscription.sources) for n, it in enumerate(group)}
    assignments = group[-1].assign(Cluster(), members)
    for name, it in zip(members, group, strict=True):
        it.on_assignment(assignments[name])
    return [len(it.subscription.owned) for it in group]


@pytest.mark.parametrize(
    "pipelines",
    [{"p": "a"}, {"b": "a", "c": "a", "d": "a"}, {"p": "a", "q": "b"}, {"b": "b"}],
    ids=["removed", "others", "moved", "other-topic"],
)
def test_a_worker_that_lacks_a_pipeline_stands_by_until_those_that_have_it_are_gone(pipelines):
    old, new = [worker(p="a", q="a") for _ in range(3)], worker(**pipelines)
    assert rebalance(*old) == [1, 1, 0]
    assert rebalance(new, *old) == [0, 1, 1, 0]
    assert "standing by until" in new.verdict.describe() and "q" in new.verdict.missing
    assert new.verdict.unshared == sorted(dict(pipelines.items() - {("p", "a")}))

    assert rebalance(new, old[2]) == [0, 2]  # though that one had no partition either
    assert rebalance(new) == [2 * len(set(pipelines.values()))]
    assert new.verdict.describe() is None


def test_a_worker_with_an_added_pipeline_shares_the_load_and_both_say_what_differs():
    old, new = worker(p="a"), worker(p="a", q="a")
    rebalance(old)
    assert rebalance(old, new) == rebalance(old, new) == [1, 1]
    assert "have q, which this one lacks" in old.verdict.describe()
    assert "lack q, which their partitions go without" in new.verdict.describe()


def test_changed_settings_share_the_load_and_a_spelt_out_default_is_no_change():
    def with_settings(**settings):
        assignor = worker(p="a")
        topology = Topology(app="app", pipelines={"p": {"topic": "a", **settings}})
        assignor.subscription.pipelines = pipelines_of(topology)
        return assignor

    old, same, changed = with_settings(), with_settings(routing="auto"), with_settings(key="shop")
    assert rebalance(old, same) == [1, 1] and old.verdict.describe() is None
    assert rebalance(old, changed) == [1, 1] and "other settings for p" in old.verdict.describe()


def test_a_member_and_a_leader_of_0_2_0_take_part_as_before():
    new = worker(p="a")
    old = ConsumerProtocolMemberMetadata(0, ["a"], b'{"sources":{"a":[]},"owned":[["a",0],["a",1]]}')
    assignments = new.assign(Cluster(), {"old": old, "new": new.metadata(["a"])})
    assert [len(it.partitions()) for it in assignments.values()] == [1, 1]

    new.on_assignment(ConsumerProtocolMemberAssignment(0, [("a", [1])], b""))
    assert new.subscription.owned == {("a", 1)} and new.verdict.describe() is None
