"""The JSON Schema of a fleet file, for editors. It checks names and shapes; load_spec checks the rest."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from .cloud import CloudSpec
from .resources import Cpu, Range
from .ssh import SshSpec

_NULL = {"type": "null"}


class WithShorthand(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        # An empty value means "not given".
        return {"anyOf": [self.generate_inner(schema["schema"]), _NULL]}

    def tuple_schema(self, schema: Any) -> dict[str, Any]:
        item = self.generate_inner(schema["items_schema"][0])
        return {"anyOf": [{"type": "array", "items": {"anyOf": [item, _NULL]}}, item]}

    def model_schema(self, schema: Any) -> dict[str, Any]:
        model, result = schema["cls"], super().model_schema(schema)
        result["type"] = ["object", *model.shorthand_types]
        if model is Range:
            result["type"] += ["string", "number"]
        if model in (Range, Cpu):
            end = {"type": ["string", "number", "null"], "description": "One end of the range."}
            result["properties"] |= {"min": end, "max": end}
        return result


def fleet_file_schema() -> dict[str, Any]:
    _, generated = models_json_schema(
        [(SshSpec, "validation"), (CloudSpec, "validation")], schema_generator=WithShorthand
    )
    definitions = generated["$defs"]
    ssh, cloud = (definitions.pop(kind.__name__)["properties"] for kind in (SshSpec, CloudSpec))
    kind = {
        "description": "Optional: `fleet`.",
        "type": ["string", "null"],
        "pattern": "^[fF][lL][eE]{2}[tT]$",
    }
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "pulumi-fleet fleet file",
        "type": "object",
        "properties": {"type": kind, **ssh, **cloud},
        "additionalProperties": False,
        "oneOf": [
            {"required": ["ssh_config"], "properties": {name: _NULL for name in cloud if name not in ssh}},
            {"required": ["nodes"], "not": {"required": ["ssh_config"]}},
        ],
        "$defs": definitions,
    }
