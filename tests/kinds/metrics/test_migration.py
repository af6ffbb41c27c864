"""The series of 0.2.0 go on under the present method."""

import json

import numpy as np
import pytest

from stream_ad.models.folder import load_model
from tests.state.conftest import FIXTURES, unpacked
from tests.support.streams import Run, pipeline


def opened(name, folder):
    saved = unpacked(next(it for it in FIXTURES if it.stem == name), folder)
    if "model" in name:
        return saved, Run(pipeline(load_model(saved.folder), **saved.settings))
    chosen = pipeline(**saved.settings)
    return saved, Run(chosen, chosen.restore(saved.parts)[0])


@pytest.mark.parametrize("name", ["metrics-1", "metrics-model-1", "seasons-1"])
def test_levels_counters_and_seasons_carry_over(name, tmp_path):
    saved, running = opened(name, tmp_path)
    scores = running.feed(saved.messages).messages
    was_ordinary = [score for score, old in zip(scores, saved.scores, strict=True) if old < 2]
    inside = [
        score["expected"][field][0] <= value <= score["expected"][field][1]
        for score in was_ordinary
        for field, value in score["values"].items()
    ]
    assert len(inside) > 20 and np.mean(inside) > 0.9
    assert sum(score["anomaly"] for score in was_ordinary) <= 2


def test_the_first_reading_after_an_upgrade_can_alert_for_being_out_of_season(tmp_path):
    saved, running = opened("seasons-1", tmp_path)
    first = json.loads(saved.messages[0])
    [alert] = running.feed([first | {"orders": 20.0}]).firing
    assert alert.reasons[0].expected == pytest.approx([80, 80], abs=6)


def test_open_incidents_resolve_as_they_would_have(tmp_path):
    saved, running = opened("fleet-1", tmp_path)
    running.feed(saved.messages)
    assert {alert.id: alert.cause for alert in running.resolved} == dict(
        zip(saved.resolved, saved.causes, strict=True)
    )
    assert not running.firing


def test_the_end_of_a_change_that_was_accepted_before_is_no_alert(tmp_path):
    saved, running = opened("accepted-1", tmp_path)
    assert not running.feed(saved.messages).firing
