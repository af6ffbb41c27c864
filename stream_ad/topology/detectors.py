"""One entry of a pipeline's `detectors`: a name, or a name with its settings."""

from importlib import import_module
from typing import Any

from pydantic import SerializationInfo, ValidationError, ValidationInfo, model_serializer, model_validator

from stream_ad.settings import Settings
from stream_ad.topology.problems import first_problem
from stream_ad.topology.section import Misplaced, suggestion

# Each module's DETECTORS maps a name to its settings. They are imported only when a detector is named.
_OWN_DETECTORS = {"logs": "stream_ad.kinds.logs.settings", "text": "stream_ad.kinds.text.settings"}


def _settings_of(kind: str, name: str) -> type[Settings]:
    if kind == "records":
        from stream_ad.detectors import registry  # slow to import

        if name in (names := registry.names()):
            return registry.lookup(name).Settings
    else:
        own: dict[str, type[Settings]] = import_module(_OWN_DETECTORS[kind]).DETECTORS
        if name in (names := list(own)):
            return own[name]
    raise ValueError(f"unknown detector {name!r}; {suggestion(name, names)}")


class DetectorChoice(Settings):
    name: str
    settings: Settings

    @model_validator(mode="before")
    @classmethod
    def _from_entry(cls, entry: Any, info: ValidationInfo) -> Any:
        kind = (info.context or {}).get("kind", "records")
        if isinstance(entry, str):
            entry = {entry: None}
        if isinstance(entry, dict) and isinstance(entry.get("settings"), Settings):
            return entry
        if not isinstance(entry, dict) or len(entry) != 1:
            raise ValueError("write a detector as a name, or as one name with settings: {knn: {k: 10}}")
        [(name, given)] = entry.items()
        schema = _settings_of(kind, str(name))
        try:
            return {
                "name": name,
                "settings": schema.model_validate({} if given is None else given, context=info.context),
            }
        except ValidationError as error:
            place, cause = first_problem(error, schema)
            raise Misplaced((name, *place), cause) from None

    @model_serializer
    def _as_entry(self, info: SerializationInfo) -> dict[str, Any]:
        return {self.name: self.settings.model_dump(mode=info.mode, exclude_unset=info.exclude_unset)}
