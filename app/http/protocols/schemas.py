"""The bodies and queries of the scoring routes, and their replies."""

import re
from functools import cached_property
from typing import Annotated, Any

import orjson
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, field_validator

from app.documents import Name, validated
from app.errors import Refusal
from app.serving.pipeline import ScoringOptions
from app.tables.options import ReadOptions
from models_core.columns.parsing import DecimalMark
from models_core.errors import Notice, quote
from models_core.scoring.explain import Rival
from models_core.table import Label

# Typing the rows checks them, and names the row at fault. To check them here too would copy each.
Rows = Annotated[list[SkipValidation[dict[str, Any] | list[Any]]], Field(min_length=1)]
SkippedRows = Annotated[str, Field(pattern=r"^([0-9]{1,15}|\[([0-9]{1,15}(, ?[0-9]{1,15})*)?\])$")]


class PathScoringRequest(ScoringOptions):
    model_id: Name | None = None
    """Not needed. If given, it must name the same model as the path."""
    rows: Rows
    """Objects, matched by column name, or arrays in the order of the model's `features`."""


class ScoringRequest(PathScoringRequest):
    model_id: Name = Field(min_length=1)
    """A model's ID, or an alias."""


class ReadQuery(BaseModel):
    """The `read` settings of a scoring body. `ReadOptions` checks them, once they have their types.

    A list may be given as JSON, as it is in `read`, or by repeating its parameter.
    """

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    delimiter: str | None = None
    """For a CSV body: the character between fields."""
    decimal: DecimalMark | None = None
    """The decimal mark of numbers that are written as text, in place of the model's own."""
    encoding: str | None = None
    """For a CSV body that is not UTF-8: such as `cp1252` or `utf-16`."""
    skip_rows: Annotated[list[SkippedRows], Field(fail_fast=True)] = []
    """For a CSV body: how many lines come before the header, or lines to omit, such as `[2,9]`."""
    sheet: str | None = None
    """For a workbook: the sheet's name, or its position from 0."""
    missing_values: list[str] = []
    """More spellings of a missing value, such as `-200` or `[-200,"none"]`."""
    header: bool | None = None
    """For a CSV body: `false` if its first row is data."""
    names: list[str] = []
    """For a CSV body with no header: the columns' names, such as `a,b` or `["a","b"]`."""
    keep_totals: bool | None = None
    """For a labelled CSV body: `true` if its last rows are data, though they look like totals."""
    date_format: str | None = None
    """The `strptime` format of the dates, such as `%d/%m/%Y`, in place of the model's own."""

    def json_read_options(self) -> ReadOptions | None:
        """The options if any bears on JSON, which has cells but no layout."""
        changes_cells = self.decimal or self.missing_values or self.date_format
        return self.read_options(None) if changes_cells else None

    def read_options(self, charset: str | None) -> ReadOptions:
        """The fast path uses one query for many requests, so the last options are kept."""
        if charset not in self._last_options:
            self._last_options.clear()
            self._last_options[charset] = self._validated_options(charset)
        return self._last_options[charset]

    @cached_property
    def _last_options(self) -> dict[str | None, ReadOptions]:
        return {}

    def _validated_options(self, charset: str | None) -> ReadOptions:
        given = self.model_dump(include=set(ReadQuery.model_fields), exclude_defaults=True)
        if self.skip_rows:
            text = ",".join(self.skip_rows)
            lines = list(map(int, re.findall("[0-9]+", text)))
            given["skip_rows"] = lines[0] if text.isdigit() else lines
        if self.missing_values:
            given["missing_values"] = _items("missing_values", self.missing_values)
        if len(self.names) == 1 and not self.names[0].startswith("["):
            given["names"] = self.names[0].split(",")
        elif self.names:
            given["names"] = _items("names", self.names)
        if charset:
            given.setdefault("encoding", charset)
        return validated(ReadOptions, given)


def _items(parameter: str, values: list[str]) -> list[Any]:
    """Each value is one item, unless it is a JSON list."""
    items: list[Any] = []
    for value in values:
        is_bracketed = value.startswith("[") and value.endswith("]")
        try:
            items += orjson.loads(value) if is_bracketed else [value]
        except orjson.JSONDecodeError:
            # A cell may well say `[blank]`, but `[a,b]` was surely meant as a list.
            if "," in value:
                detail = (
                    f"`{parameter}` is {quote(value)}, which is not a JSON list. Put each text in "
                    "double quotes, or repeat the parameter for each."
                )
                raise Refusal(422, "invalid_request", detail) from None
            items.append(value)
    return items


class ScoringQuery(ReadQuery, ScoringOptions):
    """A query is all text, so it cannot be strict about types."""

    model_config = ConfigDict(strict=False)

    @field_validator("quantiles", mode="before")
    @classmethod
    def _split_levels(cls, given: list[str]) -> list[str]:
        """Takes `0.1,0.9` and `[0.1,0.9]`, as well as the parameter repeated."""
        return [level for text in given for level in str(text).strip("[]").split(",")]


class ScoringReply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ScoreParts(ScoringReply):
    label: Label | None = Field(alias="class")
    """The class that the score speaks for; null for regression."""
    score: float
    """w·x + b: the prediction in regression, and the log-odds in binary logistic regression."""
    baseline: float
    """The score of a row at the training average."""
    contributions: dict[str, float]
    """By input column, and `(joint)` for a joint term. With `baseline` they add up to `score`."""


class RowExplanation(ScoreParts):
    words: dict[str, dict[str, float]] = {}
    """By text column: the ten words that moved the score most, and what each added."""
    measured_against: Rival | None = None
    """With three or more classes: whether scores are measured against the mean of all the classes'
    scores, or each class has its own against the others."""
    other_classes: list[ScoreParts] = []
    """With three or more classes, the same for each class that was not predicted."""


class Predictions(ScoringReply):
    model_id: str
    """The model that answered, even if the request gave an alias."""
    predictions: list[Label]
    """A label or a number for each row."""
    intervals: list[Annotated[list[float], Field(min_length=2, max_length=2)]] = []
    """With `interval`, for regression: low and high."""
    quantiles: list[list[float]] = []
    """With `quantiles`: for each row, the value at each level."""
    sets: list[list[Label]] = []
    """With `interval`, for classifiers: the classes that cannot be ruled out."""
    explanations: list[RowExplanation] = []
    """With `explain`."""
    kept: list[dict[str, Any]] = []
    """With `keep`."""
    warnings: list[Notice]
    """What deserves a look, each with its remedy."""


class Probabilities(Predictions):
    classes: list[Label]
    """The labels, in the order of `probabilities`."""
    probabilities: list[list[float]]
    """For each row, in the order of `classes`."""
