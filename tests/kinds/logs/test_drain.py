import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_ad.kinds.logs.drain import Drain
from stream_ad.kinds.text.tokens import FIRST_HASH, tokenize


def tokens_of(*messages, most=64):
    return tokenize(messages, np.ones(len(messages), np.int64), most)


def groups(*messages, levels=None, drain=None):
    levels = np.array(levels or [1] * len(messages))
    drain = drain or Drain(0.6, "", learning=True)
    return drain.match(tokenize(messages, levels, 64), levels)["template"].tolist()


@settings(deadline=None)
@given(st.lists(st.text("ab19=,|./-() \t\r", max_size=30), max_size=5), st.integers(1, 8))
def test_tokens_are_those_of_the_plain_expression(messages, most):
    tokens = tokens_of(*messages, most=most)
    for at, message in enumerate(messages):
        found = [tokens.word(token) for token in range(*tokens.first[at : at + 2])]
        assert found == re.findall(r"/[^\s,|]*|[^\s,|=]*=|[^\s,|=]+", message)[:most]


@settings(deadline=None)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n")), min_size=1, max_size=6))
def test_any_message_joins_the_same_template_twice(messages):
    found = groups(*messages, *messages)
    assert found[: len(messages)] == found[len(messages) :]


@pytest.mark.parametrize(("token", "number"), [("500", 500), ("(12.5ms)", 12.5), ("-3%", -3), ("7.", 7)])
def test_a_number_is_read_through_its_unit(token, number):
    assert tokens_of(token).codes.tolist() == [number]


def test_ids_and_addresses_are_values_but_not_numbers():
    tokens = tokens_of("10.0.0.1 blk_-77 0x1f 1234567890123456 /var/log")
    assert tokens.variable.all() and (tokens.codes >= FIRST_HASH).all()


def test_values_and_a_few_words_may_differ_within_a_template():
    assert groups(
        "Login of ann from 10.0.0.1 took 3 ms",
        "Login of bob from 10.9.9.9 took 71 ms",
        "Login of user7 from ::1 took 5 ms",
        "Login was refused by 10.0.0.1 after 3 tries",
        "用户12登录成功",
        "用户7登录成功",
        "磁盘7已满",
    ) == [1, 1, 1, 2, 3, 3, 4]


def test_levels_never_share_a_template():
    assert groups("Disk is full", "Disk is full", levels=[1, 3]) == [1, 2]


def test_a_template_cannot_generalise_to_everything_a_word_at_a_time():
    words = list("abcdefgh")
    drifting = [" ".join(words[: 8 - changed] + ["x"] * changed) for changed in range(8)]
    found = groups(*drifting)
    assert found[1] == 1 and found[-1] != 1


def test_a_list_of_values_is_one_value_and_a_path_is_one_with_its_query():
    assert groups("Ask 1 to drop b1", "Ask 2 to drop b1 b2 b3", "Got /a?x=1&y=z in 3", "Got /b in 4") == [
        1,
        1,
        2,
        2,
    ]


def test_the_first_word_and_exceptions_never_vary():
    ends = "was the answer to this request"
    assert groups(f"1 GET {ends}", f"1 PUT {ends}", f"So KeyError {ends}", f"So a.OSError: {ends}") == [
        1,
        2,
        3,
        4,
    ]


def test_messages_that_only_begin_alike_are_not_free_text():
    failures = [
        f"Failed to {letter * 3} the" + f" {letter * 4}" * at for at, letter in enumerate("ghijklmnopqr")
    ]
    assert len(set(groups(*failures, *failures))) == len(failures)
