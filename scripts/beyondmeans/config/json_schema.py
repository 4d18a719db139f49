"""Generates the JSON Schema of the config file, with which editors complete and check keys.

python -m beyondmeans.config.json_schema > workflow/schemas/config.schema.json
"""

import json
from typing import Any, override

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from beyondmeans.config.base import wrap_scalar_in_list
from beyondmeans.config.data import FILTER_OPERATORS
from beyondmeans.config.loader import ProjectConfig
from beyondmeans.config.scoring import ItemRange
from beyondmeans.config.study import StudyConfig
from beyondmeans.config.yaml_text import YAML_MERGE_KEY
from beyondmeans.text import collapse_whitespace

_SCALAR_TYPES = ["string", "number", "boolean", "null"]
_NUMERIC_STRING_PATTERN = r"^\s*[+-]?[0-9_.]+([eE][+-]?[0-9]+)?\s*$"
_KEY_CONSTRAINTS = ("required", "minProperties", "maxProperties")
_PARTIAL_SECTIONS = (StudyConfig, ItemRange)  # `defaults` may supply their required keys


class _YamlSchemaGenerator(GenerateJsonSchema):
    """Describes the config as an editor parses it, rather than as the validated models hold it.

    The loader reads every scalar as a string, whereas an editor sees numbers, booleans and nulls,
    and may leave merge keys unresolved.
    """

    @override
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": _SCALAR_TYPES}

    @override
    def lax_or_strict_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": _SCALAR_TYPES}  # only paths have this kind of schema

    @override
    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return _add_numeric_strings(super().int_schema(schema))

    @override
    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return _add_numeric_strings(super().float_schema(schema))

    @override
    def nullable_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # `model_schema` allows null for every key

    @override
    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        json_schema = super().function_before_schema(schema)
        if schema["function"]["function"] is wrap_scalar_in_list:
            return {"anyOf": [json_schema["items"], json_schema]}
        return json_schema

    @override
    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        return _add_merge_key(super().dict_schema(schema))

    @override
    def model_schema(self, schema: Any) -> JsonSchemaValue:
        json_schema = super().model_schema(schema)
        if schema["cls"] in _PARTIAL_SECTIONS:
            del json_schema["required"]
        properties = json_schema["properties"]
        json_schema["properties"] = {
            key: _add_blank_values(value) for key, value in properties.items()
        }
        return _add_merge_key(json_schema)

    @override
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _add_numeric_strings(schema: JsonSchemaValue) -> JsonSchemaValue:
    return schema | {"type": [schema["type"], "string"], "pattern": _NUMERIC_STRING_PATTERN}


def _add_blank_values(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Return a key's schema with null and "" as its last alternative. Both leave the key unset."""
    value_schema = dict(schema)
    key_schema = {"description": collapse_whitespace(value_schema.pop("description"))}
    default = value_schema.pop("default", None)
    if default not in (None, [], {}):
        key_schema["default"] = default
    blank_schema = {"type": ["null", "string"], "maxLength": 0}
    return key_schema | {"anyOf": [value_schema, blank_schema]}


def _add_merge_key(schema: JsonSchemaValue) -> JsonSchemaValue:
    """Allow `<<` in a map. It may supply any keys, so it lifts the constraints on their number."""
    map_schema = {name: value for name, value in schema.items() if name not in _KEY_CONSTRAINTS}
    merge_property = {YAML_MERGE_KEY: {"type": ["object", "array"]}}
    map_schema["properties"] = schema.get("properties", {}) | merge_property
    constraints = {name: schema[name] for name in _KEY_CONSTRAINTS if name in schema}
    if constraints:
        map_schema["if"] = {"required": [YAML_MERGE_KEY]}
        map_schema["else"] = constraints
    return map_schema


def build_config_schema() -> JsonSchemaValue:
    """Return the JSON Schema of a config file. It checks single keys, and not their consistency."""
    references, schema = models_json_schema(
        [(ProjectConfig, "validation"), (StudyConfig, "validation")],
        schema_generator=_YamlSchemaGenerator,
    )
    definitions = schema["$defs"]
    project_schema = definitions.pop(ProjectConfig.__name__)

    # The models leave these untyped: the loader validates a study after applying the defaults.
    study_reference = references[StudyConfig, "validation"]
    project_schema["properties"]["defaults"]["anyOf"][0] = study_reference
    project_schema["properties"]["studies"]["anyOf"][0]["additionalProperties"] = study_reference

    # A validator function, and not the field's type, restricts the operators of a row filter.
    where_schema = definitions[StudyConfig.__name__]["properties"]["where"]["anyOf"][0]
    operators_schema = where_schema["additionalProperties"]["anyOf"][-1]
    operand_schema = operators_schema["additionalProperties"]
    operators_schema["properties"] |= dict.fromkeys(FILTER_OPERATORS, operand_schema)
    operators_schema["additionalProperties"] = False

    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        **project_schema,
        "title": "beyondmeans config file",
        "$defs": definitions,
    }


if __name__ == "__main__":
    print(json.dumps(build_config_schema(), indent=2))
