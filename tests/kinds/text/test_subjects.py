"""New subjects, under default settings. No one text of these topics is odd enough to alert by itself."""

import json
import random
import statistics

import numpy as np
import pytest
from scipy.stats import binom

from stream_ad.kinds.text.clusters import log_likelihood_ratio
from stream_ad.kinds.text.source import TextSource
from stream_ad.models.version import ModelVersion
from stream_ad.state.packing import pack, unpack
from tests.support.settings import settings_of
from tests.support.streams import Run, pipeline, run, trained
from tests.support.texts import on_topics

HISTORY = on_topics(500, 0)
WAVE = on_topics(200, 1, login=0.3)


def topics_of(alerts):
    return [statistics.mode(it.value[:-2] for it in alert.reasons) for alert in alerts]


def test_the_likelihood_ratio_is_that_of_two_binomials():
    expected = binom.logpmf(12, 20, 12 / 20) - binom.logpmf(12, 20, 0.2)
    assert log_likelihood_ratio(12.0, 8.0, 0.25) == pytest.approx(expected)
    assert log_likelihood_ratio(2.0, 18.0, 0.25) == 0


def test_a_new_subject_alerts_once_and_soon_with_its_words_and_examples(topical):
    scored = run(HISTORY + WAVE + on_topics(500, 2), **topical)
    [alert], [ended] = scored.firing, scored.resolved
    so_far = [row["text"] for row in WAVE[: alert.offset + 1 - len(HISTORY)] if "login" in row["text"]]
    assert len(so_far) <= 20 and alert.summary.startswith("text has a new subject, in ")
    assert sum(text in alert.summary for text in so_far) == 3
    assert len(alert.reasons) == 5 and topics_of([alert]) == ["login"]
    assert ended.offset > len(HISTORY + WAVE) and ended.cause == "recovered"
    assert not run(HISTORY + WAVE, **topical, new_subjects=False).firing


def test_a_second_subject_alerts_while_the_first_goes_on(topical):
    scored = run(HISTORY + WAVE + on_topics(100, 2, login=0.3, crypto=0.2), **topical)
    assert topics_of(scored.firing) == ["login", "crypto"] and not scored.resolved


def test_a_subject_that_stays_is_accepted_in_the_end(topical):
    scored = run(HISTORY + on_topics(1800, 1, login=0.3), **topical)
    assert [alert.cause for alert in scored.gathered("alerts")] == [None, "accepted"]


def test_subjects_that_begin_together_are_one_alert(topical):
    assert len(run(HISTORY + on_topics(200, 1, login=0.2, crypto=0.2), **topical).firing) == 1


def test_a_lull_does_not_make_a_second_alert(topical):
    assert len(run(HISTORY + WAVE[:60] + on_topics(120, 2) + WAVE[60:], **topical).firing) == 1


def test_a_known_subject_that_grows_a_little_and_texts_that_are_sent_again_are_no_news(topical):
    again = [row for row in on_topics(2, 3, login=1) for _ in range(5)]
    assert not run(HISTORY + again + on_topics(300, 4, billing=0.15), **topical).firing


def test_one_new_text_that_keeps_coming_is_a_subject(topical):
    rows = [
        WAVE[0] | {"text": "loginaa loginab loginac"} if at % 4 else row
        for at, row in enumerate(HISTORY[:30])
    ]
    assert any("new subject" in it.summary for it in run(HISTORY + rows, **topical).firing)


def test_a_subject_of_many_keys_is_one_alert_with_no_key_whatever_the_batches_and_restarts(topical):
    dice = random.Random(0)
    rows = [
        row | {"user": dice.randrange(300), "at": 1.8e9 + 600 * at} for at, row in enumerate(HISTORY + WAVE)
    ]
    settings = topical | {"key": "user", "time": "at", "alerts": {"false_alarms": 1e-4}}
    whole, pieces = run(rows, **settings), Run(pipeline(**settings))
    assert [alert.key for alert in whole.firing] == [None] and not whole.resolved
    for end in (170, 510, whole.firing[0].offset + 1, 600, len(rows)):
        pieces.feed(rows[pieces.offset : end], cuts=[1, 2]).restart()
    assert pieces.published == whole.published


def without_subjects(files):
    shared = unpack(files["shared"])
    shared["sections"] = {name: it for name, it in shared["sections"].items() if "subjects" not in name}
    return files | {"shared": pack(shared)}


@pytest.mark.parametrize("as_saved", [dict, without_subjects], ids=["new", "from before there were subjects"])
def test_under_a_trained_model_a_subject_alerts_from_the_start_and_is_never_accepted(topical, as_saved):
    model = ModelVersion("v0001", {}, as_saved(dict(trained(HISTORY, **topical).files)))
    scored = run(on_topics(700, 1, login=0.3), model=model, **topical)
    assert [alert.offset < 70 for alert in scored.firing] == [True] and not scored.resolved


def held(scored):
    return b"".join(dict(scored.partition.snapshot(everything=True)).values())


def test_a_redacted_text_is_neither_quoted_nor_kept(topical):
    scored = run(HISTORY + WAVE, **topical, redact="text")
    [alert] = scored.firing
    assert alert.summary.startswith("text has a new subject") and alert.summary.endswith("texts (redacted)")
    assert b"login" not in scored.published[1] + held(scored)


def test_texts_that_were_kept_are_dropped_when_their_field_comes_to_be_redacted(topical):
    scored = run(HISTORY[:300], **topical).restart()
    assert b"parcel" in held(scored)
    assert b"parcel" not in held(scored.restart(pipeline(**topical, redact="text")))


def test_a_card_number_is_masked_before_a_text_is_cut_or_kept(topical):
    card = "4111 1111 1111 1111"
    assert b"4111" not in held(run([{"text": f"parcel {card}"}], **topical))
    source = TextSource(settings_of(topic="t", kind="text"))
    for length in range(170, 200):
        assert "4" not in source.quotable({"text": f"{'x' * length} {card}"})


def test_the_value_of_another_redacted_field_is_taken_out_of_the_examples(topical):
    rows = [
        {"text": f"{row['text']} ann{at}@x.org", "mail": f"ann{at}@x.org"}
        for at, row in enumerate(HISTORY + WAVE)
    ]
    scored = run(rows, **topical, redact="mail")
    assert "[redacted]" in scored.firing[0].summary
    assert b"@x.org" not in scored.published[1] + held(scored)


def test_p_values_hold_on_ordinary_texts(topical):
    p_values = np.array(
        [json.loads(it)["p_value"] for it in run(on_topics(2000, 5), **topical).published[0][200:]]
    )
    assert np.mean(p_values < 0.01) < 0.015 and p_values.min() > 1e-4
