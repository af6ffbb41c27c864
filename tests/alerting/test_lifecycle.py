"""A fault is told, whatever else is firing."""

import numpy as np
import pytest

from tests.support.alerting import MONDAY, readings, steady
from tests.support.streams import Run, pipeline, run


def pod(seed, count=1500):
    random = np.random.default_rng(seed)
    return random.normal(200, 2, count), random.normal(5, 0.7, count)


def watched(memory, cpu):
    rows = [{"at": MONDAY + 60 * at, "memory": memory[at], "cpu": cpu[at]} for at in range(len(cpu))]
    return steady(rows, kind="metrics")


def told(alerts):
    return [(alert.offset, alert.reasons[0].field) for alert in alerts]


@pytest.mark.parametrize("seed", range(5))
def test_another_field_has_its_own_alert_which_resolves_by_itself(seed):
    memory, cpu = pod(seed)
    memory[1300:] += 200
    cpu[1360:1365] = 99
    result = watched(memory, cpu)
    assert told(result.firing) == [(1300, "memory"), (1360, "cpu")]
    assert [alert.id for alert in result.resolved] == ["test/0/1360"]


def test_fields_that_fail_together_share_an_alert():
    memory, cpu = pod(0)
    memory[1300:1310] += 200
    cpu[1301:1310] = 99
    assert told(watched(memory, cpu).firing) == [(1300, "memory")]


def test_a_fault_is_told_again_though_another_has_kept_their_alert_open():
    memory, cpu = pod(0)
    memory[1200:] += 200
    cpu[1200:1203] = cpu[1400:1403] = 20
    assert told(watched(memory, cpu).firing)[1:] == [(1400, "cpu")]


@pytest.mark.parametrize(("later", "alerts"), [(20, 1), (400, 2)])
def test_a_value_is_told_again_only_if_it_is_much_worse(later, alerts):
    memory, cpu = pod(0)
    cpu[1300], cpu[1310:1312] = 15, later
    assert [alert.offset for alert in watched(memory, cpu).firing] == [1300, 1310][:alerts]


def test_a_gross_fault_that_keeps_returning_is_told_less_and_less_often():
    memory, cpu = pod(0)
    for start in range(1300, 1400, 9):
        cpu[start : start + 4] = 90
    first, second = watched(memory, cpu).firing
    assert (first.offset, second.offset) == (1300, 1311)


def test_an_alert_says_how_often_its_field_has_failed_before():
    memory, cpu = pod(0)
    cpu[[600, 1300]], memory[900] = 90, 900
    assert ["before" in alert.summary for alert in watched(memory, cpu).firing] == [False, False, True]


@pytest.mark.parametrize("seed", range(5))
def test_a_new_fatal_message_is_told_during_a_wave_of_errors(seed):
    random = np.random.default_rng(seed)
    lines = [f"INFO Sent parcel {random.integers(10**6)} in {random.integers(5, 80)} ms" for _ in range(6000)]
    lines[5400:5800:2] = (f"ERROR Carrier refused parcel {random.integers(10**6)}" for _ in range(200))
    lines[5601] = "FATAL Address book is corrupt"
    rows = [{"at": MONDAY + at, "message": line} for at, line in enumerate(lines)]
    wave, fatal = steady(rows, kind="logs").firing
    assert ("Carrier" in wave.summary, "Address book" in fatal.summary, fatal.offset) == (True, True, 5601)


def test_another_field_of_records_is_told_too():
    random = np.random.default_rng(0)
    rows = [{"at": MONDAY + at, "x": random.normal(100, 3), "y": random.normal(100, 3)} for at in range(5000)]
    for row in rows[4500:4800:2]:
        row["x"] += 100
    rows[4700]["y"] = 5000
    assert told(run(rows, time="at").firing) == [(4500, "x"), (4700, "y")]


def test_a_reset_in_a_fast_stream_leaves_a_gross_fault_within_reach():
    values = np.random.default_rng(0).normal(100, 1, 101_000)
    values[-1] = 200
    rows = readings(values.tolist(), step=0.001)
    running = Run(pipeline(kind="metrics", time="at")).feed(rows[:100_000])
    running.restart(pipeline(time="at")).feed(rows[100_000:])
    assert running.firing[-1].offset == len(rows) - 1


@pytest.mark.parametrize("key", [None, "shop"])
def test_a_records_summary_does_not_contradict_its_range(key):
    random = np.random.default_rng(0)
    table = random.lognormal(3, 1, (6000, 3))
    rows = [
        dict(zip("abc", row, strict=True)) | {"shop": f"s{at % 900}"} for at, row in enumerate(table.tolist())
    ]
    alerts = run(
        rows, key=key or [], fields=list("abc"), alerts={"top_percent": 1, "resolve_after": 1}
    ).firing
    inside = [
        it for it in alerts if it.reasons[0].expected[0] <= it.reasons[0].value <= it.reasons[0].expected[-1]
    ]
    assert len(alerts) > 20
    assert all("only together with" in alert.summary for alert in inside)
    assert all(("across all keys" in it.summary) == bool(key) for it in alerts if "usually" in it.summary)
