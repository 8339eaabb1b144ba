"""What a user sends to have a model trained."""

import operator
from typing import Annotated, Any, Self

from pydantic import Field, WithJsonSchema, model_validator

from app.services.documents import Name
from app.services.labels import NAME_LENGTH, Tags
from app.tables.options import ReadOptions
from models_core.schema.spec import Algorithm, Spec

_NO_TARGET = "`target` is required: the name of the column to predict"

# The table readers check each cell, and can name its row and column.
Cell = Annotated[Any, WithJsonSchema({"type": ["number", "string", "boolean", "null"]})]


class NamedSpec(Spec):
    algorithm: Algorithm | None = None  # type: ignore[assignment]
    """The family of model to fit. It is required, unless `like` gives it."""
    target: Name | None = None  # type: ignore[assignment]
    """The column to predict."""
    name: str | None = Field(None, max_length=NAME_LENGTH)
    """A label for people. It need not be unique."""
    # These two are not dumped unless given, so that stored idempotency keys still match.
    tags: Tags = Field({}, exclude_if=operator.not_)
    """Text by name, such as `{"team": "risk"}`, to find the model by."""
    like: Name | None = Field(None, exclude_if=operator.not_)
    """A model or alias whose algorithm, target, reading rules and options are the defaults."""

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

    @model_validator(mode="after")
    def _check_that_there_is_an_algorithm(self) -> Self:
        if self.algorithm is None and self.like is None:
            raise ValueError("`algorithm` is required, unless `like` names a model")
        return self

    def stated(self) -> dict[str, Any]:
        """The fields of a spec that were given."""
        return self.model_dump(
            include=set(Spec.model_fields), exclude_unset=True, exclude_none=True
        )


class UploadRequest(NamedSpec):
    read: ReadOptions = ReadOptions()

    @model_validator(mode="after")
    def _check_that_there_is_a_target(self) -> Self:
        if self.target is None and self.like is None:
            raise ValueError(_NO_TARGET)
        return self


class TrainingRequest(NamedSpec):
    """The data is one of: `rows` and `target`; `X` and `y`; `dataset_id` and `target`."""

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
        if self.X is None and self.target is None and self.like is None:
            raise ValueError(_NO_TARGET)
        if self.X is not None and self.target not in (None, "y"):
            raise ValueError("Leave out `target` with `X` and `y`, where the target is `y`")
        return self

    def stated(self) -> dict[str, Any]:
        return super().stated() | ({} if self.X is None else {"target": "y"})
