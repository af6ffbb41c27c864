"""What a topology says about fields."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stream_ad.inputs.paths import Path, covers, parse_path
from stream_ad.redaction import Redaction
from stream_ad.settings.pipeline import PipelineSettings


@dataclass(frozen=True)
class FieldRules:
    only: Sequence[Path]
    never: Sequence[Path]
    types: Mapping[Path, str]
    redaction: Redaction
    features: Mapping[Path, str] = field(default_factory=dict)  # the definition of each

    def allows(self, path: Path) -> bool:
        wanted = not self.only or any(covers(rule, path) for rule in self.only)
        return wanted and not any(covers(rule, path) for rule in self.never)

    def names(self, path: Path) -> bool:
        return any(".".join(rule) == ".".join(path) for rule in self.only)

    def type_of(self, path: Path) -> str | None:
        return next((kind for rule, kind in self.types.items() if covers(rule, path)), None)


def field_rules(settings: PipelineSettings) -> FieldRules:
    never = (*settings.ignore, *settings.key, *([settings.time] if settings.time else []))
    # Coordinates serve a speed. By themselves they would make each traveller unusual.
    never += tuple(
        it for feature in settings.features.values() for it in feature.speed if it not in settings.fields
    )
    features = {(name,): feature for name, feature in settings.features.items()}
    types: dict[Path, str] = {path: feature.field_type for path, feature in features.items()}
    return FieldRules(
        only=[parse_path(text) for text in settings.fields],
        never=[parse_path(text) for text in never],
        types=types | {parse_path(text): kind for text, kind in settings.types.items()},
        redaction=settings.redaction,
        features={path: json.dumps([settings.key, it.fingerprint]) for path, it in features.items()},
    )
