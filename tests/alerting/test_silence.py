"""A key that stops reporting, and all that only looks like one."""

from dataclasses import replace

import numpy as np
import pytest

from stream_ad.alerting.silence import Reporting, SilenceDetector
from stream_ad.state.snapshot import State
from tests.support.alerting import DAY, HOUR, MONDAY, rounds, routed, steady
from tests.support.streams import Run, batch_of, pipeline, run

pytestmark = pytest.mark.usefixtures("dictated")
METRICS = {"kind": "metrics", "key": "host", "time": "at"}


def stops(start, end, hosts=(1,)):
    return lambda host, turn: None if host in hosts and start <= turn < end else 100


def with_host(rows, times):
    more = [{"at": MONDAY + float(at), "host": "odd", "x": 100} for at in times]
    return sorted(rows + more, key=lambda row: row["at"])


@pytest.mark.parametrize("hosts", [2, 3, 100])
def test_a_key_that_misses_five_readings_alerts_and_resolves_when_it_returns(hosts):
    rows = [row | {"team": "db"} for row in rounds(hosts, 45, stops(20, 40), step=300)]
    result = steady(rows, **METRICS, alerts={"labels": {"team": {"field": "team"}}})
    firing, resolved = result.gathered("alerts")
    assert (firing.type, firing.key, firing.labels) == ("silence", "h1", {"team": "db"})
    assert firing.summary == "silent: no event for 25 minutes; usually one every 5 minutes"
    assert (rows[firing.offset]["at"], firing.started_at) == (MONDAY + 24 * 300, "2026-03-02T01:35:00.000Z")
    assert (resolved.id, resolved.cause, rows[resolved.offset]["host"]) == (firing.id, "recovered", "h1")


def test_one_outage_does_not_hide_the_next():
    rows = rounds(3, 400, lambda host, turn: None if host == 1 and turn % 100 > 70 else 100)
    assert len(steady(rows, **METRICS).firing) == 4


def test_jitter_and_lost_readings_raise_nothing_and_hide_nothing():
    random = np.random.default_rng(0)
    rows = [row for row in rounds(60, 300, stops(250, 300)) if random.random() > 0.05]
    rows = [row | {"at": row["at"] + random.normal(0, 3)} for row in rows]
    assert [alert.key for alert in run(rows, **METRICS).firing] == ["h1"]


def test_office_hours_alert_on_the_first_night_only_and_a_stop_at_noon_still_does():
    # From the fourth Monday on the clocks have changed.
    days = [day * DAY - HOUR * (day > 20) for day in range(29) if day % 7 < 5]
    times = [day + at for day in days for at in range(9 * HOUR, 17 * HOUR, 900)][:-20]
    result = run(with_host(rounds(2, 29 * 96, step=900), times), **METRICS)
    assert [alert.started_at[:16] for alert in result.firing] == ["2026-03-02T16:45", "2026-03-30T10:45"]


@pytest.mark.parametrize("spread", [1.0, 2.0])
def test_irregular_and_sparse_keys_never_alert(spread):
    random = np.random.default_rng(0)
    rows = rounds(2, 3000)
    for host in range(40):
        times = np.cumsum(random.lognormal(5 + host % 4, spread, 500))
        rows += [{"at": MONDAY + at, "host": f"r{host}", "x": 100} for at in times[times < 180_000].tolist()]
    assert run(sorted(rows, key=lambda row: row["at"]), **METRICS).firing == []


def test_heavy_tailed_gaps_that_look_regular_for_a_while_raise_nothing():
    times = np.cumsum(1 + np.random.default_rng(0).pareto(1.5, (3000, 60)), axis=1) * 60_000
    times = np.vstack([np.arange(1, 61) * 90_000, times])  # a steady key keeps time
    slots, _ = np.nonzero(kept := times <= times[:, -1].min())
    order, watcher = np.argsort(times[kept]), SilenceDetector(0, {})
    State({"silence": watcher}).reserve(len(times) + 1)
    stamps = times[kept][order].astype(np.int64)
    assert Reporting.FELL_SILENT not in [
        it.reporting for it in watcher.watch(slots[order] + 1, stamps, stamps)
    ]


def test_a_key_that_often_loses_readings_is_still_watched():
    lost = np.random.default_rng(0).random(200) < 0.25
    rows = rounds(
        2, 260, lambda host, turn: None if host and (turn >= 200 or (turn > 20 and lost[turn])) else 100
    )
    assert run(rows, **METRICS).gathered("alerts")[-1].started_at > "2026-03-02T03:15"


CLOCKS = {
    "a gap in all": lambda host, turn: 5 * HOUR * (turn >= 50),
    "clocks forward": lambda host, turn: HOUR * (turn >= 50),
    "clocks back": lambda host, turn: -HOUR * (turn >= 50),
    "one stamp years ahead": lambda host, turn: 3650 * DAY * ((host, turn) == (0, 50)),
    "a stretch years ahead": lambda host, turn: 3650 * DAY * (host == 0 and 50 <= turn < 70),
    "one clock a day ahead": lambda host, turn: DAY * (host == 0),
    "one clock a day behind": lambda host, turn: -DAY * (host == 0),
    "the silent clock behind": lambda host, turn: -DAY * (host == 1),
    "late stamps": lambda host, turn: -600 * (turn % 17 == 16 and host == 2),
    "repeated stamps": lambda host, turn: -60 * (50 <= turn < 70) * (turn - 50) * (host == 2),
}


@pytest.mark.parametrize("name", CLOCKS)
def test_bad_clocks_raise_nothing_and_a_real_silence_is_still_found(name):
    rows = rounds(4, 140, stops(120, 140))
    turns = [(row["at"] - MONDAY) // 60 for row in rows]
    rows = [
        row | {"at": row["at"] + CLOCKS[name](int(row["host"][1]), it)}
        for row, it in zip(rows, turns, strict=True)
    ]
    [alert] = steady(rows, **METRICS).firing
    assert (alert.key, turns[alert.offset]) == ("h1", pytest.approx(125, abs=2))


def test_a_slow_key_that_is_first_after_a_gap_makes_no_fast_one_silent():
    rows = with_host(rounds(3, 900, stops(570, 601, hosts=range(3))), range(0, 15 * HOUR, 1800))
    assert run(rows, **METRICS).firing == []


def test_a_file_sorted_by_key_and_readings_sent_in_batches_raise_nothing():
    rows = rounds(5, 300)
    assert run(sorted(rows, key=lambda row: row["host"]), **METRICS).firing == []
    assert run(sorted(rows, key=lambda row: (row["at"] // 480, row["host"])), **METRICS).firing == []


def test_a_source_partition_that_catches_up_later_has_no_silent_keys():
    rows = rounds(2, 400)
    rows[200:] = sorted(rows[200:], key=lambda row: row["host"])
    batch = replace(batch_of(rows), partitions=[int(row["host"][1]) for row in rows])
    chosen = pipeline(**METRICS)
    routed = replace(batch, arrivals=range(10**12, 10**12 + len(rows)))
    assert chosen.start(2).apply(chosen.prepare(routed)).alerts == []
    assert chosen.start(2).apply(chosen.prepare(batch)).alerts != []
    idle = replace(batch, arrivals=range(0, 1000 * len(rows), 1000))
    assert chosen.start(2).apply(chosen.prepare(idle)).alerts != []


@pytest.mark.parametrize(("gap", "silent"), [(False, ["h1"]), (True, [])])
def test_a_backfill_beside_an_empty_source_gives_its_silences_once_both_rest(gap, silent):
    rows = rounds(3, 100, stops(60, 99, hosts=range(3)) if gap else stops(60, 100))[: -2 if gap else None]
    running = routed(rows, **METRICS)
    assert [alert.key for alert in running.firing] == silent
    back = rounds(3, 140, stops(110, 140, hosts=[2]))[300:]
    assert [alert.key for alert in routed(back, running).firing] == [*silent, "h2"]


def test_keys_that_go_silent_together_share_an_alert():
    result = steady(rounds(40, 45, stops(20, 40, hosts=range(30))), **METRICS)
    *alone, storm = result.firing
    assert (len(alone), storm.key_count, storm.severity, len(result.resolved)) == (3, 30, "critical", 4)
    assert storm.summary.startswith("30 of 40 keys went silent together")


@pytest.mark.parametrize(("hosts", "keys"), [(1, []), (4, []), (30, [30])])
def test_only_a_storm_of_silences_is_critical_enough(hosts, keys):
    rows = rounds(40, 45, stops(20, 40, hosts=range(hosts)))
    result = steady(rows, **METRICS, alerts={"min_severity": "critical"})
    assert [it.key_count for it in result.firing] == [it.key_count for it in result.resolved] == keys


@pytest.mark.parametrize(
    ("settings", "minutes"),
    [
        ({"alerts": {"silence": "off"}}, []),
        ({"kind": "records"}, []),
        ({"kind": "records", "alerts": {"silence": "12m"}}, [12]),
    ],
)
def test_silence_can_be_off_or_have_a_fixed_length(settings, minutes):
    rows = rounds(3, 40, stops(20, 40))
    assert [
        (rows[it.offset]["at"] - MONDAY) / 60 - 19 for it in steady(rows, **METRICS | settings).firing
    ] == minutes


def test_a_silence_that_outlasts_a_quiet_period_or_the_history_fires():
    rows = rounds(3, 70, stops(20, 70))
    [alert] = steady(rows, **METRICS, alerts={"quiet": {"from": "00:00", "to": "01:00"}}).firing
    assert rows[alert.offset]["at"] == MONDAY + HOUR
    running = Run(pipeline(**METRICS))
    assert running.partition.apply(running.pipeline.prepare(batch_of(rows[:-1])), past=True).alerts == []
    assert [alert.key for alert in running.feed(rows[-1:]).firing] == ["h1"]


def test_a_key_that_stays_away_is_given_up_and_switching_off_resolves_too():
    rows = rounds(2, 200, stops(20, 200), step=HOUR)
    assert [alert.cause for alert in steady(rows, **METRICS).resolved] == ["accepted"]
    running = run(rows[:60], **METRICS).restart(pipeline(**METRICS, alerts={"silence": False}))
    assert [alert.cause for alert in running.feed(rows[60:]).resolved] == ["reset"]


@pytest.mark.parametrize("seed", range(5))
def test_readings_that_come_up_to_ten_minutes_out_of_order_raise_nothing_and_hide_nothing(seed):
    random, rows = np.random.default_rng(seed), rounds(20, 600, stops(400, 600))
    rows.sort(key=lambda row: row["at"] + random.uniform(0, 600))
    assert [alert.key for alert in run(rows, **METRICS).firing] == ["h1"]


def test_a_clock_that_is_ahead_closes_no_windows_at_the_end_of_a_file():
    rows = [row | {"at": row["at"] + HOUR * (row["host"] == "h9")} for row in rounds(10, 302)]
    running = run(rows, **METRICS, window={"every": "5m", "count": True})
    closed = len(running.scores)
    assert len(running.partition.finish()[1].scores) <= 10 < closed
