"""What the `alerts` section holds back, and when an incident ends."""

from collections import Counter

import numpy as np
import pytest
from pydantic import ValidationError

from stream_ad.alerting.policy import Policy, severity
from stream_ad.explanations import Reason, stated
from stream_ad.settings.alerts import AlertSettings
from tests.support.alerting import DAY, HOUR, MONDAY, readings, rounds, steady
from tests.support.streams import Run, batch_of, noise, pipeline, records, run

CALM = [100] * 200


def offsets(alerts):
    return [alert.offset for alert in alerts]


@pytest.mark.parametrize(
    ("alerts", "fired", "held"),
    [
        ({}, [120, 70, 300], {}),
        ({"direction": "up"}, [120, 300], {"direction": 1}),
        ({"direction": {"x": "down"}}, [70], {"direction": 2}),
        ({"direction": {"other": "down"}}, [120, 70, 300], {}),
        ({"min_change": 25}, [70, 300], {"min_change": 1}),
        ({"min_change": {"x": "50%"}}, [300], {"min_change": 2}),
        ({"min_severity": "critical"}, [300], {"min_severity": 2}),
        ({"for": 2}, [], {"for": 3}),
    ],
)
def test_policy_holds_alerts_back_counts_them_and_changes_no_score(dictated, alerts, fired, held):
    rows = readings([*CALM, 120, *CALM, 70, *CALM, 300, *CALM])
    result = steady(rows, alerts=alerts)
    assert [alert.reasons[0].value for alert in result.firing] == fired
    assert [alert.id for alert in result.resolved] == [alert.id for alert in result.firing]
    assert {cause: result.count(f"held_by_{cause}") for cause in held} == held
    scores = result.messages
    assert Counter(it.pop("held_by") for it in scores if "held_by" in it) == +Counter(held)
    assert scores == run(rows, time="at").messages


def test_a_second_odd_field_gets_an_event_past_the_rule_of_the_first_but_a_usual_one_does_not(dictated):
    rows = [{"x": 100, "y": 100}] * 200
    rows[50], rows[150] = {"x": 10, "y": 105}, {"x": 10, "y": 130}
    assert offsets(run(rows, alerts={"direction": {"x": "up"}}).firing) == [150]


def test_a_sudden_return_to_the_usual_range_is_no_rise():
    policy = Policy(pipeline(alerts={"direction": "up"}).settings)
    assert policy.objection(stated("", False, [Reason("x", 108, [90, 110], 1)])) == "direction"


def test_the_direction_of_a_redacted_record_field_is_known_and_not_told():
    table = noise(2000)
    table[1500, 0], table[1800, 0] = -9400, 9400
    alerts = {"direction": {"x0": "up"}, "false_alarms": 1e-6}
    [alert] = steady(records(table), time=None, redact="x0", alerts=alerts).firing
    assert (alert.offset, alert.summary) == (1800, "x0 is unusual (redacted)")


@pytest.mark.parametrize(("wait", "fires_at"), [(3, 404), ("3 events", 404), ("5m", 407)])
def test_for_waits_until_a_fault_has_lasted(dictated, wait, fires_at):
    result = steady(
        readings([*CALM, 130, *CALM[:198], 130, 100, 100, *[130] * 9, *CALM]), alerts={"for": wait}
    )
    [alert] = result.firing
    assert (alert.id, alert.offset, alert.started_at) == ("test/0/402", fires_at, "2026-03-02T06:42:00.000Z")


def test_for_a_time_bears_with_ordinary_events_among_the_faulty(dictated):
    rows = readings([*CALM, *[130, 100, 100] * 100], step=1)
    assert offsets(steady(rows, alerts={"for": "1m"}).firing) == [260]


def test_a_warning_that_grows_fires_again_only_when_asked_to(dictated):
    rows = readings([*CALM, 120, 125, 400, 500, *CALM])
    assert [alert.severity for alert in steady(rows).gathered("alerts")] == ["warning"] * 2
    [late] = steady(rows, alerts={"min_severity": "critical"}).firing
    assert (late.id, late.offset, late.summary) == ("test/0/200", 202, "x is 400")
    first, second, resolved = steady(rows, alerts={"escalate": True}).gathered("alerts")
    assert first.id == second.id == resolved.id
    assert (first.escalated_at, second.escalated_at) == (None, "2026-03-02T03:22:00.000Z")
    assert (first.severity, second.severity, resolved.severity) == ("warning", "critical", "critical")


@pytest.mark.parametrize(
    ("value", "expected", "p_value", "level"),
    [
        (3, [2, 2], 1e-30, "warning"),
        (1, [0, 0], 1e-30, "warning"),
        (500, [2, 2], 1e-6, "critical"),
        (0, [100, 100], 1e-30, "critical"),
        (1000.5, [999.99, 1000.01], 1e-30, "warning"),
        (400, [12, 180], 1e-6, "warning"),
        (9400, [12, 180], 1e-6, "critical"),
        ("JP", ["FR"], 1e-30, "critical"),
    ],
)
def test_severity_follows_the_size_of_the_change(value, expected, p_value, level):
    assert severity(stated("", True, [Reason("x", value, expected, 1)]), p_value, 1e-5) == level


def test_labels_and_annotations_quote_fields(dictated):
    rows = [row | {"team": "db"} for row in readings([*CALM, 300])]
    alerts = {"annotations": {"runbook": "https://example.com/x", "owner": {"field": "team"}}}
    [alert] = run(rows, alerts=alerts).firing
    assert (alert.labels, alert.annotations) == ({}, {"runbook": "https://example.com/x", "owner": "db"})


@pytest.mark.parametrize(
    ("step", "alerts", "calm"),
    [
        (1, {}, 32),
        (300, {}, 12),
        (DAY, {}, 8),
        (1, {"resolve_after": "2m"}, 120),
        (300, {"resolve_after": 3}, 3),
    ],
)
def test_calm_goes_by_the_streams_pace(dictated, step, alerts, calm):
    assert offsets(steady(readings([*CALM, 300, *CALM], step), alerts=alerts).resolved) == [200 + calm]


def test_a_fault_that_keeps_returning_in_a_fast_stream_becomes_one_incident(dictated):
    values = np.full(60_000, 100)
    values[10_000:25_000:500] = 300  # every five seconds
    result = run(readings(values.tolist(), step=0.01), time="at", alerts={"for": 1})
    assert [alert.events for alert in result.resolved] == [1, 1, 1, 27]
    assert result.resolved[-1].offset == 24_500 + 30_000


def test_an_incident_stays_open_between_the_readings_of_many_slow_series(dictated):
    rows = rounds(700, 12, lambda host, turn: 300 if host == 650 and turn > 3 else 100, step=DAY)
    assert [it.status for it in run(rows, kind="metrics", key="host", time="at").gathered("alerts")] == [
        "firing"
    ]


NIGHTS = {"days": "mon-fri", "from": "23:00", "to": "2:00"}


@pytest.mark.parametrize(
    ("quiet", "hour", "fires"),
    [
        (NIGHTS, 4 * 24 + 22, False),  # Friday, 23:00 in Berlin
        (NIGHTS, 5 * 24, False),
        (NIGHTS, 5 * 24 + 1, True),
        (NIGHTS, 5 * 24 + 22, True),
        (NIGHTS, 28 * 24 + 21, False),  # in summer time
        (NIGHTS, 21 * 24 + 21, True),
        ({"days": ["sat", "Sunday"]}, 6 * 24 + 22, False),
        ({"days": ["sat", "Sunday"]}, 6 * 24 + 23, True),
        ({"from": "2026-03-03 10:00", "to": "2026-03-04"}, 24 + 9, False),
        ({"from": "2026-03-03T10:00Z", "to": "2026-03-04"}, 24 + 9, True),
    ],
)
def test_quiet_periods_go_by_the_pipelines_time_zone(dictated, quiet, hour, fires):
    rows = readings([300, *CALM], step=1, start=MONDAY + hour * HOUR)
    result = run(rows, time="at", time_zone="Europe/Berlin", alerts={"quiet": [quiet]})
    assert (len(result.gathered("alerts")), result.count("held_by_quiet")) == (2 * fires, not fires)


def test_a_fault_that_outlasts_a_quiet_period_fires_when_it_ends(dictated):
    rows = readings([*[100] * 150, *[300] * 60, *CALM])
    firing, resolved = steady(rows, alerts={"quiet": {"from": "02:00", "to": "03:00"}}).gathered("alerts")
    assert (firing.id, firing.offset, firing.events, resolved.events) == ("test/0/150", 180, 31, 60)


def test_a_new_fault_just_after_a_quiet_period_is_not_told_as_the_one_within_it(dictated):
    rows = readings([*[100] * 175, 300, *[100] * 9, 20, *CALM])
    [alert] = steady(rows, alerts={"quiet": {"from": "02:00", "to": "03:00"}}).firing
    assert (alert.id, alert.summary) == ("test/0/185", "x is 20")


def test_history_pages_nobody_but_a_fault_that_goes_on_fires(dictated):
    rows = [row | {"host": host} for row in readings([*CALM, 300, 300]) for host in "ab"]
    running = Run(pipeline(key="host", time="at"))
    history = running.partition.apply(running.pipeline.prepare(batch_of(rows)), past=True)
    assert (history.alerts, history.counts["held_by_warm_up"], running.partition.open_incidents) == ([], 4, 0)
    running.restart().feed([{"host": "a", "x": 300}] + [{"host": host, "x": 100} for host in "ab" * 50])
    assert [(it.key, it.status) for it in running.gathered("alerts")] == [("a", "firing"), ("a", "resolved")]


@pytest.mark.parametrize(
    ("alerts", "cause"),
    [
        ({"for": "soon"}, "number of events"),
        ({"min_change": "-3"}, "10%"),
        ({"min_change": {"x": "a lot"}}, "10%"),
        ({"silence": "5"}, "length of time"),
        ({"storm": "1"}, "2 or more"),
        ({"quiet": {"from": "02:00"}}, "both"),
        ({"quiet": {"from": "25:00", "to": "26:00"}}, "time of day"),
        ({"quiet": {"from": "02:00", "to": "2026-03-01"}}, "both dates"),
        ({"quiet": {"from": "2026-03-01", "to": "2026-03-01"}}, "come after"),
        ({"quiet": {"days": "someday"}}, "mon-fri"),
    ],
)
def test_a_mistaken_policy_is_refused_with_its_cause(alerts, cause):
    with pytest.raises(ValidationError, match=cause):
        AlertSettings(**alerts)


def test_a_policy_survives_being_written_into_a_model():
    alerts = AlertSettings(**{"for": 3, "quiet": NIGHTS, "silence": "10m", "min_change": {"x": 0.5}})
    assert AlertSettings(**alerts.model_dump(mode="json")) == alerts
