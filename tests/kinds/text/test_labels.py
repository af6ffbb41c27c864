"""Supervised detectors and feedback on embeddings. Too few texts are spam for it to be a new subject."""

import json

import numpy as np
import pytest

from stream_ad import Stream
from stream_ad.errors import UserError
from stream_ad.feedback.rules import rule_set_of
from stream_ad.models.version import ModelVersion
from tests.feedback.test_rules import overrides_for
from tests.support.feedback import model_with_rules
from tests.support.streams import pipeline, run
from tests.support.texts import on_topics

HISTORY = on_topics(600, 0, crypto=0.04)
SPAM = [at for at, row in enumerate(HISTORY) if "crypto" in row["text"]]
LATER_SPAM, LATER_USUAL = on_topics(100, 1, crypto=1), on_topics(300, 2)


@pytest.mark.parametrize("detector", ["classifier", "pnrule"])
def test_spam_that_was_marked_in_training_alerts_with_its_class_and_its_words(topical, detector):
    labels = ["spam" if at in SPAM else "ok" for at in range(len(HISTORY))]
    stream = Stream.train(
        [row["text"] for row in HISTORY],
        label=labels,
        kind="text",
        detectors=[*topical["detectors"], detector],
    )
    usual, spam = stream.score(LATER_USUAL), stream.score(LATER_SPAM)
    assert np.mean([it.anomaly for it in usual.scores]) < 0.02
    assert np.mean([it.detectors[detector] >= 0.5 for it in spam.scores]) > 0.6
    alert = next(it for it in spam.alerts if it.rule)
    assert alert.summary.startswith("spam, ") and alert.reasons[0].value.startswith("crypto")


def test_a_redacted_text_is_told_by_its_class_alone(topical):
    settings = {"kind": "text", "detectors": [*topical["detectors"], "classifier"], "redact": "text"}
    stream = Stream.train(HISTORY, label=["spam" * (at in SPAM) or "ok" for at in range(600)], **settings)
    alerts = stream.score(LATER_SPAM[:3]).alerts
    assert alerts[0].summary.endswith("% likely (redacted)") and "crypto" not in repr(alerts)


def raised(model, rows, settings):
    return overrides_for(model, rows, anomalous=False, **settings).raised


def test_true_labels_catch_other_wordings_from_any_key(topical):
    settings = topical | {"key": "user"}
    rows = [row | {"user": "eve" if at in SPAM else "ann"} for at, row in enumerate(HISTORY)]
    model = model_with_rules(rows, dict.fromkeys(SPAM[:8], True), **settings)
    assert raised(model, [row | {"user": "bo"} for row in LATER_SPAM], settings).mean() > 0.25
    assert not raised(model, LATER_USUAL, settings).any()
    [alert] = run(rows[SPAM[0] :][:1], model=model, **settings).firing
    assert alert.rule == "raise-1" and alert.summary.endswith(f'is like "{HISTORY[SPAM[0]]["text"]}"')


def test_a_false_label_covers_a_rewording_but_not_the_whole_topic(topical):
    text = "cryptoaa cryptoab cryptoac cryptoad cryptoae"
    model = model_with_rules([*HISTORY, {"text": text}], {len(HISTORY): False}, **topical)
    suppressed = overrides_for(model, [{"text": f"{text} cryptoaf"}, *LATER_SPAM], **topical).suppressed
    assert suppressed[0] and suppressed.mean() < 0.5


def test_a_false_label_narrows_the_rule_that_had_raised_its_text(topical):
    labels = dict.fromkeys(SPAM[:8], True)
    wide = model_with_rules(HISTORY, labels, **topical)
    wrong = next(at for at in SPAM[8:] if raised(wide, [HISTORY[at]], topical)[0])
    narrow = model_with_rules(HISTORY, labels | {wrong: False}, **topical)
    assert not raised(narrow, [HISTORY[wrong]], topical)[0]
    assert raised(narrow, [HISTORY[at] for at in labels], topical).mean() > 0.5


def test_an_ordinary_text_gets_no_rule(topical):
    rows = [*HISTORY, {"text": " ".join(row["text"] for row in LATER_USUAL[:30])}]
    assert not rule_set_of(model_with_rules(rows, {len(HISTORY): True}, **topical)).rules


def test_rules_on_words_still_hold_and_their_labels_are_learned_by_meaning_next_time(topical):
    labels = dict.fromkeys(SPAM[:8], True)
    old = model_with_rules(HISTORY, labels, kind="text", detectors=["ngram"])
    saved = json.loads(old.files["feedback.json"]) | {"format": 1}
    old = ModelVersion(old.name, old.pipeline, {"feedback.json": json.dumps(saved).encode()})
    assert raised(old, [HISTORY[SPAM[0]], *LATER_SPAM], topical).tolist() == [True] + [False] * 100
    assert raised(model_with_rules(LATER_USUAL, {}, old, **topical), LATER_SPAM, topical).mean() > 0.25


def test_rules_are_refused_with_another_encoder(topical, settings_for):
    model = model_with_rules(HISTORY, dict.fromkeys(SPAM[:8], True), **topical)
    with pytest.raises(UserError, match="another encoder"):
        pipeline(model, **settings_for("embedding", {"max_tokens": 9})).start()
