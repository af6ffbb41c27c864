import random
from contextlib import suppress

import pytest

from stream_ad.errors import UserError
from stream_ad.offline.overrides import Overrides, apply_overrides
from tests.support.fuzz import mutate


def settings(*assignments, base=None, **flags):
    given = apply_overrides(base or {}, Overrides()).model_dump(mode="json")
    return apply_overrides(given, Overrides(assignments=assignments, **flags))


def test_flags_replace_a_setting_but_add_to_those_ignored():
    read = settings(base={"key": "a", "ignore": ["x"], "time": "t"}, key=["b"], ignore=["y"])
    assert (read.key, read.ignore, read.time) == (("b",), ("x", "y"), "t")


def test_set_reaches_any_depth_and_keeps_what_is_beside_it():
    base = {"detectors": ["lof", {"knn": {"window": 64}}], "types": {"zip": "category"}}
    read = settings("detectors.knn.k=5", "types.shop.id=category", "redact=[a, b]", base=base)
    assert read.detectors[1].settings.model_dump() == {"k": 5, "window": 64}
    assert read.types == {"zip": "category", "shop.id": "category"}
    assert read.redact == ("a", "b")


def test_one_alert_policy_replaces_the_other():
    assert (
        settings("alerts.top_percent=1", base={"alerts": {"false_alarms": "1/day"}}).alerts.top_percent == 1
    )
    assert (
        settings("alerts.false_alarms=1e-3", base={"alerts": {"top_percent": 1}}).alerts.top_percent is None
    )


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("learn", "dotted.key=value"),
        ("alerts.top_precent=1", "did you mean 'top_percent'"),
        ("detectors.knn.k=5", "add --detector knn"),
        ("learn=perhaps", "learn: expected true or false"),
    ],
)
def test_a_wrong_assignment_is_explained(assignment, cause):
    with pytest.raises(UserError, match=cause):
        settings(assignment)


def test_damaged_assignments_raise_only_user_errors():
    generator = random.Random(6)
    good = [b"detectors.knn.k=5", b"detectors=[{knn: {k: 3}}]", b"alerts.labels.a={field: b}", b"alerts=1"]
    for _ in range(1000):
        texts = [mutate(generator, generator.choice(good)).decode(errors="surrogateescape") for _ in range(2)]
        with suppress(UserError):
            assert settings(*texts, detectors=["knn"]).topic == "input"
