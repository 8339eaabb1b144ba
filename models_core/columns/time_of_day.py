"""The kind `time`: a time of day with no date, such as 08:30, whose effect goes round the clock."""

import math
import re
from typing import ClassVar, Literal, Self, cast

import numpy as np
from pydantic import model_validator

from models_core.arrays import Floats
from models_core.columns.base import Column, InputWarning, Json, Values
from models_core.columns.cells import Cell, as_label
from models_core.columns.curve import SmoothInput, ValueSample, axis_over
from models_core.columns.date_parsing import NOT_A_DATE, SECONDS_A_DAY, on_the_clock, read_cell
from models_core.columns.parsing import PADDING, UnreadableCell, is_missing
from models_core.errors import DataError, quote
from models_core.options import ColumnOptions
from models_core.table import Coded, Table, level_name
from models_core.writer import Scores, Value, Writer

FIRST_DAY = "1970-01-01 "
"""A time is read as one of this day."""
HOURS = [float(hour) for hour in range(25)]
END_OF_DAY = ("24:00", "24:00:00")
_CLOCK = re.compile(r"\d\d?(:| ?[ap])", re.IGNORECASE)
_WHY = "but the model needs a time of day there, such as 08:30."


def read_hours(cell: str) -> float:
    """The hours on the clock; NaN for a blank, and NOT_A_DATE for any other text."""
    text = cell.strip(PADDING)
    if is_missing(text):
        return math.nan
    if text in END_OF_DAY:
        return 0.0
    days = read_cell(FIRST_DAY + text, "unstated") if _CLOCK.match(text) else NOT_A_DATE
    return days if days == NOT_A_DATE else float(on_the_clock(math.floor, days)) * 24


def _hours(cells: Coded, name: str, rows: Values) -> Floats:
    """`rows` has each cell's row, counted from 0."""
    by_label = np.array([*(read_hours(level_name(label)) for label in cells.levels), math.nan])
    hours: Floats = by_label[cells.codes]
    if len(wrong := np.flatnonzero(hours == NOT_A_DATE)):
        cell = cells.levels[cells.codes[wrong[0]]]
        place = f"Row {rows[wrong[0]] + 1}, {name}"
        raise DataError("not_a_date", f"{place} holds {quote(cell)}, {_WHY}")
    return hours


class TimeInput(SmoothInput):
    kind: Literal["time"] = "time"
    """The kind of column."""

    holds_numbers: ClassVar[bool] = False
    watched_mean: ClassVar[str] = "mean hour"

    @model_validator(mode="after")
    def _check_that_the_axis_is_the_hour(self) -> Self:
        if len(self.axes) != 1 or self.axes[0].part != "hour" or self.axes[0].groups:
            raise ValueError("a time has one axis, with knots along the hour")
        return self

    @classmethod
    def accumulate(cls, column: Column) -> ValueSample:
        hours = _hours(cast(Coded, column.cells), "a column of the kind `time`", column.serials)
        return ValueSample.of(hours, column)

    @classmethod
    def from_stats(cls, name: str, stats: ValueSample, options: ColumnOptions | None) -> Self:
        return cls(name=name, axes=[axis_over(HOURS, stats.values, stats.blank_share, "hour")])

    def read(self, cell: Cell) -> float:
        label = as_label(cell, (), self.rules)
        hours = math.nan if label is None else read_hours(level_name(label))
        if hours == NOT_A_DATE:
            raise UnreadableCell("not_a_date", _WHY)
        return hours

    def values(self, table: Table) -> Floats:
        rows = np.arange(len(table)) + table.start
        return _hours(self.labels(table), f"column {quote(self.name)}", rows)

    def blank_warning(self) -> InputWarning | None:
        if self.axes[0].has_blank:
            return None
        remedy = "The average effect of the column stands in for each. Send the times if you can."
        return InputWarning("missing_values", "Missing times", remedy)

    def typical_value(self) -> float:
        """The commonest hour, as a mean of 23:00 and 01:00 would be noon."""
        axis = self.axes[0]
        return axis.knots[int(np.argmax(axis.shares[: len(axis.knots)]))] % 24

    def example(self) -> str:
        return _written(self.typical_value())

    def json_schema(self) -> Json:
        description = "A time of day, such as 17:05 or 5:05 PM."
        return {
            "type": ["string", "null"],
            "description": description,
            "examples": [self.example()],
        }

    def cells_of(self, values: Values) -> list[str]:
        return ["" if math.isnan(hours) else _written(hours) for hours in values.tolist()]

    def export_value(self, writer: Writer[Scores]) -> Value:
        days = writer.read_date(self)
        return writer.derived(writer.arithmetic("*", days, 24.0), days)


def _written(hours: float) -> str:
    minutes, second = divmod(round(hours * 3600) % SECONDS_A_DAY, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}" + (f":{second:02}" if second else "")
