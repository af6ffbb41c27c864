import math

import numpy as np
import pytest

from stream_ad.kinds.text.ngram import TokenModel
from stream_ad.kinds.text.tokens import tokenize
from tests.support.logs import line, ordinary
from tests.support.streams import run


def bits(model, *messages, key=None):
    return model.code_lengths(
        tokenize(messages, np.zeros(len(messages), np.int64), 64), [key] * len(messages)
    )


def test_code_lengths_are_those_of_witten_bell_smoothing():
    model = TokenModel(order=2, learning=True)
    bits(model, "a b", "a c")
    unigram = (1 + 4 * 2**-16) / (6 + 4)  # six tokens, with the ends, of four kinds
    assert bits(model, "a b")[1][1] == pytest.approx(-math.log2((1 + 2 * unigram) / (2 + 2)))


def test_known_words_in_a_new_order_cost_more_and_a_new_number_does_not():
    model = TokenModel(order=2, learning=True)
    bits(model, *["job 1 was sent"] * 50)
    usual, numbered, shuffled = bits(model, "job 1 was sent", "job 982 was sent", "sent was 1 job")[0]
    assert numbered <= usual < 0.1 and shuffled > 5


def test_a_key_is_scored_by_its_own_words_once_it_has_some():
    model = TokenModel(order=2, learning=True)
    bits(model, *["disk is full"] * 50, key="store")
    bits(model, *["page was served"] * 50, key="web")
    web, young = (bits(model, "disk is full", key=key)[0][0] for key in ("web", "young"))
    assert web > 2 * young


def test_an_error_of_new_words_alerts_on_them_and_an_info_line_does_not():
    lines = [
        *ordinary(6000),
        line(6000, "Now using pricing engine two"),
        line(6001, "Upload 7 journal corrupted", "ERROR"),
    ]
    logs = run(lines, kind="logs", detectors=["ngram"])
    [alert] = logs.firing
    assert alert.offset == 6001 and {reason.value for reason in alert.reasons} == {"journal", "corrupted"}
    assert logs.scores[6000] > 3
