"""An error that comes back after a quiet spell is news. One that is always there is not."""

import random

import pytest

from tests.support.logs import line
from tests.support.streams import Run, pipeline, run, trained

HOUR, DAY = 3600, 86_400
PANIC, TIMEOUT = "Kernel panic on node 7", "Call 7 to the bank timed out"


def log(days, *errors, every=120):
    """Each error is a message, a level and its seconds."""
    timed = [(second, f"Served request {second}", "INFO") for second in range(0, int(days * DAY), every)]
    timed += [(second, message, level) for message, level, seconds in errors for second in seconds]
    return [line(*it) for it in sorted(timed)]


def summaries(lines, **settings):
    return [alert.summary for alert in run(lines, kind="logs", **settings).firing]


def daily(first, last, seed=0):
    chance = random.Random(seed)
    return [day * DAY + chance.randrange(DAY) for day in range(first, last)]


def test_a_fatal_that_comes_each_day_pages_each_time_and_says_how_often():
    found = summaries(log(12, (PANIC, "FATAL", daily(4, 12))))
    assert len(found) == 8 and found[0].startswith("new FATAL")
    assert found[-1].startswith("FATAL message is back after") and found[-1].endswith(
        "(7 times before in 30 days)"
    )


def test_so_does_an_error_of_a_few_lines_but_a_lone_line_soon_spends_the_budget():
    few = [start + at for start in daily(4, 16) for at in range(3)]
    assert len(summaries(log(16, (PANIC, "ERROR", few)))) == 12
    assert 3 < len(summaries(log(16, (PANIC, "ERROR", daily(4, 16))))) < 9


def test_a_warning_that_returns_does_not_page():
    assert len(summaries(log(12, (PANIC, "WARN", daily(6, 12))))) == 1


def test_an_error_that_keeps_a_schedule_is_learned_and_still_pages_at_another_time():
    nightly = [day * DAY + 2 * HOUR + 60 * (day % 3) for day in range(4, 12)]
    found = run(log(12, (PANIC, "ERROR", [*nightly, 11 * DAY + 15 * HOUR])), kind="logs").firing
    assert [alert.started_at[5:13] for alert in found] == ["03-06T02", "03-07T02", "03-13T15"]


def test_an_error_that_is_always_there_is_news_only_once_it_has_long_been_gone():
    chance = random.Random(0)
    always = [chance.randrange(6 * DAY) for _ in range(50)]
    [summary] = summaries(log(12, (TIMEOUT, "ERROR", [*always, 11 * DAY])))
    assert summary.startswith("ERROR message is back after 5")


@pytest.fixture(scope="module")
def stray_errors():
    """Thirty sorts of them, of which most are rare."""
    chance = random.Random(0)
    return [
        (f"{'x' * rank} broke", "ERROR", [chance.randrange(14 * DAY) for _ in range(1 + 150 // rank**2 + 6)])
        for rank in range(1, 31)
    ]


def test_many_rare_errors_stay_within_the_budget(stray_errors):
    assert len(summaries(log(14, *stray_errors))) <= 14 / 2


@pytest.mark.parametrize(("level", "lines"), [("FATAL", 1), ("ERROR", 3)])
def test_they_hide_no_graver_or_longer_return(stray_errors, level, lines):
    times = [day * DAY + at for day in (1, 12) for at in range(lines)]
    assert any(
        "is back after 11 days: Kernel" in it
        for it in summaries(log(14, *stray_errors, (PANIC, level, times)))
    )


def test_errors_that_return_together_are_one_alert_and_a_new_or_graver_one_is_another():
    def at(minutes):
        return [DAY, 5 * DAY + 60 * minutes]

    cascade = [(f"{'x' * step} broke", "ERROR", at(3 * step)) for step in range(1, 5)]
    found = summaries(log(6, *cascade, (TIMEOUT, "ERROR", at(20)[1:]), (PANIC, "FATAL", at(25))))
    assert [it.split(":")[0] for it in found] == [
        "ERROR message is back after 4 days",
        "new ERROR message",
        "FATAL message is back after 4 days",
    ]


def test_a_return_pages_though_too_few_lines_have_come_to_resolve_the_last():
    logs = run([*log(4), line(4 * DAY, PANIC, "FATAL"), line(5 * DAY - HOUR, PANIC, "FATAL")], kind="logs")
    assert len(logs.firing) == 2 and [alert.cause for alert in logs.resolved] == ["recovered"]


def bursts(starts):
    return (
        TIMEOUT,
        "WARN",
        [start + at for start in starts for at in range(60)] + list(range(0, 12 * DAY, HOUR)),
    )


def test_a_burst_pages_each_day_unless_it_keeps_a_schedule_or_comes_several_times_a_day():
    assert len(summaries(log(12, bursts(daily(4, 12))))) == 8
    assert len(summaries(log(12, bursts(range(4 * DAY, 12 * DAY, DAY))))) <= 3
    assert len(summaries(log(12, bursts(range(4 * DAY, 12 * DAY, 5 * HOUR))))) <= 4


def test_an_error_that_a_trained_model_has_seen_is_normal():
    model = trained(log(6, (PANIC, "ERROR", [DAY])), kind="logs")
    assert not Run(pipeline(model, kind="logs")).feed(log(4, (PANIC, "ERROR", [DAY, 3 * DAY + HOUR]))).firing


def test_nobody_misses_an_error_that_has_stopped():
    assert not summaries(log(4, (TIMEOUT, "ERROR", range(0, 3 * DAY, 600))))


def test_a_frozen_model_pages_for_a_new_error_however_many_were_new_at_the_end_of_its_training():
    late = [(f"{'x' * hour} broke", "ERROR", [5 * DAY + 2 * hour * HOUR]) for hour in range(1, 9)]
    model = trained(log(6, *late), kind="logs")
    assert Run(pipeline(model, kind="logs")).feed([line(6 * DAY, PANIC, "ERROR")]).firing


def test_one_long_outage_does_not_make_a_fatal_normal():
    times = [*range(3 * DAY, 3 * DAY + 6 * HOUR, 600), 5 * DAY + 9 * HOUR]
    assert summaries(log(6, (PANIC, "FATAL", times)))[-1].startswith("FATAL message is back after 2")


def test_a_fatal_right_after_a_new_warning_has_its_own_alert():
    found = summaries(log(5, (TIMEOUT, "WARN", [4 * DAY]), (PANIC, "FATAL", [4 * DAY + 5])))
    assert [it.split(":")[0] for it in found] == ["new WARN message", "new FATAL message"]
