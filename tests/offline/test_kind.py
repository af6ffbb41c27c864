import pytest

from stream_ad.offline.kind import infer_kind

WORDS = "the parcel came late"


@pytest.mark.parametrize(
    ("document", "kind", "said"),
    [
        ({"id": 7, "body": WORDS, "fraud": 0}, "text", "'body' as text"),
        ({"level": "info", "msg": WORDS, "bytes": 512}, "logs", "'msg' as logs"),
        ({"amount": 9.5, "message": WORDS}, "records", "--kind text would"),
        ({"amount": 9.5, "message": "OK"}, "records", ""),
    ],
)
def test_records_that_hold_only_words_are_read_as_logs_or_text(document, kind, said):
    notes = []
    assert infer_kind([document] * 3, ["fraud"], notes.append) == kind
    assert said in "".join(notes) and bool(notes) == bool(said)


def test_journald_entries_are_logs():
    entries = [{"MESSAGE": "Started the daily clean-up", "PRIORITY": "6"}] * 5
    assert infer_kind(entries, [], print) == "logs"


def test_records_with_a_column_of_prose_get_a_hint():
    notes = []
    assert (
        infer_kind([{"stars": 1, "review": "it broke on the first day"}] * 5, [], notes.append) == "records"
    )
    assert notes == ["scoring the events as records; --kind text --field review would score its words"]
