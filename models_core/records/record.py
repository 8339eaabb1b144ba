"""The base of all that a model stores."""

from typing import Any

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler


def _failing_fast(schema: Any) -> Any:
    """Stops each list and dictionary at its first fault, as an import may hold millions."""
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "dict"):
            schema["fail_fast"] = True
        for key, part in schema.items():
            if key not in ("metadata", "default"):
                _failing_fast(part)
    elif isinstance(schema, list | tuple):
        for part in schema:
            _failing_fast(part)
    return schema


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return _failing_fast(handler(source))
