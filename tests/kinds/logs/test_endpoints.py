"""Access logs alert on a wave of 5xx and on a slow endpoint, and not on one request."""

import json
import random
from datetime import UTC, datetime

import pytest

from stream_ad import limits
from tests.support.streams import Run, pipeline, run, trained

KNOWN = 4000
USUAL_SECONDS = {"/cart/{}": 0.05, "/search?q=w{}&page=2": 0.4, "/health": 0.001, "/blog/post{}x": 0.02}


def raw(when, path, status, seconds):
    stamp, browser = f"{when:%d/%b/%Y:%H:%M:%S} +0000", "Mozilla " * (when.second % 9)
    return f'10.0.0.1 - - [{stamp}] "GET {path} HTTP/1.1" {status} 512 "-" "{browser}" {seconds:.3f}'.encode()


def nginx(when, path, status, seconds):
    fields = {"request": f"GET {path} HTTP/1.1", "status": str(status), "request_time": f"{seconds:.3f}"}
    return {"time_local": f"{when:%d/%b/%Y:%H:%M:%S} +0000", **fields}


def pino(when, path, status, seconds):
    fields = {
        "req": {"method": "GET", "url": path},
        "res": {"statusCode": status},
        "responseTime": round(1000 * seconds),
    }
    return {"level": 30, "time": int(when.timestamp() * 1000), "msg": "request completed", **fields}


def traffic(write, count, start=0, failing=0.0, slower=1, only="/cart", per_second=1):
    chance, lines = random.Random(start), []
    for at in range(count):
        path = chance.choice(list(USUAL_SECONDS))
        is_hit, when = (
            path.startswith(only),
            datetime.fromtimestamp(1772409600 + start + at / per_second, UTC),
        )
        status = 502 if is_hit and chance.random() < failing else chance.choices((200, 404), (95, 5))[0]
        seconds = USUAL_SECONDS[path] * chance.lognormvariate(0, 0.5) * (slower if is_hit else 1)
        lines.append(write(when, path.format(chance.randrange(10**5)), status, seconds))
    return lines


@pytest.fixture(scope="module", params=[raw, nginx, pino])
def history(request):
    learned = run(traffic(request.param, KNOWN), kind="logs")
    assert not learned.firing and learned.partition.describe()[-1] == "endpoints: 4"
    return request.param, dict(learned.partition.snapshot())


@pytest.fixture
def server(history):
    logs = pipeline(kind="logs")
    return history[0], Run(logs, logs.restore(history[1])[0], offset=KNOWN)


def test_one_500_or_one_slow_request_is_no_alert(server):
    write, logs = server
    odd = [
        write(datetime.fromtimestamp(1772409600 + KNOWN, UTC), "/cart/1", *it)
        for it in ((500, 0.05), (200, 30))
    ]
    assert not logs.feed(odd + traffic(write, 200, KNOWN)).firing


@pytest.mark.parametrize("only", ["/", "/cart"])
def test_a_wave_of_5xx_is_one_alert(server, only):
    write, logs = server
    logs.feed(traffic(write, 600, KNOWN, failing=0.3, only=only) + traffic(write, 600, KNOWN + 600))
    [alert], [ended] = logs.firing, logs.resolved
    assert "502" in alert.summary and alert.offset < KNOWN + 150 and ended.offset > KNOWN + 550


def test_a_slow_endpoint_is_one_alert_that_names_it(server):
    write, logs = server
    logs.feed(traffic(write, 600, KNOWN, slower=8) + traffic(write, 600, KNOWN + 600))
    [alert], [ended] = logs.firing, logs.resolved
    assert alert.summary.startswith("an endpoint is slow") and "GET /cart/* took" in alert.summary
    assert alert.offset < KNOWN + 100 and ended.cause == "recovered" and ended.offset > KNOWN + 550


def test_a_stall_of_a_moment_and_a_change_too_small_to_matter_are_none(server):
    write, logs = server
    logs.feed(traffic(write, 200, KNOWN, slower=20, only="/", per_second=100))
    assert not logs.feed(traffic(write, 1000, KNOWN + 2, slower=4, only="/health")).firing


def test_one_failing_endpoint_shows_among_everyday_errors_of_the_others():
    def noisy(lines):
        return [
            it.replace(b'" 200 ', b'" 502 ') if at % 25 == 0 and b"/cart" not in it else it
            for at, it in enumerate(lines)
        ]

    lines = noisy(traffic(raw, KNOWN) + traffic(raw, 600, KNOWN, failing=0.2))
    [alert] = run(lines, kind="logs").firing
    assert alert.summary.startswith("an endpoint is failing") and alert.summary.endswith(
        "GET /cart/* answered 502"
    )


def test_slowness_that_lasts_is_accepted():
    logs = run(traffic(raw, KNOWN) + traffic(raw, 6000, KNOWN, slower=8, per_second=0.1), kind="logs")
    assert [alert.cause for alert in logs.resolved] == ["accepted"] and len(logs.firing) == 1


def test_endless_paths_are_bounded_and_give_one_answer(monkeypatch):
    monkeypatch.setattr(limits, "LOG_ENDPOINTS", 50)
    chance = random.Random(0)
    lines = [
        it.replace(
            b"/blog/", "/{}/{}/".format(*("".join(chance.choices("abcd", k=3)) for _ in "ab")).encode()
        )
        for it in traffic(raw, 2500) + traffic(raw, 572, 2500, slower=8)
    ]
    whole = run(lines, kind="logs")
    assert whole.firing and int(whole.partition.describe()[-1].split()[-1]) <= 50
    again = Run(whole.pipeline).feed(lines[:2510], [7, 1000]).restart().feed(lines[2510:])
    assert again.published == whole.published
    assert dict(again.partition.snapshot(True)) == dict(whole.partition.snapshot(True))


@pytest.mark.parametrize("redact", ["req.url", "req"])
def test_a_redacted_path_is_in_no_output(redact):
    logs = run(traffic(pino, KNOWN) + traffic(pino, 300, KNOWN, slower=8), kind="logs", redact=[redact])
    scores, alerts = logs.published
    assert logs.firing and "cart" not in json.dumps([str(scores), str(alerts)])


def test_nobody_misses_a_status_that_has_stopped():
    later = [it for it in traffic(raw, 3000, KNOWN) if b'" 404 ' not in it]
    assert not run(traffic(raw, KNOWN) + later, kind="logs").firing


def test_one_endpoints_fault_hides_neither_a_total_outage_nor_a_later_slow_one():
    def faults(**later):
        lines = traffic(raw, KNOWN) + traffic(raw, 600, KNOWN, failing=0.3)
        return run(lines + traffic(raw, 200, KNOWN + 600, **later), kind="logs").firing

    assert len(faults(failing=0.3)) == 1 and len(faults(failing=1, only="/")) == 2
    both = [
        it
        for pair in zip(
            *(traffic(raw, 300, 9000, slower=8, only=it) for it in ("/cart", "/search")), strict=True
        )
        for it in pair
    ]
    found = run(traffic(raw, KNOWN) + traffic(raw, 5000, KNOWN, slower=8) + both, kind="logs").firing
    assert [alert.reasons[0].value for alert in found] == ["GET /cart/*", "GET /search"]


def test_a_frozen_model_learns_an_endpoint_that_it_does_not_know():
    model = trained([it for it in traffic(raw, KNOWN) if b"/cart" not in it], kind="logs")
    logs = run(
        traffic(raw, 1000, KNOWN) + traffic(raw, 300, KNOWN + 1000, slower=8), model=model, kind="logs"
    )
    assert [alert.reasons[0].value for alert in logs.firing] == ["GET /cart/*"]
