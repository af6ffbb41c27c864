"""Fixed limits, and forecasts of them."""

import re

import numpy as np
import pytest

from stream_ad.errors import UserError
from tests.support.alerting import readings, steady
from tests.support.streams import Run, pipeline, run

DISK = {"x": {"above": 90, "forecast": "24h"}}
PER_HOUR = 12


def of_limits(result):
    return [alert for alert in result.gathered("alerts") if alert.type == "limit"]


def limited(values, limits=DISK, kind="metrics", step=300, **alerts):
    return of_limits(steady(readings(list(values), step), kind=kind, alerts={"limits": limits} | alerts))


def disk(levels, seed=0, noise=0.2):
    """`levels` are by hour."""
    hours = np.arange(max(levels) * PER_HOUR) / PER_HOUR
    return np.interp(hours, list(levels), list(levels.values())) + np.random.default_rng(seed).normal(
        0, noise, len(hours)
    )


@pytest.mark.parametrize("kind", ["metrics", "records"])
def test_a_limit_holds_from_the_first_event_and_is_never_accepted(kind):
    firing, resolved = limited([95.5] * 3000 + [50] * 40, {"x": {"above": 90}}, kind)
    assert (firing.offset, firing.severity, firing.summary) == (
        0,
        "critical",
        "x is 95.5, above its limit of 90",
    )
    assert (resolved.id, resolved.cause, resolved.offset) == (firing.id, "recovered", 3011)


def test_a_value_that_hovers_about_a_limit_or_goes_missing_is_one_alert():
    [alert] = limited([20, 9, 11, 9, 11, *[9] + [None] * 50, 9], {"x": {"below": 10}})
    assert alert.summary == "x is 9, below its limit of 10"


def test_a_limit_waits_for_for():
    assert [it.offset for it in limited([95, 50, 50, 95, 95, 95], {"x": {"above": 90}}, **{"for": 3})] == [5]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("hours", "least_notice"), [(240, 20), (72, 20), (10, 3), (2, 0.4)])
def test_a_forecast_comes_ahead_of_the_limit_and_says_when(seed, hours, least_notice):
    values = disk({0: 45, 72: 45, 72 + hours: 90, 72 + 1.1 * hours + 1: 99}, seed)
    forecast, breach = [it for it in limited(values) if it.status == "firing"]
    notice = 72 + hours - forecast.offset / PER_HOUR
    amount, unit = re.search(
        r"rising; it will reach its limit of 90 in about (\S+) (\w+)", forecast.summary
    ).groups()
    assert least_notice < notice < 30
    assert 0.7 < float(amount) / (60 if unit == "minutes" else 1) / notice < 1.6
    assert (forecast.severity, breach.severity) == ("warning", "critical")


def test_a_fall_is_forecast_too():
    [forecast] = limited(disk({0: 80, 48: 80, 100: 20}), {"x": {"below": 10, "forecast": "24h"}})
    assert "and falling; it will reach its limit of 10" in forecast.summary


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "levels",
    [
        {0: 85, 300: 85},
        {0: 40, 100: 40, 100.1: 60, 300: 60},
        {0: 60, 300: 75},
        {hour + part: level for hour in range(0, 300, 24) for part, level in ((0, 50), (23.9, 80))},
    ],
    ids=["near", "a step", "too slow", "cleaned daily"],
)
def test_what_will_not_reach_the_limit_is_not_forecast_after_its_first_day(levels, seed):
    assert [
        it for it in limited(disk(levels, seed)) if it.status == "firing" and it.offset > 24 * PER_HOUR
    ] == []


def test_limits_change_no_score_and_a_changed_limit_resolves_its_alert():
    rows = readings(disk({0: 95, 20: 95}).tolist(), 300)
    settings = {"kind": "metrics", "time": "at"}
    running = Run(pipeline(**settings, alerts={"limits": DISK})).feed(rows[:100])
    running.restart(pipeline(**settings, alerts={"limits": {"x": {"above": 99}}})).feed(rows[100:])
    assert running.published[0] == run(rows, **settings).published[0]
    assert ([it.status for it in of_limits(running)], running.restore_notices) == (["firing", "resolved"], [])


def test_a_redacted_value_is_not_quoted():
    [alert] = of_limits(run(readings([95.5]), redact="x", alerts={"limits": DISK}))
    assert "95" not in str(alert)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"alerts": {"limits": {"x": {"forecast": "1h"}}}}, "give `above`, `below` or both"),
        ({"alerts": {"limits": {"x": {"above": 1, "below": 2}}}}, "every value would alert"),
        ({"alerts": {"limits": {"x": {"above": 1, "forecast": "soon"}}}}, "how far to look ahead"),
        ({"kind": "logs", "alerts": {"limits": DISK}}, "only records and metrics have limits"),
    ],
)
def test_a_mistaken_limit_is_refused_with_its_cause(settings, cause):
    with pytest.raises((UserError, ValueError), match=cause):
        pipeline(**settings)
