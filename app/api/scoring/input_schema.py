"""The JSON Schema of one model's scoring request."""

from typing import Any

from app.services.scoring import ScoringOptions
from models_core.schema.predictor import CategoryInput, Input, Predictor

Json = dict[str, Any]

_CATEGORY_TYPES = ["string", "number", "boolean", "null"]


def input_schema(model_id: str, predictor: Predictor) -> Json:
    columns = {column.name: _column_schema(column) for column in predictor.inputs}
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
    example = {column.name: _typical(column) for column in predictor.inputs}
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


def _column_schema(column: Input) -> Json:
    """Ranges and levels are advice, not constraints: other values are scored, with a warning."""
    if isinstance(column, CategoryInput):
        description = "A category. The examples are the levels seen in training."
        return {"type": _CATEGORY_TYPES, "description": description, "examples": _levels(column)}
    description = f"From {column.minimum:g} to {column.maximum:g} in training."
    return {"type": ["number", "null"], "description": description, "examples": [_typical(column)]}


def _levels(column: CategoryInput) -> list[str]:
    """The last level of a pooled column is the pool's name, which no row holds."""
    return column.levels[:-1] if column.pooled else column.levels


def _typical(column: Input) -> float | str:
    if isinstance(column, CategoryInput):
        shares = dict(zip(_levels(column), column.shares, strict=False))
        return max(shares, key=shares.__getitem__, default=column.levels[0])
    short = float(f"{column.mean:.4g}")
    return short if column.minimum <= short <= column.maximum else column.mean
