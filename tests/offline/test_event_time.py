import pytest

from stream_ad.offline.inference.event_time import infer_time, time_warning

DAYS = [f"2026-03-{day:02}" for day in range(1, 21)]
EPOCHS = list(range(1_772_323_200, 1_772_323_220))


def infer(**columns):
    notes = []
    documents = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return infer_time(documents, ["ignored"], notes.append), notes


def test_the_rising_time_is_chosen_over_other_dates():
    assert infer(born=sorted(DAYS, key=lambda day: day[::-1]), ignored=DAYS, seen=DAYS) == ("seen", [])


def test_a_number_needs_both_the_name_and_the_size_of_a_time():
    assert infer(order_id=EPOCHS, response_time=range(20), createdAt=EPOCHS) == ("createdAt", [])


@pytest.mark.parametrize(
    ("values", "note"),
    [
        (DAYS[::-1], "not oldest first"),
        (["01/02/2026"] * 20, "day first or month first"),
        (range(46_000, 46_020), "day numbers"),
    ],
)
def test_a_time_that_cannot_be_used_is_mentioned(values, note):
    field, notes = infer(date=values)
    assert field is None
    assert note in notes[0]


def test_a_named_time_that_runs_backwards_is_mentioned():
    assert "not oldest first" in time_warning([{"t": day} for day in DAYS[::-1]], "t")
    assert time_warning([{"t": day} for day in DAYS], "t") is None


def test_day_numbers_in_the_first_column_are_mentioned_whatever_its_name():
    assert "day numbers" in infer(Zeit=range(46_000, 46_020), x=range(20))[1][0]
    assert infer(salary=[46_000, 45_000] * 10, order=range(46_000, 46_020)) == (None, [])
