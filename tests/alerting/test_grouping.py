"""Keys that fail together share an alert."""

import pytest

from tests.support.alerting import DAY, rounds, steady
from tests.support.streams import pipeline, run

pytestmark = pytest.mark.usefixtures("dictated")


def outage(host, turn):
    return 300 if host % 2 and 10 <= turn < 15 else 100


def test_one_alert_lists_the_keys_and_resolves_with_the_last_of_them():
    rows = [row | {"team": "db"} for row in rounds(60, 60, outage)]
    labels = {"team": {"field": "team"}, "host": {"field": "host"}}
    result = steady(rows, key="host", alerts={"labels": labels})
    *alone, storm = result.firing
    assert [(alert.key, alert.offset) for alert in alone] == [("h1", 601), ("h3", 603), ("h5", 605)]
    assert (storm.type, storm.key, storm.key_count, storm.labels) == ("storm", None, 30, {"team": "db"})
    assert storm.keys == [f"h{host}" for host in range(1, 60, 2)]
    assert storm.summary.startswith("30 of 60 keys failed together, 30 of them in x: h1, h3,")
    assert [alert.id for alert in result.resolved] == [alert.id for alert in result.firing]
    assert (result.resolved[-1].offset, result.resolved[-1].cause) == (47 * 60 - 1, "recovered")
    assert (result.count("held_by_storm"), result.partition.open_incidents) == (27, 0)


def test_a_storm_of_every_key_does_not_wait():
    assert (
        run(rounds(20, 11, lambda _, turn: 300 if turn == 10 else 100), key="host").firing[-1].key_count == 20
    )


def test_keys_join_a_spreading_storm_but_a_later_fault_has_its_own_alert():
    def spreading(host, turn):
        return 300 if (host < 40 and turn >= 10 + host // 8) or (host, turn) == (50, 25) else 100

    rows = rounds(60, 30, spreading) + rounds(60, 70)[1800:]
    result = steady(rows, key="host")
    assert [alert.key for alert in result.firing] == ["h0", "h1", "h2", None, "h50"]
    assert (result.firing[3].key_count, result.resolved[-1].key_count) == (16, 40)


@pytest.mark.parametrize(("hosts", "turns"), [(20, range(4, 44, 4)), (500, [4] * 10)])
def test_independent_faults_open_their_own_incidents(hosts, turns):
    faults = set(enumerate(turns))
    result = steady(rounds(hosts, max(turns) + 4, lambda *at: 300 if at in faults else 100), key="host")
    assert [alert.key for alert in result.firing] == [f"h{host}" for host in range(10)]


@pytest.mark.parametrize(("storm", "alerts"), [("off", 30), (31, 30), (30, 4)])
def test_the_size_of_a_storm_can_be_set(storm, alerts):
    assert len(run(rounds(60, 14, outage), key="host", alerts={"storm": storm}).firing) == alerts


def test_the_end_of_a_file_ends_the_gathering():
    running = run(rounds(60, 11, outage), key="host")
    assert [alert.key_count for alert in running.partition.finish()[1].alerts] == [30]


def test_a_new_key_resolves_the_storm_and_none_of_its_unseen_members():
    running = run(rounds(60, 14, outage), key="host").restart(pipeline(key="team")).feed(rounds(1, 1))
    assert [(it.id, it.cause) for it in running.resolved] == [(it.id, "reset") for it in running.firing]


def test_keys_of_a_long_window_do_not_wait_for_the_next_one(dictated):
    rows = rounds(60, 12, lambda host, turn: 300 if host < 4 and turn == 10 else 100, step=DAY)
    result = steady(rows, kind="metrics", key="host", window={"every": "1d", "sum": "x", "lateness": "0s"})
    assert [alert.key for alert in result.firing] == ["h0", "h1", "h2", "h3"]
