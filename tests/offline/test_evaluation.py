import re

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, precision_score, recall_score, roc_auc_score

from stream_ad.offline import evaluation, job
from stream_ad.offline.sampling import StreamSampler
from tests.support.commands import json_lines, payments, stream_ad, write_lines

TOP = ("--set", "alerts.top_percent=5")


@pytest.fixture
def replay(tmp_path):
    def replay(rows, *flags):
        """The summary, and then the report's section on labels as text."""
        path, report = write_lines(tmp_path / "p.jsonl", rows), tmp_path / "report.html"
        result = stream_ad("replay", path, "--label", "fraud", "--report", report, *flags)
        assert result.status == 0, result.err
        section = report.read_text().partition('id="labels"')[2].partition("</section>")[0]
        return result.out + (" ".join(re.sub("<[^>]*>", " ", section).split()) if "<table" in section else "")

    return replay


def overlapping(count=3000):
    """Frauds that are only somewhat larger, so that no figure is 0 or 1."""
    rows, random = payments(count, fault_at=None), np.random.default_rng(0)
    for at in random.choice(count, count // 20, replace=False):
        rows[at] |= {"fraud": 1, "amount": rows[at]["amount"] + 12}
    return rows


def figures(summary):
    rows = re.findall(r"(\w+)((?: \d\.\d{4}){4})", summary)
    return {name: list(map(float, cells.split())) for name, cells in rows}


def test_each_detector_and_the_ensemble_get_the_figures_that_scikit_learn_gives(replay, tmp_path):
    rows = overlapping()
    summary = replay(rows, *TOP, "--detector", "knn", "--detector", "gaussian", "--scores", tmp_path / "s")
    printed = figures(summary)
    assert f"AUROC of each detector: knn {printed['knn'][0]:.4f}, gaussian" in summary
    scores = [it for it in json_lines((tmp_path / "s").read_text()) if it["status"] == "scored"]
    truth, flagged = [rows[it["offset"]]["fraud"] for it in scores], [it["anomaly"] for it in scores]
    assert list(printed) == ["ensemble", "knn", "gaussian"]
    for name, row in printed.items():
        own = np.array([it["detectors"].get(name, it["score"]) for it in scores])
        alerts = flagged if name == "ensemble" else own >= np.sort(own)[-sum(flagged)]
        expected = [roc_auc_score(truth, own), average_precision_score(truth, own)]
        expected += [precision_score(truth, alerts), recall_score(truth, alerts)]
        assert row == pytest.approx(expected, abs=1e-4)
        assert all(0.1 < figure < 0.99 for figure in row)


def test_only_anomalies_thins_the_file_and_not_the_figures(replay, tmp_path):
    thinned = replay(overlapping(), *TOP, "--set", "outputs.only_anomalies=true", "--scores", tmp_path / "s")
    assert thinned == replay(overlapping(), *TOP)
    assert {score["anomaly"] for score in json_lines((tmp_path / "s").read_text())} == {True}


def test_a_long_input_is_sampled_and_its_alerts_are_still_counted_exactly(replay, monkeypatch):
    exact = figures(replay(overlapping(6000), *TOP))["ensemble"]
    monkeypatch.setattr(evaluation, "KEPT_PER_CLASS", 2000)
    summary = replay(overlapping(6000), *TOP)
    assert re.search(r"rest on a sample of 1,\d{3} events", summary)
    assert figures(summary)["ensemble"][:2] == pytest.approx(exact[:2], abs=0.05)
    assert figures(summary)["ensemble"][2:] == exact[2:]


def test_alerts_and_labelled_runs_are_counted_by_key(replay):
    rows = payments(3000, fault_at=None)
    rows[2000]["amount"] = 1e6  # a false alarm
    for row in rows[2500:2530]:
        row |= {"fraud": 1, "amount": -1e9} if row["shop"] == "a" else {}
    rows[1000]["fraud"] = 1  # missed
    summary = replay(rows, "--key", "shop", "--set", "alerts.false_alarms=1e-5")
    assert "opened on a labelled anomaly: 1 of 2" in summary
    assert "with a flagged event: 1 of 2" in summary
    assert "Caught 1 of 2 labelled runs" in summary and "Runs caught" in summary


def test_an_alert_that_was_held_into_the_next_batch_is_judged_by_the_event_that_began_it(replay, monkeypatch):
    monkeypatch.setattr(job, "BATCH_SIZE", 1000)
    rows = payments(1100, fault_at=999)
    for row in rows[1000:1005]:
        row["amount"] = 1e9
    assert "opened on a labelled anomaly: 1 of 1" in replay(
        rows, "--kind", "records", "--set", "alerts.for=3"
    )


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (lambda at: 0, "scored events are labelled normal"),
        (lambda at: "fine", "are labelled anomalous; 0, false"),
        (lambda at: at < 3, "labelled anomalous (3 events) came during the warm-up"),
        (lambda at: 0 if at < 3 else None, "no scored event has a label"),
    ],
)
def test_labels_of_one_class_get_the_cause(replay, label, cause):
    summary = replay([row | {"fraud": label(at)} for at, row in enumerate(payments(400))])
    [line] = [line for line in summary.splitlines() if "AUROC" in line]
    assert line.startswith("No AUROC, which needs both classes")
    assert cause in line


def test_a_sample_is_even_and_the_same_however_the_stream_is_cut():
    def sample(step):
        sampler, kept = StreamSampler(500), np.empty(0, int)
        for first in range(0, 60_000, step):
            kept = np.append(kept, first + sampler.offer(step))
            kept = kept if (staying := sampler.thin()) is None else kept[staying]
        return kept

    assert np.array_equal(sample(100), sample(60_000))
    assert 250 <= len(sample(100)) <= 500
    assert np.ptp(np.bincount(sample(100) // 6000)) <= 3
