import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.inputs.times import epoch_unit, has_stamp, looks_like_time, time_in, to_millis, utc_offsets
from tests.support.fuzz import mutate

NOON = 1_772_366_407_000  # 2026-03-01T12:00:07Z
SPELLINGS = [
    "2026-03-01T12:00:07Z",
    "2026-03-01 12:00:07",
    " 2026-03-01t12:00:07z ",
    "2026-03-01T13:00:07+01:00",
    "2026-03-01T13:00:07+01:00[Europe/Paris]",
    "2026-03-01 12:00:07 UTC",
    "2026-03-01 07:00:07 -0500",
    "2026-03-01 12:00:07.000000123 +0000 UTC",
    "2026-03-01 12:00:07,000",
    "2026/3/1 12:00:07",
    "01.03.2026 12:00:07",
    "1 Mar 2026 12:00:07",
    "March 1st, 2026 at 12:00:07 PM",
    "Sun, 01 Mar 2026 12:00:07 GMT",
    "Sun Mar  1 12:00:07 UTC 2026",
    "01/Mar/2026:05:00:07 -0700",
    "20260301T120007Z",
    "2026-03-01-12.00.07.000123",
    "20260301-12:00:07:000",
    "20260301 13:00:07 +0100",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_every_spelling_of_a_moment_gives_the_same_time(text):
    assert to_millis(text) == NOON
    assert looks_like_time(text)


@pytest.mark.parametrize("number", [NOON // 1000, NOON / 1000, NOON, NOON * 1000, NOON * 10**6 + 999_999])
def test_the_unit_of_an_epoch_number_follows_from_its_size(number):
    assert to_millis(number) == to_millis(str(number)) == NOON
    assert not looks_like_time(str(number))


def test_digits_are_a_compact_date_only_at_its_lengths():
    assert to_millis("20260301120007") == NOON
    assert to_millis("20260301") == NOON - 43_207_000
    assert to_millis("1701011512345") == 1_701_011_512_345


def test_twelve_in_the_morning_is_midnight():
    assert to_millis("2026/03/01 12:00:07 AM") == NOON - 12 * 3_600_000


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("01/03/2026", "day first or month first"),
        ("01/03/2026 12:00:07", "day first or month first"),
        ("2026-02-30", "no such date"),
        ("2026-03-01-25.00.07", "no such date"),
        ("Mar  1 12:00:07", "not a time"),
        ("2026-03-01 12:00 CST", "not a time"),
        ("0001-01-01T00:00:00+01:00", "years 1 to 9999"),
        (-9e10, "years 1 to 9999"),
        (10**400, "years 1 to 9999"),
        (float("nan"), "years 1 to 9999"),
        (True, "not a time"),
        (None, "missing"),
        ("9" * 5000, "not a time"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_cause_and_not_the_value(value, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        to_millis(value)
    assert str(value) not in str(refusal.value)


@pytest.mark.parametrize("text", ["", "may", "1.2.10", "10.0.0.1", "12:30", "m-17", "2026"])
def test_other_text_does_not_look_like_a_time(text):
    assert not looks_like_time(text)


@settings(derandomize=True, deadline=None)
@given(st.datetimes(datetime(1000, 1, 2), datetime(9999, 12, 30)), st.integers(-720, 840))
def test_written_times_read_back(naive, zone_minutes):
    moment = naive.replace(tzinfo=timezone(timedelta(minutes=zone_minutes)))
    expected = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)
    assert to_millis(moment.isoformat()) == expected
    assert to_millis(moment.strftime("%d %b %Y %I:%M:%S.%f %p %z")) == expected


def test_damaged_times_raise_only_value_errors():
    generator = random.Random(1)
    for _ in range(5000):
        text = mutate(generator, generator.choice(SPELLINGS).encode()).decode(errors="replace")
        with suppress(ValueError):
            assert -62_135_596_800_000 <= to_millis(text) < 253_402_300_800_000


@pytest.mark.parametrize(
    "stamp", ["2026-03-01T12:00:07Z", "01/Mar/2026:05:00:07 -0700", "2026-03-01 13:00:07 PM", "1772366407000"]
)
def test_a_stamp_tells_the_same_time_in_a_log_line_as_in_a_field(stamp):
    assert has_stamp(line := f"{stamp} disk full")
    assert time_in(line, 0) == to_millis(stamp)


@pytest.mark.parametrize(
    ("seconds", "is_epoch"),
    [(10**9, False), (2**30, False), (1_100_000_000, True), (2_599_999_999, True), (2_600_000_000, False)],
)
def test_one_range_of_numbers_counts_as_epoch_time(seconds, is_epoch):
    units = [1, 10**3, 10**6, 10**9]
    assert [epoch_unit(seconds * unit) for unit in units] == (units if is_epoch else [None] * 4)
    assert time_in(f"{seconds} disk full", 0) == (seconds * 1000 if is_epoch else 0)


@pytest.mark.parametrize(
    ("stamp", "minutes"),
    [
        ("2026-03-29T03:00:00+02:00", 120),
        ("2026-03-29 03:00:00.5-0330", -210),
        ("2026-03-29 03:00:00+02", 120),
        ("2026-03-29 03:00:00-05", -300),
        ("29/Mar/2026:03:00:00 +0545", 345),
        ("2026-03-29T03:00:00Z", 0),
        ("2026-03-05", 0),
        ("2026-03-05 03:00", 0),
        ("29-Mar-2000", 0),
        (1_774_746_000, 0),
    ],
)
def test_a_stamp_tells_its_offset_from_utc(stamp, minutes):
    assert utc_offsets([stamp]) == [minutes]


@pytest.mark.parametrize("date", ["2025-Jan-02", "2025/JAN/2", "2025 January 2", "Jan-02-2025", "02JAN2025"])
def test_a_month_s_name_may_stand_anywhere(date):
    assert to_millis(date) == to_millis("2025-01-02")
    assert to_millis(f"{date} 13:05") == to_millis("2025-01-02T13:05")
