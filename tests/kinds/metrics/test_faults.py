import numpy as np
import pytest

from tests.support.series import PER_DAY, clock, office, opened_after, readings, watched, wobble

AT = 3000


FAULTS = {
    "spike": (lambda rest: np.r_[9, rest[1:]], 0, "is 59; usually"),
    "dip": (lambda rest: np.r_[-9, rest[1:]], 0, "is 41; usually"),
    "small shift": (lambda rest: rest + 2, 50, "x "),
    "wider": (lambda rest: rest * 4, 20, "x "),
    "stuck": (lambda rest: rest * 0 + 0.5, 50, "stuck at 50.5"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_one_of_three_fields_opens_one_incident_that_names_it(fault):
    change, within, words = FAULTS[fault]
    x = wobble(AT + 140)
    x[AT:] = change(x[AT:])
    [alert] = opened_after(watched(readings(a=wobble(len(x), 1), x=x + 50, b=wobble(len(x), 2))), 0)
    assert AT <= alert.offset <= AT + within
    assert alert.reasons[0].field == "x"
    assert words in alert.summary


def test_a_reason_gives_the_range_that_nearly_all_readings_lie_in():
    x = 50 + wobble(AT + 1)
    x[AT] = 70_123
    ran = watched(readings(x=x))
    assert "is 70,123;" in ran.firing[-1].summary
    low, high = ran.firing[-1].reasons[0].expected
    assert (low, high) == (pytest.approx(47, abs=0.5), pytest.approx(53, abs=0.5))
    scored = [one for one in ran.messages if one["status"] == "scored"]
    inside = [one["expected"]["x"][0] <= one["values"]["x"] <= one["expected"]["x"][1] for one in scored]
    assert np.mean(inside) > 0.985


def test_a_missing_peak_is_found_though_every_value_is_an_ordinary_one():
    seconds = clock(10 * PER_DAY)
    x = 20 + 60 * office(seconds) * (np.arange(len(seconds)) < 9 * PER_DAY) + wobble(len(seconds))
    [alert] = opened_after(watched(readings(x=x)), PER_DAY)
    assert alert.offset - 9 * PER_DAY - office(seconds).argmax() in range(13)  # it may be an hour late
    assert alert.reasons[0].expected[0] > 70
    assert "at this time" in alert.summary


def test_fields_that_stop_moving_together_are_named_together():
    load = 5 * wobble(AT + 100)
    cpu = 2 * load + wobble(len(load), 1)
    cpu[AT:] = 10 * wobble(100, 2)
    [alert] = opened_after(watched(readings(load=load, other=wobble(len(load), 3), cpu=cpu)), 0)
    assert AT <= alert.offset < AT + 15
    assert "has stopped moving with" in alert.summary
    assert "load" in alert.summary and "cpu" in alert.summary


def test_a_counter_is_scored_by_its_rate():
    steps = np.random.default_rng(0).poisson(3000, AT + 1)
    steps[AT] = 0
    [alert] = watched(readings(requests=np.cumsum(steps))).firing
    assert (alert.offset, alert.reasons[0].value) == (AT, 0)
    assert alert.reasons[0].expected == pytest.approx([10, 10], abs=0.7)
    assert "a second" in alert.summary


def test_a_redacted_field_is_scored_but_never_quoted():
    x = 1234 + wobble(AT + 1)
    x[AT] = 98765
    ran = watched(readings(salary=x), redact=["salary"])
    assert ran.firing[-1].offset == AT
    _, alerts = ran.published
    assert b"98765" not in alerts and b"1,23" not in alerts
    assert not any("values" in one or "expected" in one for one in ran.messages)


def test_an_incident_ends_soon_after_a_stuck_value_moves_again():
    x = wobble(AT + 200)
    x[AT : AT + 80] = 0.5
    [ended] = watched(readings(x=x)).resolved
    assert (ended.cause, ended.offset < AT + 80 + 24) == ("recovered", True)


def test_a_random_walk_is_expected_where_it_just_was():
    x = 1000 + np.cumsum(wobble(AT + 1001, 5)) + np.arange(AT + 1001) / 10
    x[-1] -= 200
    alert = watched(readings(x=x)).firing[-1]
    assert (alert.offset, "usually" in alert.summary) == (AT + 1000, False)
    assert alert.reasons[0].expected == pytest.approx([x[-2], x[-2]], abs=6)


@pytest.mark.parametrize(
    ("usual", "odd", "severity"),
    [(50, 65, "warning"), (50, 110, "critical"), (50, 20, "critical"), (99.5, 97, "critical")],
)
def test_severity_follows_the_size_of_a_change_in_any_fleet(usual, odd, severity):
    x = usual + wobble(300 * 400) / 20
    x[-1] = odd
    fleet = readings(np.repeat(clock(400, 15), 300), host=np.tile(np.arange(300), 400), x=x)
    alone = readings(x=x[-400:])
    assert watched(fleet, key="host").firing[-1].severity == watched(alone).firing[-1].severity == severity


def test_a_moderate_change_turns_critical_when_it_lasts():
    x = 50 + wobble(AT + 20) + 20 * (np.arange(AT + 20) >= AT)
    fired = watched(readings(x=x), alerts={"escalate": True}).firing
    assert [(alert.severity, alert.escalated_at is None) for alert in fired] == [
        ("warning", True),
        ("critical", False),
    ]


def test_a_precise_sensor_is_judged_against_the_range_that_it_covers():
    kelvin = 293 + np.sin(2 * np.pi * np.arange(AT) / PER_DAY) / 2 + wobble(AT) / 100
    kelvin[-1] += 2.5
    assert [alert.offset for alert in opened_after(watched(readings(x=kelvin)), PER_DAY)] == [AT - 1]


def test_the_range_of_noisy_traffic_holds_neither_zero_nor_less():
    x = np.random.default_rng(0).gamma(6, 100, AT)
    assert min(one["expected"]["x"][0] for one in watched(readings(x=x)).messages[200:]) > 0
