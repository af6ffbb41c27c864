"""What a topology says about fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stream_ad.inputs.paths import Path, covers, parse_path
from stream_ad.redaction import Redaction
from stream_ad.settings.pipeline import PipelineSettings


@dataclass(frozen=True)
class FieldRules:
    only: Sequence[Path]
    never: Sequence[Path]
    types: Mapping[Path, str]
    redaction: Redaction

    def allows(self, path: Path) -> bool:
        wanted = not self.only or any(covers(rule, path) for rule in self.only)
        return wanted and not any(covers(rule, path) for rule in self.never)

    def names(self, path: Path) -> bool:
        return any(".".join(rule) == ".".join(path) for rule in self.only)

    def type_of(self, path: Path) -> str | None:
        return next((kind for rule, kind in self.types.items() if covers(rule, path)), None)


def field_rules(settings: PipelineSettings) -> FieldRules:
    never = (*settings.ignore, *settings.key, *([settings.time] if settings.time else []))
    return FieldRules(
        only=[parse_path(text) for text in settings.fields],
        never=[parse_path(text) for text in never],
        types={parse_path(text): kind for text, kind in settings.types.items()},
        redaction=settings.redaction,
    )
