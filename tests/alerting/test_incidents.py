"""One outage is one incident."""

import msgspec
import pytest

from stream_ad import Stream
from stream_ad.alerting.incidents import IncidentGrouper
from tests.support.alerting import MONDAY, rounds
from tests.support.streams import Run, pipeline, run

pytestmark = pytest.mark.usefixtures("dictated")
SERIES = {"kind": "metrics", "key": ["team", "host"], "time": "at"}


def fleet(hosts, series, count, value, step=15):
    """`team` stands for a metric's name."""
    return [
        row | {"team": f"disk_{name}"}
        for row in rounds(hosts, count, value, step)
        for name in "abcdefghijklmnopqrstuvwxyz"[:series]
    ]


def grouped(*runs):
    """The latest of each incident, when the runs' records come one run after the other."""
    grouper = IncidentGrouper()
    for running in runs:
        for record in running.gathered("grouping"):
            grouper.add(record)
    return list({it.id: it for it in grouper.take()}.values())


def test_a_dead_host_is_one_incident_however_its_series_are_spread():
    rows = fleet(5, 24, 60, lambda host, turn: None if host == 0 and 30 <= turn < 50 else 100)
    partitions = [run([row for row in rows if ord(row["team"][-1]) % 4 == at], **SERIES) for at in range(4)]
    for at, running in enumerate(partitions):
        for record in running.gathered("grouping"):
            if alert := getattr(record, "alert", None):
                alert.id += f"/{at}"
    [incident] = grouped(*partitions)
    assert incident.summary == "h0 stopped reporting (24 series), since 2 Mar 00:07 UTC"
    assert (incident.severity, incident.entities, incident.member_count) == ("critical", ["h0"], 24)
    assert (incident.status, incident.cause) == ("resolved", "recovered")


def test_hosts_that_fail_together_are_one_incident_and_a_later_failure_is_another():
    def value(host, turn):
        return None if host < 20 and turn >= 30 else 300 if 20 <= host < 40 and 60 <= turn < 68 else 100

    dead, spike = grouped(run(rounds(60, 120, value, 15), kind="metrics", key="host", time="at"))[::-1]
    assert dead.summary.startswith("h0, h1, h2 and 17 more stopped reporting, since")
    assert (dead.status, spike.status, spike.entity_count) == ("firing", "resolved", 20)
    assert spike.summary == "h20: x is 300, since 2 Mar 00:15 UTC. Also affected: h21, h22, h23 and 16 more"


def test_a_host_that_stops_a_little_later_is_named_too():
    rows = fleet(5, 2, 60, lambda host, turn: None if host < 2 and turn >= 30 + 3 * host else 100)
    assert [it.entities for it in grouped(run(rows, **SERIES))] == [["h0"], ["h1"]]


def test_the_likeliest_cause_is_what_stopped_and_then_what_began_first():
    def value(host, turn):
        return (
            {3: None, 2: 130 if turn >= 30 else 100, 1: 900 if turn >= 31 else 100}.get(host, 100)
            if turn >= 30
            else 100
        )

    [incident] = grouped(run(rounds(9, 45, value, 15), kind="metrics", key="host", time="at"))
    assert [member.entity for member in incident.members] == ["h3", "h2", "h1"]
    assert incident.summary.startswith("h3 stopped reporting, since")


def test_pipelines_share_an_incident_by_their_entity():
    def alerting(name, start):
        rows = [
            row | {"team": "checkout"} for row in rounds(1, 40, lambda _, turn: 300 if turn >= start else 100)
        ]
        chosen = pipeline(time="at", alerts={"group_by": "team"})
        return Run(type(chosen)(name, chosen.settings)).feed(rows)

    one, other = grouped(alerting("a", 30), alerting("b", 31), alerting("c", 35))
    assert ([it.pipeline for it in one.members], [it.pipeline for it in other.members]) == (["a", "b"], ["c"])
    assert one.summary == "checkout: x is 300, since 2 Mar 00:30 UTC, and 1 more alert"


def test_repeats_after_a_crash_change_nothing():
    running = run(rounds(9, 80, lambda host, turn: 300 if turn == 30 + host else 100), key="host", time="at")
    assert len(grouped(running)) == 9
    assert grouped(running, running) == grouped(running)


def test_a_brief_incident_is_published_as_firing_too_and_a_snapshot_holds_the_open_ones():
    rows = rounds(1, 200, lambda _, turn: 300 if turn in (30, 100) else 100)
    first, second = Stream(time="at"), Stream(time="at")
    told = first.score(rows[:110]).incidents
    second.restore(first.snapshot())
    told += second.score(rows[110:]).incidents
    assert [(it.id[9:], it.status, it.revision) for it in told] == [
        ("30", "firing", 1),
        ("30", "resolved", 2),
        ("100", "firing", 1),
        ("100", "resolved", 2),
    ]


@pytest.mark.parametrize(
    ("settings", "event", "headline"),
    [
        (
            {"format": "telegraf"},
            lambda x: {"name": "disk", "tags": {"host": "web-0", "path": "/"}, "fields": {"used": x}},
            "web-0 disk,path=/: used is 900",
        ),
        (
            {"kind": "metrics", "key": ["name", "instance"], "time": "timestamp"},
            lambda x: {"name": "node_writeback_bytes", "instance": "web-0", "value": x},
            "web-0: node_writeback_bytes is 900",
        ),
    ],
)
def test_a_summary_names_the_host_and_the_metric_with_no_setting(monkeypatch, settings, event, headline):
    monkeypatch.undo()
    rows = [
        event(900 if at == 99 else 50 + at * 7 % 5) | {"timestamp": MONDAY + 60 * at} for at in range(100)
    ]
    [incident] = Stream(**settings).score(rows).incidents
    assert incident.summary.startswith(f"{headline}; usually ")
    assert incident.summary.endswith(", since 2 Mar 01:39 UTC")


def test_a_redacted_entity_or_time_is_not_quoted():
    rows = [row | {"team": "secret"} for row in rounds(1, 40, lambda _, turn: 300 if turn == 39 else 100)]
    running = run(rows, key="team", time="at", redact=["team", "at"], alerts={"group_by": "team"})
    [incident] = grouped(running)
    assert b"secret" not in msgspec.json.encode(running.gathered("grouping"))
    assert (incident.started_at, "since" in incident.summary) == (None, False)
