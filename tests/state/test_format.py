"""Saved state is versioned data. `fixtures/` has snapshots and models, with the scores they gave."""

import base64
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.errors import CorruptState, NewerFormat
from stream_ad.models.folder import load_model
from stream_ad.state import packing
from tests.support.streams import Run, noise, pipeline, records, run

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="module")
def parts():
    return run(records(noise(300), shop=["a"] * 300), key="shop").restart().saved


def opened(name, folder):
    shutil.unpack_archive(FIXTURES / f"{name}.zip", folder)
    sequel = json.loads((folder / "sequel.json").read_text())
    return sequel | {"messages": [base64.b64decode(message) for message in sequel["messages"]]}


@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("kind", ["records", "logs", "metrics", "windows"])
def test_a_snapshot_of_each_format_opens_whole(kind, version, tmp_path):
    sequel = opened(f"{kind}-{version}", tmp_path)
    chosen = pipeline(**sequel["settings"])
    partition, notices = chosen.restore({path.name: path.read_bytes() for path in tmp_path.iterdir()})
    assert (notices, partition.keys, partition.open_incidents) == ([], sequel["keys"], sequel["open"])
    running = Run(chosen, partition).feed(sequel["messages"])
    assert running.scores == pytest.approx(sequel["scores"], abs=0.05)
    assert [alert.id for alert in running.resolved] == sequel["resolved"]


@pytest.mark.parametrize("version", [1])
@pytest.mark.parametrize("method", ["records", "logs", "metrics", "date", "e3"])
def test_a_model_of_each_format_scores_as_it_did(method, version, tmp_path):
    sequel = opened(f"{method}-model-{version}", tmp_path)
    scores = run(sequel["messages"], model=load_model(tmp_path), **sequel["settings"]).scores
    assert scores == pytest.approx(sequel["scores"], abs=0.05)


def test_a_newer_format_is_refused(parts, monkeypatch):
    monkeypatch.setattr(packing, "FORMAT", packing.FORMAT + 1)
    newer = packing.pack({})
    monkeypatch.undo()
    with pytest.raises(NewerFormat, match="upgrade stream-ad"):
        pipeline(key="shop").restore(parts | {"keys-0": newer})


def test_a_newer_section_is_refused(parts):
    shared = packing.unpack(parts["shared"])
    shared["sections"]["clock"]["version"] += 1
    with pytest.raises(NewerFormat, match="clock"):
        pipeline(key="shop").restore(parts | {"shared": packing.pack(shared)})


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(name=st.sampled_from(["shared", "keys-0"]), place=st.integers(6, 2**20), cut=st.booleans())
def test_any_damage_is_noticed(parts, name, place, cut):
    damaged = bytearray(parts[name])
    place = max(place % len(damaged), 6)
    damaged[place] ^= 1
    with pytest.raises(CorruptState):
        pipeline(key="shop").restore(parts | {name: bytes(damaged[:place] if cut else damaged)})


@pytest.mark.parametrize("name", ["shared", "keys-0"])
def test_a_missing_part_or_a_pickle_is_refused(parts, name):
    for other in ({}, {name: pickle.dumps({})}):
        with pytest.raises(CorruptState):
            pipeline(key="shop").restore({key: part for key, part in parts.items() if key != name} | other)


def test_only_arrays_of_numbers_can_be_saved():
    with pytest.raises(NotImplementedError):
        packing.pack(np.array([object()]))
