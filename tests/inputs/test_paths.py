import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.inputs.paths import covers, format_path, leaves, lookup, parse_path
from tests.support.fuzz import mutate

names = st.text('ab."0 \né', max_size=4)
documents = st.dictionaries(
    names,
    st.recursive(
        st.integers(),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
        max_leaves=6,
    ),
    max_size=3,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(names, min_size=1, max_size=4).map(tuple))
def test_any_names_can_be_written_as_a_path_and_read_back(path):
    assert parse_path(format_path(path)) == path


@settings(derandomize=True, deadline=None)
@given(documents)
def test_every_leaf_is_found_at_its_path_and_covered_by_its_parents(document):
    for path, value in leaves(document):
        assert lookup(document, path) == value
        assert all(covers(path[:depth], path) for depth in range(1, len(path) + 1))


def test_a_path_finds_a_flattened_column_but_no_longer_name():
    assert lookup({"a.b": 1}, parse_path("a.b")) == 1
    assert covers(("a",), ("a.b",))
    assert not covers(("a",), ("ab",))


@pytest.mark.parametrize("text", ["", ".", "a.", ".a", "a..b", '"a', '"a"b'])
def test_a_malformed_path_is_refused(text):
    with pytest.raises(ValueError, match="not a field path"):
        parse_path(text)


def test_a_damaged_path_is_refused_or_means_one_thing():
    generator = random.Random(2)
    for _ in range(5000):
        text = mutate(generator, b'items.0."app.""k8s"".io".name').decode(errors="replace")
        try:
            path = parse_path(text)
        except ValueError:
            continue
        assert parse_path(format_path(path)) == path
        assert lookup({"items": [{}]}, path) in (None, {}, [{}])
