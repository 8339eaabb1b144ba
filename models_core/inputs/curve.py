"""The kind `curve`: a smooth function of a number, in which a blank has an effect of its own."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, cast

from pydantic import model_validator

from models_core.arrays import Floats, Mask
from models_core.inputs.axis import Axis
from models_core.inputs.base import UNCLEAN, Column, Doubt, RowReader
from models_core.inputs.knots import ValueSample, axis_over, spread_knots
from models_core.inputs.number import NumberStats, NumericInput
from models_core.inputs.smooth import SmoothInput
from models_core.records.columns import ColumnOptions
from models_core.writer import Scores, Value, Writer

KNOTS = 32


@dataclass(frozen=True)
class CurveStats:
    numbers: NumberStats
    sample: ValueSample
    rows: int

    def __add__(self, other: Self) -> Self:
        numbers, sample = self.numbers + other.numbers, self.sample + other.sample
        return type(self)(numbers, sample, self.rows + other.rows)


class CurveInput(SmoothInput, NumericInput):
    kind: Literal["curve"] = "curve"
    """The kind of column."""
    monotone: Literal["increasing", "decreasing"] | None = None
    """The only direction in which the column may move the score."""

    options: ClassVar[frozenset[str]] = frozenset({"monotone"})

    @model_validator(mode="after")
    def _check_that_there_is_one_axis(self) -> Self:
        if len(self.axes) != 1 or self.axes[0].part or self.axes[0].groups:
            raise ValueError("a curve has one axis, with knots and no part")
        return self

    @classmethod
    def accumulate(cls, column: Column) -> CurveStats:
        values = cast(Floats, column.cells)
        numbers = NumberStats.of(values[:, None], column.weight)
        return CurveStats(numbers, ValueSample.of(values, column.serials, column.seed), len(values))

    @classmethod
    def from_stats(cls, name: str, stats: CurveStats, options: ColumnOptions | None) -> Self:
        fields, values = stats.numbers.fields(), stats.sample.values
        knots = spread_knots(values, fields["minimum"], fields["maximum"], KNOTS)
        axis = axis_over(knots, values, int(stats.numbers.missing[0]) / stats.rows)
        monotone = options.monotone if options else None
        return cls.model_validate({"name": name, "axes": [axis], "monotone": monotone, **fields})

    @property
    def direction(self) -> int:
        return {"increasing": 1, "decreasing": -1, None: 0}[self.monotone]

    def knot_label(self, axis: Axis, knot: float) -> float:
        return knot

    def _blank_doubts(self, is_blank: Mask) -> list[Doubt]:
        if self.axes[0].has_blank:
            return []
        remedy = "The column's average effect stands in for each. Send the values if you have them."
        return [Doubt("missing_values", is_blank, "Missing numbers", remedy)]

    def row_reader(self) -> RowReader:
        low, high = self.plausible_range
        blank = None if self.axes[0].has_blank else UNCLEAN

        def read(cell: Any) -> Any:
            if type(cell) is float or type(cell) is int:
                return float(cell) if low <= cell <= high else UNCLEAN
            return blank if cell is None else UNCLEAN

        return read

    def export_value(self, writer: Writer[Scores]) -> Value:
        return writer.read_measure(self)
