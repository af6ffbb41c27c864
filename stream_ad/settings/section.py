"""What the sections of a topology share."""

import os
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationInfo, model_validator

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
