"""Which fields of a stream's records are scored, learned from the stream itself."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from stream_ad import limits
from stream_ad.features.scaling import Roles
from stream_ad.features.survey import ENOUGH, Survey
from stream_ad.features.vectors import IDENTITY, NUMBER, RARITY
from stream_ad.inputs.paths import Path, covers, format_path, leaves
from stream_ad.inputs.values import as_text, column, is_gap, number_table
from stream_ad.kernels import Floats, Ints
from stream_ad.state.section import Section

_STRIDE = 31  # once the fields are known, one event in this many is searched for new ones
_NAMES_KEPT = 256  # of a category's values, for saying which are usual
_ROLES = {"number": [NUMBER], "category": [RARITY, IDENTITY, IDENTITY]}
_NO_CATEGORY = (np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class FieldRules:
    only: Sequence[Path]
    never: Sequence[Path]
    types: Mapping[Path, str]
    redact: Sequence[Path]

    def allows(self, path: Path) -> bool:
        wanted = not self.only or any(covers(rule, path) for rule in self.only)
        return wanted and not any(covers(rule, path) for rule in self.never)

    def names(self, path: Path) -> bool:
        return any(".".join(rule) == ".".join(path) for rule in self.only)

    def type_of(self, path: Path) -> str | None:
        return next((kind for rule, kind in self.types.items() if covers(rule, path)), None)

    def hides(self, path: Path) -> bool:
        return any(covers(rule, path) or covers(path, rule) for rule in self.redact)


class Field(msgspec.Struct):
    path: Path
    kind: str
    column: int
    retired: bool = False  # by a change of topology; its columns stay, always missing
    names: dict[int, str] = {}  # of categories, by code

    @property
    def name(self) -> str:
        return format_path(self.path)


def category_code(text: str) -> int:
    return zlib.crc32(text.encode()) * 0x9E3779B1 >> 12 & 0xFFFFF


def code_at(position: float) -> int:
    """The code of the category whose first identity column holds `position`."""
    return round((position + 1) * 2**19 - 0.5)


@lru_cache(maxsize=4096)
def _columns_of_code(code: int) -> tuple[float, float, float]:
    return 0.0, (code + 0.5) / 2**19 - 1, ((code * 0x85EBCA6B >> 8 & 0xFFFFF) + 0.5) / 2**19 - 1


class Fields(Section):
    shared = ("events", "searching", "full")

    def __init__(self, rules: FieldRules) -> None:
        self.rules = rules
        self.fields: list[Field] = []
        self.left_out: dict[Path, str] = {}
        self.surveys: dict[Path, Survey] = {}
        self.events = 0
        self.searching = True  # every event is searched while some field is still undecided
        self.full = False
        self._used: dict[Path, Field] = {}

    @property
    def used(self) -> list[Field]:
        return list(self._used.values())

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
                raw[:, field.column : field.column + 3] = _category_columns(column(documents, path))
        for path, fields in siblings.items():
            parents, names = column(documents, path), [field.path[-1] for field in fields]
            raw[:, [field.column for field in fields]] = table = number_table(parents, names)
            for at in np.flatnonzero(np.isnan(table).any(axis=0)).tolist():
                gaps = column(
                    [parents[row] for row in np.isnan(table[:, at]).nonzero()[0].tolist()], (names[at],)
                )
                misfits += sum(value is not None and not is_gap(value) for value in gaps)
        return raw, misfits

    def search(self, documents: Sequence[Any], slots: Ints) -> None:
        stride = 1 if self.searching else _STRIDE
        for at in range(-self.events % stride, len(documents), stride):
            for path, value in leaves(documents[at]):
                field = self._used.get(path)
                if (field and field.kind == "number") or is_gap(value):
                    continue
                if field:
                    self._remember_name(field, as_text(value))
                elif (survey := self._survey_of(path)) and survey.values < 2 * ENOUGH:
                    survey.note(value, int(slots[at]))
        self.events += len(documents)

    def review(self) -> list[str]:
        """Decides the fields of which enough was seen. One that is left out is looked at again."""
        notices = []
        # Sorted, so that the order of a record's fields never shows in a score.
        for path in sorted(path for path, survey in self.surveys.items() if survey.values >= ENOUGH):
            verdict = self.rules.type_of(path) or self._verdict(path)
            del self.surveys[path]
            if verdict not in _ROLES:
                if path not in self.left_out and len(self.left_out) < limits.FIELDS_PER_PIPELINE:
                    self.left_out[path] = verdict
                    notices.append(f"{format_path(path)} is left out: it looks like {verdict}")
            elif len(self.fields) < limits.FIELDS_PER_PIPELINE:
                self.left_out.pop(path, None)
                self._used[path] = field = Field(path, verdict, len(self.roles()))
                self.fields.append(field)
                if self.events > 8 * ENOUGH:
                    notices.append(f"{field.name} is new, and is scored as a {verdict} from now on")
            elif not self.full:
                self.full = True
                notices.append(
                    f"only the first {limits.FIELDS_PER_PIPELINE:,} fields are scored: "
                    "choose with `fields` or `ignore`"
                )
        self._drop_stale_surveys()
        return notices

    def _drop_stale_surveys(self) -> None:
        growing = [path for path, survey in self.surveys.items() if survey.values > survey.reviewed]
        self.searching = not self.full and any(path not in self.left_out for path in growing)
        if len(self.surveys) >= 2 * limits.FIELDS_PER_PIPELINE:  # names that never recur, such as ids
            self.surveys = {path: one for path, one in self.surveys.items() if one.values > 2}
            self.searching = False
        for survey in self.surveys.values():
            survey.reviewed = survey.values

    def _verdict(self, path: Path) -> str:
        survey = self.surveys[path]
        verdict = survey.verdict(path[-1])
        if verdict not in _ROLES and self.rules.names(path):
            return "number" if survey.numbers >= survey.values / 2 else "category"
        return verdict

    def _survey_of(self, path: Path) -> Survey | None:
        if path not in self.surveys:
            too_much = len(self.surveys) >= 2 * limits.FIELDS_PER_PIPELINE
            if too_much or sum(map(len, path)) > limits.KEY_CHARACTERS or not self.rules.allows(path):
                return None
            self.surveys[path] = Survey()
        return self.surveys[path]

    def _remember_name(self, field: Field, text: str) -> None:
        if len(field.names) < _NAMES_KEPT and (code := category_code(text)) not in field.names:
            field.names[code] = "" if self.rules.hides(field.path) else text[: limits.QUOTED_CHARACTERS]

    def apply_rules(self) -> list[str]:
        """After a change of topology: retires the fields that it no longer wants as they are."""
        notices = []
        for field in self.used:
            if not self.rules.allows(field.path) or self.rules.type_of(field.path) not in (None, field.kind):
                field.retired = True
                del self._used[field.path]
                notices.append(f"{field.name} is no longer scored as a {field.kind}")
        self.surveys = {path: one for path, one in self.surveys.items() if self.rules.allows(path)}
        self.left_out = {path: why for path, why in self.left_out.items() if self.rules.allows(path)}
        return notices

    def dump_shared(self) -> dict[str, Any]:
        tables = (self.fields, list(self.left_out.items()), list(self.surveys.items()))
        return super().dump_shared() | {"tables": tables}

    def load_shared(self, dumped: dict[str, Any], version: int) -> None:
        super().load_shared(dumped, version)
        shape = tuple[list[Field], list[tuple[Path, str]], list[tuple[Path, Survey]]]
        self.fields, left_out, surveys = msgspec.convert(dumped["tables"], shape)
        self.left_out, self.surveys = dict(left_out), dict(surveys)
        self._used = {field.path: field for field in self.fields if not field.retired}


def _category_columns(values: Sequence[Any]) -> Floats:
    texts = [value if type(value) is str else "" if value is None else as_text(value) for value in values]
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    columns = [_NO_CATEGORY if is_gap(text) else _columns_of_code(category_code(text)) for text in places]
    return np.array(columns)[[places[text] for text in texts]]
