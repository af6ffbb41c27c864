"""Events added up in windows of event time."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from stream_ad.settings.window import TumblingWindowSettings
from tests.support.alerting import DAY, HOUR, MONDAY, routed, steady, totals
from tests.support.streams import Run, batch_of, pipeline, run

COUNTS = {"kind": "metrics", "time": "at", "window": {"every": "1m", "lateness": "10s"}}
FATES = ("windowed_events", "late_events", "future_events", "overflow_events", "open_window_events")


def traffic(minutes, start=0, **fields):
    """A hundred events a minute."""
    return [{"at": MONDAY + at * 0.6 + 0.1} | fields for at in range(start * 100, (start + minutes) * 100)]


def finished(rows, **settings):
    running = steady(rows, **COUNTS | settings)
    running.outputs.append(running.partition.finish()[1])
    assert sum(running.count(fate) for fate in FATES) + len(running.gathered("dead_letters")) == len(rows)
    ids = [message["id"] for message in running.messages]
    assert len(set(ids)) == len(ids)
    return running


def counts(running):
    return [message.get("values", {}).get("count") for message in running.messages]


def test_a_window_gives_counts_sums_means_and_shares_for_each_key(dictated):
    rows = [
        {"at": MONDAY + 1, "host": "a", "pay": {"amount": 10}, "status": "OK"},
        {"at": MONDAY + 2, "host": "a", "pay": {"amount": "30"}, "status": "DECLINED"},
        {"at": MONDAY + 3, "host": "a"},
        *({"at": MONDAY + at, "host": "b", "pay": {"amount": 1}} for at in (61, 119, 121)),
    ]
    window = {"every": "1m", "count": True, "sum": "pay.amount", "mean": "pay.amount", "min_events": 1}
    result = finished(rows, key="host", window=window | {"share": {"declined": {"status": "DECLINED"}}})
    assert [(it["key"], it["time"][11:16], it["until"][11:16], it["values"]) for it in result.messages] == [
        ("a", "00:00", "00:01", {"count": 3, "sum_pay_amount": 40, "mean_pay_amount": 20, "declined": 1 / 3}),
        ("a", "00:01", "00:02", {"count": 0, "sum_pay_amount": 0}),
        ("b", "00:01", "00:02", {"count": 2, "sum_pay_amount": 2, "mean_pay_amount": 1, "declined": 0}),
    ]
    assert result.outputs[-1].score_keys == ["a", "a", "b"]


def test_a_share_of_few_events_waits_until_there_are_enough(dictated):
    rows = [{"at": MONDAY + at * 10, "status": "BAD" if at < 6 else "OK"} for at in range(30)]
    result = finished(rows, window={"every": "1m", "share": {"bad": {"status": "BAD"}}})
    assert [message.get("values") for message in result.messages] == [None, None, None, {"bad": 0.25}]


def test_a_gap_in_the_whole_partition_counts_as_zeros(dictated):
    result = finished(traffic(5) + traffic(5, start=8))
    assert counts(result) == [100] * 5 + [0] * 3 + [100] * 4
    assert [alert.started_at for alert in result.firing] == ["2026-03-02T00:05:00.000Z"]


def test_a_stream_that_dwindles_still_closes_its_windows(dictated):
    rows = traffic(5) + [{"at": MONDAY + minute * 60 + 30} for minute in range(5, 9)]
    assert counts(steady(rows, **COUNTS))[:6] == [100] * 5 + [1]


def test_disorder_within_the_lateness_is_counted_right_and_later_events_are_counted_as_late(dictated):
    random = np.random.default_rng(0)
    rows = sorted(traffic(20), key=lambda row: row["at"] + random.uniform(0, 10))
    rows[1500:1500] = traffic(3, start=2)
    result = finished(rows)
    assert (counts(result), result.count("late_events")) == ([100] * 19, 300)
    assert "`window.lateness`" in result.gathered("notices")[0]


@pytest.mark.parametrize("error", [3650 * DAY, -3650 * DAY, HOUR])
@pytest.mark.parametrize("wrong", [[0], [777], range(0, 2000, 5), range(700, 740)], ids=str)
def test_events_from_a_bad_clock_do_not_disturb_the_others(dictated, wrong, error):
    rows = []
    for at, row in enumerate(traffic(20)):
        rows += [{"at": row["at"] + error}] * (at in wrong) + [row]
    result = finished(rows)
    today = [it["values"].get("count") for it in result.messages if it["time"] > "2026-03-02T00:00:01"]
    assert today == [100] * 18


def test_time_that_jumps_for_a_while_is_followed_there_and_back_without_an_alert(dictated):
    rows = traffic(30)
    rows[1050:1550] = [{"at": row["at"] + 3650 * DAY} for row in rows[1050:1550]]
    result = finished(rows)
    assert result.firing == []
    assert counts(result)[-12:] == [100] * 12
    assert len(result.messages) < 30 < result.count("skipped_windows")


def test_source_partitions_that_catch_up_one_after_another_are_waited_for(dictated):
    rows, chosen = traffic(30)[::2] + traffic(30)[1::2], pipeline(**COUNTS)
    batch = replace(batch_of(rows), partitions=[0] * 1500 + [1] * 1500, arrivals=range(3000))
    outputs = chosen.start(2).apply(chosen.prepare(batch))
    assert [json.loads(score)["values"]["count"] for score in outputs.scores] == [100] * 29


def test_a_backfill_beside_an_empty_source_is_scored_once_both_rest(dictated):
    running = routed(traffic(5) + traffic(5, start=7), **COUNTS)
    assert counts(running) == [100] * 5 + [0] * 2 + [100] * 4
    assert counts(routed(traffic(2, start=12), running))[11:] == [100] * 2
    assert len({message["id"] for message in running.messages}) == 13


@pytest.mark.parametrize(("wrong", "arrival"), [(1, 2**50), (500, (MONDAY + 300) * 1000)])
def test_a_bad_clock_closes_nothing_when_the_sources_rest(dictated, wrong, arrival):
    running = routed(traffic(5) + [{"at": MONDAY + HOUR}] * wrong, arrival=arrival, **COUNTS)
    assert counts(running) == [100] * 4


def test_a_window_of_the_history_pages_nobody_though_a_live_event_closes_it(dictated):
    running = Run(pipeline(**COUNTS))
    history = traffic(5) + traffic(1, start=4) * 2
    running.partition.apply(running.pipeline.prepare(batch_of(history)), past=True)
    running.feed(traffic(3, start=5))
    assert (counts(running)[0], running.firing, running.count("held_by_warm_up")) == (300, [], 1)


def test_messages_with_several_events_give_unique_ids(dictated):
    rows = traffic(20)
    result = steady([rows[at : at + 500] for at in range(0, 2000, 500)], **COUNTS)
    assert len({message["id"] for message in result.messages}) == 19


def test_an_event_with_no_time_is_a_dead_letter(dictated):
    assert [letter.cause for letter in finished([{}, *traffic(2)]).gathered("dead_letters")] == ["no_time"]


def test_open_windows_and_keys_are_bounded(dictated, monkeypatch):
    monkeypatch.setattr("stream_ad.engine.windows._MOST_OPEN", 50)
    monkeypatch.setattr("stream_ad.limits.KEYS_IN_WINDOWS", 20)
    result = finished([row | {"host": at} for at, row in enumerate(traffic(10))], key="host")
    assert totals(result)["overflow_events"] > 0
    assert len(result.messages) <= 9 * 50


def test_a_clock_that_is_always_ahead_never_crowds_out_the_present(dictated, monkeypatch):
    monkeypatch.setattr("stream_ad.engine.windows._MOST_OPEN", 8)
    rows = traffic(20)
    for at in range(1950, 0, -50):
        rows.insert(at, {"at": rows[at]["at"] + DAY})
    assert counts(finished(rows)) == [100] * 19


def test_a_key_that_came_once_does_not_give_zeros_for_ever(dictated):
    result = finished([{"at": MONDAY, "host": "once"}, *traffic(40, host="busy")], key="host")
    assert [it["values"]["count"] for it in result.messages if it["key"] == "once"] == [1] + [0] * 24


def test_a_day_begins_at_midnight_in_the_time_zone(dictated):
    rows = [{"at": MONDAY + hour * HOUR} for hour in range(60)]
    result = finished(rows, window="1d", time_zone="Asia/Kolkata")
    assert [it["time"][:16] for it in result.messages] == ["2026-03-01T18:30", "2026-03-02T18:30"]


def test_another_window_starts_afresh_and_another_lateness_does_not(dictated):
    running = run(traffic(3), **COUNTS).restart(pipeline(**COUNTS | {"window": "1m"}))
    assert (running.restore_notices, counts(running.feed(traffic(3, start=3)))) == ([], [100] * 4)
    assert "window" in running.restart(pipeline(**COUNTS | {"window": "2m"})).restore_notices[0]


def test_a_burst_of_ordinary_payments_and_a_rise_in_declines_are_found_and_a_redacted_sum_is_not_told():
    random, rows = np.random.default_rng(0), []
    for minute in range(900):
        count, declined = random.poisson(400 if minute == 700 else 40), 0.9 if 800 <= minute < 805 else 0.1
        times, failed = np.sort(random.uniform(0, 60, count)), random.random(count) < declined
        rows += [
            {"at": MONDAY + minute * 60 + at, "ok": not bad, "amount": 7, "team": "pay"}
            for at, bad in zip(times.tolist(), failed.tolist(), strict=True)
        ]
    window = {"every": "1m", "count": True, "sum": "amount", "share": {"declined": {"ok": False}}}
    alerts = {"labels": {"team": {"field": "team"}}}
    result = run(rows, **COUNTS | {"window": window, "redact": "amount", "alerts": alerts})
    burst, declines = result.firing
    assert (burst.started_at[11:16], burst.labels) == ("11:40", {"team": "pay"})
    assert (declines.started_at[11:15], declines.reasons[0].field) == ("13:2", "declined")
    assert {it.value for it in burst.reasons if it.field == "sum_amount"} <= {"[redacted]"}
    assert b"sum_amount" not in b"".join(result.gathered("scores"))


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ({"every": "10ms"}, "at least 1s"),
        ({"every": "5"}, "length of time"),
        ({"every": "5m", "count": False}, "ask for"),
        ({"every": "5m", "count": True, "share": {"count": {"a": 1}}}, "called count"),
        ({"every": "5m", "share": {"a b": {"a": 1}}}, "letters"),
    ],
)
def test_a_mistaken_window_is_refused_with_its_cause(window, cause):
    with pytest.raises(ValidationError, match=cause):
        TumblingWindowSettings(**window)
