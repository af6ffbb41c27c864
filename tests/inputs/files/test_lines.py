import gzip
import re

import pytest

from stream_ad.inputs.files.reader import open_messages
from stream_ad.inputs.files.streams import FileOptions
from stream_ad.kinds.registry import scores_text

LOG = "".join(f"2026-03-01 09:00:{at:02},120 INFO request served in {at} ms\n" for at in range(9))
PROSE = "The parcel came late, and wet.\nPlease send me an invoice.\nWhere is my order?\n"
JAVA = """2026-03-01 09:01:00,000 ERROR payment failed
java.lang.IllegalStateException: no route
\tat shop.Pay.run(Pay.java:10)
Caused by: java.io.IOException
\t... 3 more"""
PYTHON = """job failed
Traceback (most recent call last):
  File "job.py", line 1, in <module>
KeyError: 'id'"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="input", kind=None, format="auto"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        kind, batches = open_messages(tmp_path / name, FileOptions(), kind, format, scores_text(kind))
        return kind, [value.decode() for batch in batches for value in batch.values]

    return read


@pytest.mark.parametrize(
    ("content", "name", "kind"),
    [
        (LOG, "messages", "logs"),
        (PROSE, "app.log.1", "logs"),
        (PROSE, "tickets.txt", "text"),
        ("数据库连接失败请稍后再试\n" * 3, "tickets.txt", "text"),
        ("when,note\n" + "2026-03-01 09:00:00,all is well\n" * 9, "table.txt", "records"),
        ("2026-03-01 09:00:00;4.5;ok\n" * 9, "table.txt", "records"),
    ],
)
def test_the_kind_follows_from_the_name_and_the_content(read, content, name, kind):
    assert read(content, name)[0] == kind


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(LOG.encode(), mtime=0),
        "\ufeff" + LOG.replace("\n", "\r\n"),
        "\n" + LOG.replace("\n", "\n\n"),
        LOG.rstrip(),
    ],
    ids=["gzip", "windows", "blank lines", "no last line end"],
)
def test_how_a_log_was_saved_does_not_show(read, saved):
    assert read(saved) == ("logs", LOG.splitlines())


def test_a_stack_trace_stays_with_its_first_line(read):
    assert read(f"{LOG}{JAVA}\n{LOG}")[1] == [*LOG.splitlines(), JAVA, *LOG.splitlines()]
    assert read(f"started\n{PYTHON}\nstopped\n", kind="logs")[1] == ["started", PYTHON, "stopped"]


@pytest.mark.parametrize(
    "copied",
    [lambda text: re.sub("(?m)^(.+)$", "\x1b[31m\\1\x1b[0m", text), lambda text: text.replace(" ", "\xa0")],
    ids=["colours", "no-break spaces"],
)
def test_a_log_from_a_terminal_or_a_web_page_has_the_same_events(read, copied):
    events = [copied(it) for it in (*LOG.splitlines(), JAVA, "WARN the disk is slow", *LOG.splitlines())]
    assert read("\n".join(events)) == ("logs", events)


def test_only_among_records_is_a_line_a_comment(read):
    assert read("#42 is late\n", kind="text")[1] == ["#42 is late"]
    assert read('# started\n{"a": 1}\n', kind="logs")[1] == ["# started", '{"a": 1}']
    assert read('# started\n{"a": 1}\n', kind="records")[1] == ['{"a": 1}']


def test_a_row_of_dashes_belongs_to_the_message_after_it(read):
    assert read("-----\nstarted\nstopped\n", kind="logs")[1] == ["-----\nstarted", "stopped"]


def test_an_endless_continuation_is_cut_into_events_and_nothing_is_lost(read):
    events = read(LOG + "  more\n" * 2_500, kind="logs")[1]
    assert len(events) == 11 and "\n".join(events).count("more") == 2_500


def test_indented_text_is_a_document_of_its_own(read):
    assert read("one\n  two\n", kind="text")[1] == ["one", "  two"]


def test_a_table_of_texts_is_read_by_its_name_or_on_request(read):
    table, row = 'id,text\n7,"late, and wet"\n', '{"id":7,"text":"late, and wet"}'
    assert read(table, "t.csv", "text")[1] == read(table, "t", "text", "json")[1] == [row]
    assert read(table, "t.csv", "text", "text")[1] == table.splitlines()


@pytest.mark.parametrize("header", ["ERR", "FINE:", "1772366407120"])
def test_any_level_or_stamp_that_a_header_may_have_begins_an_event(read, header):
    assert read(f"{LOG}{header} disk full\nof old logs\n")[1][-1] == f"{header} disk full\nof old logs"
