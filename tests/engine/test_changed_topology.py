"""A restore under a changed topology keeps what still fits, says what it resets, and stays quiet."""

import numpy as np
import pytest

from tests.support.streams import noise, pipeline, records, run

BEFORE = {"key": "shop", "alerts": {"false_alarms": 1e-6}}


def stream(seed):
    table = noise(4000, seed=seed)
    table[:, 1] += 3 * table[:, 0]
    table[3900, 3] = 200
    random = np.random.default_rng(seed)
    return records(table, shop=random.choice(["a", "b"], 4000), till=random.choice(["p", "q"], 4000))


@pytest.mark.parametrize(
    ("change", "notice"),
    [
        ({"detectors": ["iforest"]}, "the detectors changed"),
        ({"detectors": [{"knn": {"window": 4096}}]}, "the detectors changed"),
        ({"key": "till"}, "the key changed"),
        ({"key": []}, "the key changed"),
        ({"ignore": ["x1"]}, "x1 is no longer scored as a number"),
        ({"types": {"till": "number"}}, "till is no longer scored as a category"),
    ],
)
def test_a_change_is_told_and_only_the_real_fault_alerts(change, notice):
    running = run(stream(0), **BEFORE).restart(pipeline(**BEFORE | change))
    assert any(notice in told for told in running.restore_notices)
    running.feed(stream(1))
    assert [alert.offset for alert in running.firing if not alert.type] == [3900, 7900]
    # The till is a letter, and cannot be watched as a number.
    assert [it.reasons[0].field for it in running.firing if it.type] == ["till"] * ("types" in change)
    assert np.isnan(running.scores[4000:]).sum() <= 128


def test_a_new_alert_policy_keeps_all_state_and_changes_no_score():
    changed = (
        run(stream(0), **BEFORE).restart(pipeline(key="shop", alerts={"top_percent": 5})).feed(stream(1))
    )
    assert changed.restore_notices == []
    np.testing.assert_array_equal(changed.scores, run(stream(0) + stream(1), **BEFORE).scores)
    assert changed.count("anomalies") == pytest.approx(200, rel=0.25)


def test_an_incident_that_a_new_key_orphans_is_resolved():
    running = run(stream(0)[:3905], **BEFORE).restart(pipeline(**BEFORE | {"key": "till"})).restart()
    [resolved] = running.feed(stream(1)[:10]).resolved
    assert (resolved.id, resolved.cause, running.partition.open_incidents) == ("test/0/3900", "reset", 0)
