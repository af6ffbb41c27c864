from hypothesis import given
from hypothesis import strategies as st

from stream_ad.service.transport.assignor import Subscription, balance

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
