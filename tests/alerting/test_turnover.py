"""Keys that come and go."""

import numpy as np
import pytest

from stream_ad.alerting.incidents import IncidentGrouper
from tests.support.alerting import MONDAY, steady
from tests.support.streams import run

METRICS = {"kind": "metrics", "key": "host", "time": "at"}


def pod_name(random, app="checkout"):
    return f"{app}-" + "-".join(
        "".join(random.choice(list("bcdfghjklmnpqrstvwxz2456789"), n)) for n in (9, 5)
    )


def lives(spans, random, level=lambda name: 100):
    """Each name reports each minute of its span, and a steady key keeps time."""
    spans = spans | {"clock": (0, max(end for _, end in spans.values()) + 30)}
    rows = [
        {"at": MONDAY + 60 * minute, "host": name, "x": round(random.normal(1, 0.02) * level(name), 2)}
        for name, span in spans.items()
        for minute in range(*span)
    ]
    return sorted(rows, key=lambda row: row["at"])


def silences(result):
    return [key for it in result.firing if "silent" in it.summary for key in it.keys or [it.key]]


@pytest.mark.parametrize("seed", range(5))
def test_a_rollout_is_no_outage_and_a_bad_one_is_told_within_minutes(seed):
    random = np.random.default_rng(seed)
    spans = {pod_name(random): (300 * release, 300 * release + 302) for release in range(5) for _ in range(6)}
    rows = lives(spans, random, lambda name: 300 if spans.get(name, [0])[0] == 1200 else 100)
    rows = [row for row in rows if row["at"] < MONDAY + 60 * 1500]
    result = steady(rows, **METRICS)
    assert {(rows[it.offset]["at"] - MONDAY) // 60 for it in result.firing} <= {1202, 1203, 1204}
    assert "in those before it" in result.firing[0].summary
    assert {it.cause for it in result.resolved} == {"accepted"}


def test_pods_that_stop_with_too_few_replacements_are_missed_until_those_come():
    random = np.random.default_rng(0)
    spans = {pod_name(random): (0, 100) for _ in range(3)}
    spans |= {pod_name(random): (start, 400) for start in (99, 200, 200)} | {
        pod_name(random, "cart"): (99, 400)
    }
    result = steady([row for row in lives(spans, random) if row["at"] < MONDAY + 60 * 400], **METRICS)
    assert len(silences(result)) == 2
    assert [it.cause for it in result.resolved] == ["replaced"] * 2


def test_jobs_that_end_as_earlier_ones_did_are_not_missed_but_one_that_dies_early_is():
    random = np.random.default_rng(0)
    spans = {
        f"report-{1000 + at}": (500 * at, 500 * at + length)
        for at, length in enumerate([120, 110, 130, 125, 20])
    }
    assert silences(run(lives(spans, random), **METRICS)) == ["report-1000", "report-1001", "report-1004"]


def test_hosts_that_die_one_by_one_are_each_missed():
    spans = {f"web-{at}": (0, 200 + 20 * at) for at in range(6)}
    assert silences(run(lives(spans, np.random.default_rng(0)), **METRICS)) == list(spans)


def test_a_replacement_in_another_partition_makes_no_incident():
    random = np.random.default_rng(0)
    new, old = (
        run(lives({pod_name(random): span}, random)[:450], **METRICS) for span in ((99, 400), (0, 100))
    )
    grouper = IncidentGrouper()
    for record in old.gathered("grouping")[:1] + new.gathered("grouping") + old.gathered("grouping")[1:]:
        grouper.add(record)
    assert (len(silences(old)), grouper.take()) == (1, [])
