"""The kind `date`: a trend, a season, the weekday and the hour, each with a curve of its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from models_core.arrays import Floats, Mask
from models_core.inputs.axis import Axis, DatePart
from models_core.inputs.base import UNCLEAN, Column, Doubt, RowReader, Values
from models_core.inputs.date_cells import FIRST_DAY, LAST_DAY, DateCells, DateStats, training_days
from models_core.inputs.date_formats import ISO, date_format
from models_core.inputs.knots import ValueSample, axis_over, spread_knots
from models_core.inputs.smooth import SmoothInput
from models_core.records.columns import ColumnOptions
from models_core.writer import Formula, Scores, Value, Writer

TREND_KNOTS = 120
PERIODS: dict[DatePart, int] = {"season": 366, "weekday": 7, "hour": 24}
LEAST_DAYS: dict[DatePart, int] = {"season": 270, "weekday": 10, "hour": 1}
"""In a shorter stretch of time, the part could not be told from the trend."""
FEW_DAYS_A_YEAR = 24
"""Monthly and quarterly data get knots only on the days that occur."""
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_LEAP_YEAR = date(2000, 1, 1)


def date_part(part: DatePart | None, floor: Callable[[Any], Any], days: Any) -> Any:
    """A part of days since 1970, in arithmetic that NumPy, Python and both exports do alike."""

    def remainder(value: Any, divisor: int) -> Any:
        return value - floor(value / divisor) * divisor

    if part == "hour":
        return (days - floor(days)) * 24
    if part == "weekday":
        return remainder(floor(days) + 3, 7)
    if part != "season":
        return days
    # Years are counted from 1 March, in cycles of 400, so that a leap day comes last.
    day = remainder(floor(days) + 719_468, 146_097)
    year = floor((day - floor(day / 1_460) + floor(day / 36_524) - floor(day / 146_096)) / 365)
    since_march = day - (year * 365 + floor(year / 4) - floor(year / 100))
    # It is the day of a leap year, so that a holiday has one number in every year.
    return remainder(since_march + 60, 366)


@dataclass(frozen=True)
class CalendarStats:
    dates: DateStats
    sample: ValueSample
    rows: int

    def __add__(self, other: Self) -> Self:
        dates, sample = self.dates + other.dates, self.sample + other.sample
        return type(self)(dates, sample, self.rows + other.rows)


class DateInput(SmoothInput, DateCells):
    kind: Literal["date"] = "date"
    """The kind of column."""

    @model_validator(mode="after")
    def _check_that_axes_are_parts(self) -> Self:
        parts = [axis.part for axis in self.axes if axis.part and axis.knots]
        if len(set(parts)) != len(self.axes):
            raise ValueError("each axis of a date has knots, and a part of its own")
        return self

    @classmethod
    def accumulate(cls, column: Column) -> CalendarStats:
        days = training_days(column)
        sample = ValueSample.of(days, column.serials, column.seed)
        return CalendarStats(DateStats.of(column), sample, len(days))

    @classmethod
    def from_stats(cls, name: str, stats: CalendarStats, options: ColumnOptions | None) -> Self:
        fields, days = stats.dates.fields(name, options), stats.sample.values
        first, last = fields["minimum"], fields["maximum"]
        knots = spread_knots(days, first, last, TREND_KNOTS)
        axes = [axis_over(knots, days, stats.dates.missing / stats.rows, "trend")]
        for part, least_days in LEAST_DAYS.items():
            values = date_part(part, np.floor, days)
            if last - first >= least_days and len(knots := _cycle_knots(part, values)) > 1:
                axes.append(axis_over(knots, values, 0.0, part))
        return cls(axes=axes, **fields)

    def variable(self, values: Values, part: DatePart | None) -> Floats:
        variable: Floats = date_part(part, np.floor, values)
        return variable

    def knot_label(self, axis: Axis, knot: float) -> str | float:
        if axis.part == "weekday":
            return WEEKDAYS[int(knot) % 7]
        if axis.part == "season":
            return f"{_LEAP_YEAR + timedelta(int(knot) % 366):%m-%d}"
        if axis.part == "hour":
            return knot
        return date_format(ISO).write(min(max(knot, FIRST_DAY), LAST_DAY))

    def _blank_doubts(self, is_blank: Mask) -> list[Doubt]:
        return [] if self._knows_blanks else super()._blank_doubts(is_blank)

    @property
    def _knows_blanks(self) -> bool:
        return any(axis.has_blank for axis in self.axes)

    def row_reader(self) -> RowReader:
        blank = None if self._knows_blanks else UNCLEAN

        def read(cell: Any) -> Any:
            if cell is None:
                return blank
            days = self.day_of(cell)
            return UNCLEAN if days is None else days

        return read

    def row_variable(self, part: DatePart | None) -> Callable[[Any], Any]:
        of_days = partial(date_part, part, math.floor)
        return lambda days: None if days is None else of_days(days)

    def export_value(self, writer: Writer[Scores]) -> Value:
        return writer.read_date(self)

    def export_variable(self, writer: Writer[Scores], value: Value, part: DatePart | None) -> Value:
        formula: Formula = date_part(part, Formula.floor, Formula(writer, value))
        return writer.derived(formula.value, value)


def _cycle_knots(part: DatePart, values: Floats) -> list[float]:
    """A knot for every day or hour of the cycle, unless only a few ever occur."""
    distinct: list[float] = np.unique(values.round(6)).tolist()
    if len(distinct) == 1 or (part == "season" and len(distinct) <= FEW_DAYS_A_YEAR):
        return distinct
    # Only hours lie between knots, so only they need the next midnight too.
    return [float(knot) for knot in range(PERIODS[part] + (1 if part == "hour" else 0))]
