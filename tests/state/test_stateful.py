"""Declared state: its names, dtypes, fingerprints and migrations."""

import enum
from pathlib import Path

import numpy as np
import pytest

from stream_ad.errors import CorruptState, NewerFormat
from stream_ad.kernels import kernel
from stream_ad.settings import Settings
from stream_ad.state.migrations import as_records, upgrade
from stream_ad.state.snapshot import Snapshot, State
from stream_ad.state.stateful import SavedState, Stateful, fits, stored
from stream_ad.state.stores import Blocks, Objects, Rows

SLOTS = 300  # three parts
RANGE = np.dtype([("low", "f8"), ("high", "f8")])


class First(Stateful):
    events = stored("events", 0)
    ranges = stored("ranges", Rows(np.float64, 2))
    latest = stored("latest", Blocks(np.float32))
    names = stored("names", Objects())


def saved_first(fingerprint=None):
    first = First(fingerprint)
    state = State({"part": first})
    state.reserve(SLOTS)
    first.events = 7
    first.ranges.data[:SLOTS] = np.arange(2 * SLOTS).reshape(-1, 2)
    first.latest[299], first.names.data[130] = np.array([[1, 2, 3]], np.float32), "web-1"
    return dict(state.dump(everything=True))


def loaded(component, parts):
    """What was reset."""
    return State({"part": component}).load(Snapshot(parts), ["part"])


def test_python_names_are_free_to_change():
    class Renamed(Stateful):
        count = stored("events", 0)
        bounds = stored("ranges", Rows(np.float64, 2))

    assert loaded(renamed := Renamed(), saved_first()) == set()
    assert (renamed.count, renamed.bounds.data[299].tolist()) == (7, [598, 599])


def test_instances_share_no_initial_value():
    one, other = First(), First()
    one.names.data[0], one.ranges.data[0] = "a", 1
    assert (other.names.data, other.ranges.data.any()) == ({}, False)


class Third(Stateful):
    version = 3
    seen = stored("seen", np.zeros(1, np.int64))
    ranges = stored("ranges", Rows(RANGE))
    latest = stored("latest", Blocks(np.float64, dimensions=1))
    names = stored("names", Objects())

    def migrate(self, version, saved):
        if version == 1:
            saved.shared["seen"] = np.array([saved.shared.pop("events")])
            saved.per_key["ranges"] = as_records(saved.per_key["ranges"], RANGE)
        else:
            saved.per_key["latest"] = [
                it if it is None else it[0].astype(float) for it in saved.per_key["latest"]
            ]
            saved.fingerprint["zone"] = "UTC"


def test_shared_and_per_key_state_migrate_through_each_version_and_are_saved_in_the_new_one():
    third = Third({"zone": "UTC"})
    state = State({"part": third})
    assert state.load(Snapshot(saved_first()), ["part"]) == set()
    again = Third({"zone": "UTC"})
    assert loaded(again, dict(state.dump(everything=False))) == set()
    for one in (third, again):
        assert one.seen.tolist() == [7] and one.names.data == {130: "web-1"}
        assert one.ranges.data["high"][:SLOTS].tolist() == list(range(1, 600, 2))
        assert one.latest.slots() == [299] and one.latest[299].tolist() == [1, 2, 3]


def test_a_later_version_is_refused():
    with pytest.raises(NewerFormat, match="part"):
        loaded(First(), dict(State({"part": Third()}).dump(everything=True)))


@pytest.mark.parametrize("store", [Rows(np.float32, 2), Rows(RANGE)])
def test_a_changed_dtype_with_no_migration_is_refused_and_not_misread(store):
    class Changed(Stateful):
        ranges = stored("ranges", store)

    with pytest.raises(CorruptState, match="float64"):
        loaded(Changed(), saved_first())


def test_an_array_that_has_lost_its_declared_dtype_is_not_saved():
    third = Third()
    third.seen = third.seen / 2
    with pytest.raises(TypeError, match="seen holds float64"):
        third.dump_shared()


class Runtime(Settings):
    affects_state = False
    threads: int = 1


class Before(Settings):
    k: int = 10
    gone: bool = True


class After(Settings):
    k: float = 10
    added: str = "mean"
    runtime: Runtime = Runtime()


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        (After(), True),
        (After(k=10, added="mean"), True),
        (After(runtime=Runtime(threads=8)), True),
        (After(added="median"), False),
        (After(k=11), False),
    ],
)
def test_state_outlives_a_new_setting_until_that_is_changed(settings, kept):
    first = First({"detectors": [("knn", settings)]})
    reset = loaded(first, saved_first({"detectors": [("knn", Before())]}))
    assert (reset, first.events) == ((set(), 7) if kept else ({"part"}, 0))


def test_a_fingerprint_is_the_same_whatever_the_default():
    class OtherDefault(Settings):
        k: int = 5
        gone: bool = True

    assert saved_first({"knn": OtherDefault(k=10)}) == saved_first({"knn": Before()})


def test_the_fingerprint_of_a_plug_in_with_any_settings_migrates_from_format_1():
    class Mode(enum.Enum):
        FAST = "fast"

    class Odd(Settings):
        mode: Mode = Mode.FAST
        file: Path = Path("a (b.txt")
        text: str = 'it\'s "<a: b>" ]'
        limits: tuple[float, ...] = (1e-9, -2.5)
        weights: dict[str, int] = {"a": 1}  # noqa: RUF012

    text = "records" + repr((("a b", "c"), False)) + repr([("odd", Odd().model_dump())])
    sections = {"own.models": SavedState(1, text, {}, {})}
    upgrade(sections, written_format=1)
    known = {"vectors": "records", "key": ("a b", "c"), "key_hidden": False}
    assert fits(known | {"detectors": [("odd", Odd())]}, sections["own.models"].fingerprint)
    assert not fits(known | {"detectors": [("odd", Odd(file="c"))]}, sections["own.models"].fingerprint)


@kernel
def _double_and_count(blocks, slots):
    cells = 0
    for slot in slots:
        blocks[slot][:] *= 2
        cells += blocks[slot].size
    return cells


def test_a_kernel_reads_and_writes_blocks_by_slot():
    blocks = Blocks(np.float32)
    blocks[0] = np.arange(6, dtype=np.float32).reshape(3, 2).T
    blocks.reserve(SLOTS)
    assert _double_and_count(blocks, np.array([0, 5])) == 6
    assert blocks[0].tolist() == [[0, 4, 8], [2, 6, 10]]
    with pytest.raises(TypeError, match="float64"):
        blocks[1] = np.zeros((2, 2))
