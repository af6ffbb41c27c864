from stream_ad.inputs.values import as_truth
from stream_ad.offline.evaluation import NORMAL, read_labels

NOES = [False, 0, -0.0, "0.00", "FALSE", "f", " No ", "N"]


def test_yes_and_no_are_read_in_any_spelling_and_nothing_else_is():
    assert {as_truth(it) for it in [True, 1, 1.0, "1.00", "TRUE", "t", "Yes", "y"]} == {True}
    assert {as_truth(it) for it in NOES} == {False}
    assert {as_truth(it) for it in [None, "", "maybe", 2, -1, 0.5, "inf", [0]]} == {None}


def test_a_label_column_takes_each_of_them_for_normal():
    rows = [{"fraud": it} for it in [*NOES, "Normal.", "negative", "none"]]
    assert set(read_labels(rows, "fraud").tolist()) == {NORMAL}
