"""The ways in which a JSON body gives rows with their targets."""

from typing import Any, Self

from pydantic import Field, model_validator

from app.api.scoring.schemas import Rows
from app.services.documents import Name
from models_core.records.options import Strict


class LabelledData(Strict):
    """Exactly one of: `rows`; `X` and `y`; `dataset_id`."""

    rows: Rows | None = None
    """Objects that hold the model's target too, or arrays with the target last."""
    X: list[list[Any]] | None = Field(None, min_length=1, fail_fast=True)
    """An array for each row, in the order of the model's `features`."""
    y: list[Any] | None = None
    """The target of each row of `X`."""
    dataset_id: Name | None = None
    """From `POST /datasets`."""

    @model_validator(mode="after")
    def _check_that_there_is_one_source(self) -> Self:
        sources = ("rows", "X", "y", "dataset_id")
        given = [name for name in sources if getattr(self, name) is not None]
        if given not in (["rows"], ["X", "y"], ["dataset_id"]):
            raise ValueError("Send exactly one of: `rows`; `X` and `y`; `dataset_id`")
        if len(self.X or []) != len(self.y or []):
            raise ValueError("`y` must have one value for each row of `X`")
        return self

    def labelled_rows(self) -> list[Any]:
        return self.rows or [[*x, y] for x, y in zip(self.X or [], self.y or [], strict=True)]
