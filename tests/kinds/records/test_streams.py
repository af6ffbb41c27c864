"""Streams as users really have them: quiet when clean, and alert to their faults."""

import numpy as np
import pytest

from tests.support.streams import noise, records, run

STRICT = {"false_alarms": 1e-6}
EVENTS = 12_000
NOW = 1_770_000_000


@pytest.fixture
def random():
    return np.random.default_rng(1)


def blamed(result):
    return [(alert.offset, alert.reasons[0].field) for alert in result.firing]


@pytest.mark.parametrize(
    "values",
    [
        NOW + np.arange(3000) // 100,
        NOW * 1000 + np.arange(3000) * 100 + np.arange(3000) * 7919 % 1000,
        NOW - np.arange(3000) * 7200,
        20260129 + np.arange(3000) // 1200,
        np.arange(3000) // 2,
        np.arange(3000) + np.arange(3000) * 7 % 5,
    ],
    ids=["busy clock", "jitter", "newest first", "day", "counter with ties", "counter out of order"],
)
def test_clocks_and_counters_are_left_out(values):
    used, left_out = run(records(noise(3000, 1), field=values)).partition.describe()
    assert (used, left_out.split()[2]) == ("numbers: x0", "field")


def test_a_status_code_is_a_category(random):
    statuses = random.choice([200, 304, 404, 500], EVENTS, p=[0.9, 0.07, 0.028, 0.002])
    result = run(records(noise(EVENTS), httpStatus=statuses), alerts=STRICT)
    assert "categories: httpStatus" in result.partition.describe()
    assert len(result.firing) <= 2


def test_a_field_that_began_as_text_becomes_a_number():
    rows = records(noise(EVENTS, 2) + 50)
    for row in rows[:40]:
        row["x0"] = "pending"
    rows[9000]["x0"] = 1e9
    assert [one for one in blamed(run(rows, alerts=STRICT)) if one[0] > 4000] == [(9000, "x0")]


def test_a_category_of_hundreds_of_values_is_quiet(random):
    rows = records(noise(EVENTS))
    for row in rows[3000:]:
        row["city"] = f"c{random.integers(250)}"
    assert run(rows, types={"city": "category"}, alerts=STRICT).firing == []


@pytest.mark.parametrize(("key", "share"), [((), 0.005), ("shop", 0.03)])
def test_money_that_is_mostly_zero_is_learned(random, key, share):
    refunds = np.where(random.random(30_000) < share, random.lognormal(3, 0.5, 30_000), 0).round(2)
    refunds[29_000] = 1e7
    shops = random.integers(0, 100, 30_000) if key else [0] * 30_000
    result = run(records(noise(30_000, 2), refund=refunds, shop=shops), key=key, alerts=STRICT)
    assert len(result.firing) <= 6  # the first few, until they are known to be frequent
    assert [one for one in blamed(result) if one[0] > 15_000] == [(29_000, "refund")]


@pytest.mark.parametrize(("key", "share"), [((), 0.006), ("shop", 0.03)])
def test_a_fault_in_a_rare_field_is_found(random, key, share):
    rows = records(noise(20_000, 2), shop=random.integers(0, 100, 20_000))
    for at in np.flatnonzero(random.random(20_000) < share):
        rows[at]["refund"] = random.normal(50, 5)
    rows[19_000]["refund"] = 1e9
    assert blamed(run(rows, key=key, alerts=STRICT)) == [(19_000, "refund")]


def test_a_field_with_too_few_values_is_listed():
    assert "too few values so far: rare" in run([*records(noise(500)), {"rare": 1}]).partition.describe()


def test_skewed_amounts_that_all_drop_to_zero_are_an_incident(random):
    amounts = random.lognormal(4, 1, EVENTS)
    amounts[10_000:10_300] = 0
    [(offset, field)] = blamed(run(records(noise(EVENTS), amount=amounts), alerts=STRICT))
    assert (offset // 100, field) == (100, "amount")


def test_an_error_that_was_always_none_is_an_incident():
    errors = ["none"] * 5000 + ["disk_failure"] * 10
    assert blamed(run(records(noise(5010), error=errors), alerts=STRICT)) == [(5000, "error")]


@pytest.mark.parametrize("rest", [{}, {"host": "a"}])
def test_the_end_of_an_outage_is_no_incident(rest):
    rows = [row | rest for row in records(noise(EVENTS, 3) + 20)]
    for row in rows[8000:9000]:
        row.update(x0=None, x1="ERR", x2=None)
    assert [(it.type, it.offset) for it in run(rows, alerts=STRICT).firing] == [("blind", 8029)]


def test_the_pool_still_knows_its_tail_when_a_key_comes_late(random):
    rows = records(noise(30_000, 3), shop=random.integers(0, 3, 30_000))
    rows[29_000] |= {"shop": "new", "x0": 60}
    assert blamed(run(rows, key="shop", alerts=STRICT)) == [(29_000, "x0")]


def test_a_redacted_object_shows_no_name_within_it_and_claims_no_recovery():
    table = noise(8000, 1)
    table[4000:] += 100
    result = run(
        [{"balance": {"someone": value}} for [value] in table.tolist()], redact="balance", alerts=STRICT
    )
    assert [alert.cause for alert in result.resolved] == ["accepted"]
    assert "someone" not in repr((result.published, result.partition.describe()))


@pytest.mark.parametrize(("usual", "odd"), [(False, True), ("ok", "FAILED"), (200, 0), (0, 50)])
def test_a_field_that_never_varied_alerts_each_time_that_it_rarely_does(usual, odd):
    rows, faults = records(noise(20_000, 2), state=[usual] * 20_000), list(range(6000, 20_000, 1500))
    for at in faults:
        rows[at]["state"] = odd
    assert [at for at, field in blamed(run(rows)) if field == "state"] == faults
