"""A pipeline that cannot watch what it is given says so, with the cause and the remedy."""

import msgspec
import numpy as np
import pytest

from stream_ad.alerting.incidents import IncidentGrouper
from tests.support.alerting import MONDAY
from tests.support.streams import Run, batch_of, pipeline, run

METRICS = {"kind": "metrics", "time": "at"}
KINDS = pytest.mark.parametrize("kind", ["metrics", "records"])


def readings(count, start=0, step=1, **fields):
    """`fields` are values, or functions of a reading's number. None leaves one out."""
    values = np.random.default_rng(start).normal(50, 2, (count, 2)).round(1).tolist()
    rows = []
    for at, (latency, load) in enumerate(values, start):
        row = {"at": MONDAY + at * step, "latency": latency, "load": load}
        row |= {name: it(at) if callable(it) else it for name, it in fields.items()}
        rows.append({name: it for name, it in row.items() if it is not None})
    return rows


def blind(running):
    return [it for it in running.gathered("alerts") if it.type == "blind"]


def story(running):
    return [(it.rule, it.cause or it.status) for it in blind(running)]


@KINDS
@pytest.mark.parametrize(("value", "words"), [("50.1 ms", "holds text"), (None, "no longer have it")])
def test_a_field_that_turns_into_text_or_vanishes_alerts_until_it_is_back(kind, value, words):
    rows = readings(600) + readings(200, 600, latency=value) + readings(100, 800)
    fired, resolved = blind(run(rows, kind=kind, time="at"))
    assert (fired.rule, fired.reasons[0].field, fired.key) == ("lost_field", "latency", None)
    assert 629 <= fired.offset <= 661 and words in fired.summary and "`ignore`" in fired.summary
    assert 800 <= resolved.offset < 870 and resolved.cause == "recovered"


def test_one_key_that_loses_a_field_is_named_and_keys_that_never_had_it_are_not():
    def host(at):
        return "abc"[at % 3]

    def latency(at):
        return None if host(at) == "a" or (host(at) == "b" and at > 900) else 50 + at % 7

    [alert] = blind(run(readings(1500, host=host, latency=latency), key="host", **METRICS))
    assert "first in b" in alert.summary


@KINDS
def test_fields_that_come_and_go_are_no_blindness(kind):
    random = np.random.default_rng(0)
    optional = {
        "rare": lambda at: random.normal() if random.random() < 0.03 else None,
        "code": lambda at: random.normal() if 3000 < at < 3100 else None,
        "brief": lambda at: None if at % 500 > 480 else random.normal(),
    }
    assert not blind(run(readings(8000, **optional), kind=kind, time="at"))


@KINDS
def test_the_remedy_ends_the_alert_and_a_field_that_stays_away_is_accepted(kind):
    settings = {"kind": kind, "time": "at"}
    rows = readings(300, step=60) + readings(100, 300, step=60, latency=None)
    later = readings(2500, 400, step=60, latency=None)
    mended = run(rows, **settings).restart(pipeline(**settings, ignore="latency")).feed(later[:5])
    assert story(mended) == [("lost_field", "firing"), ("lost_field", "reset")]
    assert story(run(rows + later, **settings)) == [("lost_field", "firing"), ("lost_field", "accepted")]


def test_the_field_of_a_windows_mean_is_followed_too():
    window = {"every": "1m", "mean": "latency"}
    [alert] = blind(run(readings(900) + readings(300, 900, latency="slow"), window=window, **METRICS))
    assert "latency is not watched" in alert.summary and "`window`" in alert.summary


@KINDS
def test_an_event_with_nothing_to_judge_is_not_called_scored(kind):
    result = run([*readings(400), {"at": MONDAY + 400, "latency": "n/a"}], kind=kind, time="at")
    last = result.messages[-1]
    assert (last["status"], last["p_value"]) == ("warming_up", None)
    assert "nothing to score" in last["waiting"]["reason"]


@KINDS
def test_a_stream_with_no_usable_field_alerts(kind):
    rows = [{"at": MONDAY + at, "note": f"text {at}"} for at in range(400)]
    assert story(run(rows, kind=kind, time="at")) == [("no_fields", "firing")]


def test_unreadable_messages_alert_once_they_are_many_and_a_few_do_not():
    rows = readings(2000)
    rows[::20] = [b"{"] * 100
    rows[1000:1400] = [b"\xff"] * 400
    fired, resolved = blind(run(rows, **METRICS))
    assert (fired.rule, resolved.cause) == ("dead_letters", "recovered")
    assert 1040 < fired.offset < 1050 and 1400 < resolved.offset < 1650 and "invalid_json" in fired.summary


def fleet(hosts, rounds, first_round=0):
    count = hosts * rounds
    return readings(count, first_round * hosts, 15 / hosts, host=lambda at: f"h{at % hosts}", load=None)


CROWDED = METRICS | {"key": "host", "memory": "2MiB"}


def test_past_its_memory_a_stable_share_of_the_keys_is_watched_and_an_alert_says_so():
    running = run(fleet(1500, 50), **CROWDED)
    capacity = running.partition.key_capacity[0]
    [alert] = blind(running)
    assert alert.rule == "too_many_keys" and "Raise `memory`" in alert.summary

    last_round = running.messages[-1500:]
    watched = [it["key"] for it in last_round if it["status"] == "scored"]
    assert 0.8 * capacity < len(watched) <= capacity < 750
    assert sum("no room" in it.get("waiting", {}).get("reason", "") for it in last_round) > 1400 - capacity

    spiked = [row | {"latency": 1000} if row["host"] == watched[9] else row for row in fleet(1500, 1, 50)]
    assert running.feed(spiked).firing[-1].key == watched[9]
    running.restart(pipeline(**CROWDED | {"memory": "64MiB"})).feed(fleet(1500, 4, 51))
    assert story(running)[1:] == [("too_many_keys", "recovered")]


def test_keys_that_are_replaced_make_room_with_no_alert():
    rows = readings(60_000, step=0.2, host=lambda at: f"h{at % 50}-{(at + at % 50 * 100) // 5000}", load=None)
    running = run(rows, **CROWDED)
    assert running.count("evicted_keys") > 200 and not blind(running)
    assert np.mean([it["status"] == "scored" for it in running.messages[-5000:]]) > 0.6


def test_keys_that_never_recur_alert_and_a_fleet_that_warms_up_slowly_does_not():
    [alert] = blind(run(readings(6000, step=3, host=lambda at: at // 40), key="host", **METRICS))
    assert alert.rule == "sparse_keys" and "`key`" in alert.summary
    assert not blind(run(readings(6000, step=3, host=lambda at: at % 1000), key="host", **METRICS))


def test_a_share_for_keys_with_too_few_events_alerts_and_is_not_called_scored():
    def shop(at):
        return f"small-{at // 2 % 20}" if at % 2 else "large"

    window = {"every": "1m", "share": {"slow": {"latency": 50}}}
    result = run(readings(12_000, step=1.2, shop=shop), key="shop", window=window, **METRICS)
    [alert] = blind(result)
    assert alert.summary.startswith("slow is not watched in 20 of 21 keys") and not result.gathered("notices")
    assert {it["key"] for it in result.messages if it["status"] == "scored"} == {"large"}


def test_the_fields_of_one_wide_message_give_way_to_a_later_field():
    rows = readings(1000) + readings(1000, 1000, depth=lambda at: 500 if at == 1900 else 20 + at % 5)
    rows[500]["debug"] = list(range(1100))
    result = run(rows, **METRICS)
    assert [(it.offset, it.reasons[0].field) for it in result.firing] == [(1900, "depth")]
    assert result.partition.describe() == ["series: latency, load, depth"]


def test_too_many_fields_alert_until_the_topology_chooses():
    rows = readings(200, wide=[1] * 1100, depth=lambda at: at % 5)
    running = run(rows, **METRICS).restart(pipeline(**METRICS, ignore="wide")).feed(rows[:100])
    assert story(running) == [("too_many_fields", "firing"), ("too_many_fields", "recovered")]
    assert "depth" in running.messages[-1]["values"]


def test_a_field_whose_first_value_is_like_a_time_stamp_is_scored_unless_it_moves_like_one():
    random = np.random.default_rng(0)
    fields = {
        "response_time_ns": lambda at: int(random.normal(1.5e9, 5e7)),
        "sent_at": lambda at: MONDAY + at,
    }
    assert set(run(readings(60, **fields), **METRICS).messages[-1]["values"]) == {
        "latency",
        "load",
        "response_time_ns",
    }


def test_what_began_in_the_history_fires_with_the_first_live_event_unless_it_is_turned_off():
    history = readings(300) + readings(100, 300, latency=None)
    running = Run(pipeline(**METRICS))
    assert not running.partition.apply(running.pipeline.prepare(batch_of(history)), past=True).alerts
    assert [it.offset for it in blind(running.feed(readings(5, 400, latency=None)))] == [0]
    assert not blind(run(history, alerts={"blindness": False}, **METRICS))


def test_all_partitions_give_one_incident_which_no_other_alert_joins():
    rows = readings(300) + readings(400, 300, latency=None, load=lambda at: 500 if at == 335 else 50 + at % 3)
    chosen, grouper = pipeline(**METRICS), IncidentGrouper()
    for partition, late in enumerate((0, 7200)):
        batch = batch_of([row | {"at": row["at"] + late} for row in rows])
        batch.partitions[:] = [partition] * len(rows)
        for record in chosen.start().apply(chosen.prepare(batch)).grouping:
            grouper.add(record)
    [incident] = [it for it in grouper.take() if it.members[0].type == "blind"]
    assert incident.member_count == 2 and incident.summary.startswith("test: latency is not watched")


@pytest.mark.parametrize("settings", [{"memory": "1MiB"}, {"window": {"every": "5s", "mean": "latency"}}])
def test_blindness_does_not_depend_on_batches_or_restarts(settings):
    random = np.random.default_rng(0)
    hosts = {"host": lambda at: at % (5 if at < 3000 else 700)}
    rows = readings(9000, latency=lambda at: "x" if 1000 < at < 1500 else 50 + at % 7, **hosts)
    rows[2000:2600:2] = [b"{"] * 300
    rows[100]["debug"] = list(range(1100))
    chosen = pipeline(key="host", alerts={"top_percent": 2}, **METRICS | settings)
    whole, restarted = Run(chosen).feed(rows), Run(chosen)
    for cut in [*sorted(random.integers(0, len(rows), 12)), len(rows)]:
        part = rows[restarted.offset : cut]
        restarted.feed(part, random.integers(0, len(part) + 1, 3)).restart()
    assert {"lost_field", "dead_letters"} <= {it.rule for it in blind(whole)}
    assert restarted.published == whole.published
    assert len({msgspec.json.encode(it.gathered("grouping")) for it in (whole, restarted)}) == 1


@KINDS
def test_fields_that_are_lost_together_have_one_alert_until_the_last_is_back(kind):
    rows = readings(300) + readings(100, 300, latency=None, load=None) + readings(50, 400, load=None)
    fired, resolved = blind(run(rows + readings(5, 450), kind=kind, time="at"))
    assert fired.summary.endswith("The same goes for load") and resolved.offset == 450


@pytest.mark.parametrize(
    "settings", [METRICS, {"time": "at"}, METRICS | {"window": {"every": "1m", "sum": "latency"}}]
)
def test_text_that_a_rollout_brings_to_most_keys_alerts_and_is_never_accepted(settings):
    def pod(at):
        return f"old-{at % 5}" if at < 1200 or at % 5 == 0 else f"new-{at % 5}"

    rows = readings(4000, step=60, pod=pod, latency=lambda at: "12 ms" if "new" in pod(at) else 50 + at % 7)
    [alert] = [it for it in blind(run(rows, key="pod", **settings)) if it.rule == "lost_field"]
    assert 1200 < alert.offset < 1320 and "holds text" in alert.summary


def test_a_loss_that_spreads_from_one_key_is_told_again():
    def latency(at):
        return None if at > (5000 if at % 10 else 1000) else 50 + at % 7

    result = run(readings(6000, step=6, host=lambda at: at % 10, latency=latency), key="host", **METRICS)
    assert [it for _, it in story(result)] == ["firing", "replaced", "firing"]
    assert blind(result)[-1].summary.endswith("It has spread to 5 keys")


def test_the_loss_of_the_only_field_is_never_accepted():
    rows = readings(300, step=60, load=None) + readings(2500, 300, step=60, latency=None, load=None)
    assert story(run(rows, **METRICS)) == [("lost_field", "firing")]


def test_a_sum_of_a_field_that_no_event_has_alerts_until_one_does():
    rows = readings(1500) + readings(5, 1500, refund=3)
    fired, resolved = blind(run(rows, window={"every": "1m", "sum": ["refund", "load"]}, **METRICS))
    assert fired.summary.startswith("refund is not watched: no event has had") and resolved.offset == 1500


def test_bursts_of_unreadable_messages_that_recur_come_to_share_one_alert():
    rows = [b"{" if at < 8000 and at % 1000 >= 900 else it for at, it in enumerate(readings(11_000))]
    assert [it for _, it in story(run(rows, **METRICS))] == ["firing", "recovered"] * 2


def test_a_card_number_in_a_fields_name_is_masked():
    rows = readings(300, balance={"4111111111111111": 5}) + readings(100, 300)
    [alert] = blind(run(rows, **METRICS))
    assert "4111" not in repr(alert)


@KINDS
@pytest.mark.parametrize(
    "change", [{"ignore": "latency"}, {"fields": "load"}, {"types": {"latency": "category"}}]
)
def test_a_field_that_the_topology_drops_is_not_missed(kind, change):
    running = run(readings(300), kind=kind, time="at").restart(pipeline(kind=kind, time="at", **change))
    assert not blind(running.feed(readings(200, 300, latency="fast")))
