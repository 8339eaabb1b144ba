"""The JSON Schema of one model's scoring request."""

from typing import Any

from app.services.scoring import ScoringOptions
from models_core.schema.predictor import Predictor

Json = dict[str, Any]


def input_schema(model_id: str, predictor: Predictor) -> Json:
    columns = {column.name: column.json_schema() for column in predictor.inputs}
    row_as_object = {"type": "object", "properties": columns}
    row_as_array = {
        "type": "array",
        "prefixItems": [
            {"title": name, **columns.get(name, {"description": "The model does not use it."})}
            for name in predictor.array_columns
        ],
        "minItems": len(predictor.array_columns),
        "maxItems": len(predictor.array_columns),
    }
    rows = {
        "type": "array",
        "minItems": 1,
        "items": {"anyOf": [row_as_object, row_as_array]},
        "description": "All objects or all arrays. Each column must be in at least one row.",
    }
    example = {column.name: column.example() for column in predictor.inputs}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A scoring request for the model {model_id}",
        "type": "object",
        "properties": {
            "model_id": {"type": "string"},
            "rows": rows,
            **ScoringOptions.model_json_schema()["properties"],
        },
        "required": ["rows"],
        "additionalProperties": False,
        "examples": [{"model_id": model_id, "rows": [example]}],
    }
