"""The kind `number`: one encoded column, which is the number itself."""

import math
from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.columns.axis import Axis
from models_core.columns.base import Column, Dense, Input, InputWarning, Json, Values
from models_core.columns.cells import Cell, numbers_of_labels
from models_core.errors import quote
from models_core.fit.compiled.passes import column_totals
from models_core.options import ColumnOptions
from models_core.table import Table
from models_core.writer import Scores, Value, Writer


@dataclass(frozen=True)
class NumberStats:
    """Each array has an entry for each of some columns, over the values that are not missing."""

    minimum: Floats
    maximum: Floats
    total: Floats
    squares: Floats
    weight: Floats
    missing: Ints

    @classmethod
    def of(cls, numbers: Floats, weight: Floats | None) -> Self:
        rows, width = numbers.shape
        totals = column_totals(numbers, weight)
        weights = np.full(width, float(rows if weight is None else weight.sum()))
        stats = cls(*totals, weights, np.zeros(width, np.intp))
        # A missing value shows as a NaN total, so complete columns are never searched for one.
        for at in np.flatnonzero(np.isnan(totals.sums)):
            present = ~np.isnan(numbers[:, at])
            if present.all():  # The total overflowed.
                continue
            rest = cls.of(numbers[present, at, None], None if weight is None else weight[present])
            stats.minimum[at], stats.maximum[at] = rest.minimum[0], rest.maximum[0]
            stats.total[at], stats.weight[at] = rest.total[0], rest.weight[0]
            stats.squares[at], stats.missing[at] = rest.squares[0], rows - present.sum()
        return stats

    def __add__(self, other: Self) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            return type(self)(
                np.minimum(self.minimum, other.minimum),
                np.maximum(self.maximum, other.maximum),
                self.total + other.total,
                self.squares + other.squares,
                self.weight + other.weight,
                self.missing + other.missing,
            )

    def of_column(self, at: int) -> Self:
        arrays = (self.minimum, self.maximum, self.total, self.squares, self.weight)
        minimum, maximum, total, squares, weight = (array[at : at + 1] for array in arrays)
        return type(self)(minimum, maximum, total, squares, weight, self.missing[at : at + 1])

    def ends(self) -> tuple[float, float]:
        """The least and greatest value of one column."""
        return (float(self.minimum[0]), float(self.maximum[0])) if self.weight[0] else (0.0, 0.0)

    def fields(self) -> dict[str, float]:
        """The fields of a `NumericInput`, from the statistics of one column."""
        low, high = self.ends()
        mean = min(max(float(self.total[0] / self.weight[0]), low), high) if self.weight[0] else 0.0
        if 1e-290 < high - low < math.inf:
            # Each end is some row's own value, which a model must not publish.
            places = decimal_places((high - low) / 20)
            low, high = round_towards(low, places, -1), round_towards(high, places, 1)
        return {"mean": mean, "minimum": low, "maximum": high}


def decimal_places(step: float) -> int:
    """The fewest places whose unit is no larger than `step`. Tens are −1."""
    return -math.floor(math.log10(step))


def round_towards(value: float, places: int, way: int) -> float:
    """Rounds up if `way` is 1, down if it is −1, and to the nearest if it is 0."""
    nearest = round(value, places)
    if (value - nearest) * way > 0:
        nearest = round(nearest + way * 10.0**-places, places)
    return nearest + 0.0


class NumericInput(Input, ABC):
    """What the kinds whose cells are numbers share."""

    holds_numbers: ClassVar[bool] = True

    mean: float
    """The training mean."""
    minimum: float
    """The least value in training, rounded down."""
    maximum: float
    """The greatest value in training, rounded up."""

    @classmethod
    def accumulate(cls, column: Column) -> Any:
        return NumberStats.of(cast(Floats, column.cells)[:, None], column.weight)

    @classmethod
    def from_stats(cls, name: str, stats: Any, options: ColumnOptions | None) -> Self:
        return cls.model_validate({"name": name, **stats.fields()})

    @property
    def plausible_range(self) -> tuple[float, float]:
        """A value is far out if it lies more than the training range's width beyond either end."""
        width = self.maximum - self.minimum
        return self.minimum - width, self.maximum + width

    def values(self, table: Table) -> Floats:
        """The column's numbers, with NaN for a blank or a code for one."""
        if self.name in table.coded:
            return numbers_of_labels(table.coded[self.name], self.name, table.start, self.reading)
        return self.rules.without_codes(table.matrix([self.name])[:, 0])

    def far_warning(self, cell: Cell) -> InputWarning | None:
        remedy = (
            f"In training, {quote(self.name)} ran from {self.minimum:g} to {self.maximum:g}. "
            "Check the values and their units."
        )
        return InputWarning("out_of_range", "Values far outside the training range", remedy)

    def blank_warning(self) -> InputWarning | None:
        remedy = "The training mean stands in for each. Send the values if you have them."
        return InputWarning("missing_values", "Missing numbers", remedy)

    def typical_value(self) -> float:
        return self.mean

    def example(self) -> float:
        short = float(f"{self.mean:.4g}")
        return short if self.minimum <= short <= self.maximum else self.mean

    def json_schema(self) -> Json:
        return {
            "type": ["number", "null"],
            "description": f"From {self.minimum:g} to {self.maximum:g} in training.",
            "examples": [self.example()],
        }


class NumberInput(NumericInput):
    """A number with one slope. Its `mean` stands in for a missing value."""

    kind: Literal["number"] = "number"
    """The kind of column."""
    has_powers: ClassVar[bool] = True

    @property
    def is_plain(self) -> bool:
        """Whether its one encoded column is the number, or `stand_in` for a blank."""
        return True

    @property
    def stand_in(self) -> float:
        return self.mean

    def column_names(self) -> list[str]:
        return [self.name]

    def encode(self, values: Values) -> Dense:
        return Dense(np.where(np.isnan(values), self.mean, values)[:, None])

    def average(self) -> Floats:
        return np.array([self.mean])

    def own_axes(self) -> list[Axis]:
        """A line, from the least value to the greatest."""
        if self.minimum == self.maximum:
            return [Axis(knots=[self.minimum], shares=[1.0])]
        above = (self.mean - self.minimum) / (self.maximum - self.minimum)
        return [Axis(knots=[self.minimum, self.maximum], shares=[1 - above, above])]

    def slot_tables(self, weights: Floats) -> list[Floats]:
        return [np.outer(self.own_axes()[0].knots, weights[0])]

    def weights_of(self, tables: Sequence[Floats]) -> tuple[Floats, Floats]:
        (table,) = tables
        slopes = (table[-1] - table[0]) / (self.maximum - self.minimum or 1)
        return slopes[None, :], table[0] - slopes * self.minimum

    def export_value(self, writer: Writer[Scores]) -> Value:
        return writer.read_number(self, self.mean)

    def export_effect(self, writer: Writer[Scores], value: Value, weights: Floats) -> Scores:
        return writer.scale(value, weights[0])

    def export_columns(self, writer: Writer[Scores], value: Value) -> list[Value]:
        return [value]


class NumberGroup:
    """A model's plain numbers as one matrix, so that clean ones are never copied or looped over."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.places = [
            at for at, own in enumerate(inputs) if isinstance(own, NumberInput) and own.is_plain
        ]
        """Where the group's columns are among the inputs."""
        self.inputs = [cast(NumberInput, inputs[at]) for at in self.places]
        self.names = [column.name for column in self.inputs]
        self._name_set = frozenset(self.names)
        self._blank_codes = list({code for own in self.inputs for code in own.rules.blank_codes})
        self.means = np.array([column.mean for column in self.inputs])
        self.stand_ins = np.array([column.stand_in for column in self.inputs])
        """For a blank. They are the means, unless an imported model has values of its own."""

    def values(self, table: Table) -> Floats:
        """Rows × numbers, with NaN for a blank."""
        has_text = bool(table.coded) and not self._name_set.isdisjoint(table.coded)
        if not has_text:
            numbers = table.matrix(self.names)
            if not (self._blank_codes and np.isin(numbers, self._blank_codes).any()):
                return numbers
        return np.array([column.values(table) for column in self.inputs]).T

    def filled(self, numbers: Floats) -> Floats:
        """With each column's stand-in for a blank."""
        is_blank = np.isnan(numbers)
        return np.where(is_blank, self.stand_ins, numbers) if is_blank.any() else numbers
