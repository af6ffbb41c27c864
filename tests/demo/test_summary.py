from stream_ad.alerting.alerts import Alert
from stream_ad.demo.scenarios import PlantedFault, Scenario
from stream_ad.demo.summary import summary


def alert(offset, key="db", pipeline="hosts", status="firing", severity="warning", day=5):
    when = f"2026-01-{day:02}T10:00:{offset:02}.000Z"
    return Alert(f"{pipeline}/{offset}", status, pipeline, 0, offset, key, when, severity, 0.1, 1, "odd", [])


def scenario(pipeline, faults):
    return Scenario(pipeline, {}, [], [], faults)


def test_a_fault_is_caught_only_by_an_alert_that_its_own_key_fires_during_it():
    faults = [PlantedFault("It is slow.", "db", range(3)), PlantedFault("It leaks.", "db", range(5, 9))]
    alerts = [alert(1), alert(4), alert(5, key="web"), alert(6, pipeline="logs"), alert(7, status="resolved")]
    assert list(summary([scenario("hosts", faults), scenario("logs", [])], alerts))[1:] == [
        "Caught  It is slow.",
        "        10:00:01  WARNING   db: odd",
        "MISSED  It leaks.",
        "False alarms:",
        "        10:00:04  WARNING   db: odd",
        "        10:00:05  WARNING   web: odd",
        "        10:00:06  WARNING   db: odd",
        "",
        "Caught 1 of 2 faults, with 3 false alarms.",
    ]


def test_false_alarms_beyond_a_few_are_counted():
    lines = list(summary([scenario("hosts", [])], [alert(offset) for offset in range(8)]))
    assert lines[-3:] == ["        and 5 more", "", "Caught 0 of 0 faults, with 8 false alarms."]


def test_a_fault_in_two_pipelines_is_one_fault_and_an_escalation_is_one_alert():
    scenarios = [scenario(name, [PlantedFault("It is down.", "db", [1, 2])]) for name in ("hosts", "logs")]
    alerts = [alert(2), alert(1, pipeline="logs"), alert(2, severity="critical")]
    assert list(summary(scenarios, alerts))[1:] == [
        "Caught  It is down.",
        "        10:00:01  WARNING   db: odd",
        "        10:00:02  CRITICAL  db: odd",
        "",
        "Caught 1 of 1 fault, with 0 false alarms.",
    ]


def test_alerts_on_data_without_labels_are_shown_but_not_judged():
    assert list(summary([scenario("hosts", None)], [alert(1, key=None), alert(2, day=6)]))[1:] == [
        "Alerts on data that has no labels:",
        "        2026-01-05 10:00:01  WARNING   hosts: odd",
        "        2026-01-06 10:00:02  WARNING   db: odd",
        "",
        "Caught 0 of 0 faults, with 0 false alarms.",
    ]
