from tests.support.commands import json_lines, stream_ad
from tests.support.logs import line, ordinary


def test_date_trains_on_log_lines_and_its_model_singles_out_a_strange_one(tmp_path):
    good, today, model, scores = (tmp_path / name for name in ("good.log", "today.log", "model", "scores"))
    good.write_bytes(b"\n".join(ordinary(1000)))
    today.write_bytes(b"\n".join([*ordinary(200, 1000), line(1200, "Ledger journal corrupted badly")]))
    trained = stream_ad(
        "train", good, "--detector", "date", "--set", "detectors.date.steps=150", "--out", model
    )
    assert trained.status == 0
    assert stream_ad("replay", today, "--model", model, "--scores", scores).status == 0
    *usual, strange = (score["score"] for score in json_lines(scores.read_text()))
    assert strange > max(usual)
