"""The engine's promises, for logs: one answer, frozen models, bounded memory and no leaks."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad import limits
from stream_ad.errors import UserError
from tests.support.fuzz import mutate
from tests.support.logs import CHECKOUT, checkouts, line, ordinary
from tests.support.streams import Run, pipeline, run, trained

EVERYTHING = {
    "kind": "logs",
    "key": "service",
    "session": r"order-\d+",
    "detectors": [{"templates": {"session_timeout": "1m"}}, "ngram"],
    "alerts": {"false_alarms": 0.01},
}


def word(number):
    return "".join(chr(ord("g") + int(digit)) for digit in str(number))


def eventful():
    odd = {150: CHECKOUT[:2], 170: CHECKOUT * 2}
    lines = ordinary(1200) + ordinary(900, 1200, heartbeat=False) + checkouts(210, odd=odd)
    lines += [line(1300 + at, "Disk 3 is full", "ERROR") for at in range(40)]
    lines += [line(20 * at, f"Cache miss for {word(at)} 123", "WARN") for at in range(100)]
    lines += [line(21 * at, f"{word(at)} is new", "ERROR") for at in range(100)]
    chance = random.Random(0)
    return [{"service": chance.choice("aaaabc"), "log": one.decode()} for one in sorted(lines)]


ROWS = eventful()


@pytest.fixture(scope="module", params=["learning", "frozen"])
def reference(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "LOG_TEMPLATES", 60)
        patch.setattr(limits, "LOG_SESSIONS", 50)
        logs = pipeline(
            trained(ROWS[:1000], **EVERYTHING) if request.param == "frozen" else None, **EVERYTHING
        )
        whole = Run(logs).feed(ROWS)
        assert len(whole.firing) > 1 and whole.count("evicted_templates") and whole.count("evicted_sessions")
        yield whole


@settings(max_examples=8, deadline=None)
@given(
    cuts=st.sets(st.integers(1, len(ROWS) - 1), max_size=40),
    restarts=st.sets(st.integers(1, len(ROWS) - 1), max_size=3),
)
def test_evictions_of_templates_and_sessions_do_not_depend_on_batches_or_restarts(reference, cuts, restarts):
    again, done = Run(reference.pipeline), 0
    for end in [*sorted(restarts), len(ROWS)]:
        again.feed(ROWS[done:end], [cut - done for cut in cuts if done < cut < end]).restart()
        done = end
    assert again.published == reference.published
    assert dict(again.partition.snapshot(True)) == dict(reference.partition.snapshot(True))


def test_a_frozen_model_scores_at_once_and_never_gets_used_to_a_new_error():
    model = trained(ordinary(6000), kind="logs")
    lines = ordinary(3000, 6000)
    lines[::500] = [
        line(6000 + at, "Slow query took 300 ms in mode exclusive", "WARN") for at in range(0, 3000, 500)
    ]
    frozen, learning = (Run(pipeline(model, kind="logs", learn=learn)).feed(lines) for learn in (False, True))
    assert np.isfinite(frozen.scores).all() and len(frozen.firing) == 6
    assert frozen.scores[2500] == frozen.scores[0] > learning.scores[2500]


def test_sessions_under_way_when_a_frozen_model_starts_are_not_blamed():
    settings = {"kind": "logs", "session": r"order-\d+"}
    model = trained(checkouts(1500), **settings)
    assert not Run(pipeline(model, **settings)).feed(checkouts(300, 2000)[50:]).firing


def test_too_few_lines_are_refused_for_training():
    with pytest.raises(UserError, match="too few lines"):
        trained(ordinary(50), kind="logs")


def test_endless_new_messages_are_evicted_and_memory_stops_growing(monkeypatch):
    monkeypatch.setattr(limits, "LOG_TEMPLATES", 100)
    logs, sizes = Run(pipeline(kind="logs")), []
    for start in range(0, 12_288, 2048):
        lines = ordinary(2048, start)
        lines[::4] = [line(at, f"{word(at)} happened") for at in range(start, start + 2048, 4)]
        sizes.append(logs.feed(lines).partition.state_bytes)
    assert logs.count("evicted_templates") > 2900 and sizes[-1] < 1.2 * max(sizes[:3])
    assert not logs.feed([line(12_288, "Upload 123 aborted by the client", "ERROR")]).firing


def test_keys_past_the_memory_budget_are_evicted():
    rows = [{"host": at // 4, "log": one.decode()} for at, one in enumerate(ordinary(4096))]
    logs = run(rows, kind="logs", key="host", memory="1MiB")
    assert logs.count("evicted_keys") > 500 and logs.partition.state_bytes < 2**21


def test_adding_a_detector_keeps_the_templates():
    logs = run(ordinary(1000), kind="logs").restart(pipeline(kind="logs", detectors=["templates", "ngram"]))
    assert logs.partition.describe() == ["templates: 6"] and "ngram" in logs.restore_notices[0]


@pytest.mark.parametrize("redact", ["message", "card"])
@pytest.mark.parametrize("detector", ["templates", "ngram"])
def test_what_is_redacted_is_in_no_output(redact, detector):
    rows = [{"message": one.decode()} for one in ordinary(6000)]
    secret = line(6000, "Card topsecret declined during capture", "ERROR").decode()
    session = {"session": r"Card (\w+)"} if detector == "templates" else {}
    logs = run(
        [*rows, {"message": secret, "card": "topsecret"}],
        kind="logs",
        redact=[redact],
        detectors=[detector],
        **session,
    )
    scores, alerts = logs.published
    assert logs.firing and b"topsecret" not in b"".join(scores) + alerts
    assert (b"declined" in alerts) == (redact == "card")


def test_a_redacted_text_is_not_quoted_by_way_of_another_line():
    def field(line):
        return "msg" if b"Heartbeat" in line else "message"

    lines = ordinary(6000) + ordinary(600, 6000, heartbeat=False)
    [alert] = run([{field(one): one.decode()} for one in lines], kind="logs", redact=["msg"]).firing
    assert "has stopped" in alert.summary and "Heartbeat" not in repr(alert)


def test_every_damaged_message_is_a_score_or_a_dead_letter():
    chance = random.Random(0)
    good = [
        *ordinary(50),
        *checkouts(10),
        b'{"log": {"level": "error"}, "ts": 1772366407.5, "msg": "order-1 lost"}',
    ]
    logs = run([mutate(chance, chance.choice(good)) for _ in range(5000)], **EVERYTHING)
    assert len(logs.scores) + len(logs.gathered("dead_letters")) == 5000
    assert np.isfinite(logs.scores[128:]).all() and logs.firing


def test_a_restored_key_has_room_made_for_more_templates():
    logs = run(ordinary(300), kind="logs").restart()
    logs.feed([line(300 + at, f"{word(at)} happened") for at in range(40)])
    assert logs.partition.describe()[-1] == "templates: 46"
