import asyncio
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from stream_ad.errors import UserError
from stream_ad.kinds.text.embedding import encoder_for
from stream_ad.models.version import ModelVersion
from stream_ad.service.executor import PipelineExecutor
from tests.neural.made_text import SPACE
from tests.support.commands import json_lines, stream_ad, write_lines
from tests.support.streams import Run, batch_of, pipeline, run
from tests.support.texts import kitchen, space

TOPOLOGIES = Path(__file__).parents[3] / "topologies"


def test_the_score_comes_from_the_mean_distance_to_the_nearest_of_the_window(settings_for):
    texts = kitchen(300)
    scored = run(texts, **settings_for("embedding", {"k": 3, "window": 250}))
    vectors = encoder_for(scored.pipeline.settings).encode([text["text"] for text in texts])
    distance = np.sort(np.linalg.norm(vectors[-251:-1] - vectors[-1], axis=1))[:3].mean()
    similarity = 1 - distance**2 / 2
    assert scored.messages[-1]["detectors"] == {"embedding": pytest.approx(1 / similarity - 1, abs=1e-5)}


def test_any_vector_detector_runs_on_the_embeddings(detectors):
    chosen = [{"embedding": detectors["embedding"]}, "core", "gaussian"]
    *usual, odd = run(kitchen(300) + space(1), kind="text", detectors=chosen).messages[-50:]
    for name in ("core", "gaussian"):
        assert odd["detectors"][name] > np.median([score["detectors"][name] for score in usual]) * 1.5


def test_a_wholly_foreign_text_alerts_under_the_default_budget(settings_for):
    foreign = {"text": " ".join(SPACE)}
    assert [alert.offset for alert in run([*kitchen(1000), foreign], **settings_for("embedding")).firing] == [
        1000
    ]


def test_another_device_keeps_the_state_and_another_encoding_does_not(settings_for):
    first = run(kitchen(200), **settings_for("embedding"))
    first.restart(pipeline(**settings_for("embedding", {"inference": {"batch_size": 8}}))).feed(kitchen(1))
    assert (first.restore_notices, first.messages[-1]["status"]) == ([], "scored")
    first.restart(pipeline(**settings_for("embedding", {"max_tokens": 9}))).feed(kitchen(1))
    assert "encoder" in first.restore_notices[0] and first.messages[-1]["status"] == "warming_up"


@pytest.mark.parametrize("learn", [False, True])
def test_a_model_of_another_encoding_is_refused(settings_for, learn):
    training = pipeline(**settings_for("embedding"))
    files = Run(training, training.start(training=True)).feed(kitchen(200)).partition.trained_files()
    with pytest.raises(UserError, match="train again"):
        pipeline(
            ModelVersion("v0001", {}, files), **settings_for("embedding", {"max_tokens": 9}, learn=learn)
        ).start()


def test_log_lines_are_dated_and_embedded_without_their_header_and_ids(settings_for):
    lines = [
        f"2026-03-01 09:{at // 60:02}:{at % 60:02} INFO flour butter oven {at * 7919 + 1000}".encode()
        for at in range(300)
    ]
    scored = run([*lines, b"2026-03-01 09:05:00 INFO orbit comet"], **settings_for("embedding", kind="logs"))
    assert scored.messages[-2]["detectors"] == {"embedding": 0}
    [alert] = scored.firing
    assert alert.started_at == "2026-03-01T09:05:00.000Z" and alert.summary.endswith(": orbit comet")


def test_the_example_topology_scores_its_tickets_and_flags_another_subject(
    encoder_folder, tmp_path, monkeypatch
):
    """The tiny encoder knows none of the spam's words, so a subject that it knows stands in."""
    monkeypatch.setenv("ENCODER", str(encoder_folder))
    tickets = json_lines(subprocess.check_output([sys.executable, TOPOLOGIES / "tickets.py"], text=True))
    tickets[800]["body"] = " ".join(SPACE)
    path = write_lines(tmp_path / "tickets.jsonl", tickets)
    result = stream_ad("replay", path, "--topology", TOPOLOGIES / "tickets.yaml", "--alerts", "-")
    alert = json_lines(result.out)[0]
    assert (alert["offset"], alert["labels"]) == (
        800,
        {"team": "support", "channel": tickets[800]["channel"]},
    )


def test_without_torch_ngram_works_and_a_network_says_how_to_install_it(tmp_path):
    path = write_lines(tmp_path / "texts.jsonl", kitchen(5))
    script = f"""
import sys
sys.modules["torch"] = None
from tests.support.commands import stream_ad
for detector in ("ngram", "embedding", "date", "cvdd"):
    result = stream_ad("replay", {str(path)!r}, "--kind", "text", "--detector", detector)
    print(result.status, "pip install" in result.err)
"""
    lines = subprocess.check_output(
        [sys.executable, "-c", script], text=True, cwd=TOPOLOGIES.parent
    ).splitlines()
    assert lines == ["0 False", "2 True", "2 True", "2 True"]


def test_a_worker_s_partitions_share_the_encoder_s_batches(settings_for):
    patient = {"inference": {"device": "cpu", "batch_size": 2, "max_wait_ms": 10_000}}
    executor = PipelineExecutor("p", pipeline(**settings_for("embedding", patient)).settings)
    _, shared = executor.models.newest

    async def two_partitions():
        batches = (batch_of([text]) for text in (b"flour", b"sugar"))
        return await asyncio.gather(*(executor.timed(shared.prepare, batch) for batch in batches))

    # Neither has to wait out its ten seconds, since the other fills the batch.
    assert max(seconds for _, seconds in asyncio.run(two_partitions())) < 9
