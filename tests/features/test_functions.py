"""Each function against a plain version that looks at all of a key's earlier events."""

import math
import random
import statistics

import numpy as np
import pytest

from stream_ad.features import distinct, first_seen, totals
from stream_ad.offline.features import FeatureReader
from tests.support.features import SEVEN, by_card
from tests.support.streams import Run, batch_of

START, HOUR = 1_772_323_200, 3_600
BERLIN, POTSDAM, PARIS = (
    {"lat": 52.52, "lon": 13.40},
    {"lat": 52.39, "lon": 13.06},
    {"lat": 48.86, "lon": 2.35},
)


def values(feature, rows):
    events = FeatureReader(by_card(features={"it": feature})).read(batch_of(rows))
    return [document["it"] for document in events.documents]


def card(seconds, **columns):
    """One card's events, so many seconds after the start."""
    rows = [{"card_id": "a", "at": None if it is None else START + it} for it in seconds]
    return [row | {name: it[at] for name, it in columns.items()} for at, row in enumerate(rows)]


def untidy(jitter):
    """Equal stamps, gaps of all sizes and bad values. Stamps are up to `jitter` seconds out of order."""
    chance, time, rows = random.Random(0), START, []
    for _ in range(1500):
        time += chance.choice([0, 0, 1, 5, 20, 30, 60, 600, 3_000])
        row = {
            "card_id": chance.choice([*"aaaabbcdef", None]),
            "at": time - chance.randint(0, jitter) if chance.random() < 0.97 else None,
            "merchant_id": chance.choice([*"mnopqr", 7, 7.0, "7", None, "N/A"]),
            "amount": chance.choice(
                [*(round(chance.lognormvariate(3, 1)),) * 8, 0, -5, "12", "x", None, "inf"]
            ),
            "country": chance.choice([f"c{int(chance.expovariate(0.3))}"] * 5 + [None, ""]),
        }
        rows.append(row | chance.choice([BERLIN, BERLIN, POTSDAM, PARIS, {}, {"lat": 91, "lon": 0}]))
    return rows


def amount(row):
    return 0 if row["amount"] in ("x", None, "inf") else float(row["amount"])


def within(past, seconds):
    return [it for it in past if it["at"] and past[-1]["at"] - seconds < it["at"] <= past[-1]["at"]]


def plain_gap(past):
    times = [it["at"] for it in past if it["at"]]
    return times[-1] - times[-2] if len(times) > 1 else None


def plain_speed(past):
    placed = [it for it in past if it["at"] and it.get("lat", 99) <= 90]
    if len(placed) < 2 or placed[-1] is not past[-1]:
        return None
    north, east = np.radians([[it[name] for it in placed[-2:]] for name in ("lat", "lon")])
    points = np.array([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]).T
    km = 2 * 6371 * math.asin(math.dist(*points) / 2)
    return pytest.approx(max(km - 50, 0) * HOUR / max(placed[-1]["at"] - placed[-2]["at"], 60), abs=0.1)


def plain_ratio(past):
    kept, odd_at, ratio = [], -math.inf, None
    for row in (it for it in past if amount(it) > 0):
        latest = kept[-9:] if len(kept) > 9 or len(kept) % 2 else kept[:-1]
        ratio = amount(row) / statistics.median(latest) if kept else None
        if ratio and row["at"] and not 1 / 3 <= ratio <= 3:
            if abs(row["at"] - odd_at) < HOUR:
                continue
            odd_at = row["at"]
        kept.append(amount(row))
    return ratio if amount(past[-1]) > 0 else None


def plain_first_seen(past):
    earlier = {it["country"] for it in past[:-1] if it["country"]}
    return past[-1]["country"] not in earlier if earlier and past[-1]["country"] else None


PLAIN = {
    "uses": lambda past: len(within(past, 60)),
    "merchants": lambda past: len({str(it["merchant_id"])[0] for it in within(past, HOUR)} - {"N"}),
    "spent": lambda past: sum(map(amount, within(past, 24 * HOUR))),
    "gap": plain_gap,
    "kmh": plain_speed,
    "times_usual": plain_ratio,
    "new_country": plain_first_seen,
}


@pytest.mark.parametrize(
    ("name", "jitter"), [*((name, 0) for name in SEVEN), ("uses", 90), ("merchants", 90), ("spent", 90)]
)
def test_a_feature_equals_its_plain_version(name, jitter):
    rows, pasts, expected = untidy(jitter), {}, []
    for row in rows:
        (past := pasts.setdefault(row["card_id"], [])).append(row)
        is_known = row["card_id"] and (row["at"] or name in ("times_usual", "new_country"))
        expected.append(PLAIN[name](past) if is_known else None)
    assert values(SEVEN[name], rows) == expected


def test_a_second_use_nearby_is_no_travel_and_one_far_away_is():
    places = [BERLIN, POTSDAM, {"lat": 0, "lon": 0}, BERLIN, PARIS, BERLIN]
    rows = [row | place for row, place in zip(card([0, 0, 1, 2, 2 + HOUR, 2 + HOUR]), places, strict=True)]
    beyond = pytest.approx(878 - 50, abs=2)
    assert values(SEVEN["kmh"], rows) == [None, 0, None, 0, beyond, pytest.approx(60 * 828, rel=0.01)]
    assert values(SEVEN["kmh"] | {"tolerance_km": 1}, rows)[1] == pytest.approx(60 * 26, rel=0.05)


def test_a_late_event_has_no_gap_and_a_stamp_far_ahead_is_soon_given_up():
    assert values(SEVEN["gap"], card([0, 10, 5, 30])) == [None, 10, None, 20]
    assert values(SEVEN["gap"], card([0, 10**8, 10, 20, 35])) == [None, 10**8, None, None, 15]


@pytest.mark.parametrize("feature", [{"count": True}, {"distinct": "n"}])
@pytest.mark.parametrize("wrong", [10**8, -(10**8)])
def test_one_bad_clock_leaves_a_window_as_it_was(feature, wrong):
    rows = card([*range(100), wrong, 100], n=range(102))
    assert values(feature | {"over": "1h"}, rows)[-2:] == [1, 101]


def test_a_burst_of_fraud_does_not_become_the_usual_and_a_lasting_change_does():
    seconds = [0, *range(HOUR, HOUR + 30), *range(3 * HOUR, 30 * HOUR, 2 * HOUR)]
    ratios = values(SEVEN["times_usual"], card(seconds, amount=[20] + [2000] * 30 + [20] * 2 + [200] * 12))
    assert ratios[:33] == [None] + [100] * 30 + [1, 1]
    assert (ratios[33], ratios[-1]) == (10, 1)


def test_past_its_bound_a_window_is_at_most_one_step_too_long():
    seconds = np.cumsum(np.random.default_rng(0).integers(1, 5, 6000))
    counts = np.array(values({"count": True, "over": "1h"}, card(seconds.tolist())))
    exact, longer = (
        np.arange(1, 6001) - np.searchsorted(seconds, seconds - over, "right")
        for over in (HOUR, HOUR + HOUR / totals.STEPS)
    )
    assert (exact <= counts).all() and (counts <= longer).all() and (counts > exact).any()


def test_past_its_bound_distinct_is_estimated_and_later_exact_again():
    seconds = [*range(9000), *range(9000, 15_000, 30)]
    counts = np.array(values({"distinct": "n", "over": "1h"}, card(seconds, n=range(len(seconds)))))
    exact = np.arange(1, len(seconds) + 1) - np.searchsorted(seconds, np.subtract(seconds, HOUR), "right")
    few = exact <= distinct.EXACT_UP_TO
    assert few[-1] and (counts[few] == exact[few]).all()
    assert np.abs(counts / exact - 1).max() < 0.2


def test_first_seen_forgets_the_value_that_was_seen_least_recently():
    seen = [*range(first_seen.MOST_VALUES), 0, "new", 0, 2, 1]
    assert values({"first_seen": "n"}, card(range(len(seen)), n=seen))[-5:] == [0, 1, 0, 0, 1]


def test_a_key_that_never_rests_holds_a_bounded_state():
    features = {**SEVEN, "merchants": {"distinct": "n", "over": "1d"}, "new_country": {"first_seen": "n"}}
    running = Run(by_card(features=features, fields="uses"))
    running.feed(card(range(3000), n=range(3000), amount=[1] * 3000))
    assert 10_000 < running.partition._state.sections.bytes_for(1) < 33_000
