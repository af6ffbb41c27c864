"""A pipeline's settings from a topology or a model, with the command line laid over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stream_ad.errors import UserError
from stream_ad.inputs.paths import format_path, parse_path
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.section import Misplaced, format_place, listed, suggestion
from stream_ad.topology.document import Document
from stream_ad.topology.schema import pipeline_settings

_EXCLUSIVE = {"top_percent": "false_alarms", "false_alarms": "top_percent"}


@dataclass(frozen=True)
class Overrides:
    kind: str | None = None
    detectors: Sequence[str] = ()
    key: Sequence[str] = ()
    time: str | None = None
    fields: Sequence[str] = ()
    ignore: Sequence[str] = ()  # adds to those already ignored, where the others replace
    assignments: Sequence[str] = ()  # each dotted.key=value


def apply_overrides(base: Mapping[str, Any], overrides: Overrides) -> PipelineSettings:
    """`base` is a pipeline as JSON."""
    try:
        return pipeline_settings(overridden(base, overrides))
    except Misplaced as error:
        names = tuple(part for part in error.place if isinstance(part, str))
        raise UserError(f"{format_place(names)}: {error}") from None


def overridden(base: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    given = {"topic": "input", **base}
    for name in ("kind", "detectors", "key", "time", "fields"):
        if value := getattr(overrides, name):
            given[name] = value
    given["ignore"] = list(dict.fromkeys([*given.get("ignore", ()), *overrides.ignore]))

    assignments = [_parse_assignment(text) for text in overrides.assignments]
    for path, _ in assignments:
        if path[0] == "alerts" and path[-1] in _EXCLUSIVE:
            given["alerts"] = {k: v for k, v in given.get("alerts", {}).items() if k != _EXCLUSIVE[path[-1]]}
    for path, value in assignments:
        if path[0] == "detectors" and len(path) > 1:
            given["detectors"] = _with_detector_setting(given.get("detectors") or [], path[1:], value)
        else:
            given = _assigned(given, path, value)
    return given


def _parse_assignment(text: str) -> tuple[tuple[str, ...], Any]:
    key, equals, value = text.partition("=")
    try:
        path = parse_path(key.strip() if equals else "")
    except ValueError:
        raise UserError("--set takes dotted.key=value, as in --set alerts.false_alarms=1/week") from None
    if path[0] in ("types", "filter") and len(path) > 1:
        path = (path[0], format_path(path[1:]))  # its keys are field paths, with dots of their own
    return path, Document(value, f"--set {key}").data


def _assigned(section: Any, path: tuple[str, ...], value: Any) -> Any:
    if not path:
        return value
    section = section if isinstance(section, dict) else {}
    return {**section, path[0]: _assigned(section.get(path[0]), path[1:], value)}


def _with_detector_setting(detectors: Any, path: tuple[str, ...], value: Any) -> list[Any]:
    chosen: dict[str, Any] = {}
    for entry in listed(detectors):
        chosen |= entry if isinstance(entry, dict) else {str(entry): None}
    if path[0] not in chosen:
        hint = suggestion(path[0], chosen) if chosen else f"add --detector {path[0]}"
        raise UserError(f"--set detectors.{path[0]}: that detector is not chosen; {hint}")
    return [{name: settings} for name, settings in _assigned(chosen, path, value).items()]
