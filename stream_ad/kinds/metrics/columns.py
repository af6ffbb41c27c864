"""Finds the numbers in a stream's events, and gives each field a column."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_ad import limits
from stream_ad.fields.profile import MIN_VALUES, FieldProfile, FieldType, has_gauge_name, type_of_first_number
from stream_ad.fields.rules import FieldRules
from stream_ad.inputs.paths import Path, lookup_each
from stream_ad.inputs.values import as_number, is_missing, number_table
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.metrics.counters import COUNTER, GAUGE, NAMED_GAUGE, UNDECIDED
from stream_ad.state.stateful import Fingerprint, SavedState, Stateful, stored

_SKIPPED = -1
_SHORTEST_IDLE, _ROUNDS = 256, 3  # events, and rounds of the keys, before a field may lose its column
_MOST_REMEMBERED = 16 * limits.FIELDS_PER_PIPELINE
_ROLES = {"counter": COUNTER, "number": GAUGE}


class Numbers(NamedTuple):
    """Those of an event lie from its start to the next event's."""

    starts: Ints
    columns: Ints
    values: Floats
    texts: Mapping[int, list[int]] = {}  # by column, the events that had text there


def _are_numbers(values: Iterable[Any]) -> bool:
    try:
        return math.isfinite(sum(values, 0.0))
    except (TypeError, OverflowError):
        return False


class Columns(Stateful):
    """When there is no column for a new field, those that are no longer sent give theirs up."""

    version = 2
    paths: list[Sequence[str]] = stored("paths", [])  # empty for a free column
    left_out: list[tuple[Sequence[str], str]] = stored("left_out", [])
    full = stored("full", False)  # whether a field has found no column since the last maintenance
    full_for = stored("full_for", 0)  # maintenances in a row
    events = stored("events", 0)
    # The events in which each column was first and last used.
    first = stored("first", np.zeros(limits.FIELDS_PER_PIPELINE, np.int64))
    last = stored("last", np.zeros(limits.FIELDS_PER_PIPELINE, np.int64))

    def __init__(self, rules: FieldRules, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self.rules = rules
        self.notices: list[str] = []
        self._event = 0  # that is being read
        self._texts: dict[int, list[int]] = {}
        # Of what was left out for a first value like a time stamp, until its profile says whether it is one.
        self._profiles: dict[Path, FieldProfile] = {}
        self.index()

    def migrate(self, version: int, saved: SavedState) -> None:
        never = np.zeros(limits.FIELDS_PER_PIPELINE, np.int64)
        profiles = [(path, FieldProfile()) for path, why in saved.shared["left_out"] if why == FieldType.TIME]
        saved.shared |= {"full_for": 0, "events": 0, "first": never, "last": never.copy()}
        saved.shared["profiles"] = msgspec.to_builtins(profiles)

    def dump_shared(self) -> dict[str, Any]:
        return super().dump_shared() | {"profiles": list(self._profiles.items())}

    def load_shared(self, saved: dict[str, Any]) -> None:
        super().load_shared(saved)
        self._profiles = dict(msgspec.convert(saved["profiles"], list[tuple[Path, FieldProfile]]))

    def index(self) -> None:
        paths = list(map(tuple, self.paths))
        self._column_of = {path: column for column, path in enumerate(paths) if path}
        self._left_out = {tuple(path) for path, _ in self.left_out}
        self._decided: dict[Path, dict[str, int]] = {}  # by parent, then by name
        self._remembered = 0
        self.names = [self.rules.redaction.public_name(path) if path else "" for path in paths]
        self.hidden = [not path or self.rules.redaction.hides(path) for path in paths]
        self.roles = [self._role_of(path) if path else UNDECIDED for path in paths]

    def column_of(self, path: Path) -> int | None:
        return self._column_of.get(path)

    def is_wanted(self, path: Path) -> bool:
        return self.rules.allows(path) and self.rules.type_of(path) != "category"

    def make_room(self, keys: int) -> list[int]:
        """At a maintenance. Returns the columns that it has freed."""
        self.full_for, self.full = self.full_for + 1 if self.full else 0, False
        if not self.full_for:
            return []
        is_gone = self.events - self.last > np.maximum(
            self.last - self.first, max(_SHORTEST_IDLE, _ROUNDS * keys)
        )
        freed = [at for path, at in self._column_of.items() if is_gone[at] or not self.is_wanted(path)]
        for column in freed:
            self.paths[column], self.first[column] = (), 0
        self.index()
        return freed

    def read(self, documents: Sequence[Any]) -> Numbers:
        numbers = self._read_alike(documents) or self._read_each(documents)
        self.last[numbers.columns] = np.repeat(
            np.arange(len(documents)) + self.events, np.diff(numbers.starts)
        )
        self.events += len(documents)
        return numbers

    def _read_alike(self, documents: Sequence[Any]) -> Numbers | None:
        """The quick way, for flat documents that have the same known fields, with a number in each column."""
        decided, names = self._decided.get((), {}), tuple(documents[0]) if len(documents) else ()
        used = [name for name in names if decided.get(name, _SKIPPED) != _SKIPPED]
        if not (used and decided.keys() >= set(names) and all(map(names.__eq__, map(tuple, documents)))):
            return None
        for name in set(names).difference(used):
            if not {dict, list}.isdisjoint(map(type, lookup_each(documents, (name,)))):
                return None
        if np.isnan(values := number_table(documents, used).flatten()).any():
            return None
        columns = np.tile(np.array([decided[name] for name in used], np.int64), len(documents))
        return Numbers(np.arange(len(documents) + 1) * len(used), columns, values)

    def _read_each(self, documents: Sequence[Any]) -> Numbers:
        starts, columns, values = [0], list[int](), list[float]()
        self._texts = {}
        for document in documents:
            self._event = self.events + len(starts) - 1
            self._gather(document, (), columns, values)
            starts.append(len(columns))
        if self._remembered > _MOST_REMEMBERED:  # names that never recur, such as ids
            self.index()
        places = np.array(starts, np.int64), np.array(columns, np.int64)
        return Numbers(*places, np.array(values, np.float64), self._texts)

    def _gather(self, parent: dict[str, Any], path: Path, columns: list[int], values: list[float]) -> None:
        decided = self._decided.get(path)
        if decided is None:
            decided, self._remembered = self._decided.setdefault(path, {}), self._remembered + 1
        known: list[Any] = list(map(decided.get, parent))
        if None not in known and _SKIPPED not in known and _are_numbers(parent.values()):
            columns += known
            values += parent.values()
            return
        for name, value in parent.items():
            column, form = decided.get(name), type(value)
            if form is dict or form is list:
                children = value if form is dict else {str(at): child for at, child in enumerate(value)}
                self._gather(children, (*path, name), columns, values)
            elif column != _SKIPPED:
                number = value if form is float else as_number(value)
                if column is None and (number == number or not self.rules.allows((*path, name))):
                    column = self._decide((*path, name), number)
                    if column is not None:
                        decided[name], self._remembered = column, self._remembered + 1
                if column is not None and column != _SKIPPED and number == number:
                    columns.append(column)
                    values.append(number)
                elif form is str:
                    self._note_text((*path, name), value)

    def _note_text(self, path: Path, text: str) -> None:
        if path in self._column_of and not is_missing(text) and self.is_wanted(path):
            self._texts.setdefault(self._column_of[path], []).append(self._event - self.events)

    def _decide(self, path: Path, number: float) -> int | None:
        """None while it is profiled."""
        if not self.is_wanted(path) or sum(map(len, path)) > limits.KEY_CHARACTERS:
            return _SKIPPED
        if path in self._column_of:
            return self._column_of[path]
        if not (self.rules.type_of(path) or self.rules.names(path)) and self._is_left_out(path, number):
            return None if path in self._profiles else _SKIPPED
        if len(self._column_of) >= limits.FIELDS_PER_PIPELINE:
            self.full = True
            return _SKIPPED
        is_new = len(self._column_of) == len(self.paths)
        column = self._column_of[path] = (
            len(self.paths) if is_new else list(map(bool, self.paths)).index(False)
        )
        redaction, place = self.rules.redaction, slice(column, column + 1)
        self.paths[place], self.roles[place] = [path], [self._role_of(path)]
        self.names[place], self.hidden[place] = [redaction.public_name(path)], [redaction.hides(path)]
        self.first[column] = self._event
        return column

    def _role_of(self, path: Path) -> int:
        by_name = NAMED_GAUGE if has_gauge_name(path[-1]) else UNDECIDED
        return _ROLES.get(self.rules.type_of(path) or "", by_name)

    def _is_left_out(self, path: Path, number: float) -> bool:
        name = self.rules.redaction.public_name(path)
        if profile := self._profiles.get(path):
            profile.add(number, slot=0)
            if profile.values < MIN_VALUES:
                return True
            del self._profiles[path]
            if profile.infer_type(path[-1]) != FieldType.NUMBER or not profile.moves_both_ways:
                return True
            self._left_out.remove(path)
            self.left_out = [it for it in self.left_out if tuple(it[0]) != path]
            self.notices.append(f"{name} is scored from now on: it does not move as a time stamp does")
            return False
        if path in self._left_out:
            return True
        if (what := type_of_first_number(path[-1], number)) == FieldType.NUMBER:
            return False
        if len(self.left_out) < limits.FIELDS_PER_PIPELINE:
            self._left_out.add(path)
            self.left_out.append((path, what))
            self._profiles |= {path: FieldProfile()} if what == FieldType.TIME else {}
            self.notices.append(f"{name} is left out: it looks like {what}")
        return True

    def describe(self) -> list[str]:
        used = [self.names[column] for path, column in self._column_of.items() if self.is_wanted(path)]
        lines = [f"series: {', '.join(used)}" if used else "no field holds a number"]
        return lines + [
            f"left out: {self.rules.redaction.public_name(tuple(at))} ({why})" for at, why in self.left_out
        ]
