import numpy as np

from tests.support.streams import Run, noise, pipeline, records, run

STRICT = {"false_alarms": 1e-6}


def test_each_key_is_judged_by_its_own_history():
    keys = np.arange(6000) % 2
    table = noise(6000, 2) + 100 * keys[:, None]
    table[5900] += 100  # ordinary for the other key
    rows = records(table, shop=np.array(["small", "big"])[keys])
    assert [(alert.offset, alert.key) for alert in run(rows, key="shop", alerts=STRICT).firing] == [
        (5900, "small")
    ]
    assert run(rows, ignore="shop", alerts=STRICT).firing == []


def test_a_young_key_is_scored_against_the_pool_until_it_has_a_history():
    rows = records(noise(3000), shop=["old"] * 2000 + ["new"] * 1000)
    rows[2000]["x2"] = 500
    result = run(rows, key="shop", alerts=STRICT)
    baselines = [message["baseline"] for message in result.messages]
    assert (baselines[1999], baselines[2000], baselines[-1]) == ("key", "pooled", "key")
    assert result.count("warming_up") == 128
    assert [(alert.offset, alert.key) for alert in result.firing] == [(2000, "new")]


def test_several_key_fields_cannot_be_confused():
    rows = [{"a": "x|y", "b": "z"}, {"a": "x", "b": "y|z"}, {"a": 7.0, "b": None}, {}]
    assert [one["key"] for one in run(rows, key=["a", "b"]).messages] == ["x\\|y|z", "x|y\\|z", "7|", None]


def ever_new(first, events):
    return records(noise(events, seed=first), user=[f"u{at}" for at in range(first, first + events)])


def test_ever_new_keys_stay_within_the_memory_budget_and_evictions_are_counted():
    running = Run(pipeline(key="user", memory="1MiB")).feed(ever_new(0, 8192))
    size = running.partition.state_bytes
    running.feed(ever_new(8192, 16_384))
    assert running.partition.state_bytes <= size * 1.05
    assert running.count("evicted_keys") + running.partition.keys == 24_576
    assert running.partition.keys < 3000


def test_evictions_do_not_depend_on_batches_or_restarts():
    random = np.random.default_rng(0)
    rows = records(noise(12_000), user=(random.pareto(0.3, 12_000) % 5000).astype(int))
    chosen = pipeline(key="user", memory="1MiB", alerts={"top_percent": 1})
    whole, restarted = Run(chosen).feed(rows), Run(chosen)
    for cut in [*sorted(random.integers(0, 12_000, 12)), 12_000]:
        part = rows[restarted.offset : cut]
        restarted.feed(part, random.integers(0, len(part) + 1, 5))
        restarted.saved.update(restarted.partition.snapshot())
        if cut % 2:
            restarted.restart()
    assert whole.count("evicted_keys") > 0
    assert restarted.published == whole.published


def test_evicting_a_key_resolves_its_incident():
    rows = ever_new(0, 8000)
    rows[1000]["x0"] = 1e6
    [resolved] = run(rows, key="user", memory="1MiB", alerts=STRICT).resolved
    assert (resolved.key, resolved.cause) == ("u1000", "evicted")


def test_a_silent_key_has_its_incident_ended_and_is_later_forgotten():
    rows = records(noise(9000), shop=["busy"] * 9000, at=1_770_000_000 + np.arange(9000) * 600)
    rows[1000] |= {"shop": "gone", "x0": 1e6}
    result = run(rows[:2000], key="shop", time="at", alerts=STRICT)
    assert ([alert.cause for alert in result.resolved], result.partition.keys) == (["silent"], 2)
    assert result.feed(rows[2000:]).partition.keys == 1


def test_a_bad_clock_evicts_nothing():
    times = 1_770_000_000 + np.arange(9000)
    times[5000:6500] += 86_400 * 3650
    shops = ["rare"] + ["busy"] * 8999
    assert run(records(noise(9000), shop=shops, at=times), key="shop", time="at").partition.keys == 2


def test_a_snapshot_holds_only_the_key_groups_that_changed():
    running = Run(pipeline(key="user")).feed(ever_new(0, 1024))
    assert len(dict(running.partition.snapshot())) == 10
    assert list(dict(running.feed(ever_new(300, 1)).partition.snapshot())) == ["shared", "keys-2"]
