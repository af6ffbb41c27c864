import bz2
import gzip
import json
import lzma
import tracemalloc

import duckdb
import pytest

from stream_ad.errors import UserError
from stream_ad.inputs.files.reader import open_messages
from stream_ad.inputs.files.streams import FileOptions
from stream_ad.inputs.times import to_millis

RECORDS = [{"shop": {"id": "007"}, "amount": 1.5}, {"shop": {"id": "é"}, "amount": None}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
SAVED_AS = {
    "lines": LINES,
    "lines from windows": "\ufeff" + LINES.replace("\n", "\r\n \r\n"),
    "lines with comments": "// export\n" + LINES.replace("\n", "\n  # checked\n"),
    "lines in a code fence": f"```jsonl\n{LINES}```\n",
    "array in a code fence": f"```json\n{json.dumps(RECORDS, indent=2)}\n```\n\n",
    "array": json.dumps(RECORDS),
    "indented array": "\ufeff// export\n" + json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "gzip": gzip.compress(LINES.encode()),
    "bzip2": bz2.compress(LINES.encode()),
    "xz": lzma.compress(json.dumps(RECORDS).encode()),
}


@pytest.fixture
def parquet(tmp_path):
    def parquet(query):
        duckdb.sql(query).write_parquet(str(tmp_path / "made"))
        return (tmp_path / "made").read_bytes()

    return parquet


@pytest.mark.parametrize("form", SAVED_AS)
def test_json_is_known_by_its_content(records, form):
    assert records(SAVED_AS[form], "export") == RECORDS


def test_malformed_lines_keep_their_bytes_and_places(messages):
    lines = [b'nt": 1}', b'{"a": 1}', b'{"a": "\xff"}', b'{"a":', b'{"a": 2}']
    assert messages(b"\n".join(lines), "events") == lines


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_keeps_nesting_and_times(records, parquet, pack):
    content = parquet("SELECT {'id': '007'} shop, 1.5 amount, TIMESTAMPTZ '1970-01-01 01:00:02+01' t")
    [record] = records(pack(content), "export")
    assert to_millis(record.pop("t")) == 2000
    assert record == RECORDS[0]


@pytest.mark.parametrize("name", ["*", "[ab]", "x'); DROP TABLE t; --", "year=2026"])
def test_a_file_name_is_never_a_pattern_or_sql(records, parquet, tmp_path, name):
    (tmp_path / "a").write_bytes(parquet("SELECT 2 x"))
    assert records(parquet("SELECT 1 x"), name) == [{"x": 1}]
    assert records('[{"x": 1}]', name) == [{"x": 1}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(LINES.encode())[:-12], "cut short or damaged"),
        (b"PK\x03\x04rest", "Excel workbook"),
        (b"PAR1\x15 and no more", "not valid Parquet"),
        (b'[{"a": 1}, {"a"', "not valid JSON"),
        (b'[\n{"a": 1},\n{"a": 2},\n', "cut short"),
        (b'[\n{"a": 1},\n]', "remove the comma"),
        (LINES.encode("utf-16-le"), "--encoding utf-16"),
    ],
    ids=range(7),
)
def test_an_unreadable_file_is_named_with_the_cause(messages, content, cause):
    with pytest.raises(UserError, match=f"^cannot read .*export: .*{cause}"):
        messages(content, "export")


def test_an_unknown_encoding_is_refused(messages):
    with pytest.raises(UserError, match="not a known text encoding"):
        messages(LINES, encoding="rot13")


@pytest.mark.parametrize("content", ["", "\n \n", "a,b\n", "[]"])
def test_a_file_without_rows_gives_no_messages(messages, content):
    assert messages(content) == []


def test_offsets_count_on_and_memory_does_not_grow_with_the_file(tmp_path):
    def peak(rows):
        path = tmp_path / "long.csv"
        path.write_text("k,x\n" + "a,1.5\n" * rows)
        tracemalloc.start()
        count = 0
        for batch in open_messages(path, FileOptions(), "records")[1]:
            assert batch.offsets[0] == count
            count += len(batch)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert count == rows
        return most

    assert peak(40_000) < 1.2 * peak(17_000)
