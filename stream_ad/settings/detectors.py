"""A pipeline's `detectors`: each a name, or a name with its settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import SerializationInfo, ValidationError, model_serializer

from stream_ad.settings import Settings
from stream_ad.settings.section import Misplaced, first_problem, listed, suggestion

DetectorFamily = Mapping[str, type[Settings]]  # the settings of each detector, by its name


class DetectorChoice(Settings):
    name: str
    settings: Settings

    @model_serializer
    def _as_entry(self, info: SerializationInfo) -> dict[str, Any]:
        return {self.name: self.settings.model_dump(mode=info.mode, exclude_unset=info.exclude_unset)}


def choose_detectors(
    given: Any, families: Sequence[DetectorFamily], context: dict[str, Any]
) -> list[DetectorChoice]:
    """The context's `misplaced_detectors` say where a detector of another kind belongs."""
    chosen: list[DetectorChoice] = []
    for position, entry in enumerate(listed(given)):
        choice, earlier = _choice(entry, position, families, context), [it.name for it in chosen]
        if choice.name in earlier:
            raise Misplaced((position,), f"{choice.name} is listed twice")
        if not any(all(name in family for name in (*earlier, choice.name)) for family in families):
            others, remedy = " and ".join(earlier), "add another pipeline on the same topic"
            raise Misplaced((position,), f"{choice.name} cannot share a pipeline with {others}: {remedy}")
        chosen.append(choice)
    return chosen


def _choice(
    entry: Any, position: int, families: Sequence[DetectorFamily], context: dict[str, Any]
) -> DetectorChoice:
    if isinstance(entry, DetectorChoice):
        return entry
    entry = {entry: None} if isinstance(entry, str) else entry
    if not isinstance(entry, dict) or len(entry) != 1:
        raise Misplaced(
            (position,), "write a detector as a name, or as one name with settings: {knn: {k: 10}}"
        )
    [(name, given)] = entry.items()
    schema = next((family[name] for family in families if name in family), None)
    if not families:
        raise Misplaced((position,), "this kind takes no `detectors`")
    if schema is None:
        known = dict.fromkeys(it for family in families for it in family)
        unknown = f"unknown detector {str(name)!r}; {suggestion(str(name), known)}"
        raise Misplaced((position,), context.get("misplaced_detectors", {}).get(name, unknown))
    try:
        settings = schema.model_validate({} if given is None else given, context=context)
    except ValidationError as error:
        place, cause = first_problem(error, schema)
        raise Misplaced((position, name, *place), cause) from None
    return DetectorChoice(name=name, settings=settings)
