"""The kind `curve`, a piecewise-linear function of a number, and what dates share with it."""

from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import ClassVar, Generic, Literal, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from models_core.arrays import Floats
from models_core.blocks import draws
from models_core.columns.axis import Axis, DatePart
from models_core.columns.base import Column, Dense, Input, InputWarning, Stats, Values
from models_core.columns.number import NumberStats, NumericInput, decimal_places, round_towards
from models_core.options import ColumnOptions
from models_core.table import Label
from models_core.writer import Scores, Value, Writer

KNOTS = 32
BLANK_NAME = "(blank)"
SAMPLE_SIZE = 10_000
FEW_VALUES = 12
CLOSE_RUN = 5
SMALLEST_GAP = 1e-14
"""Values that are closer, relative to their size, differ only by rounding."""


@dataclass(frozen=True)
class ValueSample:
    """The values of the rows with the smallest random keys, which is the same for any blocks."""

    values: Floats
    keys: NDArray[np.uint64]
    rows: int
    """How many rows there are in all, sampled or not."""
    blanks: int

    @classmethod
    def of(cls, values: Floats, column: Column) -> Self:
        """`values` has a number for each of the column's rows, with NaN for a blank."""
        is_present = ~np.isnan(values)
        keys = draws(column.serials[is_present], column.seed)
        return cls(values[is_present], keys, len(values), len(values) - len(keys))._thinned()

    def __add__(self, other: Self) -> Self:
        values, keys = np.append(self.values, other.values), np.append(self.keys, other.keys)
        return type(self)(
            values, keys, self.rows + other.rows, self.blanks + other.blanks
        )._thinned()

    @property
    def blank_share(self) -> float:
        return self.blanks / self.rows

    def _thinned(self) -> Self:
        if len(self.keys) <= SAMPLE_SIZE:
            return self
        kept = np.argpartition(self.keys, SAMPLE_SIZE)[:SAMPLE_SIZE]
        return replace(self, values=self.values[kept], keys=self.keys[kept])


Totals = TypeVar("Totals", bound=Stats)


@dataclass(frozen=True)
class SampledStats(Generic[Totals]):
    """A column's totals over all its rows, and a sample from which to choose its knots."""

    totals: Totals
    sample: ValueSample

    def __add__(self, other: Self) -> Self:
        return type(self)(self.totals + other.totals, self.sample + other.sample)


def spread_knots(values: Floats, low: float, high: float, most: int) -> list[float]:
    """Every distinct value if they are few. Otherwise a blend of two sets of quantiles.

    Quantiles of the rows put knots where the data is, and quantiles of the distinct values keep
    some for the rest of a column that is mostly one value.
    """
    distinct, counts = np.unique(np.append(values, [low, high]), return_counts=True)
    if len(distinct) > most:
        by_rows = np.cumsum(counts) - counts / 2
        by_rows = (by_rows - by_rows[0]) / (by_rows[-1] - by_rows[0])
        blend = (by_rows + np.linspace(0, 1, len(distinct))) / 2
        distinct = distinct[np.unique(np.searchsorted(blend, np.linspace(0, 1 - 1e-12, most)))]
    knots = [float(distinct[0])]
    for value in distinct[1:].tolist():
        if value - knots[-1] > max(SMALLEST_GAP * abs(value), 1e-150):
            knots.append(value)
    return knots


def rounded_knots(knots: list[float], values: Floats) -> list[float]:
    """Round numbers near these knots, since a model must not publish its rows' own values.

    The outer two move outwards. A round knot stays on a value only where the value tells nothing:
    it is 0, one of a few, or one of a close run of whole numbers, such as ages.
    """
    if len(knots) < 2:
        return knots
    gaps, held = np.diff(knots).tolist(), {*knots, *values.tolist()}
    rounded = set()
    for at, knot in enumerate(knots):
        # Neither one long gap nor one short one should decide the number of digits.
        gap = median_low(gaps[max(at - 2, 0) : at + 2])
        way = (at == len(gaps)) - (at == 0)
        places = decimal_places(gap / 4)
        knot = round_towards(knot, places, way)
        is_plain = not knot or len(held) <= FEW_VALUES or (knot.is_integer() and gap <= CLOSE_RUN)
        if knot in held and not is_plain:
            knot = round(knot + (way or 1) * 10.0**-places / 2, places + 1)
        rounded.add(knot)
    return sorted(rounded)


def axis_over(
    knots: list[float], values: Floats, blank_share: float, part: DatePart | None = None
) -> Axis:
    """An axis with the shares that these values give it."""
    lower, fraction = Axis(knots=knots, shares=[0.0] * len(knots)).locate(np.sort(values))
    totals = np.bincount(lower, 1 - fraction, len(knots) + 1)
    totals += np.bincount(lower + 1, fraction, len(knots) + 1)
    present = totals[:-1] / len(values) if len(values) else np.full(len(knots), 1 / len(knots))
    shares = (present * (1 - blank_share)).tolist()
    if blank_share:
        shares.append(blank_share)
    return Axis(part=part, knots=knots, has_blank=blank_share > 0, shares=shares)


class SmoothInput(Input, ABC):
    """Each axis has an encoded column for every slot but its first, where its effect is 0."""

    is_smooth: ClassVar[bool] = True

    axes: list[Axis] = Field(min_length=1, max_length=6)
    """One for a curve, and one for each part of a date."""

    def with_axes(self, axes: Sequence[Axis]) -> Self:
        return self.model_copy(update={"axes": list(axes)})

    def coarsened(self, knots: int) -> Self:
        return self.with_axes([axis.coarsened(knots) for axis in self.axes])

    def own_axes(self) -> list[Axis]:
        return self.axes

    def column_names(self) -> list[str]:
        return [
            f"{self.name}@{f'{axis.part}=' if axis.part else ''}{name}"
            for axis in self.axes
            for name in _spelled(self.slot_labels(axis)[1:])
        ]

    @property
    def width(self) -> int:
        return sum(axis.size - 1 for axis in self.axes)

    @property
    def least_width(self) -> int:
        return len(self.axes)

    def encode(self, values: Values) -> Dense:
        bases = [axis.basis(self.variable(values, axis.part))[:, 1:] for axis in self.axes]
        return Dense(np.hstack(bases))

    def average(self) -> Floats:
        return np.array([share for axis in self.axes for share in axis.shares[1:]])

    def slot_tables(self, weights: Floats) -> list[Floats]:
        ends = np.cumsum([axis.size - 1 for axis in self.axes])
        zeros = np.zeros((1, weights.shape[1]))
        return [np.vstack([zeros, part]) for part in np.split(weights, ends[:-1])]

    def export_effect(self, writer: Writer[Scores], value: Value, weights: Floats) -> Scores:
        effects = []
        for axis, table in zip(self.axes, self.slot_tables(weights), strict=True):
            side = self.export_variable(writer, value, axis.part), axis
            effects.append(writer.interpolate([side], axis.extended(table)))
        return writer.add(effects)


def _spelled(labels: Sequence[Label | None]) -> list[str]:
    """Numbers get ten digits, or sixteen if ten do not tell them apart."""
    for digits in (10, 16):
        names = [f"{x:.{digits}g}" if isinstance(x, float) else x for x in labels]
        if len(set(names)) == len(names):
            break
    return [BLANK_NAME if name is None else str(name) for name in names]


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
    def accumulate(cls, column: Column) -> SampledStats[NumberStats]:
        sample = ValueSample.of(cast(Floats, column.cells), column)
        return SampledStats(NumericInput.accumulate(column), sample)

    @classmethod
    def from_stats(
        cls, name: str, stats: SampledStats[NumberStats], options: ColumnOptions | None
    ) -> Self:
        fields, values = stats.totals.fields(), stats.sample.values
        knots = rounded_knots(spread_knots(values, *stats.totals.ends(), KNOTS), values)
        fields |= {"minimum": knots[0], "maximum": knots[-1]}
        axis = axis_over(knots, values, stats.sample.blank_share)
        monotone = options.monotone if options else None
        return cls.model_validate({"name": name, "axes": [axis], "monotone": monotone, **fields})

    @property
    def direction(self) -> int:
        return {"increasing": 1, "decreasing": -1, None: 0}[self.monotone]

    def blank_warning(self) -> InputWarning | None:
        if self.axes[0].has_blank:
            return None
        remedy = "The column's average effect stands in for each. Send the values if you have them."
        return InputWarning("missing_values", "Missing numbers", remedy)

    def export_value(self, writer: Writer[Scores]) -> Value:
        return writer.read_measure(self)
