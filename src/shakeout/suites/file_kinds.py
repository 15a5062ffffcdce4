"""The kinds of YAML file that users write: telling them apart, and their JSON Schemas."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from shakeout.base.documents import Document, Section
from shakeout.chaos import Experiment
from shakeout.explore.scenario.settings import Settings
from shakeout.goals.goal_file import GoalFile

KINDS: dict[str, type[Section]] = {"scenario": Settings, "experiment": Experiment, "goal": GoalFile}


def kind_of(document: Document) -> str:
    """By the most keys, so that one misspelt key does not get another format's errors."""
    return max(KINDS, key=lambda kind: len({*document.keys} & {*KINDS[kind].known_keys()}))


def json_schema(kind: str) -> dict[str, Any]:
    """For editors. It refuses nothing that loads, but loading checks more than it can say."""
    schema = KINDS[kind].model_json_schema(schema_generator=_AsFilesAreRead)
    if kind == "experiment":
        schema["anyOf"] = [{"required": ["effect"]}, {"required": ["scenario", "faults"]}]
    if kind == "scenario":
        anything = {"type": ["string", "number", "boolean", "null"]}
        schema["properties"]["env"]["anyOf"][0]["additionalProperties"] = anything
    return {"$schema": _AsFilesAreRead.schema_dialect, **schema, "title": f"Shakeout {kind}"}


class _AsFilesAreRead(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """An unquoted number is read as text where text is meant."""
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        """A list that is prepared first is a command, which may also be written as one line."""
        found = super().function_before_schema(schema)
        return found | {"type": ["string", "array"]} if found.get("type") == "array" else found

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """Scenarios and goals take a key with nothing under it for one that was left out."""
        found = super().model_schema(schema)
        if hasattr(schema["cls"], "_drop_empty_keys"):
            for key, value in found.get("properties", {}).items():
                if key not in found.get("required", ()) and "anyOf" not in value:
                    found["properties"][key] = {"anyOf": [value, {"type": "null"}]}
        return found
