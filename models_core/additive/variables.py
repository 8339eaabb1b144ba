"""The variables of an additive model, and where the rows lie along them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints
from models_core.features.builder import fitting_weight
from models_core.features.encoding import Encoder
from models_core.features.rows import Rows
from models_core.inputs.axis import Axis
from models_core.inputs.base import Input


@dataclass(frozen=True)
class Variable:
    """A column, or one part of a date."""

    column: Input
    axis: Axis

    @property
    def label(self) -> str:
        return f"{self.column.name} ({self.axis.part})" if self.axis.part else self.column.name


def variables_of(inputs: Sequence[Input]) -> list[Variable]:
    return [Variable(column, axis) for column in inputs for axis in column.own_axes()]


@dataclass(frozen=True)
class Located:
    """Some rows as positions on each variable's own axis."""

    lower: NDArray[np.uint16]
    """Variables × rows."""
    fraction: NDArray[np.float32]
    target: Floats
    weight: Floats
    offset: Floats
    """What each row's score has before any term: the log of its exposure, or 0."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in vars(self).values())

    def take(self, rows: slice) -> "Located":
        return Located(*(array[..., rows] for array in vars(self).values()))

    @staticmethod
    def joined(blocks: Sequence["Located"]) -> "Located":
        fields = zip(*(vars(block).values() for block in blocks), strict=True)
        arrays: list[Any] = [np.concatenate(field, axis=-1) for field in fields]
        return Located(*arrays)


def locate_rows(encoder: Encoder, class_weights: Floats | None, rows: Rows) -> Located:
    encoded = encoder.encode(rows.table)
    axes = [(at, axis) for at, column in enumerate(encoder.inputs) for axis in column.own_axes()]
    lower = np.empty((len(axes), len(encoded)), dtype=np.uint16)
    fraction = np.empty(lower.shape, dtype=np.float32)
    for at, (place, axis) in enumerate(axes):
        values = encoder.inputs[place].variable(encoder.values(encoded, place), axis.part)
        lower[at], fraction[at] = axis.locate(values)
    weight = fitting_weight(rows, class_weights)
    return Located(
        lower,
        fraction,
        rows.target,
        np.ones(len(encoded)) if weight is None else weight,
        np.zeros(len(encoded)) if rows.exposure is None else np.log(rows.exposure),
    )


@dataclass(frozen=True, eq=False)
class Side:
    """A variable as one term sees it: on its own axis, or on some of that axis's knots."""

    index: int
    """Of the variable."""
    own_axis: Axis
    axis: Axis
    is_between_knots: bool
    """Whether any row lies between two of the own axis's knots."""

    def coarsened(self, most: int) -> "Side":
        axis = self.own_axis.coarsened(most)
        return Side(self.index, self.own_axis, axis, self.is_between_knots)

    @property
    def lane_count(self) -> int:
        return 2 if self.is_between_knots or len(self.axis.knots) < len(self.own_axis.knots) else 1

    def lanes(self, rows: Located) -> list[tuple[NDArray[Any], NDArray[np.float32]]]:
        """Each row's slots, and its share of each. A row with no slot has a share of 0."""
        slots, starts, slopes = self._mapping
        own = rows.lower[self.index].astype(np.intp)
        lower = slots.take(own)
        present = (own < self.own_axis.size).astype(np.float32)
        if self.lane_count == 1:
            return [(lower, present)]
        above = starts.take(own) + slopes.take(own) * rows.fraction[self.index]
        return [(lower, present - above), (np.minimum(lower + 1, self.axis.size - 1), above)]

    @cached_property
    def _mapping(self) -> tuple[NDArray[np.uint16], NDArray[np.float32], NDArray[np.float32]]:
        """For each own slot: the slot here, the fraction there, and its growth up to the next."""
        own, size = self.own_axis, self.own_axis.size + 1
        slots: Ints = np.zeros(size, dtype=np.intp)
        starts, slopes = np.zeros((2, size), dtype=np.float32)
        if own.groups:
            slots[own.groups] = self.axis.groups
        else:
            count = len(own.knots)
            slots[:count], starts[:count] = self.axis.locate(np.array(own.knots))
            slopes[: count - 1] = np.diff(own.knots) * self.axis.rates[slots[: count - 1]]
            slots[count : own.size] = self.axis.blank_slot
        return slots.astype(np.uint16), starts, slopes
