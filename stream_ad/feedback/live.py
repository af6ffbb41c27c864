"""Feedback that reaches running workers through the topic APP.feedback: mutes, and rules from the console.

The topic is compacted. Its keys and the field names here are a stored format:

    mute/ENTITY      a `Mute`
    rules/PIPELINE   `LiveRules`
    event/ID         the `LabelledEvent` behind a rule, which only the console reads
"""

from contextlib import suppress
from typing import Any

import msgspec

from stream_ad.feedback.rules import FORMAT, LabelledEvent, RuleSet
from stream_ad.state.stateful import Stateful, stored

MUTE, RULES, EVENT = "mute/", "rules/", "event/"


class Mute(msgspec.Struct, frozen=True):
    entity: str
    until: int  # by the wall clock, in milliseconds since 1970


class LiveRules(msgspec.Struct):
    pipeline: dict[str, Any]  # the settings that give the rules their meaning, as in a model
    rule_set: RuleSet


class Feedback(msgspec.Struct, frozen=True):
    """What holds for one pipeline."""

    muted: tuple[str, ...] = ()  # entities
    rules: str = ""  # `LiveRules` as JSON, which is quick to compare


def decode_rules(text: str) -> LiveRules | None:
    with suppress(ValueError, RecursionError):
        rules = msgspec.json.decode(text, type=LiveRules)
        return rules if rules.rule_set.format <= FORMAT else None
    return None


class FeedbackTable:
    """The topic's latest values. One that cannot be read counts as deleted."""

    def __init__(self, with_events: bool = False) -> None:
        self.mutes: dict[str, int] = {}  # until when, by entity
        self.rules: dict[str, str] = {}  # by pipeline
        self._events: dict[str, bytes] | None = {} if with_events else None  # by id

    def add(self, key: bytes | None, value: bytes | None, timestamp: int) -> None:
        name = (key or b"").decode(errors="replace")
        if name.startswith(MUTE):
            self.mutes.pop(entity := name.removeprefix(MUTE), None)
            with suppress(ValueError, RecursionError):
                self.mutes[entity] = msgspec.json.decode(value or b"", type=Mute).until
        elif name.startswith(RULES):
            self.rules[name.removeprefix(RULES)] = (value or b"").decode(errors="replace")
        elif name.startswith(EVENT) and self._events is not None:
            self._events[name.removeprefix(EVENT)] = value or b""

    def event(self, name: str) -> LabelledEvent | None:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode((self._events or {}).get(name, b""), type=LabelledEvent)
        return None

    def muted(self, now: float) -> tuple[str, ...]:
        """`now` is in seconds."""
        return tuple(sorted(entity for entity, until in self.mutes.items() if until > 1000 * now))

    def of(self, pipeline: str, now: float) -> Feedback:
        return Feedback(self.muted(now), self.rules.get(pipeline, ""))


class FeedbackInForce(Stateful):
    """A partition keeps its own copy, so that a replay does not depend on what the topic holds by then."""

    optional, counted = True, False
    revision = stored("revision", 0)
    muted: list[str] = stored("muted", [])
    rules = stored("rules", "")
