"""What the sections of a topology share, and a failed validation as one place and one cause."""

import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from stream_ad.inputs.paths import parse_path
from stream_ad.settings import Settings


class Section(Settings):
    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: Any) -> Any:
        """A key whose lines are all commented out is as good as absent."""
        if not isinstance(given, dict):
            return given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }


class Misplaced(ValueError):
    """A fault that a validator finds below its own place."""

    def __init__(self, place: tuple[str | int, ...], cause: str) -> None:
        super().__init__(cause)
        self.place = place


def suggestion(name: str, valid: Iterable[str]) -> str:
    """The end of a message about a name that does not exist."""
    by_lower = {choice.lower(): choice for choice in valid}
    if nearest := get_close_matches(name.lower(), by_lower, n=1):
        return f"did you mean {by_lower[nearest[0]]!r}?"
    choices = list(by_lower.values())
    return f"choose from {', '.join(choices[:20]) or 'nothing'}{', ...' if len(choices) > 20 else ''}"


def _field_path(text: str) -> str:
    parse_path(text)
    return text


def _beside_topology(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / os.path.expanduser(path)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def listed(value: Any) -> list[Any] | tuple[Any, ...]:
    return value if isinstance(value, list | tuple) else [value]


NearbyPath = Annotated[Path, AfterValidator(_beside_topology)]
FieldPath = Annotated[str, AfterValidator(_field_path)]
FieldPaths = Annotated[tuple[FieldPath, ...], BeforeValidator(listed)]


Place = tuple[str | int, ...]

_SECTION = "expected keys with values, as in `key: value`"
_WHOLE = "expected a whole number"
_NUMBER = "expected a number, such as 0.5"
_CAUSES = {
    "missing": "this key is required",
    "model_type": _SECTION,
    "dict_type": _SECTION,
    "string_type": "expected one value, as text",
    "path_type": "expected a path",
    "int_type": _WHOLE,
    "int_parsing": _WHOLE,
    "float_type": _NUMBER,
    "float_parsing": _NUMBER,
    "bool_type": "expected true or false",
    "bool_parsing": "expected true or false",
    "byte_size": "expected a size, such as 256MiB",
    "byte_size_unit": "expected a size, such as 256MiB",
    "too_short": "needs at least one entry",
}


def first_problem(error: ValidationError, schema: type[BaseModel]) -> tuple[Place, str]:
    # A misspelt key also makes the right one missing, and the misspelling is the more useful to hear of.
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    # Parts in brackets are pydantic's own, and name nothing that the user wrote.
    place = tuple(part for part in problem["loc"] if not re.fullmatch(r"\[\w+\]", str(part)))
    context = problem.get("ctx", {})
    match problem["type"]:
        case "extra_forbidden":
            return place, f"unknown key; {suggestion(str(place[-1]), _keys_at(schema, place[:-1]))}"
        case "literal_error":
            valid = re.findall(r"'([^']*)'", context["expected"])
            return place, f"not a valid choice; {suggestion(str(problem['input']), valid)}"
        case "value_error":
            cause = context["error"]
            return place + (cause.place if isinstance(cause, Misplaced) else ()), str(cause)
    return place, _CAUSES.get(problem["type"], problem["msg"].replace("Input should", "must"))


def format_place(place: Place) -> str:
    # `password:secret`, lacking its space, is read as one key.
    names = (
        f"[{part}]" if isinstance(part, int) else "." + re.sub(r"(?s)([:=]).+", r"\1...", part)
        for part in place
    )
    return "".join(names).removeprefix(".")


def _keys_at(annotation: Any, place: Place) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field.annotation for name, field in annotation.model_fields.items()}
        return _keys_at(fields.get(str(place[0])), place[1:]) if place else list(fields)
    if getattr(annotation, "__origin__", None) in (dict, list, tuple):
        place = place[1:]
    return [key for member in get_args(annotation) for key in _keys_at(member, place)]
