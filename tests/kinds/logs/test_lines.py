import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.inputs.messages import NO_TIME
from stream_ad.inputs.times import time_in, to_millis
from stream_ad.kinds.logs.lines import Level, first_line, named_level, split_entry
from tests.support.fuzz import mutate
from tests.support.logs import read

NOON = "2026-03-01T12:00:07"
# A header, the time that it tells, and its level.
HEADERS = [
    ("2026-03-01 12:00:07,120 WARN [main] org.shop.Api: ", f"{NOON}.120", "WARN"),
    (
        "2026-03-01T13:00:07.120+01:00  ERROR 4312 --- [nio-8080-exec-1] o.s.web.Servlet    : ",
        f"{NOON}.120",
        "ERROR",
    ),
    ("2026-03-01 12:00:07,120 - shop.api - CRITICAL - ", f"{NOON}.120", "FATAL"),
    ("2026-03-01T12:00:07.120456789Z\tdebug\t", f"{NOON}.120", "DEBUG"),
    ("2026/03/01 12:00:07 [error] ", NOON, "ERROR"),
    ("[Sun Mar 01 12:00:07.5 2026] [core:warn] [pid 7] ", f"{NOON}.500", "WARN"),
    ("01-Mar-2026 12:00:07.120 SEVERE [main] ", f"{NOON}.120", "ERROR"),
    ("Mar 01, 2026 12:00:07 PM WARNING: ", NOON, "WARN"),
    ("01.03.2026 12:00:07 | INFO | ", NOON, "INFO"),
    ("[2026-03-01 12:00:07 UTC] [ERR] ", NOON, "ERROR"),
    ("ERROR 2026-03-01 12:00:07 ", NOON, "ERROR"),
    ("\x1b[2m2026-03-01T12:00:07Z\x1b[0m \x1b[31mERROR\x1b[0m ", NOON, "ERROR"),
    ("260301 120007 147 INFO dfs.DataNode$Receiver: ", NOON, "INFO"),
    ("26/03/01 12:00:07 INFO storage.Store: ", NOON, "INFO"),
    ("20260301-12:00:07:120|", f"{NOON}.120", None),
    ("2026-03-01 12:00:07 UTC [311] FEHLER:  ", NOON, "ERROR"),
    ("2026-03-01 12:00:07 UTC [311] ПРЕДУПРЕЖДЕНИЕ:  ", NOON, "WARN"),
    ("2026-03-01 12:00:07 [Avertissement] ", NOON, "WARN"),
    ("2026-03-01 12:00:07 严重\uff1a ", NOON, "ERROR"),
    ("1772366407 node-7 KERNEL FATAL ", NOON, "FATAL"),
    ("Mar  1 12:00:07 host sshd[19]: ", "1972-03-01T12:00:07", None),
    ("<11>Mar  1 12:00:07 host app: ", "1972-03-01T12:00:07", "ERROR"),
    ("E0301 12:00:07.120000       1 controller.go:114] ", "1972-03-01T12:00:07.120", "ERROR"),
    ("WARNING: ", None, "WARN"),
    ("", None, None),
]


@pytest.mark.parametrize(("header", "moment", "level"), HEADERS)
def test_ordinary_formats_give_their_time_level_and_message(header, moment, level):
    line = f"{header}Disk 3 is nearly full\r"
    assert split_entry(line) == (level and Level[level], "Disk 3 is nearly full")
    assert time_in(first_line(line), NO_TIME) == (to_millis(moment) if moment else NO_TIME)


@pytest.mark.parametrize(
    "line",
    [
        "Mar  1 12:00:07 host sshd[19]: no year",
        "01/03/2026 12:00:07 INFO day or month first",
        "2026-13-45 12:00:07 INFO no such day",
        "The certificate expires at 2031-01-01 00:00:00",
    ],
)
def test_kafkas_time_stands_in_for_one_in_doubt(line):
    assert time_in(line, 1234) == 1234


@pytest.mark.parametrize(
    ("line", "level"),
    [
        (f'time={NOON}Z msg="could not reach the bank" level=error', "ERROR"),
        (f'{{"ts":"{NOON}Z","msg":"it is a nested line","level":"warn"}}', "WARN"),
        (f"{NOON}Z INFO Payment failed with ERROR 7", "INFO"),
        ("We set the level to DEBUG today", "INFO"),
        ("Mar  1 12:00:07 host sshd[19]: Failed password for root", "WARN"),
        ('10.0.0.1 - - [01/Mar/2026:12:00:07 +0000] "GET /error.png HTTP/1.1" 200 512', "INFO"),
        ('10.0.0.1 - - [01/Mar/2026:12:00:07 +0000] "GET /cart HTTP/1.1" 503 0', "ERROR"),
    ],
)
def test_a_level_is_the_stated_one_or_else_what_the_words_imply(line, level):
    assert read(line).level == Level[level]


def test_a_json_level_is_a_name_or_a_number():
    assert [named_level(it) for it in ("Warning", 3, 30, 50, 60, "loud", True, -1)] == [
        *(Level.WARN, Level.ERROR, Level.INFO, Level.ERROR, Level.FATAL),
        *(None, None, None),
    ]


@pytest.mark.parametrize(
    "entry",
    [
        f"{NOON} ERROR shop.Api: KeyError: 'sku'\n\tat shop.Api.run(Api.java:3)\nCaused by: another",
        f"-----------\n\n{NOON} ERROR KeyError: 'sku'",
        f"{NOON} ERROR [main] \n=======\nKeyError: 'sku'\n  more",
        "Traceback (most recent call last):\n  File \"a.py\", line 1\n    cart['sku']\nKeyError: 'sku'",
    ],
)
def test_an_entry_of_many_lines_is_described_by_its_first_meaningful_one(entry):
    assert split_entry(entry)[1] == "KeyError: 'sku'"


@given(st.text())
def test_any_text_gives_a_message_of_one_line(text):
    assert "\n" not in split_entry(text)[1]


def test_damaged_headers_never_raise():
    chance = random.Random(0)
    for _ in range(10_000):
        line = mutate(chance, f"{chance.choice(HEADERS)[0]}Disk full".encode()).decode(errors="replace")
        assert read(line).level in Level
        assert isinstance(time_in(line, NO_TIME), int)


@pytest.mark.parametrize(
    "unit",
    [
        "[",
        "[a",
        "[[]",
        "a.",
        "a.b: ",
        "1 ",
        "|a",
        " ",
        "\x1b[1",
        "12:00:07 ",
        "\n-",
        "\n  a",
        "\nCaused by: a.",
        ' "',
        "status=/",
    ],
)
def test_repetitive_lines_take_no_longer_than_others(unit):
    began = time.process_time()
    for header in (
        "",
        f"{NOON} ",
        f"{NOON} INFO ",
        '"GET / HTTP/1.1" 200 1',
        "Traceback (most recent call last)",
    ):
        read(header + unit * 20_000)
    assert time.process_time() - began < 0.2
