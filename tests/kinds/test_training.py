import time
from collections import Counter
from itertools import groupby

import numpy as np
import pytest

from stream_ad.kinds.training import BLOCK, BufferLimits, TrainingBuffer, TrainingStage
from stream_ad.state.snapshot import Snapshot, State
from stream_ad.state.stateful import SavedState


def buffer_of(events=1000, size=10**9):
    buffer = TrainingBuffer(BufferLimits(events, size, size_of=lambda item: 10), {}, {})
    buffer.slot_owners.since.reserve(2)
    return buffer


def add(buffer, *span):
    numbers = list(range(*span))
    buffer.add(numbers, np.ones(len(numbers), np.int64))
    return buffer


def items_in(buffer):
    return [event.item for event in buffer.take()]


def test_within_its_limits_a_buffer_keeps_every_event_until_it_is_taken():
    buffer = add(buffer_of(), 1000)
    assert items_in(buffer) == list(range(1000))
    assert items_in(buffer) == []


@pytest.mark.parametrize("limits", [{"events": 1000}, {"events": 10**9, "size": 10_000}])
def test_a_long_input_is_thinned_evenly(limits):
    kept = items_in(add(buffer_of(**limits), 10_000))
    assert 700 <= len(kept) <= 1000
    assert np.ptp(np.histogram(kept, 5, (0, 10_000))[0]) <= 3 * BLOCK


def test_thinning_keeps_whole_stretches_so_that_runs_survive():
    kept = items_in(add(buffer_of(), 10_000))
    assert {len(list(run)) for _, run in groupby(kept, lambda number: number // BLOCK)} == {BLOCK}


@pytest.mark.parametrize("period", [2, 24, 32, 64, 100, 128])
def test_thinning_does_not_alias_with_a_cycle_in_the_input(period):
    kept = items_in(add(buffer_of(10_000), 100_000))
    counts = Counter(number % period for number in kept)
    assert [counts[phase] for phase in range(period)] == pytest.approx(
        [len(kept) / period] * period, rel=0.15
    )


def test_a_thinned_buffer_goes_on_after_a_restore_as_if_nothing_had_happened():
    first, second = add(buffer_of(10**9, 10_000), 3003), buffer_of(10**9, 10_000)
    saved = Snapshot(dict(State({"buffer": first}).dump(everything=True)))
    State({"buffer": second}).load(saved, ["buffer"])
    assert items_in(add(second, 3003, 10_000)) == items_in(add(buffer_of(10**9, 10_000), 10_000))


def test_an_event_loses_a_slot_that_has_gone_to_another_key():
    buffer = add(buffer_of(), 400)
    buffer.slot_owners.since.clear(np.array([1]))
    assert [event.slot for event in add(buffer, 400, 800).take()] == [0] * 400 + [1] * 400


@pytest.mark.parametrize(
    ("thinning", "keeps"),
    [
        ({"stride": 4, "characters": 0}, lambda number: number // 16 % 4 == 0),
        ({"share": 0.25, "bytes": 0}, lambda number: number * 0.6180339887498949 % 1 < 0.25),
    ],
)
def test_a_buffer_that_version_1_thinned_opens_whole_and_stays_even(thinning, keeps):
    old = list(filter(keeps, range(15_000)))
    shared = {"entries": [[number, 0, number] for number in old], "seen": 15_000, **thinning}
    saved, buffer = SavedState(1, {}, shared, {}), buffer_of(4000)
    buffer.migrate(1, saved)
    buffer.load_shared(saved.shared)
    assert [entry.item for entry in buffer.entries] == old
    kept = items_in(add(buffer, 15_000, 60_000))
    assert np.mean(np.array(kept) < 15_000) == pytest.approx(0.25, abs=0.02)


def test_stages_share_the_progress_and_the_time_limit():
    heard = []
    first, rest = TrainingStage(heard.append, time_limit=1000, starts_at=time.monotonic() - 850).split(0.8)
    second, third = rest.split(0.5)
    for stage in (first, second, third):
        stage.progress(0.5)
    assert heard == pytest.approx([0.4, 0.85, 0.95])
    assert [stage.time_limit for stage in (first, second, third)] == pytest.approx([800, 100, 100])
    assert [stage.is_overdue() for stage in (first, second, third)] == [True, False, False]
