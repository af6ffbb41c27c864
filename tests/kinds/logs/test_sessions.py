import re

import pytest

from stream_ad import limits
from stream_ad.errors import UserError
from tests.support.logs import CHECKOUT, checkouts
from tests.support.streams import pipeline, run

SESSIONS = {"kind": "logs", "session": r"order-(\d+)"}


@pytest.mark.parametrize(
    ("steps", "summary"),
    [
        (CHECKOUT[:3], "stopped short of a step .*: 1500: Receipt sent for <\\*>$"),
        (CHECKOUT[:2] + CHECKOUT[3:], "stopped short of a step .*: 1500: Payment taken for <\\*>$"),
        (CHECKOUT[1:], "stopped short of a step .*: 1500: Cart opened for <\\*>$"),
        (CHECKOUT[:3] + CHECKOUT[2:], "extra step .*: 1500: Payment taken for <\\*> \\(2 times\\)$"),
        ([*CHECKOUT, "Refund issued"], "extra step .*: 1500: Refund issued for <\\*>$"),
    ],
)
def test_a_session_with_a_missing_or_an_extra_step_alerts_and_is_named(steps, summary):
    logs = run(checkouts(1600, odd={1500: steps}), **SESSIONS)
    [alert] = logs.firing
    assert re.search(summary, alert.summary)
    assert [score["session"] for score in logs.messages if score["anomaly"]] == ["1500"]


def test_odd_sessions_that_share_an_incident_are_all_named_when_it_resolves():
    lines = checkouts(1600, odd={1500: [*CHECKOUT, "Refund issued"], 1502: [*CHECKOUT, "Parcel lost"]})
    whole = run(lines, **SESSIONS)
    assert [alert.sessions for alert in whole.resolved] == [["1500", "1502"]]
    cut = whole.firing[0].offset + 1
    assert run(lines[:cut], **SESSIONS).restart().feed(lines[cut:]).published == whole.published


def test_an_optional_step_and_another_order_are_no_incidents():
    odd = {number: [*CHECKOUT, "Coupon used"] for number in range(0, 1600, 9)}
    odd[1500] = [CHECKOUT[at] for at in (0, 2, 1, 3)]
    assert not run(checkouts(1600, odd=odd), **SESSIONS).firing


def test_lines_with_no_time_end_a_session_by_their_count():
    lines = [line[24:] for line in checkouts(8000, odd={5400: CHECKOUT[:2]})]
    [alert] = run(lines, **SESSIONS).firing
    assert "5400: Payment taken" in alert.summary


def test_one_wrong_time_stamp_ends_no_session():
    lines = checkouts(1600)
    lines[6000] = b"2031" + lines[6000][4:]
    assert not run(lines, **SESSIONS).firing


def test_sessions_and_steps_past_their_limits_are_evicted(monkeypatch):
    monkeypatch.setattr(limits, "LOG_SESSIONS", 100)
    monkeypatch.setattr(limits, "LOG_SESSION_STEPS", 32)
    odd = {number: [*CHECKOUT, f"Step{'x' * (number // 10)} done"] for number in range(0, 1024, 10)}
    logs = run(checkouts(1024, odd=odd)[:4096], **SESSIONS)
    assert logs.partition.describe()[-1] == "sessions: 100" and logs.count("evicted_sessions") > 850
    assert len(dict(logs.partition.snapshot())["shared"]) < 500_000


def test_sessions_need_templates():
    with pytest.raises(UserError, match="needs the detector `templates`"):
        pipeline(**SESSIONS, detectors=["ngram"])
