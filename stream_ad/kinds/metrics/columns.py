"""Finds the numbers in a stream's events, and gives each field a column."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_ad import limits
from stream_ad.fields.profile import FieldType, has_gauge_name, type_of_first_number
from stream_ad.fields.rules import FieldRules
from stream_ad.inputs.paths import Path, lookup_each
from stream_ad.inputs.values import as_number, number_table
from stream_ad.kernels import Floats, Ints
from stream_ad.kinds.metrics.counters import COUNTER, GAUGE, NAMED_GAUGE, UNDECIDED
from stream_ad.state.stateful import Fingerprint, Stateful, stored

_SKIPPED = -1
_MOST_REMEMBERED = 16 * limits.FIELDS_PER_PIPELINE
_ROLES = {"counter": COUNTER, "number": GAUGE}


class Numbers(NamedTuple):
    """Those of an event lie from its start to the next event's."""

    starts: Ints
    columns: Ints
    values: Floats


class Columns(Stateful):
    paths: list[Sequence[str]] = stored("paths", [])
    left_out: list[tuple[Sequence[str], str]] = stored("left_out", [])
    full = stored("full", False)

    def __init__(self, rules: FieldRules, fingerprint: Fingerprint) -> None:
        super().__init__(fingerprint)
        self.rules = rules
        self.notices: list[str] = []
        self.index()

    def index(self) -> None:
        self._column_of = {tuple(path): column for column, path in enumerate(self.paths)}
        self._left_out = {tuple(path) for path, _ in self.left_out}
        self._decided: dict[Path, dict[str, int]] = {}  # by parent, then by name
        self._remembered = 0
        self.names = [self.rules.redaction.public_name(path) for path in self._column_of]
        self.hidden = [self.rules.redaction.hides(path) for path in self._column_of]
        self.roles = list(map(self._role_of, self._column_of))

    def read(self, documents: Sequence[Any]) -> Numbers:
        return self._read_alike(documents) or self._read_each(documents)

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
        for document in documents:
            self._gather(document, (), columns, values)
            starts.append(len(columns))
        if self._remembered > _MOST_REMEMBERED:  # names that never recur, such as ids
            self.index()
        return Numbers(np.array(starts, np.int64), np.array(columns, np.int64), np.array(values, np.float64))

    def _gather(self, parent: dict[str, Any], path: Path, columns: list[int], values: list[float]) -> None:
        decided = self._decided.get(path)
        if decided is None:
            decided, self._remembered = self._decided.setdefault(path, {}), self._remembered + 1
        for name, value in parent.items():
            column, form = decided.get(name), type(value)
            if form is dict or form is list:
                children = value if form is dict else {str(at): child for at, child in enumerate(value)}
                self._gather(children, (*path, name), columns, values)
            elif column != _SKIPPED:
                number = value if form is float else as_number(value)
                if column is None and (number == number or not self.rules.allows((*path, name))):
                    column = decided[name] = self._decide((*path, name), number)
                    self._remembered += 1
                if column is not None and column != _SKIPPED and number == number:
                    columns.append(column)
                    values.append(number)

    def _decide(self, path: Path, number: float) -> int:
        chosen = self.rules.type_of(path)
        if not self.rules.allows(path) or chosen == "category" or sum(map(len, path)) > limits.KEY_CHARACTERS:
            return _SKIPPED
        if path in self._column_of:
            return self._column_of[path]
        if not (chosen or self.rules.names(path)) and (
            path in self._left_out or self._leave_out(path, number)
        ):
            return _SKIPPED
        if len(self.paths) >= limits.FIELDS_PER_PIPELINE:
            if not self.full:
                self.notices.append(f"only {len(self.paths):,} fields are scored: choose with `fields`")
            self.full = True
            return _SKIPPED
        self._column_of[path] = len(self.paths)
        self.paths.append(path)
        self.names.append(self.rules.redaction.public_name(path))
        self.hidden.append(self.rules.redaction.hides(path))
        self.roles.append(self._role_of(path))
        return self._column_of[path]

    def _role_of(self, path: Path) -> int:
        by_name = NAMED_GAUGE if has_gauge_name(path[-1]) else UNDECIDED
        return _ROLES.get(self.rules.type_of(path) or "", by_name)

    def _leave_out(self, path: Path, number: float) -> bool:
        if (what := type_of_first_number(path[-1], number)) == FieldType.NUMBER:
            return False
        if len(self.left_out) < limits.FIELDS_PER_PIPELINE:
            self._left_out.add(path)
            self.left_out.append((path, what))
            self.notices.append(f"{self.rules.redaction.public_name(path)} is left out: it looks like {what}")
        return True

    def describe(self) -> list[str]:
        used = [
            name for path, name in zip(self._column_of, self.names, strict=True) if self.rules.allows(path)
        ]
        lines = [f"series: {', '.join(used)}" if used else "no field holds a number"]
        return lines + [
            f"left out: {self.rules.redaction.public_name(tuple(at))} ({why})" for at, why in self.left_out
        ]
