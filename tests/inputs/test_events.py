import pytest

from stream_ad.settings.section import Misplaced
from tests.support.pictures import sound
from tests.support.reading import batch_of, causes, read, reader
from tests.support.settings import settings_of

VALUES = ["OK", "ok", 2.5, 200, "200", True, None]


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("OK", ["OK"]),
        (200, [200, "200"]),
        (["2.50", "True"], [2.5, True]),
        ({"not": ["OK", "ok", "200"]}, [2.5, True, None]),
        ({"above": "2.5"}, [200, "200"]),
        ({"at_least": 2.5, "below": 200}, [2.5]),
        ({"matches": "(?i)^o"}, ["OK", "ok"]),
        ({"exists": False}, [None]),
    ],
)
def test_a_filter_keeps_what_meets_it_and_counts_the_rest(condition, kept):
    stored = settings_of(topic="t", filter={"a.b": condition}).model_dump(mode="json")
    prepared = read(*({"a": {"b": value}} for value in VALUES), filter=stored["filter"])
    assert [document["a"]["b"] for document in prepared.events.documents] == kept
    assert prepared.skipped == {"filtered": len(VALUES) - len(kept)}


@pytest.mark.parametrize("condition", [None, [], {}, {"matches": "("}, {"over": 1}])
def test_a_condition_that_says_nothing_clear_is_refused(condition):
    with pytest.raises(Misplaced):
        settings_of(topic="t", filter={"a": condition})


def test_an_event_keeps_its_index_when_others_are_filtered():
    events = read([{"a": 0, "b": 1}, {"a": 1, "b": 1}, {"a": 1, "b": 0}], filter={"a": 1, "b": 1}).events
    assert events.indexes == [1]


def test_what_is_filtered_need_not_be_scorable():
    messages = {"type": "ping", "at": "never"}, {"type": "log", "at": 5}
    prepared = read(*messages, kind="logs", time="at", filter={"type": "log"})
    assert prepared.skipped == {"filtered": 1} and causes(prepared) == ["no_text"]


def test_only_the_key_and_the_headers_that_are_named_become_fields():
    headers = [[("x.tenant", b"acme"), ("trace", b"1")], [("x.tenant", b"other")], None]
    batch = batch_of({"a": 1}, {"a": 2}, {"a": 3}, keys=[b"k", b"k", None], headers=headers)
    events = reader(key="_kafka.key", filter={"_kafka.headers.x.tenant": {"not": "other"}}).read(batch).events
    assert events.keys == ["k", None]
    assert events.documents[0] == {"a": 1, "_kafka": {"key": "k", "headers": {"x.tenant": "acme"}}}
    assert reader().read(batch).events.documents[0] == {"a": 1}


@pytest.mark.parametrize(
    ("kind", "message"), [("logs", b"disk is full"), ("images", sound(0))], ids=["logs", "images"]
)
def test_a_raw_message_can_be_keyed_by_its_kafka_key(kind, message):
    assert reader(kind=kind, key="_kafka.key").read(batch_of(message, keys=[b"k"])).events.keys == ["k"]


def test_each_event_of_a_message_with_many_keys_is_read_at_one_home():
    message = [{"k": "1"}, {"k": "2"}, {"k": "1", "test": True}, {}, {"k": "2"}]
    events = reader(key="k", filter={"test": {"exists": False}})
    [routes, whole, nowhere] = events.routes(events.read(batch_of(message, [{"k": "1"}] * 2, {})), home=int)
    first, second = (events.read(batch_of(message, picks=[routes[home]])) for home in (1, 2))

    assert (first.events.indexes, first.skipped) == ([0, 3], {"filtered": 1})
    assert (second.events.indexes, second.skipped) == ([1, 4], {})
    assert (whole, nowhere) == ({1: None}, {})


@pytest.mark.parametrize(
    "odd",
    [
        {"host": 7.0, "at": "2026-03-01T12:00:07Z"},
        {"host": "", "at": None},
        {"host": "h" * 2_000, "at": 1},
        {"host": "h", "at": "yesterday"},
        {"host": "h", "text": "{[" * 40},
        {"host": "h", "list": [0] * 10_001},
        b'{"a":' * 40 + b"1" + b"}" * 40,
        b'{"a":' + b"[" * 40 + b"]" * 40 + b"}",
        b'{"host":"h","a":NaN}',
        b'{"host":"\xff"}',
        b'{"host":"g"}\n{"host":"h"}',
        [{"host": "h"}],
        b"7",
        b"",
    ],
    ids=lambda odd: str(odd)[:24],
)
def test_a_batch_that_is_read_in_bulk_gives_what_it_gives_message_by_message(odd):
    def found(*messages):
        prepared = read(*messages, key="host", time="at")
        events = prepared.events
        columns = list(events.documents), events.keys, events.times.tolist(), events.sources, events.indexes
        return repr((columns, prepared.dead_letters))

    plain = {"host": "a", "at": 1_700_000_000, "x": 1.5}
    assert found(plain, odd, plain) == found(plain, odd, plain, None)  # a tombstone rules out the bulk way
