"""The kind `date`: a trend, a season, the weekday and the hour, each with a curve of its own."""

import math
from abc import ABC
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self, cast

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from models_core.arrays import Floats
from models_core.columns.axis import Axis, DatePart
from models_core.columns.base import (
    Column,
    Input,
    InputWarning,
    Json,
    Scale,
    Values,
    Watched,
)
from models_core.columns.cells import Cell, as_label
from models_core.columns.curve import (
    SmoothInput,
    ValueSample,
    axis_over,
    rounded_knots,
    spread_knots,
)
from models_core.columns.date_parsing import (
    ISO,
    NOT_A_DATE,
    DateFormat,
    DateLabels,
    FormatEvidence,
    date_format,
    read_dates,
)
from models_core.columns.parsing import UnreadableCell
from models_core.errors import quote
from models_core.options import ColumnOptions
from models_core.table import Coded, Table, level_name
from models_core.writer import Formula, Scores, Value, Writer

LEAST_MARGIN = 366.0
"""Dates within this many days of the training range are never called far out."""
FIRST_DAY, LAST_DAY = -719_162.0, 2_932_896.0
"""The days of 0001-01-01 and 9999-12-31, between which a date can be written."""

Day = Annotated[float, Field(ge=FIRST_DAY - 1, le=LAST_DAY + 2)]
"""A time zone can move a moment a day past either end."""


def training_days(column: Column) -> Floats:
    """The days of a block's training rows, with NaN for a blank."""
    return read_dates(cast(Coded, column.cells), "", _format_of(column))


def _format_of(column: Column) -> str:
    """Training settles the format on all the rows, as one part alone may leave it in doubt."""
    cells = cast(Coded, column.cells)
    if isinstance(cells.levels, DateLabels) and cells.levels.settled:
        return cells.levels.settled
    return FormatEvidence.of(cells, column.serials, None).settle("NAME")


@dataclass(frozen=True)
class DateStats:
    """The range and the weighted total of the dates that are not blank."""

    format: str
    minimum: float
    maximum: float
    total: float
    weight: float
    missing: int

    @classmethod
    def of(cls, column: Column) -> Self:
        days = training_days(column)
        is_present = ~np.isnan(days)
        dates = days[is_present]
        weights = np.ones(len(dates)) if column.weight is None else column.weight[is_present]
        return cls(
            format=_format_of(column),
            minimum=float(dates.min(initial=math.inf)),
            maximum=float(dates.max(initial=-math.inf)),
            total=float(dates @ weights),
            weight=float(weights.sum()),
            missing=len(days) - len(dates),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            format=other.format if self.format == ISO else self.format,
            minimum=min(self.minimum, other.minimum),
            maximum=max(self.maximum, other.maximum),
            total=self.total + other.total,
            weight=self.weight + other.weight,
            missing=self.missing + other.missing,
        )

    def fields(self, name: str, options: ColumnOptions | None) -> dict[str, Any]:
        """The fields of a `DateCells`. The format in `options` was applied when it was settled."""
        low, high = (self.minimum, self.maximum) if self.weight else (0.0, 0.0)
        mean = min(max(self.total / self.weight, low), high) if self.weight else 0.0
        return {"name": name, "format": self.format, "minimum": low, "maximum": high, "mean": mean}


def _check_format(pattern: str) -> str:
    return date_format(pattern).pattern


class DateCells(Input, ABC):
    holds_numbers: ClassVar[bool] = False
    is_time: ClassVar[bool] = True
    options: ClassVar[frozenset[str]] = frozenset({"format"})
    drift_scale: ClassVar[Scale] = None
    unseen_values: ClassVar[str] = "dates before the first in training"

    format: Annotated[str, Field(max_length=60), AfterValidator(_check_format)]
    """How cells are read, as for `strptime`. ISO 8601 is read as well."""
    minimum: Day
    """The earliest training date, in days since 1970."""
    maximum: Day
    """The latest training date, in days since 1970."""
    mean: Day
    """The mean training date, in days since 1970."""

    @classmethod
    def accumulate(cls, column: Column) -> Any:
        return DateStats.of(column)

    @cached_property
    def reader(self) -> DateFormat:
        return date_format(self.format)

    @cached_property
    def plausible_range(self) -> tuple[float, float]:
        """Scoring the near future is the normal use, so a short range is given a year's margin."""
        margin = max(self.maximum - self.minimum, LEAST_MARGIN)
        return self.minimum - margin, self.maximum + margin

    def values(self, table: Table) -> Floats:
        return read_dates(table.categories(self.name), self.name, self.format, table.start)

    def read(self, cell: Cell) -> float:
        label = as_label(cell, (), self.rules)
        days = math.nan if label is None else self.reader.read(level_name(label))
        if days == NOT_A_DATE:
            raise UnreadableCell("not_a_date", "but the model needs a date there.")
        return days

    def far_warning(self, cell: Cell) -> InputWarning:
        remedy = (
            f"In training, {quote(self.name)} ran {self._range_in_words}. Check the dates, or "
            "train again on rows from their time."
        )
        return InputWarning("out_of_range", "Dates far outside the training range", remedy)

    def blank_warning(self) -> InputWarning | None:
        if any(axis.has_blank for axis in self.own_axes()):
            return None
        remedy = "The average effect of the column stands in for each. Send the dates if you can."
        return InputWarning("missing_values", "Missing dates", remedy)

    def watch(self, values: Values, table: Table) -> Watched:
        """There are no bins: new rows are later, and a day's rows are of one weekday and season."""
        return Watched(None, np.isnan(values), values < math.floor(self.minimum))

    def typical_value(self) -> float:
        return self.mean

    def example(self) -> str:
        return self._cell_of(math.floor(self.maximum))

    def json_schema(self) -> Json:
        spelling = "ISO 8601" if self.format == ISO else self.format
        if self.format != ISO and self.reader.accepts_iso:
            spelling += " or ISO 8601"
        return {
            "type": ["string", "integer", "null"],
            "description": f"A date, as {spelling}. It ran {self._range_in_words} in training.",
            "examples": [self.example()],
        }

    def cells_of(self, values: Values) -> list[str]:
        return ["" if math.isnan(days) else self._cell_of(days) for days in values.tolist()]

    def _cell_of(self, days: float) -> str:
        return self.reader.write(min(max(days, FIRST_DAY), LAST_DAY))

    @cached_property
    def _range_in_words(self) -> str:
        first, last = (self._cell_of(math.floor(days)) for days in (self.minimum, self.maximum))
        return f"from {first} to {last}"


EVEN_GAPS = 1.15
"""The longest month over the shortest is less."""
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
        knots, gaps = spread_knots(days, first, last, TREND_KNOTS), np.diff(np.unique(days))
        # That a series has a row for every day or month tells nothing of any row.
        if len(gaps) and np.median(gaps) > EVEN_GAPS * gaps.min():
            knots = rounded_knots(knots, days)
            fields |= {"minimum": knots[0], "maximum": knots[-1]}
        axes = [axis_over(knots, days, stats.dates.missing / stats.rows, "trend")]
        for part, least_days in LEAST_DAYS.items():
            values = date_part(part, np.floor, days)
            if last - first >= least_days and len(knots := _cycle_knots(part, values)) > 1:
                axes.append(axis_over(knots, values, 0.0, part))
        return cls(axes=axes, **fields)

    def variable(self, values: Any, part: DatePart | None) -> Any:
        # NumPy is slow on one number, and `math.floor` refuses a blank.
        floor = np.floor if isinstance(values, np.ndarray) else lambda number: number // 1
        return date_part(part, floor, values)

    def knot_label(self, axis: Axis, knot: float) -> str | float:
        if axis.part == "weekday":
            return WEEKDAYS[int(knot) % 7]
        if axis.part == "season":
            return f"{_LEAP_YEAR + timedelta(int(knot) % 366):%m-%d}"
        if axis.part == "hour":
            return knot
        return date_format(ISO).write(min(max(knot, FIRST_DAY), LAST_DAY))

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
