"""Each odd record has its own alert, unless it is part of a run or a flood."""

import pytest

from tests.support.streams import Run, noise, pipeline, records, run

STRICT = {"false_alarms": 1e-6}
FIRST = 4000


def with_faults(faults, events=5000, **columns):
    table = noise(events)
    table[faults, 0] = 1000
    return records(table, **columns)


def test_frauds_a_few_events_apart_have_an_alert_each_with_its_id():
    faults = [FIRST, FIRST + 10, FIRST + 15, FIRST + 60]
    rows = with_faults(faults, payment_id=[f"p-{at}" for at in range(5000)], at=[1_770_000_000] * 5000)
    result = run(rows, time="at", alerts=STRICT)
    assert [(it.offset, it.identifiers) for it in result.firing] == [
        (at, {"payment_id": f"p-{at}"}) for at in faults
    ]
    assert [(it.id, it.events) for it in result.resolved] == [(it.id, 1) for it in result.firing]


def test_no_identifier_is_redacted_or_could_be_a_secret():
    named = {
        "order": {"id": 7},
        "card_id": "4111",
        "ref": "r-4111",
        "session_id": "s",
        "email": "a@example.com",
    }
    [alert] = run([row | named for row in with_faults([FIRST])], redact="card_id", alerts=STRICT).firing
    assert alert.identifiers == {"order.id": "7", "ref": "r-[redacted]"}


@pytest.mark.parametrize(("every", "most"), [(1, 1), (2, 1), (4, 7)])
def test_a_flood_is_grouped(every, most):
    faults = range(FIRST, FIRST + 600, every)
    result = run(with_faults(faults), alerts=STRICT)
    assert 1 <= len(result.firing) <= most
    assert sum(it.events for it in result.resolved) >= len(faults)


def test_so_is_one_that_the_scores_say_nothing_of(dictated):
    values = [100] * 200 + [300, 100, 100, 100] * 100
    assert len(run([{"v": it} for it in values]).firing) == 8


@pytest.mark.parametrize("setting", [{"resolve_after": 100}, {"for": 1}])
def test_a_setting_about_lasting_faults_groups_them(setting):
    assert len(run(with_faults([FIRST, FIRST + 10]), alerts=STRICT | setting).firing) == 1


def test_a_restart_between_two_changes_nothing():
    rows = with_faults([FIRST, FIRST + 5, FIRST + 6, FIRST + 20])
    running = Run(pipeline(alerts=STRICT)).feed(rows[: FIRST + 6]).restart().feed(rows[FIRST + 6 :])
    assert running.published == run(rows, alerts=STRICT).published
    assert [it.events for it in running.resolved] == [1, 2, 1]
