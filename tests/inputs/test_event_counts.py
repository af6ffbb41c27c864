import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.inputs.event_counts import count_events
from stream_ad.inputs.files.reader import open_messages
from stream_ad.inputs.files.streams import FileOptions
from stream_ad.limits import EVENTS_PER_MESSAGE
from tests.support.reading import batch_of, causes, read, reader

TOO_MANY = EVENTS_PER_MESSAGE + 1


def array(item, count=TOO_MANY):
    return b"[" + b",".join([item] * count) + b"]"


def halves(holder):
    """No one list is too long."""
    return array(holder % array(b"{}", TOO_MANY // 2 + 1), 2)


MESSAGES = {
    "array": (array(b'{"v":NaN}'), {}),
    "lines": (b'{"v":1}\n' * TOO_MANY, {}),
    "logs": (array(b'{"log":"a"}'), {"format": "fluent-bit"}),
    "split": (b'{"data":{"rows":%s}}' % array(b"1"), {"split": "data.rows"}),
    "csv": (b"1\r" * TOO_MANY, {"format": "csv", "csv": {"columns": "v"}}),
    "influx": (b"m v=1\n" * TOO_MANY, {"format": "influx"}),
    "telegraf": (halves(b'{"metrics":%s}'), {"format": "telegraf"}),
    "otel-logs": (
        b'{"resourceLogs":%s}' % halves(b'{"scopeLogs":[{"logRecords":%s}]}'),
        {"format": "otel-logs"},
    ),
    "otel-metrics": (
        b'{"resourceMetrics":[{"scopeMetrics":[{"metrics":%s}]}]}'
        % halves(b'{"name":"m","sum":{"dataPoints":%s}}'),
        {"format": "otel-metrics"},
    ),
}


def counted(text, name=""):
    return count_events(*(np.frombuffer(it.encode(), np.uint8) for it in (text, name)))


@pytest.mark.parametrize("shape", MESSAGES)
def test_a_message_of_too_many_events_is_refused_without_being_decoded(shape):
    message, given = MESSAGES[shape]
    events = reader(**given)
    assert counted("[]") == 0  # loads the kernel
    tracemalloc.start()
    prepared = events.read(batch_of(message))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert causes(prepared) == ["too_many_events"] and peak < 100_000


def test_a_message_at_the_limit_and_a_file_beyond_it_are_read(tmp_path):
    assert len(read(array(b'{"v":1}', EVENTS_PER_MESSAGE)).events) == EVENTS_PER_MESSAGE
    (path := tmp_path / "a.json").write_bytes(array(b'{"v":1}'))
    assert (
        sum(len(reader().read(it).events) for it in open_messages(path, FileOptions(), None)[1]) == TOO_MANY
    )


WORDS = st.sampled_from(["rows", "arrows", '"rows', "\\", '",[{', "}]", ""])
VALUES = st.recursive(
    WORDS | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(VALUES, max_size=4), max_size=3), st.sampled_from([None, 1]))
def test_the_count_is_that_of_the_decoded_message(lists, indent):
    batches = [{"arrows": [1, 2], "name": "rows", "rows": items, "tail": [{}]} for items in lists]
    for text in (json.dumps(batches, indent=indent), "\n".join(map(json.dumps, batches))):
        assert counted(text) == len(batches)
        assert counted(text, "rows") == max(len(batches), sum(map(len, lists)))
