"""What a topology says about fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stream_ad.inputs.paths import Path, covers, format_path, overlaps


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
        return any(overlaps(rule, path) for rule in self.redact)

    def public_name(self, path: Path) -> str:
        """Cut at a redacted path, since the names below it may be data too."""
        cut = next(
            (end for end in range(1, len(path)) if any(covers(rule, path[:end]) for rule in self.redact)),
            None,
        )
        return format_path(path[:cut])
