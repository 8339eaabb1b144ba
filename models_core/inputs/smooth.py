"""What curves and dates share: their effect is a sum of piecewise-linear functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from models_core.arrays import Floats
from models_core.data.table import Label
from models_core.inputs.axis import Axis, interpolate
from models_core.inputs.base import UNCLEAN, Input, RowScorer, Values
from models_core.inputs.encoded import Dense
from models_core.writer import Scores, Value, Writer

BLANK_NAME = "(blank)"


class SmoothInput(Input, ABC):
    """Each axis has an encoded column for every slot but its first, where its effect is 0."""

    is_smooth: ClassVar[bool] = True

    axes: list[Axis] = Field(min_length=1, max_length=4)
    """One for a curve, and one for each part of a date."""

    @abstractmethod
    def knot_label(self, axis: Axis, knot: float) -> Label:
        """How a knot is shown to people."""

    def slot_labels(self, axis: Axis) -> list[Label | None]:
        labels: list[Label | None] = [self.knot_label(axis, knot) for knot in axis.knots]
        return [*labels, None] if axis.has_blank else labels

    def with_axes(self, axes: Sequence[Axis]) -> Self:
        return self.model_copy(update={"axes": list(axes)})

    def coarsened(self, knots: int) -> Self:
        return self.with_axes([axis.coarsened(knots) for axis in self.axes])

    def own_axes(self) -> list[Axis]:
        return self.axes

    def column_names(self) -> list[str]:
        return [
            f"{self.name}@{f'{axis.part}=' if axis.part else ''}{_spelled(label)}"
            for axis in self.axes
            for label in self.slot_labels(axis)[1:]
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

    def _extended_tables(self, weights: Floats) -> list[tuple[Axis, Floats]]:
        tables = zip(self.axes, self.slot_tables(weights), strict=True)
        return [(axis, axis.extended(table)) for axis, table in tables]

    def effect(self, weights: Floats) -> Callable[[Values], Floats]:
        return partial(self._effect, self._extended_tables(weights))

    def _effect(self, tables: list[tuple[Axis, Floats]], values: Values) -> Floats:
        first, *others = (
            interpolate(table, axis.locate(self.variable(values, axis.part)))
            for axis, table in tables
        )
        return sum(others, first)

    def row_scorer(self, weights: Floats) -> RowScorer | None:
        read = self.row_reader()
        if read is None:
            return None
        first, *others = (
            _row_curve(self.row_variable(axis.part), axis, table)
            for axis, table in self._extended_tables(weights)
        )

        def score(cell: Any) -> list[float] | None:
            value = read(cell)
            if value is UNCLEAN:
                return None
            total = first(value)
            for curve in others:
                total = [so_far + more for so_far, more in zip(total, curve(value), strict=True)]
            return total

        return score

    def export_effect(self, writer: Writer[Scores], value: Value, weights: Floats) -> Scores:
        return writer.add(
            [
                writer.interpolate([(self.export_variable(writer, value, axis.part), axis)], table)
                for axis, table in self._extended_tables(weights)
            ]
        )


def _row_curve(
    variable: Callable[[Any], Any] | None, axis: Axis, table: Floats
) -> Callable[[Any], list[float]]:
    locate = axis.row_locator()
    lines = [
        list(zip(below, step, strict=True))
        for below, step in zip(table[:-1].tolist(), np.diff(table, axis=0).tolist(), strict=True)
    ]

    def curve(value: Any) -> list[float]:
        lower, fraction = locate(variable(value) if variable else value)
        return [below + fraction * step for below, step in lines[lower]]

    return curve


def _spelled(label: Label | None) -> str:
    if label is None:
        return BLANK_NAME
    return f"{label:.10g}" if isinstance(label, float) else str(label)
