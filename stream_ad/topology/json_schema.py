"""The JSON Schema of a topology, for editors. It knows keys and choices; `check` knows the rest."""

from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from stream_ad.kinds.registry import KINDS, kind_named
from stream_ad.settings.detectors import DetectorChoice
from stream_ad.settings.pipeline import PipelineSettings
from stream_ad.settings.section import listed
from stream_ad.topology.schema import Topology, of_its_kind

# Every scalar is text until its key says what it is, and any may be a variable.
_TEXT = {"type": ["string", "number", "boolean"]}
_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_NUMERAL = {"type": "string", "pattern": r"\$\{|^[-+.0-9eE]+$"}
_SWITCH = {"type": "string", "pattern": r"\$\{|^(on|off|yes|no)$"}
_SHORT_FORM = {"type": ["string", "number", "boolean", "array"], "items": _TEXT}
_NOTHING = {"type": "null"}
_WITH_NO_SHORT_FORM = {"_empty_means_default", "_as_the_format_suggests", "_with_room_for_features"}


def topology_schema() -> dict[str, Any]:
    schema = Topology.model_json_schema(schema_generator=_AsWritten)
    heading = {"$schema": _AsWritten.schema_dialect, "title": "stream-ad topology"}
    return heading | schema | {"patternProperties": {"^x-": True}}


class _AsWritten(GenerateJsonSchema):
    """Describes what users write, where pydantic would describe what that becomes."""

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return dict(_TEXT)

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return _any_of(super().int_schema(schema), _NUMERAL)

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return _any_of(super().float_schema(schema), _NUMERAL)

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return _any_of(super().bool_schema(schema), _SWITCH)

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return _any_of({"enum": schema["expected"]}, _VARIABLE)

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        return {"type": "object", "additionalProperties": self.generate_inner(schema["values_schema"])}

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        return _any_of(*map(self.generate_inner, schema["choices"].values()))

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return _any_of(self.generate_inner(schema["schema"]), _NOTHING)

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        inner = self.generate_inner(schema["schema"])
        if (
            "properties" in inner or schema["function"]["function"] is of_its_kind
        ):  # a section, whose short form `model_schema` adds
            return inner
        takes_one = schema["function"]["function"] is listed or "$ref" in inner.get("items", {})
        return _any_of(inner, inner["items"] if takes_one else _TEXT)

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        section: type[BaseModel] = schema["cls"]
        if section is DetectorChoice:
            return self._detector()
        full = super().model_schema(schema)
        if section is PipelineSettings:
            full["properties"] |= self._keys_of_kinds()
            full["required"].remove("kind")
            del full["description"]
        full.pop("title", None)
        validators = section.__pydantic_decorators__.model_validators
        first = {name for name, validator in validators.items() if validator.info.mode == "before"}
        return _any_of(full, _SHORT_FORM) if first - _WITH_NO_SHORT_FORM else full

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def _keys_of_kinds(self) -> dict[str, JsonSchemaValue]:
        keys = {"kind": _any_of({"enum": list(KINDS)}, _VARIABLE, _NOTHING)}
        for settings in (kind_named(kind).Settings for kind in KINDS):
            for key in settings.model_fields.keys() - PipelineSettings.model_fields.keys():
                field = settings.model_fields[key]
                own: Any = TypeAdapter(field.rebuild_annotation()).core_schema
                keys[key] = _any_of(self.generate_inner(own), _NOTHING)
        return dict(sorted(keys.items()))

    def _detector(self) -> JsonSchemaValue:
        choices: dict[str, list[JsonSchemaValue]] = {}
        for family in (family for kind in KINDS for family in kind_named(kind).Settings.detector_families):
            for name, settings in family.items():
                choices.setdefault(name, []).append(self.generate_inner(settings.__pydantic_core_schema__))
        properties = {name: _any_of(*schemas, _NOTHING) for name, schemas in choices.items()}
        with_settings = {"type": "object", "properties": properties, "additionalProperties": False}
        return _any_of({"enum": sorted(choices)}, _VARIABLE, with_settings | {"maxProperties": 1})


def _any_of(*schemas: JsonSchemaValue) -> JsonSchemaValue:
    flat = [one for it in schemas for one in (it["anyOf"] if it.keys() == {"anyOf"} else [it])]
    return {"anyOf": [one for at, one in enumerate(flat) if one not in flat[:at]]}
