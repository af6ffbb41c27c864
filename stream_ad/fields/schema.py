"""The schema of a stream's records, learned from it: the fields to score, and their vector columns."""

import zlib
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from stream_ad import limits
from stream_ad.fields.profile import MIN_VALUES, FieldProfile, FieldType
from stream_ad.fields.rules import FieldRules
from stream_ad.inputs.flat_records import FlatRecords
from stream_ad.inputs.paths import Path, leaves
from stream_ad.inputs.values import as_text, column, is_missing, number_table
from stream_ad.kernels import Floats, Ints
from stream_ad.state.stateful import SavedState, Stateful, stored
from stream_ad.stats.sampling import sampled
from stream_ad.stats.scaling import IDENTITY, NUMBER, RARITY, Roles

_OBSERVE_ALL_UNTIL, _OBSERVE_ONE_IN = 128, 32
_NESTED = frozenset((dict, list))
_MAX_PROFILES = 2 * limits.FIELDS_PER_PIPELINE
_MAX_CATEGORY_NAMES = 256  # of a category's values, for saying which are usual
_ROLES: dict[str, list[int]] = {FieldType.NUMBER: [NUMBER], FieldType.CATEGORY: [RARITY, IDENTITY, IDENTITY]}
_NO_CATEGORY = (np.nan, np.nan, np.nan)
_FIRST_DECISION, _DECIDE_EVERY = 64, 512  # events, in `infer_schema`

Origin = tuple[int, str | None]  # an event's partition and key


class Field(msgspec.Struct):
    """A scored field. Snapshots store it under these attribute names."""

    path: Path
    kind: str  # FieldType.NUMBER or FieldType.CATEGORY
    column: int
    certain: bool  # or still profiled: its first values may have been misleading
    retired: bool = False  # its columns stay, always missing
    names: dict[int, str] = {}  # of categories, by code
    definition: str = ""  # of a feature


def category_code(text: str) -> int:
    return zlib.crc32(text.encode()) * 0x9E3779B1 >> 12 & 0xFFFFF


def code_at(position: float) -> int:
    """The code of the category whose first identity column holds `position`."""
    return round((position + 1) * 2**19 - 0.5)


@lru_cache(maxsize=4096)
def _columns_of_code(code: int) -> tuple[float, float, float]:
    return 0.0, (code + 0.5) / 2**19 - 1, ((code * 0x85EBCA6B >> 8 & 0xFFFFF) + 0.5) / 2**19 - 1


def category_columns(values: Sequence[Any]) -> Floats:
    """Three columns: one for the category's rarity, and two that place it at random."""
    texts = [value if type(value) is str else "" if value is None else as_text(value) for value in values]
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    columns = [_NO_CATEGORY if is_missing(text) else _columns_of_code(category_code(text)) for text in places]
    return np.array(columns)[[places[text] for text in texts]]


class RecordSchema(Stateful):
    """Profiles a sample of the events, and each event with a name not yet decided."""

    version = 2
    events = stored("events", 0)
    full = stored("full", False)

    def __init__(self, rules: FieldRules) -> None:
        super().__init__()
        self.rules = rules
        self.fields: list[Field] = []
        self.left_out: dict[Path, str] = {}
        self.profiles: dict[Path, FieldProfile] = {}
        self._index()

    def migrate(self, version: int, saved: SavedState) -> None:
        """Version 1 had no features, and a field's `definition` is empty by default."""

    def _index(self) -> None:
        self._used = {field.path: field for field in self.fields if not field.retired}
        self._decided: dict[Path, set[str]] = {(): set()}  # the names in each object that holds a known field
        for path in (*self._used, *self.left_out, *self.rules.never):
            for depth, name in enumerate(path):
                self._decided.setdefault(path[:depth], set()).add(name)
        numbers = [
            path for path, field in self._used.items() if field.kind == FieldType.NUMBER and field.certain
        ]
        self._settled = {path[0] for path in (*numbers, *self.rules.never) if len(path) == 1}

    @property
    def used(self) -> list[Field]:
        return list(self._used.values())

    @property
    def undecided(self) -> list[Path]:
        return sorted(self.profiles.keys() - self._used.keys() - self.left_out.keys())

    def roles(self) -> Roles:
        return np.array([role for field in self.fields for role in _ROLES[field.kind]], np.int8)

    def extract(self, documents: Sequence[Any]) -> tuple[Floats, dict[int, list[int]]]:
        """Unscaled vectors with NaN for what is missing; and by column, the rows where a number was text."""
        width = self.fields[-1].column + len(_ROLES[self.fields[-1].kind])
        raw, non_numeric = np.full((len(documents), width), np.nan), {}
        siblings: dict[Path, list[Field]] = {}
        for path, field in self._used.items():
            if field.kind == FieldType.NUMBER:
                siblings.setdefault(path[:-1], []).append(field)
            else:
                raw[:, field.column : field.column + 3] = category_columns(column(documents, path))
        for path, fields in siblings.items():
            parents, names = column(documents, path), [field.path[-1] for field in fields]
            raw[:, [field.column for field in fields]] = table = number_table(parents, names)
            for at in np.flatnonzero(np.isnan(table).any(axis=0)).tolist():
                rows = np.isnan(table[:, at]).nonzero()[0].tolist()
                values = zip(rows, column([parents[row] for row in rows], (names[at],)), strict=True)
                if texts := [row for row, value in values if value is not None and not is_missing(value)]:
                    non_numeric[fields[at].column] = texts
        return raw, non_numeric

    def observe(self, documents: Sequence[Any], slots: Ints) -> None:
        """Adds to the profiles. No type changes until `decide_types`."""
        numbers = np.arange(self.events, self.events + len(documents))
        self.events += len(documents)
        in_sample = sampled(numbers, _OBSERVE_ONE_IN)
        observed = in_sample | (numbers < _OBSERVE_ALL_UNTIL)
        if not (self.full or self.rules.only):
            observed[self._with_new_names(documents)] = True
        number, category = FieldType.NUMBER, FieldType.CATEGORY  # an enum's members are slow to look up
        for at in np.flatnonzero(observed).tolist():
            document = documents[at]
            if self._settled.issuperset(document) and _NESTED.isdisjoint(map(type, document.values())):
                continue
            open_parts = {
                name: value
                for name, value in document.items()
                if name not in self._settled or type(value) in _NESTED
            }
            for path, value in leaves(open_parts):
                field = self._used.get(path)
                if (field and field.kind == number and field.certain) or is_missing(value):
                    continue
                if field and field.kind == category:
                    self._remember_name(field, as_text(value))
                # A recheck is of the sample alone, which spans far more of the stream.
                is_recheck = (field and not field.certain) or path in self.left_out
                if in_sample[at] if is_recheck else not field:
                    self._add_to_profile(path, value, int(slots[at]))

    def _with_new_names(self, documents: Sequence[Any]) -> list[int]:
        found: list[int] = []
        for path, decided in self._decided.items():
            parents = (
                [it if type(it) is dict else {} for it in column(documents, path)] if path else documents
            )
            if isinstance(parents, FlatRecords):
                for name in set(parents.names) - decided:
                    found += [at for at, it in enumerate(parents.column(name)) if not is_missing(it)]
            elif not all(map(decided.issuperset, parents)):
                for at, parent in enumerate(parents):
                    if not all(is_missing(parent[name]) for name in parent.keys() - decided):
                        found.append(at)
        return found

    def _add_to_profile(self, path: Path, value: Any, slot: int) -> None:
        if path not in self.profiles:
            too_much = len(self.profiles) >= _MAX_PROFILES or sum(map(len, path)) > limits.KEY_CHARACTERS
            if too_much or not self.rules.allows(path):
                return
            self.profiles[path] = FieldProfile()
        if self.profiles[path].values < 2 * MIN_VALUES:
            self.profiles[path].add(value, slot)

    def _remember_name(self, field: Field, text: str) -> None:
        if len(field.names) < _MAX_CATEGORY_NAMES and (code := category_code(text)) not in field.names:
            field.names[code] = (
                "" if self.rules.redaction.hides(field.path) else text[: limits.QUOTED_CHARACTERS]
            )

    def decide_types(self) -> list[str]:
        """Decides the fields of which enough was seen, and returns what the user should be told."""
        # Sorted, so that the order of a record's fields never shows in a score.
        profiled = {path for path, profile in self.profiles.items() if profile.values >= MIN_VALUES}
        # A feature's type is known, and its values may be long in coming: a key's first event has few.
        ready = sorted(
            profiled | set(filter(self.rules.allows, self.rules.features.keys() - self._used.keys()))
        )
        notices = [self._decide(path, self.profiles.pop(path, FieldProfile())) for path in ready]
        if len(self.profiles) >= _MAX_PROFILES:  # names that never recur, such as ids
            self.profiles = {path: one for path, one in self.profiles.items() if one.values > 2}
        if ready:
            self._index()
        return [notice for notice in notices if notice]

    def _decide(self, path: Path, profile: FieldProfile) -> str | None:
        chosen, name = self.rules.type_of(path), self.rules.redaction.public_name(path)
        field_type = chosen or profile.infer_type(path[-1])
        if field_type not in _ROLES and self.rules.names(path):
            is_numeric = profile.numbers >= profile.values / 2
            chosen = field_type = FieldType.NUMBER if is_numeric else FieldType.CATEGORY
        if field := self._used.get(path):
            field.certain = True
            if field.kind == FieldType.CATEGORY:
                keeps_type = field_type != FieldType.NUMBER  # a category may well have many values
            else:
                keeps_type = profile.numbers < profile.values or field_type in _ROLES  # text is an outage
            if keeps_type:
                return None
            field.retired = True
        if field_type not in _ROLES:
            if path in self.left_out or len(self.left_out) >= limits.FIELDS_PER_PIPELINE:
                return None
            self.left_out[path] = field_type
            return f"{name} is left out: it looks like {field_type}"
        if path in self.left_out and field_type == FieldType.NUMBER and not profile.moves_both_ways:
            return None
        if sum(not it.retired for it in self.fields) >= limits.FIELDS_PER_PIPELINE:
            self.full = True
            return None
        certain = bool(chosen or field or self.left_out.pop(path, None))
        definition = self.rules.features.get(path, "")
        self.fields.append(Field(path, field_type, len(self.roles()), certain, definition=definition))
        return f"{name} is scored as a {field_type} from now on" if self.events > 8 * MIN_VALUES else None

    def apply_rules(self) -> list[str]:
        """After a change of topology: retires the fields that it no longer wants as they are."""
        notices = []
        for field in self.used:
            name = self.rules.redaction.public_name(field.path)
            if not self.rules.allows(field.path) or self.rules.type_of(field.path) not in (None, field.kind):
                field.retired = True
                notices.append(f"{name} is no longer scored as a {field.kind}")
            elif self.rules.features.get(field.path, "") != field.definition:
                field.retired = True
                notices.append(f"what was usual for {name} is forgotten, since its definition changed")
        self.profiles = {path: one for path, one in self.profiles.items() if self.rules.allows(path)}
        self.left_out = {
            path: why
            for path, why in self.left_out.items()
            if self.rules.allows(path) and path not in self.rules.features
        }
        self._index()
        self.full &= len(self._used) >= limits.FIELDS_PER_PIPELINE
        return notices

    def dump_shared(self) -> dict[str, Any]:
        tables = (self.fields, list(self.left_out.items()), list(self.profiles.items()))
        return super().dump_shared() | {"tables": tables}

    def load_shared(self, dumped: dict[str, Any]) -> None:
        super().load_shared(dumped)
        shape = tuple[list[Field], list[tuple[Path, str]], list[tuple[Path, FieldProfile]]]
        self.fields, left_out, profiles = msgspec.convert(dumped["tables"], shape)
        self.left_out, self.profiles = dict(left_out), dict(profiles)
        self._index()


def usable_fields(
    documents: Sequence[Any], rules: FieldRules, origins: Sequence[Origin] = ()
) -> dict[Path, bool]:
    """Whether each is a number. As in a stream, ids, counters and time stamps are left out."""
    keys = [key for _, key in origins] or [None] * len(documents)
    used = sorted(infer_schema(documents, keys, rules).used, key=lambda it: it.path)
    partitions = Counter(partition for partition, _ in origins)
    if len(partitions) > 1:  # a serial number is in order only within a partition
        [(largest, _)] = partitions.most_common(1)
        rows = [row for row, (partition, _) in enumerate(origins) if partition == largest]
        left_out = infer_schema([documents[row] for row in rows], [keys[row] for row in rows], rules).left_out
        used = [field for field in used if field.path not in left_out]
    return {field.path: field.kind == FieldType.NUMBER for field in used}


def infer_schema(documents: Sequence[Any], keys: Sequence[str | None], rules: FieldRules) -> RecordSchema:
    """What a worker would make of the fields of these events."""
    places: dict[str | None, int] = {}
    slots = np.array([places.setdefault(key, len(places)) for key in keys], np.int64)
    schema = RecordSchema(rules)
    for start, end in pairwise([0, *range(_FIRST_DECISION, len(documents), _DECIDE_EVERY), len(documents)]):
        schema.observe(documents[start:end], slots[start:end])
        schema.decide_types()
    return schema
