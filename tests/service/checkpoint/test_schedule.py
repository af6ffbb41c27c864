from types import SimpleNamespace

import pytest

from stream_ad.service.checkpoint import schedule

GB = 10**9


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_tasks_that_are_always_due_take_turns_for_under_a_tenth_of_the_time(clock):
    turns, seconds, taken = schedule.SnapshotTurns(), {"large": 9, "small": 0.1, "busy": 2}, []
    while clock.now < 3_700:
        clock.now += 1
        for task in ["busy"] * 5 + list(seconds):
            if turns.is_next(task):
                with turns.taking(task, GB):
                    for _ in range(10):  # the others go on asking meanwhile
                        clock.now += seconds[task] / 10
                        assert not any([turns.is_next(it) for it in seconds if it != task])  # noqa: C419
                taken.append(task)
    assert 0.05 < sum(map(seconds.get, taken)) / 3_600 < 0.1
    assert max(map(taken.count, seconds)) - min(map(taken.count, seconds)) <= 1


def test_a_task_that_has_gone_holds_up_no_other(clock):
    turns = schedule.SnapshotTurns()
    assert turns.is_next("gone") and not turns.is_next("next")
    clock.now += 6
    assert turns.is_next("next")


def test_an_outage_of_the_broker_does_not_put_off_the_next_for_hours(clock):
    turns = schedule.SnapshotTurns()
    with turns.taking("p", 10**6):
        clock.now += 3_600
    clock.now += 5
    assert turns.is_next("p")


def test_closing_tasks_take_only_the_snapshots_that_can_be_finished(clock):
    turns = schedule.SnapshotTurns()
    with turns.taking("p", GB):
        clock.now += 4
    assert turns.has_time_for(2 * GB) and not turns.has_time_for(3 * GB)
    with turns.taking("p", 2 * GB):
        assert not turns.has_time_for(GB)
