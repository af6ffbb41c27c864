"""The examples of docs/reference/detectors.md, built and installed as their author would."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest

from stream_ad.detectors import registry
from stream_ad.detectors.base import Queries
from stream_ad.detectors.plain import PlainDetector
from stream_ad.errors import UserError
from stream_ad.settings.section import Misplaced
from stream_ad.state.stores import Blocks
from tests.support.streams import noise, pipeline, records, run

PAGE = (Path(__file__).parents[2] / "docs/reference/detectors.md").read_text()


@pytest.fixture(scope="module")
def replay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for language, name in (("python", "my_detectors.py"), ("toml", "pyproject.toml")):
        (folder / name).write_text("\n".join(re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)))
    with (folder / "pyproject.toml").open("a") as project:
        project.write('fast_box = "my_detectors:FastBox"\nmisspelt = "my_detectors:Corner"\n')
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "-t", folder / "site", folder], check=True
    )
    table = noise(1500, 3)
    table[1400, 1] = 500
    np.savetxt(folder / "rows.csv", table, delimiter=",", header="a,b,c", comments="")
    path = os.pathsep.join([str(folder / "site"), str(Path(__file__).parents[2])])

    def replay(*arguments):
        command = [
            sys.executable,
            "-m",
            "stream_ad",
            "replay",
            folder / "rows.csv",
            "--kind",
            "records",
            *arguments,
        ]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)

    return replay


def test_an_installed_detector_can_be_named_and_scores(replay, tmp_path):
    result = replay("--detector", "box", "--scores", tmp_path / "scores.jsonl")
    assert result.returncode == 0, result.stderr
    fault = json.loads((tmp_path / "scores.jsonl").read_text().splitlines()[1400])
    assert fault["anomaly"]
    assert fault["detectors"] == {"box": pytest.approx(500, rel=0.15)}


def test_the_compiled_example_scores_as_the_plain_one(replay, tmp_path):
    result = replay("--detector", "box", "--detector", "fast_box", "--scores", tmp_path / "scores.jsonl")
    assert result.returncode == 0, result.stderr
    scores = [
        json.loads(line)["detectors"] for line in (tmp_path / "scores.jsonl").read_text().splitlines()[128:]
    ]
    assert [it["fast_box"] for it in scores] == [it["box"] for it in scores]


def test_an_entry_point_that_cannot_be_loaded_says_why(replay):
    result = replay("--detector", "misspelt")
    assert result.returncode == 2
    assert "my_detectors:Corner" in result.stderr
    assert "Traceback" not in result.stderr


MISTAKES = {
    "raises": ("raise RuntimeError('no licence')", "no licence"),
    "unparsed": ("def (", "SyntaxError"),
    "unfinished": ("class Own(PlainDetector): pass", "lacks score_rows"),
    "flat": ("class Own(PlainDetector): fit = score_rows = lambda _, one, other: one[0]", "two-dimensional"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_faulty_package_stops_only_the_pipelines_that_name_it(name, tmp_path, monkeypatch):
    code, cause = MISTAKES[name]
    (tmp_path / f"own_{name}.py").write_text(f"from stream_ad.detectors.plain import PlainDetector\n{code}")
    monkeypatch.syspath_prepend(tmp_path)
    offered = registry._offered() | {name: EntryPoint(name, f"own_{name}:Own", registry.ENTRY_POINTS)}
    monkeypatch.setattr(registry, "_offered", lambda: offered)
    rows = records(noise(200))
    assert run(rows, detectors=["knn"]).count("scored") > 0
    with pytest.raises(UserError, match=f"detector {name} .*{cause}"):
        run(rows, detectors=[name])


def test_a_score_that_is_not_a_number_never_reaches_calibration():
    class Broken(PlainDetector):
        def score_rows(self, rows, model):
            return np.full(len(rows), np.nan)

    models = Blocks(np.float32)
    models[0] = np.zeros((1, 1), np.float32)
    with pytest.raises(UserError, match="Broken"):
        Broken(Broken.Settings()).score(Queries.against([[0]], [[0]]), models)


def test_settings_that_river_refuses_are_refused_when_the_topology_is_read():
    with pytest.raises(Misplaced, match="n_cuts"):
        pipeline(detectors=[{"river": {"parameters": {"n_cuts": 3}}}])


@pytest.mark.parametrize("count", [-3, 10**9])
def test_a_count_that_would_blind_river_or_hang_it_is_refused(count):
    with pytest.raises(Misplaced, match="from 1 to 1024"):
        pipeline(detectors=[{"river": {"parameters": {"n_random_cuts": count}}}])


def test_rivers_gaussian_scorer_tells_events_apart_in_a_short_window():
    result = run(records(noise(300, 1)), detectors=[{"river": {"model": "GaussianScorer", "window": 64}}])
    assert np.ptp([message["detectors"]["river"] for message in result.messages[200:]]) > 0.9
