"""What a release has stored opens whole in every later one. These hold however detection changes."""

import numpy as np

from stream_ad.models.folder import load_model
from stream_ad.state.snapshot import Snapshot
from tests.support.streams import Run, pipeline, run


def differences(old, new, place=""):
    """Where something of `old` is missing from `new`, or changed."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            yield from (
                differences(value, new[name], f"{place}/{name}") if name in new else [f"{place}/{name}"]
            )
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) <= len(new):
        is_a_set = all(type(it) is int for it in (*old, *new)) and sorted(old) == sorted(new)
        for at, value in enumerate(() if is_a_set else old):
            yield from differences(value, new[at], f"{place}/{at}")
    elif isinstance(old, np.ndarray) and old.dtype.names:
        yield from differences(*({name: it[name] for name in it.dtype.names} for it in (old, new)), place)
    elif not np.array_equal(old, new, equal_nan=np.asarray(old).dtype.kind == "f"):
        yield place


def test_a_snapshot_keeps_its_keys_and_incidents_and_nothing_warms_up_again(saved):
    chosen = pipeline(**saved.settings)
    partition, notices = chosen.restore(saved.parts)
    assert (notices, partition.keys, partition.open_incidents) == ([], saved.keys, saved.open)
    scores = Run(chosen, partition).feed(saved.messages).scores
    assert not np.isnan(scores[~np.isnan(saved.scores)]).any()


def test_nothing_in_a_snapshot_is_dropped(saved):
    """So renaming a stored name, or changing a dtype, takes a migration."""
    partition, _ = pipeline(**saved.settings).restore(saved.parts)
    sections, old = partition._state.sections.by_name, Snapshot(saved.parts)
    assert [name for name in old.sections if not old.fitting(name, sections[name])] == []
    new = Snapshot(dict(partition.snapshot(everything=True)))
    held = ({name: [it.shared, it.per_key] for name, it in one.sections.items()} for one in (old, new))
    assert list(differences(*held)) == []


def test_a_model_scores_from_the_first_event(trained):
    scores = run(trained.messages, model=load_model(trained.folder), **trained.settings).scores
    assert not np.isnan(scores[~np.isnan(trained.scores)]).any()


def test_what_is_firing_in_a_snapshot_is_in_an_incident_after_its_next_event(saved):
    chosen = pipeline(**saved.settings)
    running, messages = Run(chosen, chosen.restore(saved.parts)[0]), iter(saved.messages)
    while not running.gathered("scores"):  # a window takes many
        running.feed([next(messages)])
    members = [it for it in running.gathered("grouping") if hasattr(it, "alert")]
    assert saved.format > 1 or len(members) >= saved.open
