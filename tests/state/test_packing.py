"""Saved state is versioned data, and never code."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.errors import CorruptState, NewerFormat
from stream_ad.state import packing
from tests.support.streams import noise, pipeline, records, run


@pytest.fixture(scope="module")
def parts():
    return run(records(noise(300), shop=["a"] * 300), key="shop").restart().saved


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
