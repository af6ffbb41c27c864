import json

import pytest

from stream_ad.inputs.messages import Unreadable
from stream_ad.inputs.texts import without_colours
from stream_ad.limits import TEXT_CHARACTERS
from tests.support.settings import settings_of


def texts(message, **settings):
    reader = settings_of(topic="t", kind="text", **settings).text_reader()
    documents = reader.read(message if isinstance(message, bytes) else json.dumps(message).encode())
    for document in documents:
        reader.require_text(document)
    return [(*reader.fields_of(document), reader.text_of(document)) for document in documents]


@pytest.mark.parametrize(
    ("message", "settings", "expected"),
    [
        (b"plain words\r\n", {}, [("text", "plain words")]),
        (b"\xef\xbb\xbfmarked", {}, [("text", "marked")]),
        (b"\x1b[32mcoloured\x1b[0m\xc2\xa0and padded \0\0", {}, [("text", "coloured and padded")]),
        (b"[main] {braces} are not JSON", {}, [("text", "[main] {braces} are not JSON")]),
        (b"caf\xe9 in another encoding", {}, [("text", "caf\ufffd in another encoding")]),
        (b'{"log": "as it is"}', {"format": "text"}, [("text", '{"log": "as it is"}')]),
        (b"raw among JSON", {"fields": "a.b"}, [("a.b", "raw among JSON")]),
        ({"message": "", "Body": "found"}, {}, [("Body", "found")]),
        ({"message": "skipped", "text": "found"}, {"ignore": "message"}, [("text", "found")]),
        ({"a": {"b": "one"}, "c": 2}, {"fields": ["a.b", "absent", "c"]}, [("a.b", "c", "one\n2")]),
        ([{"log": "one"}, {"msg": "two"}], {}, [("log", "one"), ("msg", "two")]),
    ],
)
def test_the_text_is_found(message, settings, expected):
    assert texts(message, **settings) == expected


@pytest.mark.parametrize("message", [b"x" * 10**6, {"text": "x" * 10**6}], ids=["raw", "json"])
def test_a_long_text_is_cut(message):
    assert texts(message) == [("text", "x" * TEXT_CHARACTERS)]


@pytest.mark.parametrize(
    ("message", "settings", "cause"),
    [
        (b"\0\0\0\0\x07avro", {}, "binary"),
        (bytes(range(128, 256)), {}, "binary"),
        ("text".encode("utf-16"), {}, "binary"),
        (b'{"text": "cut sho', {}, "invalid_json"),
        (b"plain words", {"format": "json"}, "invalid_json"),
        ({"review": "under another name"}, {}, "no_text"),
        ([{"text": "fine"}, {"text": " "}], {}, "empty_text"),
        ({"review": None}, {"fields": ["review"]}, "empty_text"),
    ],
)
def test_a_message_without_text_is_refused_with_its_cause(message, settings, cause):
    with pytest.raises(Unreadable) as refusal:
        texts(message, **settings)
    assert refusal.value.cause == cause


@pytest.mark.parametrize("name", ["text", "message", "body"])
def test_any_usual_name_redacts_a_raw_message(name):
    [(field, _)] = texts(b"private", redact=name)
    assert settings_of(topic="t", redact=name).redaction.hides(field)


@pytest.mark.parametrize("code", ["\x1b[31m", "\x1b[K", "\x1b[1;38;2;255;255;255;48;2;100;100;100m"])
def test_colour_codes_of_any_length_are_removed(code):
    assert without_colours(f"{code}disk full\x1b[0m") == "disk full"
