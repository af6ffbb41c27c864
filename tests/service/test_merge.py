"""The merge of a routed partition, without a broker."""

from hypothesis import given
from hypothesis import strategies as st

from stream_ad.inputs.messages import NO_TIME
from stream_ad.service import routing
from stream_ad.service.checkpoint.formats import MergeState
from stream_ad.service.merge import Merger
from stream_ad.service.records import FetchedBatch, FetchedMessage, size_of

START = MergeState(0, (), None, NO_TIME)


def reading(source, time, live=False):
    message = FetchedMessage(source, time, time, None, b"%d@%d" % (source, time), [])
    return routing.wrap(message, "a" * 32, merge_key=None if live else (time, time))


def watermark(time):
    return routing.watermark_marker(None if time is None else (time, time, 9))


def stored(*records):
    return [FetchedMessage(0, at, at * 10_000, *record[:3]) for at, record in enumerate(records)]


def read(merger, log, size=1_000):
    """All that comes out, with fetches of this size."""
    merged = []
    while True:
        start = merger.wanted
        batch = FetchedBatch(("routed", 0), log[start : start + size], min(start + size, len(log)))
        if merger.is_reloading:
            merger.reload(batch)
        elif (more := merger.merge(batch)) or start < len(log):
            merged += more
        else:
            return merged


def values(messages):
    return b" ".join(message.value for message in messages).decode()


def test_live_messages_come_out_at_once_at_their_own_offsets():
    log = stored(reading(0, 9, live=True), reading(1, 2, live=True))

    assert read(Merger(START), log) == log


def test_a_backlog_comes_out_in_time_order_as_far_as_the_watermark():
    backlog = watermark(0), reading(0, 1), reading(0, 4), reading(0, 7), reading(1, 2), reading(1, 5)
    live = reading(2, 99, live=True)

    assert values(read(Merger(START), stored(*backlog))) == ""
    assert values(read(Merger(START), stored(*backlog, live, watermark(5)))) == "0@1 1@2 0@4 1@5"
    assert values(read(Merger(START), stored(*backlog, live, watermark(None)))) == "0@1 1@2 0@4 1@5 0@7 2@99"


def test_past_its_memory_the_earliest_go_on():
    log = stored(watermark(0), *(reading(0, time) for time in range(10, 20)))
    merger = Merger(START, most_bytes=3 * size_of(log[1]))

    assert (len(read(merger, log)), merger.held) == (7, 3)


def test_a_foreign_record_is_not_held_and_its_dead_letter_names_its_own_offset():
    log = stored(watermark(0), reading(0, 1), (None, b"{}", []))
    _, [foreign] = routing.unwrap(read(Merger(START), log), {})

    assert foreign.offset == 2


_records = st.one_of(
    st.builds(reading, st.integers(0, 3), st.integers(0, 20), st.booleans()),
    st.builds(watermark, st.none() | st.integers(0, 20)),
    st.builds(routing.idle_marker, st.integers(0, 3)),
)


@given(
    st.lists(_records, max_size=40), st.integers(1, 9), st.integers(0, 40), st.sampled_from((2_000, 10**6))
)
def test_neither_fetch_sizes_nor_a_restore_change_the_sequence(records, size, cut, most_bytes):
    def outline(messages):
        return [(it.offset, it.timestamp, routing.is_in_order(it)) for it in messages]

    log = stored(*records, watermark(None))
    whole = outline(read(Merger(START, most_bytes), log))
    before = read(first := Merger(START, most_bytes), log[:cut], size)
    after = read(Merger(first.state(), most_bytes), log, size)

    assert outline(before + after) == whole
    assert [offset for offset, *_ in whole] == sorted({offset for offset, *_ in whole})
    assert sorted(stamp for _, stamp, _ in whole) == [
        it.timestamp for it in log if not routing.is_watermark(it)
    ]
