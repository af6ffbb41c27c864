"""The `features` section of a pipeline. See docs/guides/records.md."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from stream_ad.inputs.events import KAFKA
from stream_ad.inputs.paths import covers, parse_path
from stream_ad.settings.durations import parse_millis
from stream_ad.settings.section import FieldPath, FieldPaths, Misplaced, Section
from stream_ad.settings.window import WindowLength

_WINDOWED = ("count", "distinct", "sum")
_FUNCTIONS = (*_WINDOWED, "since_last", "speed", "ratio_to_usual", "first_seen")
_TOLERANCE_KM = 50.0  # a large town, or the error of a location that comes from an IP address


def _feature_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,200}", name) or name == KAFKA:
        raise ValueError("name a feature with letters, digits, dashes and underscores")
    return name


FeatureName = Annotated[str, AfterValidator(_feature_name)]


class FeatureSettings(Section):
    count: bool = False
    distinct: FieldPath | None = None
    sum: FieldPath | None = None
    since_last: bool = False
    speed: FieldPaths = ()
    ratio_to_usual: FieldPath | None = None
    first_seen: FieldPath | None = None
    over: WindowLength | None = None
    tolerance_km: float | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _is_one_function(self) -> Self:
        chosen = [name for name in _FUNCTIONS if getattr(self, name)]
        if not chosen:
            raise ValueError(f"give one of {', '.join(_FUNCTIONS)}")
        if len(chosen) > 1:
            raise Misplaced((chosen[1],), f"this feature is already a `{chosen[0]}`: give each its own name")
        if self.function in _WINDOWED and self.over is None:
            raise ValueError(f"`{self.function}` needs a length of time, as in `over: 1h`")
        if self.function not in _WINDOWED and self.over is not None:
            raise Misplaced(("over",), "only count, distinct and sum have a window")
        if self.over is not None and self.millis < 1:
            raise Misplaced(("over",), "must be at least 1ms")
        if self.speed and (len(self.speed) != 2 or self.speed[0] == self.speed[1]):
            raise Misplaced(("speed",), "name the latitude and the longitude, as in `speed: [lat, lon]`")
        if self.tolerance_km is not None and not self.speed:
            raise Misplaced(("tolerance_km",), "this is for `speed`")
        return self

    @property
    def function(self) -> str:
        return next(name for name in _FUNCTIONS if getattr(self, name))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The fields that it reads."""
        field = self.distinct or self.sum or self.ratio_to_usual or self.first_seen
        return (field,) if field else self.speed

    @property
    def millis(self) -> int:
        return parse_millis(self.over) if self.over else 0

    @property
    def tolerance(self) -> float:
        return _TOLERANCE_KM if self.tolerance_km is None else self.tolerance_km

    @property
    def needs_time(self) -> bool:
        return not (self.ratio_to_usual or self.first_seen)

    @property
    def field_type(self) -> str:
        return "category" if self.first_seen else "number"

    def reveals(self, time: str | None) -> tuple[str, ...]:
        """The fields whose values could be worked out from it. To count values gives none away."""
        times = (time,) if time and (self.since_last or self.speed) else ()
        return times if self.distinct or self.first_seen else (*self.inputs, *times)

    @property
    def fingerprint(self) -> dict[str, Any]:
        """Differs when its values no longer mean the same."""
        tolerance = self.tolerance if self.speed else 0.0
        return {"function": self.function, "inputs": self.inputs, "over": self.millis, "km": tolerance}


def require_own_names(features: Mapping[str, FeatureSettings], read: Mapping[str, Iterable[str]]) -> None:
    """A feature takes the place of a field of its name, so that must be none of those `read`, by setting."""
    readers = {**read, **{f"features.{name}": it.inputs for name, it in features.items()}}
    for setting, fields in readers.items():
        for field in fields:
            for name in (name for name in features if covers((name,), parse_path(field))):
                cause = f"`{setting}` reads {field} before any feature is computed: use another name"
                raise Misplaced(("features", name), cause)


def changed_feature(trained: Mapping[str, Any], features: Mapping[str, FeatureSettings]) -> str | None:
    """The first feature of a model's pipeline, given as JSON, that is now absent or means something else."""
    for name, given in (trained.get("features") or {}).items():
        if name not in features or FeatureSettings(**given).fingerprint != features[name].fingerprint:
            return str(name)
    return None
