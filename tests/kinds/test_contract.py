"""What holds for every scorer: each kind, with each of its methods, with and without keys."""

import json
import random

import numpy as np
import pytest

from stream_ad import limits
from stream_ad.kinds.registry import KINDS, kind_named
from stream_ad.models.folder import load_model
from tests.kinds.contract_cases import CASES
from tests.neural.conftest import encoder_folder, glove_file, one_thread, word_vectors  # noqa: F401
from tests.support.commands import stream_ad, write_lines
from tests.support.pictures import tiny_encoder
from tests.support.streams import Run, pipeline

LOOSE = {"top_percent": 4}


@pytest.fixture(scope="module", autouse=True)
def small_limits():
    """So that a short stream has evictions."""
    with pytest.MonkeyPatch.context() as patch:
        for name, limit in {"LOG_TEMPLATES": 60, "LOG_SESSIONS": 50, "KEYS_PER_PARTITION": 20}.items():
            patch.setattr(limits, name, limit)
        yield


@pytest.fixture(scope="module")
def files(encoder_folder, glove_file, tmp_path_factory):  # noqa: F811
    image_encoder = tiny_encoder(tmp_path_factory.mktemp("images"))
    return {"{encoder}": encoder_folder, "{vectors}": glove_file, "{image_encoder}": image_encoder}


class Subject:
    """A case, and what it gives when it is fed in one batch."""

    def __init__(self, case, keyed, files, folder):
        written = json.dumps(case.settings | ({"key": "key"} if keyed else {}))
        for name, path in files.items():
            written = written.replace(name, str(path))
        self.case, self.settings, self.model = case, json.loads(written), None
        self.rows = case.stream(case.events)
        if case.trained:
            topology = {"app": "test", "pipelines": {"test": {"topic": "test", **self.settings}}}
            (folder / "t.yaml").write_text(json.dumps(topology))
            flags = "--topology", folder / "t.yaml", "--out", folder / "model", *case.train_flags
            result = stream_ad("train", write_lines(folder / "history.jsonl", self.rows[:850]), *flags)
            assert result.status == 0, result.err
            self.model = load_model(folder / "model")
        self.whole = self.start().feed(self.rows)
        assert self.whole.firing, f"no alert, and {self.whole.count('warming_up')} events were warming up"

    def start(self, alerts=LOOSE):
        return Run(pipeline(self.model, **self.settings, alerts=alerts))


RUNS = [
    (name, keyed) for keyed in (True, False) for name, case in CASES.items() if keyed or case.also_unkeyed
]


def as_parameter(name, keyed):
    has_network = name.startswith(("images", "text")) and "ngram" not in name
    return pytest.param((name, keyed), id=name + "-keyed" * keyed, marks=[pytest.mark.slow] * has_network)


@pytest.fixture(scope="module", params=[as_parameter(*run) for run in RUNS])
def subject(request, files, tmp_path_factory):
    name, keyed = request.param
    return Subject(CASES[name], keyed, files, tmp_path_factory.mktemp(name))


def state_of(run):
    return dict(run.partition.snapshot(everything=True))


def test_every_kind_and_method_has_a_case():
    def methods(kind):
        return {name for family in kind_named(kind).Settings.detector_families for name in family}

    named = {
        next(iter(it)) if isinstance(it, dict) else it
        for case in CASES.values()
        for it in case.settings.get("detectors", ())
    }
    assert {case.settings.get("kind", "records") for case in CASES.values()} == set(KINDS)
    assert set().union(*map(methods, KINDS)) - named <= {"series"}  # the default of metrics


def test_any_split_into_batches_gives_the_same_output_and_state(subject):
    dice, count = random.Random(0), len(subject.rows)
    first_alert = subject.whole.firing[0].offset
    singly = [at for start in (first_alert - 10, dice.randrange(count)) for at in range(start, start + 30)]
    cuts = {at for at in (*singly, *dice.sample(range(count), 20)) if 0 < at < count}
    split = subject.start().feed(subject.rows, cuts)
    assert split.published == subject.whole.published
    assert state_of(split) == state_of(subject.whole)


def test_a_restore_at_any_point_changes_nothing(subject):
    """Among the points are the start, the warm-up, and the middle of an incident."""
    count, restored = len(subject.rows), subject.start()
    points = {
        0,
        20,
        subject.case.warm,
        subject.whole.firing[-1].offset + 1,
        *random.Random(1).sample(range(count), 5),
    }
    for point in sorted({*points, count}):
        restored.feed(subject.rows[restored.offset : point]).restart()
        assert restored.restore_notices == []
    assert restored.published == subject.whole.published


def test_scores_are_finite_once_warm_and_say_so_until_then(subject):
    messages = subject.whole.messages
    assert subject.case.trained or messages[0]["status"] == "warming_up"
    assert len(messages) > subject.case.warm
    for at, message in enumerate(messages):
        if message["status"] == "warming_up":
            assert at < subject.case.warm or "nothing" in message["waiting"]["reason"]
            assert message["waiting"] and not message["anomaly"]
        else:
            assert 0 < message["p_value"] <= 1
            assert message["score"] == pytest.approx(-np.log10(message["p_value"]), abs=1e-9)
            assert None not in message["detectors"].values()  # as NaN and infinity are written


def test_explaining_events_changes_no_score(subject):
    """`min_change` has every anomaly explained."""
    eager = subject.start({"top_percent": 20, "min_change": 1e-9, "resolve_after": 1}).feed(subject.rows)
    assert eager.count("anomalies") >= subject.whole.count("anomalies")
    np.testing.assert_array_equal(eager.scores, subject.whole.scores)
    assert all(alert.summary for alert in eager.firing)


def test_keys_inherit_nothing_when_the_key_changes(subject):
    if subject.model or "key" not in subject.settings:
        pytest.skip("a model refuses another key")
    rekeyed = pipeline(**subject.settings | {"key": "other"})
    state = rekeyed.restore(state_of(subject.whole))[0]._state
    for section in filter(lambda it: it.keyed, state.scorer.sections().values()):
        for store in section.stores().values():
            held = store.dump(1, 4)
            assert not any(held.tobytes()) if isinstance(held, np.ndarray) else not store.bytes_for(0)


def test_memory_stops_growing_though_ever_new_keys_come(subject):
    """By the size of a snapshot, which holds what `state_bytes` does not count too."""
    rows, running, sizes = (
        subject.case.stream(2 * subject.case.full),
        subject.start({"false_alarms": 1e-9}),
        [],
    )
    for at in range(7, len(rows), 8):
        rows[at] = rows[at] | {"key": f"new-{at}"}
    step = len(rows) // 16
    for start in range(0, len(rows), step):
        sizes.append(sum(map(len, state_of(running.feed(rows[start : start + step])).values())))
    assert running.count("evicted_keys") or "key" not in subject.settings
    assert min(sizes[12:]) <= 1.05 * max(sizes[:8])  # it swings between refits and evictions
