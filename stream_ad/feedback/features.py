"""The features that a rule tests: a record's fields, or the level, the words and the embedding of a text.

Of metrics, a counter's feature is its rate a second, as for the detector. Its total says nothing.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_ad.errors import UserError
from stream_ad.fields.rules import FieldRules, field_rules
from stream_ad.inputs.events import Events
from stream_ad.inputs.paths import Path, format_path, leaves
from stream_ad.inputs.values import as_number, column
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.base import Kind
from stream_ad.kinds.text.kind import Text
from stream_ad.kinds.text.settings import TextPipelineSettings
from stream_ad.redaction import REDACTED
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.supervised.conditions import Among, Condition, EventColumns, Near, in_plain_words
from stream_ad.wording import in_words, shortened

_RISES_PER_RESET = 8
_MAX_WORDS, _MAX_CHARACTERS = 256, 4096
_WORDS = re.compile(r"\d+(?:\.\d+)?(?=(?:[mun]?s|[kKMG]i?B|%)(?!\w))|[^\s=:,;()\[\]\"]+")


def require_feedback(name: str, settings: PipelineSettings) -> None:
    """Refuses a pipeline whose alerts no rule on one event could describe."""
    if cause := settings.why_no_feedback:
        raise UserError(f"the pipeline {name} takes no feedback: {cause}")


class FeatureExtractor:
    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self.fields, self.redaction = field_rules(kind.settings), kind.settings.redaction
        self.is_text, self.is_series = kind.settings.content == "text", kind.settings.is_series
        # Prose is known by its meaning. A log line has a template, whatever scores it.
        is_embedded = isinstance(kind.settings, TextPipelineSettings) and kind.settings.has_embeddings
        self._embedded = kind if is_embedded and isinstance(kind, Text) else None

    @property
    def encoder(self) -> str | None:
        """The fingerprint of the one that makes the texts' vectors, if they have any."""
        return self._embedded.encoder.fingerprint if self._embedded else None

    def columns(self, features: Sequence[Any]) -> EventColumns:
        """Of events that are kept, and whose vectors are not."""
        if self._embedded is None:
            return EventColumns(features)
        return EventColumns(features, vectors=self._embedded.encoder.encode(list(map(text_in, features))))

    def extract(self, events: Events) -> list[Any]:
        """A document for each event. Counters are still totals."""
        if not self.is_text:
            return list(events.documents)
        return [
            _text_features(text, level) | ({"text": text[:_MAX_CHARACTERS]} if self._embedded else {})
            for text, level in self._kind.texts_and_levels(events)
        ]

    def describe(self, conditions: list[Condition]) -> str:
        """Conditions on these features, in words."""
        return self.redaction.masked(self._in_words(conditions))

    def _in_words(self, conditions: list[Condition]) -> str:
        if not self.is_text:
            return in_plain_words(conditions, self.redaction)
        noun = self._kind.event_noun
        if self.redaction:
            return f"the {noun} is like {REDACTED}"
        if isinstance(conditions[0], Near):
            return f"the {noun} {conditions[0].describe()}"
        fixed = {it.path: it.values[0] for it in conditions if isinstance(it, Among)}
        words = (fixed.get(("words", str(at)), "<*>") for at in range(min(int(fixed["length",]), _MAX_WORDS)))
        return f"the {noun} is like {in_words(shortened(' '.join(words)))}"


def _text_features(text: str, level: str) -> dict[str, Any]:
    words = _WORDS.findall(text)
    return {"level": level, "length": len(words), "words": words[:_MAX_WORDS]}


def text_in(features: Any) -> str:
    """An event that was labelled before its pipeline had rules on embeddings has only its words."""
    text: str = features.get("text") or " ".join(features["words"])
    return text


class Observation(NamedTuple):
    """An event that was read to learn rules."""

    features: Any
    key: str | None
    time: int
    partition: int
    previous: tuple[Any, int] | None  # the features and time of the key's last event


def counters_in(sample: list[Observation], fields: FieldRules) -> list[Path]:
    """The fields that the topology calls counters, and those that fall only by a rare reset."""
    now = EventColumns([it.features for it in sample if it.previous])
    then = EventColumns([it.previous[0] for it in sample if it.previous])
    counters = []
    some = sample[:: len(sample) // 1000 + 1]
    for path in sorted({path for it in some for path, _ in leaves(it.features)}):
        new, old = now.numbers(path), then.numbers(path)
        rises, falls, resets = (new > old).sum(), (new < old).sum(), (new < old / 2).sum()
        # A few of the falls may be readings that came late.
        counts = rises >= _RISES_PER_RESET * (resets + 1) and falls - resets <= rises / 100
        if fields.allows(path) and (fields.type_of(path) or ("counter" if counts else "")) == "counter":
            counters.append(path)
    return counters


def with_rates(event: Observation, counters: list[Path]) -> Observation:
    features, (last_features, last_time) = event.features, event.previous or ({}, event.time)
    for path in counters:
        last, total = map(as_number, column([last_features, event.features], path))
        known = event.time > last_time and total >= last
        rate = (total - last) * 1000 / (event.time - last_time) if known else None
        features = _with_value(features, path, rate)
    return event._replace(features=features)


def rates_in(
    columns: EventColumns, counters: list[Path], slots: Ints, times: Ints, latest: dict[int, dict[str, float]]
) -> dict[Path, Floats]:
    """`with_rates` for a stream. `latest` has each key's last time and totals, and is kept up to date."""
    if not counters:
        return {}
    order, names = np.argsort(slots, kind="stable"), ["", *map(format_path, counters)]
    now = np.column_stack([times, *map(columns.numbers, counters)])[order]
    before = np.roll(now, 1, axis=0)
    keys, firsts, counts = np.unique(slots[order], return_index=True, return_counts=True)
    for slot, first, last in zip(keys.tolist(), firsts, now[firsts + counts - 1].tolist(), strict=True):
        before[first] = [latest.get(slot, {}).get(name, np.nan) for name in names]
        latest[slot] = dict(zip(names, last, strict=True))
    with np.errstate(all="ignore"):
        millis, *rises = (now - before)[np.argsort(order)].T
        return {
            path: np.where((millis > 0) & (rise >= 0), rise * 1000 / millis, np.nan)
            for path, rise in zip(counters, rises, strict=True)
        }


def _with_value(parent: Any, path: Path, value: float | None) -> Any:
    if not path:
        return value
    if type(parent) is list:
        parent = {str(at): child for at, child in enumerate(parent)}
    if type(parent) is not dict or path[0] not in parent:
        return parent
    return parent | {path[0]: _with_value(parent[path[0]], path[1:], value)}
