"""Formats that bury what tells one message from another."""

import json
import random
import string

import pytest

from tests.support.logs import line, ordinary, read
from tests.support.streams import run

KNOWN = 6000


def summaries(lines, **settings):
    return [alert.summary for alert in run(lines, kind="logs", **settings).firing]


def word(chance, letters=string.ascii_lowercase):
    return "".join(chance.choices(letters, k=5))


@pytest.mark.parametrize(
    "trace",
    [
        "\njava.lang.RuntimeException: no\n\tat a.B.c(B.java:1)\nCaused by: java.lang.{}: why\n\t... 3 more",
        '\nTraceback (most recent call last):\n  File "a.py", line 1\n    run()\n{}',
        "\nSystem.AggregateException: no ---> System.{}: why\n   at A.B.C()",
    ],
)
def test_a_new_exception_under_a_known_message_is_new(trace):
    lines = [one + trace.format("TimeoutError").encode() * (b"ERROR" in one) for one in ordinary(KNOWN)]
    lines.append(line(KNOWN, "Upload 7 aborted by the client" + trace.format("MemoryError"), "ERROR"))
    assert summaries(lines) == ["new ERROR message: MemoryError: Upload 7 aborted by the client"]


@pytest.mark.parametrize(
    "entry",
    [
        'Request failed\nTraceback (most recent call last):\n  File "a.py"\n    run()\nshop.db.NotFound: 7',
        "Request failed\njava.lang.RuntimeException: no\n\tat a.B.c(B.java:1)\nCaused by: shop.NotFound: 7",
        {"msg": "Request failed", "exc_info": "Traceback (most recent call last):\n  File a.py\nNotFound"},
        {"msg": "Request failed", "error": {"stack_trace": "a.Failure\nCaused by: shop.NotFound\n\tat a.B"}},
    ],
)
def test_an_exception_is_found_whatever_its_name_and_field(entry):
    assert read(entry).message == "NotFound: Request failed"


def test_a_trace_that_is_redacted_is_not_read():
    entry = {"msg": "Request failed", "stack": "SecretError: no"}
    assert (read(entry).message, read(entry, redact=["stack"]).message) == (
        "SecretError: Request failed",
        "Request failed",
    )


def test_fields_joined_by_bars_or_tabs_are_read_whole():
    for joint in "|\t":
        fields = ["2026-03-02 00:00:00", "WARN", "store", "slowQuery"]
        lines = [joint.join([*fields, str(200 + at % 200), "ms"]).encode() for at in range(4000)]
        [summary] = summaries([*lines, joint.join([*fields, "95000", "ms"]).encode()])
        assert '"95000"' in summary and f"store{joint}slowQuery" in summary


@pytest.mark.parametrize("levels", [("NAPLÓ: ", "HIBA: "), ("LOG: ", "HIBA: "), ("", "")])
def test_a_new_message_pages_where_its_level_is_unknown(levels):
    lines = [line(at, "")[:24] + f"{levels[0]}kapcsolat {at}".encode() for at in range(4000)]
    lines.append(line(4000, "")[:24] + f"{levels[1]}nincs több hely".encode())
    assert summaries(lines) == [f"new message: {levels[1]}nincs több hely"]


def test_deploys_of_a_log_with_no_levels_page_no_more_once_they_are_the_rule():
    chance, lines = (
        random.Random(0),
        [one.replace(b" INFO [main] shop.Api:", b"") for one in ordinary(20_000)],
    )
    for at in range(100, len(lines), 400):
        lines[at] = line(at, "")[:24] + f"{word(chance)} {word(chance)}".encode()
    assert all(alert.offset < 4000 for alert in run(lines, kind="logs").firing)


@pytest.mark.parametrize(
    ("free", "other"),
    [
        ("Slow statement: SELECT {}", "Slow statement log is full"),
        ('Search for "{}" found nothing', 'Search for "shoes" failed since the index is gone'),
        ("{} is no word that we know of", "Certificate is about to expire"),
    ],
)
def test_free_text_neither_breeds_templates_nor_hides_another_message(free, other):
    chance, lines = random.Random(0), ordinary(KNOWN)
    for at in range(1, KNOWN, 15):
        lines[at] = line(at, free.format(" ".join(word(chance) for _ in range(chance.randint(1, 9)))), "WARN")
    logs = run([*lines, line(KNOWN, other, "WARN")], kind="logs")
    assert [alert.summary for alert in logs.firing] == [f"new WARN message: {other}"]
    assert int(logs.partition.describe()[-1].split()[-1]) < 40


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


def test_fixed_errors_behind_one_beginning_hide_no_new_one():
    chance, lines = random.Random(0), ordinary(KNOWN)
    everyday = [" ".join(word(chance) for _ in range(4)) for _ in range(10)]
    lines[::50] = [
        line(at, f"Error while handling request: {everyday[at // 50 % 10]}", "ERROR")
        for at in range(0, KNOWN, 50)
    ]
    lines.append(line(KNOWN, "Error while handling request: database is corrupt", "ERROR"))
    assert summaries(lines) == ["new ERROR message: Error while handling request: database is corrupt"]


def test_free_text_that_begins_late_pages_once_or_twice():
    chance, lines = random.Random(0), ordinary(2 * KNOWN)
    for at in range(KNOWN, 2 * KNOWN, 40):
        lines[at] = line(
            at, "No results for " + " ".join(word(chance) for _ in range(chance.randint(1, 5))), "WARN"
        )
    assert 1 <= len(summaries(lines)) <= 2


@pytest.mark.parametrize(
    "entries",
    [
        ["ERROR Call failed\na.S3Exception: no", "ERROR Call failed\na.OAuth2Exception: no"],
        [
            "ERROR Call failed\nError: read ECONNRESET\n  at f",
            "ERROR Call failed\nError: ENOSPC: no space left\n  at f",
        ],
        [
            "ERROR Recovered\npanic: context canceled",
            "ERROR Recovered\npanic: assignment to entry in nil map",
        ],
        [
            {"level": "error", "msg": "Call failed", "error": it}
            for it in ("context canceled", "no space left")
        ],
    ],
)
def test_exceptions_with_digits_or_no_name_are_told_apart(entries):
    messages = [it.encode() if isinstance(it, str) else it for it in entries]
    assert "templates: 2" in run(messages, kind="logs").partition.describe()


def test_a_log_of_one_message_and_no_times_has_no_burst():
    assert not summaries([b"WARN Served request %d" % at for at in range(20_000)])
