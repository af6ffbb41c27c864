import pytest

from stream_ad.neural.words import OddWord, most_blamed, split_words


@pytest.mark.parametrize(
    ("text", "standard"),
    [
        ("The disk is NOT ready, and it can\u2019t be.", "disk not ready can't"),
        ("GET /v2/cart 503 req=9f8e7d6c user_12345 node17", "v2 cart 503 req 0 user 0 node0"),
        ("Не удалось подключиться", "не удалось подключиться"),  # noqa: RUF001
        ("连接失败 db", "连 接 失 败 db"),
        ("कनेक्शन विफल", "कनेक्शन विफल"),
        ("Cafe\u0301 café 🔥", "café café 🔥"),
        ("to be?", "to be ?"),
        ("", ""),
    ],
)
def test_standard_cleaning_erases_neither_logs_nor_other_languages(text, standard):
    assert " ".join(word.form for word in split_words(text, "standard")) == standard


@pytest.mark.parametrize(
    ("cleaning", "expected"), [("paper", "rockets fly"), ("none", "the 12 rockets did not fly to la !")]
)
def test_other_cleanings(cleaning, expected):
    assert (
        " ".join(word.form for word in split_words("The 12 rockets did not fly to LA!", cleaning)) == expected
    )


def test_a_repeated_word_is_blamed_once_where_it_was_oddest():
    text = "disk full, Disk ok"
    blamed = most_blamed(text, split_words(text, "standard"), [0.2, 0.25, 0.75, -1], count=5)
    assert blamed == [OddWord("Disk", 11, 15, 0.75), OddWord("full", 5, 9, 0.25)]
