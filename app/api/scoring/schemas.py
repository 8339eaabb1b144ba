"""The bodies and queries of the scoring routes, and their replies."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from app.services.documents import validated
from app.services.scoring import ScoringOptions
from app.tables.options import ReadOptions
from models_core.data.table import Label
from models_core.errors import Notice
from models_core.inputs.numerals import DecimalMark

# Typing the rows checks them, and names the row at fault. To check them here too would copy each.
Rows = Annotated[list[SkipValidation[dict[str, Any] | list[Any]]], Field(min_length=1)]
SkippedRows = Annotated[str, Field(pattern=r"^([0-9]{1,15}|\[([0-9]{1,15}(, ?[0-9]{1,15})*)?\])$")]


class PathScoringRequest(ScoringOptions):
    model_id: str | None = None
    """Not needed. If given, it must name the same model as the path."""
    rows: Rows
    """Objects, matched by column name, or arrays in the order of the model's `features`."""


class ScoringRequest(PathScoringRequest):
    model_id: str = Field(min_length=1)
    """A model's ID, or an alias."""


class ReadQuery(BaseModel):
    """The `read` settings of a CSV body. `ReadOptions` checks them, once they have their types."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    delimiter: str | None = None
    """For a CSV body: the character between fields."""
    decimal: DecimalMark | None = None
    """For a CSV body: the decimal mark."""
    encoding: str | None = None
    """For a CSV body that is not UTF-8: such as `cp1252` or `utf-16`."""
    skip_rows: list[SkippedRows] = []
    """For a CSV body: how many lines come before the header, or lines to omit, such as `[2,9]`."""
    sheet: str | None = None
    """For a workbook: the sheet's name, or its position from 0."""
    missing_values: list[str] = []
    """For a CSV body: more spellings of a missing value."""

    def read_options(self, charset: str | None) -> ReadOptions:
        given = self.model_dump(include=set(ReadQuery.model_fields), exclude_defaults=True)
        if self.skip_rows:
            text = ",".join(self.skip_rows)
            lines = list(map(int, re.findall("[0-9]+", text)))
            given["skip_rows"] = lines[0] if text.isdigit() else lines
        return validated(ReadOptions, ({"encoding": charset} if charset else {}) | given)


class ScoringQuery(ReadQuery, ScoringOptions):
    """A query is all text, so it cannot be strict about types."""

    model_config = ConfigDict(strict=False)


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ScoreParts(Reply):
    label: Label | None = Field(alias="class")
    """The class that the score speaks for; null for regression."""
    score: float
    """w·x + b: the prediction in regression, and the log-odds in binary logistic regression."""
    baseline: float
    """The score of a row at the training average."""
    contributions: dict[str, float]
    """By input column. With `baseline` they add up to `score`."""


class RowExplanation(ScoreParts):
    other_classes: list[ScoreParts] = []
    """With three or more classes, the same for each class that was not predicted."""


class Predictions(Reply):
    model_id: str
    """The model that answered, even if the request gave an alias."""
    predictions: list[Label]
    intervals: list[Annotated[list[float], Field(min_length=2, max_length=2)]] = []
    """With `interval`, for regression: low and high."""
    sets: list[list[Label]] = []
    """With `interval`, for classifiers: the classes that cannot be ruled out."""
    explanations: list[RowExplanation] = []
    """With `explain`."""
    kept: list[dict[str, Any]] = []
    """With `keep`."""
    warnings: list[Notice]


class Probabilities(Predictions):
    classes: list[Label]
    probabilities: list[list[float]]
    """For each row, in the order of `classes`."""
