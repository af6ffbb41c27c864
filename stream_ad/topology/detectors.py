"""One entry of a pipeline's `detectors`: a name, or a name with its settings."""

from typing import Any

from pydantic import SerializationInfo, ValidationError, model_serializer, model_validator

from stream_ad.settings import Settings
from stream_ad.topology.problems import first_problem
from stream_ad.topology.section import Misplaced, suggestion


class DetectorChoice(Settings):
    name: str
    settings: Settings

    @model_validator(mode="before")
    @classmethod
    def _from_entry(cls, entry: Any) -> Any:
        from stream_ad.detectors import registry  # slow to import, and only needed when one is named

        if isinstance(entry, str):
            entry = {entry: None}
        if isinstance(entry, dict) and isinstance(entry.get("settings"), Settings):
            return entry
        if not isinstance(entry, dict) or len(entry) != 1:
            raise ValueError("write a detector as a name, or as one name with settings: {knn: {k: 10}}")
        [(name, given)] = entry.items()
        if name not in registry.names():
            raise ValueError(f"unknown detector {name!r}; {suggestion(str(name), registry.names())}")
        schema = registry.lookup(name).Settings
        try:
            return {"name": name, "settings": schema.model_validate({} if given is None else given)}
        except ValidationError as error:
            place, cause = first_problem(error, schema)
            raise Misplaced((name, *place), cause) from None

    @model_serializer
    def _as_entry(self, info: SerializationInfo) -> dict[str, Any]:
        return {self.name: self.settings.model_dump(mode=info.mode, exclude_unset=info.exclude_unset)}
