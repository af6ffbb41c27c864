import json

import pytest

from stream_ad.inputs.files.reader import open_messages
from stream_ad.inputs.files.streams import FileOptions
from stream_ad.inputs.values import as_truth, is_missing, parse_cell
from stream_ad.offline.evaluation import NORMAL, read_labels

NOES = [False, 0, -0.0, "0.00", "FALSE", "f", " No ", "N"]


def test_yes_and_no_are_read_in_any_spelling_and_nothing_else_is():
    assert {as_truth(it) for it in [True, 1, 1.0, "1.00", "TRUE", "t", "Yes", "y"]} == {True}
    assert {as_truth(it) for it in NOES} == {False}
    assert {as_truth(it) for it in [None, "", "maybe", 2, -1, 0.5, "inf", [0]]} == {None}


def test_a_label_column_takes_each_of_them_for_normal():
    rows = [{"fraud": it} for it in [*NOES, "Normal.", "negative", "none"]]
    assert set(read_labels(rows, "fraud").tolist()) == {NORMAL}


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("12", 12),
        ("+.5", 0.5),
        ("1e3", 1000.0),
        ("12,5", 12.5),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1,234,567", 1234567),
        ("(12)", -12),
        ("\N{MINUS SIGN}2.125", -2.125),
        ("12%", 12),
        ("-$1,234.5", -1234.5),
        ("21,5 °C", 21.5),
        ("TRUE", True),
        ("false", False),
        ("00123", "00123"),
        ("Ko\u0308ln", "Köln"),
        *((cell, None) for cell in ("", "N/A", "n.a.", "-nan", "NaT", "None", "---", "#DIV/0!")),
    ],
)
def test_a_cell_means_the_same_in_a_message_as_in_a_file(tmp_path, cell, value):
    (path := tmp_path / "a.csv").write_text(f"n\tcell\n1\t{cell}\n2\t{cell}\n")
    _, [batch] = open_messages(path, FileOptions(), "records")
    for found in (parse_cell(cell), json.loads(batch.values[0])["cell"]):
        assert (found, type(found)) == (value, type(value))
    assert is_missing(cell) == (value is None)


@pytest.mark.parametrize(
    "cell",
    [
        "1,234",
        "1,2,3",
        "$1,234",
        "3,5 kg",
        "555 123 456",
        "192.168.100.200",
        "none",
        "NAT",
        "#general",
        "9" * 20,
    ],
)
def test_a_cell_that_only_its_column_could_settle_stays_text(cell):
    assert parse_cell(cell) == cell
