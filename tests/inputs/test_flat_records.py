import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_ad.inputs.flat_records import FlatRecords
from stream_ad.inputs.json_records import read_plain_records
from stream_ad.inputs.paths import lookup_each
from stream_ad.inputs.values import column, number_table

NAMES = ["a", "b", "a.b", "class", "é"]
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.sampled_from(["7", "x", ""])
)
records = st.dictionaries(st.sampled_from(NAMES), scalars)


def read(rows):
    return read_plain_records([json.dumps(it).encode() for it in rows], by_column=True)


@given(st.fixed_dictionaries(dict.fromkeys(NAMES, scalars)), st.lists(records), st.permutations(NAMES))
def test_they_read_as_their_dicts_do(first, others, names):
    rows = [first, *others]
    flat = read(rows)
    assert isinstance(flat, FlatRecords) and list(flat) == rows and list(flat[1:]) == others
    for path in (("a",), ("a", "b"), ("é",), ("absent",), ("absent", "b")):
        assert repr(lookup_each(flat, path)) == repr(lookup_each(rows, path))
        assert repr(column(flat, path)) == repr(column(rows, path))
    for some in (names, names[:2], names[:1], [*names[1:], "absent"]):
        np.testing.assert_array_equal(number_table(flat, some), number_table(rows, some))


@pytest.mark.parametrize(
    "rows",
    [
        [{"a": 1}, {"a": 2, "b": 3}],
        [{"a": 1}, {"a": {"b": 3}}],
        [{"a": [1]}, {"a": 2}],
        [{'say "a"': 1}],
        [{}, {}],
    ],
)
def test_other_records_are_plain_dicts(rows):
    assert type(read(rows)) is list and read(rows) == rows
