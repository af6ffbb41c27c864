"""Windows follow the lateness that a stream shows, and no one key's clock spoils them for the others."""

import json
from dataclasses import replace

import numpy as np
import pytest

from tests.support.alerting import DAY, HOUR, MONDAY, steady
from tests.support.streams import Run, batch_of, pipeline, run

SHOPS = {"kind": "metrics", "time": "at", "key": "shop", "window": "1m"}
FATES = ("windowed_events", "late_events", "future_events", "open_window_events")


def shops(minutes, stamp, odd=60):
    """In each minute 40 events of a sound shop, and `odd` of one whose stamps come from `stamp`."""
    rows = [(at * 1.5 + 0.1, "sound") for at in range(minutes * 40)]
    rows += [(at * 60 / odd + 0.05, "odd") for at in range(minutes * odd)]
    return [{"at": MONDAY + (stamp(at) if shop == "odd" else at), "shop": shop} for at, shop in sorted(rows)]


def counts(running, key):
    return [it.get("values", {}).get("count") for it in running.messages if it["key"] == key]


@pytest.mark.parametrize("odd", [10, 400])
@pytest.mark.parametrize("skew", [HOUR, -HOUR, 7 * 60 + 20, -7 * 60 - 20, 3650 * DAY])
@pytest.mark.parametrize("start", [0, 1230])
def test_a_key_whose_clock_is_off_is_watched_in_its_own_time_and_spoils_no_other(dictated, skew, odd, start):
    rows = shops(45, lambda at: at + skew * (at > start), odd)
    result = steady(rows, **SHOPS)
    result.outputs.append(result.partition.finish()[1])
    assert sum(map(result.count, FATES)) == len(rows)
    assert counts(result, "sound")[-15:] == [40] * 15 and counts(result, "odd")[-15:] == [odd] * 15
    if start:
        assert set(counts(result, "sound")) == {40} and set(counts(result, "odd")) <= {odd, None}
    latest = {it["key"]: np.datetime64(it["time"][:-1], "s").astype(int) for it in result.messages}
    assert latest["sound"] - MONDAY >= 42 * 60
    assert latest["odd"] - latest["sound"] == pytest.approx(skew, abs=120)


def test_a_key_that_falls_behind_and_catches_up_has_no_false_burst(dictated):
    def stamp(at):  # at half speed for 20 minutes, then three times as fast
        return np.interp(at, [0, 600, 1800, 2100, 3600], [0, 600, 1200, 2100, 3600])

    arrivals = np.interp(np.arange(3600) + 0.2, stamp(np.arange(3601)), np.arange(3601))
    rows = [(it, {"at": MONDAY + at + 0.2, "shop": "odd"}) for at, it in enumerate(arrivals.tolist())]
    rows += [(at / 2, {"at": MONDAY + at / 2, "shop": "sound"}) for at in range(7200)]
    result = steady([row for _, row in sorted(rows, key=lambda it: it[0])], **SHOPS)
    assert set(counts(result, "sound")) == {120}
    assert max(filter(None, counts(result, "odd"))) == 60 and counts(result, "odd")[-15:] == [60] * 15


def test_a_busy_key_whose_clock_stands_still_does_not_hold_the_windows_open(dictated):
    result = steady(shops(90, lambda at: min(at, 630), odd=400), **SHOPS)
    assert set(counts(result, "sound")) <= {40, None} and len(counts(result, "sound")) >= 85
    assert "late_events" in [it.rule for it in result.firing]


def test_a_skewed_key_gives_the_same_windows_when_it_is_routed(dictated):
    rows, chosen = shops(40, lambda at: at - HOUR * (at > 600)), pipeline(**SHOPS)
    batch = replace(batch_of(rows), partitions=[at % 3 for at in range(len(rows))], arrivals=range(len(rows)))
    scores = map(json.loads, chosen.start(3).apply(chosen.prepare(batch)).scores)
    assert [it["values"]["count"] for it in scores if it["key"] == "sound"][:36] == [40] * 36


def delayed(minutes, delay, seed=0):
    random = np.random.default_rng(seed)
    times = np.arange(minutes * 100) * 0.6
    order = np.argsort(times + delay(times) * random.random(len(times)))
    return [{"at": MONDAY + at} for at in times[order].tolist()]


def test_lateness_grows_with_the_disorder_and_shrinks_again(dictated):
    rows = delayed(200, lambda times: np.where(times < 100 * 60, 900, 0))
    result = steady(rows[:10_000], **SHOPS)
    assert np.mean(counts(result, None)[20:]) > 96
    assert len(counts(result.feed(rows[10_000:]), None)) >= 197
    assert "late_events" not in [it.rule for it in result.firing]


def test_a_lateness_that_is_set_holds_and_what_it_loses_is_an_alert(dictated):
    settings = SHOPS | {"window": {"every": "1m", "lateness": "10s"}}
    result = steady(delayed(60, lambda times: 900), **settings)
    [alert] = [it for it in result.firing if it.type == "blind"]
    assert alert.rule == "late_events" and "Remove or raise `window.lateness`" in alert.summary


def test_skews_and_lateness_do_not_depend_on_batches_or_restarts():
    random = np.random.default_rng(0)
    rows = shops(60, lambda at: at + HOUR * (at > 900) - 2 * HOUR * (at > 2000) - random.uniform(0, 150))
    whole, restarted = run(rows, **SHOPS), Run(pipeline(**SHOPS))
    for cut in [*sorted(random.integers(0, len(rows), 25)), len(rows)]:
        part = rows[restarted.offset : cut]
        restarted.feed(part, random.integers(0, len(part) + 1, 2)).restart()
    assert whole.count("late_events") and restarted.published == whole.published


def arriving(delay, minutes):
    """A shop with a tenth of the events, which come `delay` seconds late."""
    rows = [(at + delay(at), {"at": MONDAY + at, "shop": "odd"}) for at in range(1, minutes * 60, 6)]
    rows += [(at / 2, {"at": MONDAY + at / 2, "shop": "sound"}) for at in range(minutes * 120)]
    return [row for arrival, row in sorted(rows, key=lambda it: it[0]) if arrival < minutes * 60]


@pytest.mark.parametrize("minutes", [20, 120])
def test_a_key_that_uploads_in_batches_is_waited_for_by_itself(dictated, minutes):
    result = steady(arriving(lambda at: 60 * minutes - at % (60 * minutes), 4 * minutes + 85), **SHOPS)
    assert counts(result, "odd")[-50:] == [10] * 50
    assert set(counts(result, "sound")) == {120} and len(counts(result, "sound")) >= 4 * minutes + 83


def test_a_lagging_key_that_flushes_its_backlog_closes_no_window_of_the_others(dictated):
    result = steady(arriving(lambda at: min(1500, max(3600 - at, 0)), 90), **SHOPS)
    assert set(counts(result, "sound")) == {120} and counts(result, "odd")[-45:] == [10] * 45
    assert len(counts(result, "sound")) >= 88


def test_a_long_backlog_of_one_key_leaves_the_others_no_short_count(dictated):
    rows = [{"at": MONDAY + at / 2, "shop": "sound"} for at in range(70 * 120)]
    rows[7260:7260] = [{"at": MONDAY + at / 4, "shop": "odd"} for at in range(3630 * 4)]
    assert set(counts(steady(rows, **SHOPS), "sound")) == {120, None}
