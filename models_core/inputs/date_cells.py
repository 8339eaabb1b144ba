"""What the kinds whose cells are dates share. Their values are days since 1970, in UTC."""

import math
from abc import ABC
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np
from pydantic import AfterValidator, Field

from models_core.arrays import Floats, Mask
from models_core.data.table import Coded, Table
from models_core.errors import quote
from models_core.inputs.base import Column, Doubt, Input, Json, Values
from models_core.inputs.date_formats import (
    ISO,
    DateFormat,
    DateLabels,
    FormatEvidence,
    date_format,
    read_dates,
)
from models_core.inputs.watched import Scale, Watched
from models_core.records.columns import ColumnOptions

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

    def day_of(self, cell: Any) -> float | None:
        """`values` for one JSON cell; None if it is not a date, or would draw a warning."""
        if type(cell) is not str:
            if type(cell) is not int or not 0 <= cell < 10**14:
                return None
            cell = str(cell)
        days = self.reader.read(cell)
        low, high = self.plausible_range
        return days if low <= days <= high else None

    def doubts(self, values: Values, table: Table) -> list[Doubt]:
        low, high = self.plausible_range
        far = Doubt(
            "out_of_range",
            (values < low) | (values > high),
            "Dates far outside the training range",
            f"In training, {quote(self.name)} ran {self._range_in_words}. Check the dates, or "
            "train again on rows from their time.",
        )
        return [*self._blank_doubts(np.isnan(values)), far]

    def _blank_doubts(self, is_blank: Mask) -> list[Doubt]:
        remedy = "The average effect of the column stands in for each. Send the dates if you can."
        return [Doubt("missing_values", is_blank, "Missing dates", remedy)]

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

    @property
    def _range_in_words(self) -> str:
        first, last = (self._cell_of(math.floor(days)) for days in (self.minimum, self.maximum))
        return f"from {first} to {last}"
