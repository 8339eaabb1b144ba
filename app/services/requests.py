"""What a user sends to have a model trained."""

from typing import Annotated, Any, Self

from pydantic import Field, WithJsonSchema, model_validator

from app.services.documents import Name
from app.services.labels import NAME_LENGTH as NAME_LENGTH
from app.tables.options import ReadOptions
from models_core.schema.spec import Spec

# The table readers check each cell, and can name its row and column.
Cell = Annotated[Any, WithJsonSchema({"type": ["number", "string", "boolean", "null"]})]


class NamedSpec(Spec):
    name: str | None = Field(None, max_length=NAME_LENGTH)
    """A label for people. It need not be unique."""

    @model_validator(mode="before")
    @classmethod
    def _read_null_as_not_given(cls, fields: Any) -> Any:
        """Many clients write null for each field that their caller left out."""
        if not isinstance(fields, dict):
            return fields
        optional = {
            "read",
            *(n for n, field in cls.model_fields.items() if not field.is_required()),
        }
        return {n: value for n, value in fields.items() if value is not None or n not in optional}

    def spec(self) -> Spec:
        given = self.model_fields_set & set(Spec.model_fields)
        fields = {field: getattr(self, field) for field in given}
        return Spec.model_validate(fields | {"target": "y" if self.target is None else self.target})


class UploadRequest(NamedSpec):
    read: ReadOptions = ReadOptions()


class TrainingRequest(NamedSpec):
    """The data is one of: `rows` and `target`; `X` and `y`; `dataset_id` and `target`."""

    target: Name | None = None  # type: ignore[assignment]
    """The column to predict."""
    rows: Annotated[list[dict[str, Cell]], Field(fail_fast=True)] | None = None
    """An object for each row, by column name."""
    X: Annotated[list[list[Cell]], Field(fail_fast=True)] | None = None
    """An array for each row. The columns are named x1, x2, ..."""
    y: list[Cell] | None = None
    """The target of each row of `X`."""
    dataset_id: Name | None = None
    """From `POST /datasets`."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_read_options(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and fields.get("read") is not None:
            raise ValueError(
                "`read` is for files: give it to POST /models/upload or POST /datasets"
            )
        return fields

    @model_validator(mode="after")
    def _check_one_source(self) -> Self:
        given = [
            name for name in ("rows", "X", "y", "dataset_id") if getattr(self, name) is not None
        ]
        if given not in (["rows"], ["X", "y"], ["dataset_id"]):
            found = " and ".join(f"`{name}`" for name in given) or "none of them"
            raise ValueError(
                "Give the data in one way: `rows` and `target`, or `X` and `y`, or `dataset_id` "
                f"and `target`. This request has {found}"
            )
        if self.X is None and self.target is None:
            raise ValueError("`target` is required: the name of the column to predict")
        if self.X is not None and self.target not in (None, "y"):
            raise ValueError("Leave out `target` with `X` and `y`, where the target is `y`")
        return self
