"""Formats that bury what tells one message from another."""

import json
import random
import string

import pytest

from tests.support.logs import line, ordinary
from tests.support.streams import run

KNOWN = 6000


def summaries(lines, **settings):
    return [alert.summary for alert in run(lines, kind="logs", **settings).firing]


def word(chance, letters=string.ascii_lowercase):
    return "".join(chance.choices(letters, k=5))


def requests(statuses):
    chance = random.Random(0)
    browsers = [" ".join(word(chance) for _ in range(length)) for length in range(1, 30)]
    return [
        f'10.0.0.1 - - [02/Mar/2026:{at // 3600:02}:{at // 60 % 60:02}:{at % 60:02} +0000] "GET /item/{at} '
        f'HTTP/1.1" {status} {chance.randint(300, 900)} "-" "{chance.choice(browsers)}"'.encode()
        for at, status in enumerate(statuses)
    ]


def everyday_statuses():
    return [500, *random.Random(1).choices((200, 404, 500), (95, 4, 0.5), k=KNOWN)]


def test_an_everyday_error_is_not_new_for_each_browser():
    assert not summaries(requests(everyday_statuses()))


@pytest.mark.parametrize(("status", "opening"), [(404, "burst of one INFO"), (502, "new ERROR")])
def test_a_flood_of_one_status_is_one_incident(status, opening):
    [summary] = (
        it for it in summaries(requests(everyday_statuses() + [200, status] * 200)) if "stopped" not in it
    )
    assert summary.startswith(opening) and f"status {status} for GET /item/" in summary


@pytest.mark.parametrize(
    "trace",
    [
        "\njava.lang.RuntimeException: no\n\tat a.B.c(B.java:1)\nCaused by: java.lang.{}: why\n\t... 3 more",
        '\nTraceback (most recent call last):\n  File "a.py", line 1\n    run()\n{}',
    ],
)
def test_a_new_exception_under_a_known_message_is_new(trace):
    lines = [one + trace.format("TimeoutError").encode() * (b"ERROR" in one) for one in ordinary(KNOWN)]
    lines.append(line(KNOWN, "Upload 7 aborted by the client" + trace.format("MemoryError"), "ERROR"))
    assert summaries(lines) == ["new ERROR message: MemoryError: Upload 7 aborted by the client"]


@pytest.mark.parametrize(
    "wrap",
    [lambda text: {"log": text + "\n"}, lambda text: f"2026-03-02T00:00:00.1Z stdout F {text}".encode()],
)
def test_json_inside_a_container_line_is_read_and_redacted(wrap):
    records = [{"level": "info", "msg": one.decode().partition("Api: ")[2]} for one in ordinary(KNOWN)]
    records.append({"level": 50, "msg": "Ledger of José is unbalanced", "user": "José"})
    assert summaries([wrap(json.dumps(one)) for one in records], redact=["user"]) == [
        "new ERROR message: Ledger of [redacted] is unbalanced"
    ]


def test_a_name_within_chinese_text_makes_no_new_template():
    chance = random.Random(0)
    lines = [line(at, f"用户{word(chance)}密码错误请重试", "WARN") for at in range(300)]
    assert "templates: 1" in run(lines, kind="logs").partition.describe()


def test_ever_new_warnings_do_not_hide_a_new_error():
    chance, lines = random.Random(0), ordinary(KNOWN)
    lines[1::30] = [line(at, f"Rejected {word(chance)} {word(chance)}", "WARN") for at in range(1, KNOWN, 30)]
    lines.append(line(KNOWN, "Ledger is unbalanced", "ERROR"))
    assert summaries(lines)[-1:] == ["new ERROR message: Ledger is unbalanced"]


def test_journald_gives_the_level_as_a_priority():
    entries = [{"PRIORITY": "6", "MESSAGE": f"Started session {at}"} for at in range(3000)]
    entries.append({"PRIORITY": "2", "MESSAGE": "RAID array degraded"})
    assert summaries(entries) == ["new FATAL message: RAID array degraded"]
