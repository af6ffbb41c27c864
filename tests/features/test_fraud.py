"""The frauds that features are for, under the default budget."""

import numpy as np

from stream_ad.demo.cards import payments
from tests.support.features import SEVEN
from tests.support.streams import Run, pipeline, run, trained


def test_card_testing_and_impossible_travel_alert_with_all_features_and_no_choice_of_fields():
    rows = payments(days=14, frauds=10, sorts=("card_testing", "impossible_travel"))
    ran = run(rows, key="card_id", time="at", features=SEVEN, ignore=["is_fraud", "fraud"])
    frauds = [rows[alert.offset].get("fraud") for alert in ran.firing]
    assert len({tuple(it.values()) for it in frauds if it}) >= 18
    assert frauds.count(None) <= 20
    assert "lat" not in ran.partition.describe()[0]


def card_payments(count, seed=0, step=60):
    random = np.random.default_rng(seed)
    cards, amounts = random.integers(0, 2000, count), random.lognormal(3, 0.5, count)
    place = {"lat": 50, "lon": 10, "country": "DE"}
    return [
        {"card": f"c{card}", "at": 1_770_000_000 + step * at, "amount": amount, **place}
        for at, (card, amount) in enumerate(zip(cards.tolist(), amounts.tolist(), strict=True))
    ]


def watched(*names):
    return {"key": "card", "time": "at", "features": {name: SEVEN[name] for name in names}}


def test_the_eighth_impossible_trip_alerts_like_the_first_and_names_its_speed():
    rows, frauds = card_payments(16_000), range(4000, 16_000, 1500)
    for at in frauds:
        rows[at] |= {"card": rows[at - 1]["card"], "lat": 1.3, "lon": 103.8, "country": "SG"}
    alerts = {it.offset: it for it in run(rows, **watched("kmh")).firing}
    assert [("kmh" in alerts[at].summary, alerts[at].severity) for at in frauds] == [(True, "critical")] * 8


def test_a_model_takes_no_gap_for_odd_just_because_its_history_was_shorter():
    rows, settings = card_payments(20_000), watched("gap")
    assert len(run(rows, model=trained(rows[:3000], **settings), **settings).firing) <= 6


def test_a_flood_across_cards_is_one_alert_after_its_first_few_whatever_the_batches():
    rows, settings = card_payments(8000), watched("uses", "times_usual")
    for row in rows[6000:6400]:
        row["amount"] *= 30
    ran = run(rows, **settings)
    *first, flood = (it for it in ran.resolved if it.offset >= 6000 and (it.key is None or it.offset < 6400))
    assert (flood.key, flood.cause) == (None, "recovered") and flood.events > 350 and len(first) < 15
    assert sum(it.offset >= 6000 for it in ran.firing) < 20
    cut = Run(pipeline(**settings)).feed(rows[:6100], cuts=range(5990, 6100, 7)).restart().feed(rows[6100:])
    assert cut.published == ran.published
