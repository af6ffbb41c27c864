"""Which fields of a stream's records are scored, learned from the stream itself."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import starmap
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from stream_ad import limits
from stream_ad.features.categories import category_code, category_columns
from stream_ad.features.rules import FieldRules
from stream_ad.features.sampling import sampled
from stream_ad.features.scaling import Roles
from stream_ad.features.survey import ENOUGH, Survey
from stream_ad.features.vectors import IDENTITY, NUMBER, RARITY
from stream_ad.inputs.paths import Path, leaves
from stream_ad.inputs.values import as_text, column, is_missing, number_table
from stream_ad.kernels import Floats, Ints
from stream_ad.state.stateful import Stateful, stored

_SEARCH_ALL_UNTIL, _SEARCH_ONE_IN = 128, 32
_MOST_SURVEYS = 2 * limits.FIELDS_PER_PIPELINE
_NAMES_KEPT = 256  # of a category's values, for saying which are usual
_ROLES = {"number": [NUMBER], "category": [RARITY, IDENTITY, IDENTITY]}


class Field(msgspec.Struct):
    path: Path
    kind: str
    column: int
    certain: bool  # or still surveyed: its first values may have been misleading
    retired: bool = False  # its columns stay, always missing
    names: dict[int, str] = {}  # of categories, by code


def _numbers(parents: Sequence[Any], names: list[str]) -> Floats:
    """`number_table`, but twice as quick when every value is there and is a number."""
    if len(names) > 1:
        with suppress(KeyError, TypeError, struct.error):
            rows = starmap(struct.Struct(f"{len(names)}d").pack, map(itemgetter(*names), parents))
            return np.frombuffer(b"".join(rows)).reshape(-1, len(names))
    return number_table(parents, names)


class Fields(Stateful):
    """A sample of the events is searched for fields, and so is each event with a name not yet decided."""

    events = stored("events", 0)
    full = stored("full", False)

    def __init__(self, rules: FieldRules) -> None:
        super().__init__()
        self.rules = rules
        self.fields: list[Field] = []
        self.left_out: dict[Path, str] = {}
        self.surveys: dict[Path, Survey] = {}
        self._index()

    def _index(self) -> None:
        self._used = {field.path: field for field in self.fields if not field.retired}
        self._decided: dict[Path, set[str]] = {(): set()}  # the names in each object that holds a known field
        for path in (*self._used, *self.left_out, *self.rules.never):
            for depth, name in enumerate(path):
                self._decided.setdefault(path[:depth], set()).add(name)
        numbers = [path for path, field in self._used.items() if field.kind == "number" and field.certain]
        self._settled = {path[0] for path in (*numbers, *self.rules.never) if len(path) == 1}

    @property
    def used(self) -> list[Field]:
        return list(self._used.values())

    @property
    def undecided(self) -> list[Path]:
        return sorted(self.surveys.keys() - self._used.keys() - self.left_out.keys())

    def roles(self) -> Roles:
        return np.array([role for field in self.fields for role in _ROLES[field.kind]], np.int8)

    def extract(self, documents: Sequence[Any]) -> tuple[Floats, int]:
        """Unscaled vectors with NaN for what is missing, and how many numbers were something else."""
        width = self.fields[-1].column + len(_ROLES[self.fields[-1].kind])
        raw, misfits = np.full((len(documents), width), np.nan), 0
        siblings: dict[Path, list[Field]] = {}
        for path, field in self._used.items():
            if field.kind == "number":
                siblings.setdefault(path[:-1], []).append(field)
            else:
                raw[:, field.column : field.column + 3] = category_columns(column(documents, path))
        for path, fields in siblings.items():
            parents, names = column(documents, path), [field.path[-1] for field in fields]
            raw[:, [field.column for field in fields]] = table = _numbers(parents, names)
            for at in np.flatnonzero(np.isnan(table).any(axis=0)).tolist():
                gaps = column(
                    [parents[row] for row in np.isnan(table[:, at]).nonzero()[0].tolist()], (names[at],)
                )
                misfits += sum(value is not None and not is_missing(value) for value in gaps)
        return raw, misfits

    def search(self, documents: Sequence[Any], slots: Ints) -> None:
        numbers = np.arange(self.events, self.events + len(documents))
        self.events += len(documents)
        in_sample = sampled(numbers, _SEARCH_ONE_IN)
        searched = in_sample | (numbers < _SEARCH_ALL_UNTIL)
        if not (self.full or self.rules.only):
            searched[self._with_new_names(documents)] = True
        for at in np.flatnonzero(searched).tolist():
            open_parts = {
                name: value
                for name, value in documents[at].items()
                if name not in self._settled or type(value) in (dict, list)
            }
            for path, value in leaves(open_parts):
                field = self._used.get(path)
                if (field and field.kind == "number" and field.certain) or is_missing(value):
                    continue
                if field and field.kind == "category":
                    self._remember_name(field, as_text(value))
                # A second look is over the sample alone, which spans far more of the stream.
                second_look = (field and not field.certain) or path in self.left_out
                if in_sample[at] if second_look else not field:
                    self._note(path, value, int(slots[at]))

    def _with_new_names(self, documents: Sequence[Any]) -> list[int]:
        found: list[int] = []
        for path, decided in self._decided.items():
            parents = [parent if type(parent) is dict else {} for parent in column(documents, path)]
            if not all(map(decided.issuperset, parents)):
                for at, parent in enumerate(parents):
                    if not all(is_missing(parent[name]) for name in parent.keys() - decided):
                        found.append(at)
        return found

    def _note(self, path: Path, value: Any, slot: int) -> None:
        if path not in self.surveys:
            too_much = len(self.surveys) >= _MOST_SURVEYS or sum(map(len, path)) > limits.KEY_CHARACTERS
            if too_much or not self.rules.allows(path):
                return
            self.surveys[path] = Survey()
        if self.surveys[path].values < 2 * ENOUGH:
            self.surveys[path].note(value, slot)

    def _remember_name(self, field: Field, text: str) -> None:
        if len(field.names) < _NAMES_KEPT and (code := category_code(text)) not in field.names:
            field.names[code] = "" if self.rules.hides(field.path) else text[: limits.QUOTED_CHARACTERS]

    def review(self) -> list[str]:
        """Decides the fields of which enough was seen, and returns what the user should be told."""
        # Sorted, so that the order of a record's fields never shows in a score.
        ready = sorted(path for path, survey in self.surveys.items() if survey.values >= ENOUGH)
        notices = [self._decide(path, self.surveys.pop(path)) for path in ready]
        if len(self.surveys) >= _MOST_SURVEYS:  # names that never recur, such as ids
            self.surveys = {path: one for path, one in self.surveys.items() if one.values > 2}
        if ready:
            self._index()
        return [notice for notice in notices if notice]

    def _decide(self, path: Path, survey: Survey) -> str | None:
        chosen, name = self.rules.type_of(path), self.rules.public_name(path)
        verdict = chosen or survey.verdict(path[-1])
        if verdict not in _ROLES and self.rules.names(path):
            chosen = verdict = "number" if survey.numbers >= survey.values / 2 else "category"
        if field := self._used.get(path):
            field.certain = True
            # Text in a numeric field is an outage, and a category may well have many values.
            if (
                (verdict != "number")
                if field.kind == "category"
                else (survey.numbers < survey.values or verdict in _ROLES)
            ):
                return None
            field.retired = True
        if verdict not in _ROLES:
            if path in self.left_out or len(self.left_out) >= limits.FIELDS_PER_PIPELINE:
                return None
            self.left_out[path] = verdict
            return f"{name} is left out: it looks like {verdict}"
        if path in self.left_out and verdict == "number" and not survey.wanders:
            return None
        if len(self.fields) >= limits.FIELDS_PER_PIPELINE:
            told, self.full = self.full, True
            return None if told else f"only {len(self.fields):,} fields are scored: choose with `fields`"
        certain = bool(chosen or field or self.left_out.pop(path, None))
        self.fields.append(Field(path, verdict, len(self.roles()), certain))
        return f"{name} is scored as a {verdict} from now on" if self.events > 8 * ENOUGH else None

    def apply_rules(self) -> list[str]:
        """After a change of topology: retires the fields that it no longer wants as they are."""
        notices = []
        for field in self.used:
            if not self.rules.allows(field.path) or self.rules.type_of(field.path) not in (None, field.kind):
                field.retired = True
                notices.append(f"{self.rules.public_name(field.path)} is no longer scored as a {field.kind}")
        self.surveys = {path: one for path, one in self.surveys.items() if self.rules.allows(path)}
        self.left_out = {path: why for path, why in self.left_out.items() if self.rules.allows(path)}
        self._index()
        return notices

    def dump_shared(self) -> dict[str, Any]:
        tables = (self.fields, list(self.left_out.items()), list(self.surveys.items()))
        return super().dump_shared() | {"tables": tables}

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        shape = tuple[list[Field], list[tuple[Path, str]], list[tuple[Path, Survey]]]
        self.fields, left_out, surveys = msgspec.convert(dumped["tables"], shape)
        self.left_out, self.surveys = dict(left_out), dict(surveys)
        self._index()
