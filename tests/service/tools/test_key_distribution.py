from stream_ad.service.tools.key_distribution import KeyDistribution, PartitionSample
from tests.support.settings import settings_of


def spread(*samples, **settings):
    return KeyDistribution(settings_of(**{"topic": "t", "key": "user"} | settings), samples)


def keyed(keys, size=None):
    return PartitionSample(size or len(keys), [key.encode() for key in keys], list(keys))


def unkeyed(keys):
    return PartitionSample(len(keys), [None] * len(keys), list(keys))


def test_skew_goes_by_the_size_of_partitions_and_not_of_their_samples():
    keys, routing, skew = spread(keyed("aaaa", size=900), keyed("bbcc", size=100)).describe()
    assert "3 in the sample; the busiest, a, has 90%" in keys
    assert routing.startswith("Routing: off")
    assert "90% of the events, 1.8 times an even share" in skew


def test_skew_is_that_after_routing():
    _, routing, skew = spread(unkeyed("aa"), unkeyed("aa"), unkeyed("aa")).describe()
    assert routing.startswith("Routing: needed")
    assert "100% of the events" in skew
    assert "1 of 3 partitions" in skew


def test_routing_that_could_be_saved_is_pointed_out():
    assert "`routing: never` saves" in list(spread(unkeyed("a"), unkeyed("b")).describe())[1]


def test_a_split_key_is_a_problem_only_where_workers_would_not_route_it():
    assert not list(spread(unkeyed("ab"), unkeyed("a")).problems())
    (forbidden,) = spread(unkeyed("ab"), unkeyed("a"), routing="never").problems()
    (unnoticed,) = spread(keyed("ab"), keyed("a")).problems()
    assert "remove `routing: never`" in forbidden
    assert "set `routing: always`" in unnoticed


def test_producers_that_hash_differently_bring_routing():
    mixed = spread(PartitionSample(1, [b"a"], ["a"], mixed_hashes=True), keyed("b"))
    assert mixed.routed
    assert "hash the Kafka key differently" in list(mixed.describe())[1]


def test_a_redacted_key_is_not_named():
    assert "4111" not in " ".join(spread(keyed(["4111"]), redact="user").describe())
