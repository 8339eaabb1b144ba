"""The kind `date`: a trend and the parts of the calendar, each with a curve of its own."""

import math
from abc import ABC
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property, lru_cache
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
    SampledStats,
    SmoothInput,
    ValueSample,
    axis_over,
    rounded_knots,
    spread_knots,
)
from models_core.columns.date_calendar import Floor, Period, day_part, day_parts
from models_core.columns.date_detection import FormatEvidence
from models_core.columns.date_parsing import (
    COMPACT_MONTH,
    ISO,
    NOT_A_DATE,
    DateFormat,
    date_format,
    on_the_clock,
    read_dates,
    settled_format,
    without_offset,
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


def training_days(column: Column, with_offset: bool = False) -> Floats:
    """The days of a block's training rows, with NaN for a blank."""
    return read_dates(cast(Coded, column.cells), "", _format_of(column), with_offset=with_offset)


def _format_of(column: Column) -> str:
    """Training settles the format on all the rows, as one part alone may leave it in doubt."""
    cells = cast(Coded, column.cells)
    return settled_format(cells) or FormatEvidence.of(cells, column.serials, None).settle("NAME")


@dataclass(frozen=True)
class DateStats:
    """The range and the weighted total of the dates that are not blank."""

    format: str
    minimum: float
    maximum: float
    total: float
    weight: float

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
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            format=other.format if self.format == ISO else self.format,
            minimum=min(self.minimum, other.minimum),
            maximum=max(self.maximum, other.maximum),
            total=self.total + other.total,
            weight=self.weight + other.weight,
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

    format: Annotated[str, Field(max_length=70), AfterValidator(_check_format)]
    """How cells are read, as for `strptime`. ISO 8601 is read as well."""
    minimum: Day
    """The earliest training date, in days since 1970."""
    maximum: Day
    """The latest training date, in days since 1970."""
    mean: Day
    """The mean training date, in days since 1970."""
    clock: Literal["utc", "written"] = "utc"
    """Whose clock gives the calendar, where a cell has an offset. Release 1.1.0 used UTC's."""

    @classmethod
    def accumulate(cls, column: Column) -> Any:
        return DateStats.of(column)

    @property
    def reader(self) -> DateFormat:
        return date_format(self.format)

    @cached_property
    def plausible_range(self) -> tuple[float, float]:
        """Scoring the near future is the normal use, so a short range is given a year's margin."""
        margin = max(self.maximum - self.minimum, LEAST_MARGIN)
        return self.minimum - margin, self.maximum + margin

    @property
    def needs_clock(self) -> bool:
        """Whether a moment's effect depends on the offset that it is written with."""
        return self.clock == "written"

    @property
    def period_shapes(self) -> tuple[str, ...]:
        """The spellings of its rows' periods that an export must read, as in `PERIOD_SHAPES`."""
        return ("YYYYNN",) if self.format == COMPACT_MONTH else ()

    def in_format(self, pattern: str) -> Self:
        """The column for a file in this format. Two-digit years stay in the model's century."""
        stated = date_format(pattern)
        if stated.spelling == pattern:
            pattern = stated.in_century(self.reader.first_year)
        return self.model_copy(update={"format": pattern})

    def values(self, table: Table) -> Floats:
        cells, with_offset = table.categories(self.name), self.clock == "written"
        pattern = settled_format(cells) or self.format
        return read_dates(cells, self.name, pattern, table.start, with_offset=with_offset)

    def read(self, cell: Cell) -> float:
        label = as_label(cell, (), self.rules)
        if label is None:
            return math.nan
        reader, text = self.reader, level_name(label)
        days = reader.read_with_offset(text)
        if days == NOT_A_DATE and (days := reader.read_if_plain(text)) == NOT_A_DATE:
            raise UnreadableCell("not_a_date", "but the model needs a date there.")
        return days if self.clock == "written" else float(without_offset(days))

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
        return float(without_offset(self.mean)) if self.clock == "written" else self.mean

    def example(self) -> str:
        return self._cell_of(math.floor(self.maximum))

    def json_schema(self) -> Json:
        spelling = self.reader.spelling
        if spelling == ISO:
            spelling = "ISO 8601"
        elif self.reader.accepts_iso:
            spelling += " or ISO 8601"
        return {
            "type": ["string", "integer", "null"],
            "description": f"A date, as {spelling}. It ran {self._range_in_words} in training.",
            "examples": [self.example()],
        }

    def cells_of(self, values: Values) -> list[str]:
        return ["" if math.isnan(days) else self._cell_of(days) for days in values.tolist()]

    def _cell_of(self, days: float) -> str:
        write = self.reader.write_with_offset if self.clock == "written" else self.reader.write
        return write(min(max(days, FIRST_DAY), LAST_DAY))

    @cached_property
    def _range_in_words(self) -> str:
        first, last = (self._cell_of(math.floor(days)) for days in (self.minimum, self.maximum))
        return f"from {first} to {last}"


EVEN_GAPS = 1.15
"""The longest month over the shortest is less."""
TREND_KNOTS = 120
KNOTS: dict[DatePart, range] = {
    "season": range(366),
    "weekday": range(7),
    # Only hours lie between knots, so only they need the next midnight too.
    "hour": range(25),
    "monthday": range(1, 32),
    # The days left in the month. Earlier ones are all alike.
    "month_end": range(6),
}
LEAST_DAYS: dict[DatePart, int] = {
    "season": 270,
    "weekday": 10,
    "hour": 1,
    "monthday": 58,
    "month_end": 58,
}
"""In a shorter stretch of time, the part could not be told from the trend."""
RECURRING_DAYS = 550
"""In so long, half of the year has come round again."""
PERIOD_PARTS: dict[str, tuple[DatePart, ...]] = {
    "week": ("season",),
    # The weekday on which a month starts says how many Saturdays, and other trading days, it has.
    "month": ("season", "weekday"),
    "quarter": ("season",),
    "year": (),
}
PERIOD_SHAPES = {
    "quarter": (
        "YYYYqN",
        "NqYYYY",
        *(s.replace("-", m) for s in ("YYYY-qN", "qN-YYYY") for m in "-/ "),
    ),
    "week": ("YYYYwNN", "YYYY-wNN", "YYYY wNN"),
}
"""Y is a digit of the year, and N one of the period's number in it."""
FEW_DAYS_A_YEAR = 24
"""Monthly and quarterly data get knots only on the days that occur."""
WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_LEAP_YEAR = date(2000, 1, 1)


@lru_cache(maxsize=1 << 13)
def _parts_of_day(day: int, period: Period | None) -> dict[DatePart, float]:
    return dict(day_parts(math.floor, day, period))


@lru_cache(maxsize=1)
def _parts_of_moment(days: float, clock: str, period: Period | None) -> dict[DatePart, float]:
    """A request asks for each part of a cell in turn. NumPy would be slow on one number."""
    shown = on_the_clock(math.floor, days) if clock == "written" else days
    day = math.floor(shown)
    return {**_parts_of_day(day, period), "hour": (shown - day) * 24}


def _day_part(part: DatePart, floor: Floor, day: Any, period: Period | None) -> Any:
    """Many rows share a day, which is then worked out once."""
    if floor is np.floor and day.size and np.ptp(day) < day.size:
        days = np.arange(day.min(), day.max() + 1)
        return day_part(part, floor, days, period)[(day - days[0]).astype(np.intp)]
    return day_part(part, floor, day, period)


class DateInput(SmoothInput, DateCells):
    kind: Literal["date"] = "date"
    """The kind of column."""
    period: Period | None = None
    """For weekly, monthly, quarterly or yearly rows. Any day counts as its period's first."""

    @model_validator(mode="after")
    def _check_that_axes_are_parts(self) -> Self:
        parts = [axis.part for axis in self.axes if axis.part and axis.knots]
        if len(set(parts)) != len(self.axes):
            raise ValueError("each axis of a date has knots, and a part of its own")
        return self

    @classmethod
    def accumulate(cls, column: Column) -> SampledStats[DateStats]:
        sample = ValueSample.of(training_days(column, with_offset=True), column)
        return SampledStats(DateStats.of(column), sample)

    @classmethod
    def from_stats(
        cls, name: str, stats: SampledStats[DateStats], options: ColumnOptions | None
    ) -> Self:
        fields, sample = stats.totals.fields(name, options), stats.sample
        days, clocks = without_offset(sample.values), on_the_clock(np.floor, sample.values)
        first, last = fields["minimum"], fields["maximum"]
        period = Period.of(np.unique(np.floor(clocks)))
        if period and len(np.unique(clocks)) > 2 * len(np.unique(np.floor(clocks))):
            # The rows are moments of one day a week or month, such as a market's sales.
            period = None
        if period:
            days = clocks = period.start(np.floor, np.floor(clocks))
            first, last = days.min(), days.max()
        knots, gaps = spread_knots(days, first, last, TREND_KNOTS), np.diff(np.unique(days))
        # That a series has a row for every day or month tells nothing of any row.
        if len(gaps) and np.median(gaps) > EVEN_GAPS * gaps.min():
            knots = rounded_knots(knots, days)
            fields |= {
                "minimum": knots[0],
                "maximum": max(knots[-1], fields["maximum"]) if period else knots[-1],
            }
        axes = [axis_over(knots, days, sample.blank_share, "trend")]
        for part, least_days in LEAST_DAYS.items():
            if last - first >= least_days and (not period or part in PERIOD_PARTS[period.unit]):
                values = _clock_part(part, np.floor, clocks, None)
                if len(knots := _cycle_knots(part, values)) > 1:
                    axes.append(axis_over(knots, values, 0.0, part))
        return cls(axes=axes, clock="written", period=period, **fields)

    @property
    def needs_clock(self) -> bool:
        return self.clock == "written" and (len(self.axes) > 1 or self.period is not None)

    @property
    def period_shapes(self) -> tuple[str, ...]:
        if self.period and self.reader.order:
            return PERIOD_SHAPES.get(self.period.unit, ())
        return super().period_shapes

    def variable(self, values: Any, part: DatePart | None) -> Any:
        if isinstance(values, np.ndarray):
            return self._part(part, np.floor, values)
        if part is None or (part == "trend" and not self.period) or math.isnan(values):
            return values
        return _parts_of_moment(values, self.clock, self.period)[part]

    def _part(self, part: DatePart | None, floor: Floor, days: Any) -> Any:
        if part is None or (part == "trend" and not self.period):
            return days
        clock = on_the_clock(floor, days) if self.clock == "written" else days
        return _clock_part(part, floor, clock, self.period)

    def knot_label(self, axis: Axis, knot: float) -> str | float:
        if axis.part == "weekday":
            return WEEKDAYS[int(knot) % 7]
        if axis.part == "season":
            return f"{_LEAP_YEAR + timedelta(int(knot) % 366):%m-%d}"
        if axis.part != "trend":
            return knot
        return date_format(ISO).write(min(max(knot, FIRST_DAY), LAST_DAY))

    def export_value(self, writer: Writer[Scores]) -> Value:
        return writer.read_date(self)

    def export_variable(self, writer: Writer[Scores], value: Value, part: DatePart | None) -> Value:
        formula: Formula = self._part(part, Formula.floor, Formula(writer, value))
        return writer.derived(formula.value, value)


def without_brief_season(column: Input) -> Input:
    """For a fit that does not judge a season on later rows, and so would put the trend in it."""
    if not isinstance(column, DateInput) or column.maximum - column.minimum >= RECURRING_DAYS:
        return column
    return column.with_axes([axis for axis in column.axes if axis.part != "season"])


def _clock_part(part: DatePart, floor: Floor, clock: Any, period: Period | None) -> Any:
    day = floor(clock)
    return (clock - day) * 24 if part == "hour" else _day_part(part, floor, day, period)


def _cycle_knots(part: DatePart, values: Floats) -> list[float]:
    """A knot for every day or hour of the cycle, unless only a few ever occur."""
    distinct: list[float] = np.unique(values.round(6)).tolist()
    if len(distinct) == 1 or (part == "season" and len(distinct) <= FEW_DAYS_A_YEAR):
        return distinct
    return [float(knot) for knot in KNOTS[part]]
