import base64
import gzip
import re

import pytest

from tests.support.commands import json_lines, payments, stream_ad, write_lines, write_table

TOPOLOGY = """
app: shop
pipelines:
  payments: {topic: payments, key: shop, time: at, ignore: fraud, detectors: [knn]}
  other: {topic: other}
"""


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.yaml").write_text(TOPOLOGY)
    return write_table(tmp_path / "p.csv", payments())


def scores(*arguments):
    result = stream_ad("replay", *arguments, "--scores", "-")
    assert result.status == 0, result.err
    return json_lines(result.out)


def test_with_no_flags_a_gross_fault_is_an_incident_that_names_its_field(tmp_path):
    result = stream_ad(
        "replay", "p.csv", "--ignore", "fraud", "--alerts", "a.jsonl", "--scores", "s.jsonl.gz"
    )
    assert result.status == 0
    assert "using the field 'at' as the time" in result.err
    assert re.search(r"CRITICAL .*amount .*replay/0/1400", result.out)
    alert = json_lines((tmp_path / "a.jsonl").read_text())[0]
    assert (alert["offset"], alert["started_at"]) == (1400, "2026-03-01T23:20:00.000Z")
    written = json_lines(gzip.decompress((tmp_path / "s.jsonl.gz").read_bytes()))
    assert [score["offset"] for score in written] == list(range(1500))


def test_a_table_and_json_lines_give_the_same_scores(tmp_path):
    assert scores("p.csv") == scores(write_lines(tmp_path / "p.jsonl", payments()))


def test_a_label_is_evaluated_and_never_scored(tmp_path):
    unlabelled = [{name: value for name, value in row.items() if name != "fraud"} for row in payments()]
    assert scores("p.csv", "--label", "fraud") == scores(write_table(tmp_path / "u.csv", unlabelled))
    assert "AUROC 1.0000" in stream_ad("replay", "p.csv", "--label", "fraud").out


def test_labels_follow_events_where_a_message_holds_several(tmp_path):
    rows = payments()
    path = write_lines(tmp_path / "p.jsonl", [rows[at : at + 3] for at in range(0, len(rows), 3)])
    assert re.search(r"AUROC 1.0000.*\(1 of", stream_ad("replay", path, "--label", "fraud").out)


def test_flags_say_the_same_as_a_topology():
    declared = scores("p.csv", "--topology", "shop.yaml", "--pipeline", "payments")
    flagged = scores("p.csv", "--key", "shop", "--time", "at", "--ignore", "fraud", "--detector", "knn")
    assert [(it["key"], it["score"]) for it in declared] == [(it["key"], it["score"]) for it in flagged]
    assert declared[0]["id"] == "payments/0/0"


def test_a_topology_without_a_time_is_not_given_one():
    assert scores("p.csv", "--topology", "shop.yaml", "--pipeline", "other")[0]["time"] is None


def test_bad_messages_are_dead_letters_that_change_no_score(tmp_path):
    path = write_lines(tmp_path / "p.jsonl", payments())
    clean = [score["score"] for score in scores(path)]
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"\n".join([*lines[:700], b'{"amount": ', b'{"shop": "\xff"}', *lines[700:]]))
    assert [score["score"] for score in scores(path, "--dead-letters", "d")] == clean
    cut, binary = json_lines((tmp_path / "d").read_text())
    assert (cut["offset"], cut["value"]) == (700, '{"amount": ')
    assert base64.b64decode(binary["value_base64"]) == b'{"shop": "\xff"}'


def test_a_ragged_row_is_reported_by_line_and_not_copied_under_redact(table):
    table.write_text(table.read_text() + "1772413200,secret\n")
    result = stream_ad("replay", table, "--dead-letters", "-", "--set", "redact=shop")
    assert "line 1502 has 2 values" in result.err
    assert json_lines(result.out)[0]["cause"] == "bad_row"
    assert "secret" not in result.out + result.err


def test_an_input_that_ends_while_warming_up_says_so(table):
    assert "still warming up" in stream_ad("replay", write_table(table, payments(20))).out


def test_it_says_which_rows_of_a_short_series_were_not_judged(tmp_path):
    rows = [{"at": 1_772_413_200 + 60 * at, "load": 50 + at * 7 % 5} for at in range(80)]
    result = stream_ad("replay", write_lines(tmp_path / "m.jsonl", rows), "--kind", "metrics", "--time", "at")
    assert "Not judged: the first events, up to offset 31." in result.out


def test_it_tells_rows_with_nothing_to_score_from_the_warm_up_and_shows_the_blindness(tmp_path):
    rows = [{"at": 1_772_413_200 + 60 * at, "load": 50 + at % 5 if at < 80 else "high"} for at in range(130)]
    out = stream_ad(
        "replay", write_lines(tmp_path / "m.jsonl", rows), "--kind", "metrics", "--time", "at"
    ).out
    assert "Not judged: 50 events with nothing to score, and 32 that the model warmed up on." in out
    assert "load is not watched: it holds text" in out


def test_a_named_field_may_first_appear_late_but_must_appear(tmp_path):
    path = write_lines(tmp_path / "p.jsonl", [*payments(), {"coupon": "x"}])
    assert stream_ad("replay", path, "--ignore", "coupon").status == 0
    result = stream_ad("replay", path, "--ignore", "cupon")
    assert result.status == 2
    assert result.err.endswith("error: ignore: no event has the field 'cupon'; did you mean 'coupon'?\n")


def test_control_codes_in_the_data_never_reach_the_terminal(tmp_path):
    rows = [{"\x1b[2J[red]": row["amount"], "shop": "\x07"} for row in payments()]
    result = stream_ad("replay", write_lines(tmp_path / "p.jsonl", rows), "--key", "shop")
    assert r"\x1b[2J[red]" in result.out
    assert not set("\x1b\x07") & set(result.out + result.err)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "there is no file absent.csv"),
        (".", "is a folder with no PNG"),
        ("/dev/null", "holds no events"),
        ("p.csv --key shp", "key: no event has the field 'shp'; did you mean 'shop'?"),
        ("p.csv --label Fraud", "--label: no event has the field 'Fraud'; did you mean 'fraud'?"),
        ("p.csv --label shop --key shop", "cannot also be the key"),
        ("p.csv --time shop", "no message of p.csv can be read (offset 0: shop: not a time"),
        ("p.csv --detector lofe", "did you mean 'lof'?"),
        ("p.csv --topology shop.yaml", "add --pipeline with one of payments, other"),
        ("p.csv --topology shop.yaml --pipeline paymnts", "did you mean 'payments'?"),
        ("p.csv --since 1h", "add --broker"),
        ("p.csv --model absent", "there is no model in absent"),
        ("p.csv --scores absent/s", "there is no folder absent"),
        ("p.csv --scores s --alerts ./s", "which --scores writes"),
        ("p.csv --topology shop.yaml --pipeline other --alerts shop.yaml", "would overwrite shop.yaml"),
        ("p.csv --scroes s", "--scores"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(arguments, cause):
    result = stream_ad("replay", *arguments.split())
    [error] = [line for line in result.err.splitlines() if not line.startswith("note: ")]
    assert (result.status, result.out) == (2, "")
    assert cause in error


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_the_input_is_not_overwritten_under_another_name(table, link):
    before = table.read_bytes()
    getattr(table.with_name("link"), link)(table)
    assert stream_ad("replay", table, "--scores", "link").status == 2
    assert table.read_bytes() == before


def test_an_escalated_alert_is_one_incident_and_held_ones_are_counted(table):
    rows = payments(4000, fault_at=3902)
    rows[3900]["amount"], rows[3000]["amount"] = 80, -1e9
    flags = ("--kind", "records", "--ignore", "fraud", "--set", "alerts={escalate: true, direction: up}")
    summary = stream_ad("replay", write_table(table, rows), *flags).out
    assert summary.count("replay/0/3900") == 1
    assert re.search(r"CRITICAL .*was a warning, replay/0/3900", summary)
    assert "held back by alerts.direction" in summary
