"""Mutes and the console's rules, as a partition takes them up."""

import random

import msgspec
import pytest

from stream_ad.feedback.live import Feedback, FeedbackTable, LiveRules
from stream_ad.feedback.rules import FORMAT, LabelledEvent, Rule, RuleSet, combined
from stream_ad.supervised.conditions import Range
from tests.support.alerting import rounds
from tests.support.streams import Run, pipeline

SERIES = {"kind": "metrics", "key": "host", "time": "at"}


def fleet(value):
    dice = random.Random(0)
    rows = rounds(
        3, 200, lambda host, turn: None if (it := value(host, turn)) is None else it + dice.gauss(0, 1)
    )
    return lambda first, last: [it for it in rows if first <= (it["at"] - rows[0]["at"]) // 60 < last]


def tell(running, *muted, rules=""):
    revision = running.partition.feedback_revision + 1
    running.outputs.append(
        running.partition.use_feedback(revision, Feedback(muted, rules), 0, running.offset - 1)
    )
    return running.restart()


def test_a_muted_entity_is_scored_and_alerts_only_if_its_fault_outlasts_the_mute():
    turns = fleet(lambda host, turn: 100 + 60 * ((turn == 110 and host < 2) or (host == 0 and turn >= 178)))
    running = tell(Run(pipeline(**SERIES)).feed(turns(0, 100)), "h0").feed(turns(100, 181))
    assert [it.key for it in running.firing] == ["h1"]
    held = [it for it in running.messages if "held_by" in it]
    assert {(it["key"], it["held_by"], it["score"] > it["threshold"]) for it in held} == {
        ("h0", "mute", True)
    }
    assert [it.key for it in tell(running).feed(turns(181, 184)).firing] == ["h1", "h0"]


def test_a_silence_fires_when_its_mute_ends_though_no_event_follows():
    turns = fleet(lambda host, turn: None if host == 0 and turn > 110 else 100)
    running = tell(Run(pipeline(**SERIES)).feed(turns(0, 100)), "h0", "h1").feed(turns(100, 150))
    assert tell(running, "h0").firing == []
    assert [(it.key, it.type) for it in tell(running).firing] == [("h0", "silence")]


def rule_set(labelled_at, *labels, withdrawn=()):
    rules = [Rule(True, [Range(("x",), 102.0)], [it], name=f"{it}@{labelled_at}") for it in labels]
    examples = [LabelledEvent(it, True, None, [], []) for it in labels]
    return RuleSet(FORMAT, rules, examples, labelled_at=labelled_at, withdrawn=list(withdrawn))


def test_of_the_models_rules_and_the_consoles_the_later_decide_each_label():
    earlier, later = (
        rule_set(1, "kept", "learned again", "undone"),
        rule_set(2, "learned again", withdrawn=["undone"]),
    )
    for one, other in ((earlier, later), (later, earlier)):
        assert [it.name for it in combined(one, other).rules] == ["learned again@2", "kept@1"]


@pytest.mark.parametrize(("key", "is_used"), [(["host"], True), (["rack"], False)])
def test_rules_outlast_a_restart_and_count_only_for_the_key_that_they_were_learned_with(key, is_used):
    turns = fleet(lambda host, turn: 100)
    rules = msgspec.json.encode(LiveRules({"kind": "metrics", "key": key}, rule_set(1, "a"))).decode()
    running = tell(Run(pipeline(**SERIES)).feed(turns(0, 100)), rules=rules).feed(turns(100, 200))
    assert {it.rule for it in running.firing} == ({"a@1"} if is_used else set())
    assert any("for another kind or key" in it for it in running.restore_notices) != is_used


def test_the_latest_value_holds_and_one_that_cannot_be_read_counts_as_deleted():
    table, mute = FeedbackTable(), b'{"entity": "x", "until": %d}'
    records = [
        (b"mute/a", mute % 9_000),
        (b"mute/b", mute % 1_000),
        (b"mute/c", mute % 9_000),
        (b"mute/c", b"?"),
    ]
    for key, value in [*records, (None, b"?"), (b"rules/p", b"{}"), (b"rules/p", None)]:
        table.add(key, value, 0)
    assert table.of("p", now=2) == Feedback(("a",), "")
