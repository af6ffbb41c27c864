"""The frauds that features are for, under the default budget."""

from stream_ad.demo.cards import payments
from tests.support.features import SEVEN
from tests.support.streams import run


def test_card_testing_and_impossible_travel_alert_with_all_features_and_no_choice_of_fields():
    rows = payments(days=14, frauds=10, sorts=("card_testing", "impossible_travel"))
    ran = run(rows, key="card_id", time="at", features=SEVEN, ignore=["is_fraud", "fraud"])
    frauds = [rows[alert.offset].get("fraud") for alert in ran.firing]
    assert len({tuple(it.values()) for it in frauds if it}) >= 18
    assert frauds.count(None) <= 20
    assert "lat" not in ran.partition.describe()[0]
