"""What an on-call engineer expects of the default detector."""

import json

import numpy as np
import pytest

from stream_ad.demo.logs import Fleet
from tests.support.logs import line, ordinary
from tests.support.streams import Run, pipeline

KNOWN = 6000


@pytest.fixture(scope="module")
def history():
    learned = Run(pipeline(kind="logs")).feed(ordinary(KNOWN))
    assert not learned.firing
    return dict(learned.partition.snapshot())


@pytest.fixture
def service(history):
    """A service that has logged ordinary lines, and has been restarted since."""
    logs = pipeline(kind="logs")
    return Run(logs, logs.restore(history)[0], offset=KNOWN)


def with_flood(message, level, every=2, count=600):
    lines = ordinary(count, KNOWN)
    lines[1::every] = [line(KNOWN + at, message, level) for at in range(1, count, every)]
    return lines


def test_a_new_error_opens_one_incident_that_points_at_its_new_words(service):
    service.feed([line(KNOWN, "Upload 7 lost: journal corrupted", "ERROR"), *ordinary(200, KNOWN + 1)])
    [alert], [_] = service.firing, service.resolved
    assert alert.summary == "new ERROR message: Upload 7 lost: journal corrupted"
    assert [reason.value for reason in alert.reasons] == ["lost:", "journal", "corrupted"]
    assert alert.started_at == "2026-03-02T01:40:00.000Z"


def test_a_new_message_below_warn_scores_high_and_pages_no_one(service):
    service.feed(with_flood("Using the new pricing engine", "INFO"))
    assert service.scores[1] > 3 and not service.firing and not service.count("anomalies")


def test_page_from_makes_new_info_lines_page():
    logs = Run(pipeline(kind="logs", detectors=[{"templates": {"page_from": "info"}}]))
    logs.feed([*ordinary(KNOWN), line(KNOWN, "Root shell opened")])
    assert [alert.summary for alert in logs.firing] == ["new INFO message: Root shell opened"]


@pytest.mark.parametrize(
    ("message", "value", "usual"),
    [
        ("Slow query took 300 ms in mode exclusive", "exclusive", ["shared"]),
        ("Slow query took 95000 ms in mode shared", "95000", pytest.approx([200, 440], rel=0.1)),
    ],
)
def test_an_odd_word_or_number_in_a_known_message_is_named(service, message, value, usual):
    [alert] = service.feed([line(KNOWN, message, "WARN")]).firing
    [reason] = alert.reasons
    assert reason.value == value and reason.expected == usual


def test_ids_are_never_odd_but_an_unseen_status_is(service):
    service.feed([line(KNOWN, f"Served request 987654 status={status}") for status in (200, 503)])
    assert service.scores[0] < 1 and service.scores[1] > 3


@pytest.mark.parametrize(
    ("message", "level"),
    [("Upload 1234 aborted by the client", "ERROR"), ("Cache miss for item 1234", "INFO")],
)
def test_a_burst_of_a_known_message_is_one_incident(service, message, level):
    service.feed(with_flood(message, level) + ordinary(600, KNOWN + 600))
    [alert], [ended] = service.firing, service.resolved
    assert alert.summary.startswith(f"burst of one {level} message") and alert.offset < KNOWN + 150
    assert ended.cause == "recovered" and ended.offset > KNOWN + 600


def test_an_error_on_one_line_in_fifty_does_not_flap(service):
    service.feed(
        with_flood("Ledger is unbalanced", "ERROR", every=50, count=3000) + ordinary(1000, KNOWN + 3000)
    )
    assert len(service.firing) <= 2 and service.resolved[-1].offset > KNOWN + 3000


def test_one_burst_does_not_hide_the_next(service):
    flood = with_flood("Upload 1234 aborted by the client", "ERROR")
    later = [line(KNOWN + 3000 + at, "Upload 1234 aborted by the client", "ERROR") for at in range(100)]
    assert len(service.feed(flood + ordinary(2400, KNOWN + 600) + later).firing) == 2


def test_a_heartbeat_that_stops_is_an_incident_that_never_claims_recovery(service):
    service.feed(ordinary(3000, KNOWN, heartbeat=False))
    [alert], [ended] = service.firing, service.resolved
    assert "usually every 60 seconds): Heartbeat sent to peer <*>" in alert.summary
    assert alert.offset < KNOWN + 600 and ended.cause == "accepted"


def test_a_heartbeat_that_a_deploy_rewords_is_none(service):
    lines = [one.replace(b"Heartbeat sent to", b"Pinged the") for one in ordinary(2000, KNOWN)]
    assert not service.feed(lines).firing


def test_a_pause_a_rush_and_a_wrong_clock_are_no_incidents(service):
    rush = [
        line(KNOWN + at / 50, "")[:23] + one[23:]
        for at, one in enumerate(ordinary(3000, KNOWN, heartbeat=False))
    ]
    wrong = [line(10**9, "Cache miss for item 1234"), line(0, "Cache miss for item 1234")]
    assert not service.feed(rush + wrong + ordinary(600, KNOWN + 60) + ordinary(600, 5 * KNOWN)).firing


def test_a_line_learned_before_a_restart_is_the_same_template_after_it(service):
    service.feed([line(KNOWN, "Upload 1234 aborted by the client", "ERROR")])
    assert not service.firing and service.partition.describe() == ["text: message", "templates: 6"]


def test_a_stack_trace_is_one_event_described_by_its_first_meaningful_line(service):
    trace = line(KNOWN, "Ledger is unbalanced", "ERROR") + b"\n\tat shop.Ledger.post(Ledger.java:9)" * 50
    [alert] = service.feed([b"-" * 40 + b"\n" + trace]).firing
    assert len(service.scores) == 1 and alert.summary == "new ERROR message: Ledger is unbalanced"


def test_empty_binary_and_oversized_lines_get_a_score_or_a_cause(service):
    service.feed(
        [b"", b"\x00\xff\xfe", b"x" * 2**24 + b"x", b"word " * 10**6, b"-----", b"caf\xe9 is now open"]
    )
    assert [letter.cause for letter in service.gathered("dead_letters")] == [
        "empty_text",
        "binary",
        "too_large",
    ]
    assert len(service.scores) == 3 and np.isfinite(service.scores).all()


def test_json_fields_give_the_time_and_level(service):
    when = "2026-03-02T01:40:00.000Z"
    service.feed([{"msg": "Ledger is unbalanced", "log": {"level": "fatal"}, "time": 0.25, "ts": when}])
    [alert] = service.firing
    assert (alert.summary, alert.started_at) == ("new FATAL message: Ledger is unbalanced", when)
    assert alert.reasons[0].field == "msg"


def test_p_values_of_ordinary_lines_are_small_no_more_often_than_they_say(service):
    p_values = 10 ** -service.feed(ordinary(20_000, KNOWN)).scores
    for share in (0.3, 0.1, 0.01, 0.001):
        assert (p_values <= share).mean() <= 1.2 * share
    assert (p_values <= 0.1).mean() > 0.01 and not service.firing


def test_each_service_has_its_own_model_and_a_young_one_uses_the_pool():
    def of(service, lines):
        return [{"service": service, "log": one.decode()} for one in lines]

    noisy = [line(at, "Queue is full", "ERROR") for at in range(KNOWN)]
    history = [
        one for pair in zip(of("calm", ordinary(KNOWN)), of("noisy", noisy), strict=True) for one in pair
    ]
    logs = Run(pipeline(kind="logs", key="service")).feed(history)
    logs.feed(
        [
            one
            for name in ("noisy", "young", "calm")
            for one in of(name, [line(KNOWN, "Queue is full", "ERROR")])
        ]
    )
    last = [json.loads(score) for score in logs.outputs[-1].scores]
    assert [(one["baseline"], one["anomaly"]) for one in last] == [
        ("key", False),
        ("pooled", False),
        ("key", False),
    ]
    assert last[2]["score"] > 2 + max(last[0]["score"], last[1]["score"])


def test_daily_deploys_of_forty_services_stay_within_the_budget_and_the_bad_one_is_caught():
    entries = Fleet(services=40, days=3, lines_a_day=500, bad_day=2, seed=7).entries()
    logs = Run(pipeline(kind="logs", key="service")).feed([entry.document() for entry in entries])
    caught = [alert for alert in logs.firing if entries[alert.offset].faulty]
    assert len(caught) == 1 and "currency table is empty" in caught[0].summary
    assert len(logs.firing) - 1 <= 3
