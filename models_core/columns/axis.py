"""An axis: the slots along one variable at which a curve or a pair has a value of its own.

A number lies between two knots and takes a share of each, which is a basis of linear B-splines. It
is flat beyond the outer knots. A category's level has one slot.
"""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from models_core.arrays import Floats, Ints
from models_core.records import Record

DatePart = Literal["trend", "season", "weekday", "hour", "monthday", "month_end"]
CYCLE_LENGTHS: dict[str | None, int] = {"season": 366, "hour": 24}
"""For the parts whose end is next to their beginning."""


class Position(NamedTuple):
    """Each row lies a `fraction` of the way from the slot `lower` to the next."""

    lower: Ints
    fraction: Floats


class Axis(Record):
    part: DatePart | None = None
    """Of a date: the part that the axis runs along."""
    knots: list[float] = []
    """For a number: a slot at each, in rising order."""
    has_blank: bool = False
    """For a number: whether a blank has a slot of its own, after the knots'."""
    groups: list[Annotated[int, Field(ge=0)]] = []
    """For a category: the slot of each level."""
    shares: list[Annotated[float, Field(ge=0, le=2)]] = Field(min_length=1)
    """Of the training weight, by slot. Their mix stands in for a value that has no slot."""

    @model_validator(mode="after")
    def _check_that_slots_fit(self) -> Self:
        if self.groups:
            fits = not self.knots and not self.has_blank and max(self.groups) < self.size
        else:
            gaps = [later - earlier for earlier, later in pairwise(self.knots)]
            fits = bool(self.knots) and all(1e-300 < gap < math.inf for gap in gaps)
            fits = fits and self.size == len(self.knots) + int(self.has_blank)
        if not fits:
            raise ValueError("the knots or groups do not fit the shares")
        return self

    @property
    def size(self) -> int:
        return len(self.shares)

    @property
    def blank_slot(self) -> int:
        """Where a blank or an unseen level goes. Slot `size` is the average, see `extended`."""
        return self.size - 1 if self.has_blank else self.size

    @property
    def rates(self) -> Floats:
        """One over each knot's gap to the next; 0 for the last."""
        return np.append(1 / np.diff(self.knots), 0.0)

    def locate(self, values: NDArray[Any]) -> Position:
        """`values` are numbers with NaN for a blank, or levels' indices."""
        if self.groups:
            # The added slot is last, where the index of an unseen level, −1, finds it.
            slots = np.array([*self.groups, self.blank_slot])
            return Position(slots[values.astype(np.intp)], np.zeros(len(values)))
        knots = np.array(self.knots)
        held = np.clip(values, knots[0], knots[-1])
        lower = np.searchsorted(knots, held, side="right") - 1
        fraction = (held - knots[lower]) * self.rates[lower]
        is_blank = np.isnan(values)
        lower[is_blank], fraction[is_blank] = self.blank_slot, 0.0
        return Position(lower, fraction)

    def extended(self, table: Floats, along: int = 0) -> Floats:
        """A table by slot, with two more: the average, twice, so that every slot has a next."""
        average = np.expand_dims(np.tensordot(self.shares, table, (0, along)), along)
        return np.concatenate([table, average, average], axis=along)

    def basis(self, values: NDArray[Any]) -> Floats:
        """Rows × slots: each row's share of each slot."""
        return interpolate(self.extended(np.eye(self.size)), self.locate(values))

    def coarsened(self, most: int) -> "Axis":
        """With at most so many knots, evenly chosen, or with the rarer levels in one slot."""
        shares = np.array(self.shares)
        if self.groups:
            if self.size <= most:
                return self
            return self.keeping(np.sort(np.argsort(-shares, kind="stable")[: most - 1]))
        # Weekdays have no order along which to interpolate.
        if len(self.knots) <= most or self.part == "weekday":
            return self
        chosen = np.linspace(0, len(self.knots) - 1, most).round().astype(np.intp)
        return self.with_knots(np.array(self.knots)[chosen].tolist())

    def keeping(self, kept: Ints) -> "Axis":
        """A category's axis with these slots, and then one for all the others."""
        slots = np.full(self.size, len(kept))
        slots[kept] = np.arange(len(kept))
        return self.grouped(slots)

    def grouped(self, slots: Ints) -> "Axis":
        """A category's axis on which each present slot is merged into the one given for it."""
        shares = np.bincount(slots, self.shares).tolist()
        return Axis(groups=slots[self.groups].tolist(), shares=shares)

    def with_knots(self, knots: list[float]) -> "Axis":
        """The axis on other knots, among which the present knots' shares are divided."""
        blank = self.shares[len(self.knots) :]
        bare = Axis(knots=knots, shares=[0.0] * len(knots))
        shares = self.shares[: len(self.knots)] @ bare.basis(np.array(self.knots))
        return self.with_shares([*shares.tolist(), *blank], knots=knots)

    def with_shares(self, shares: list[float], **changes: Any) -> "Axis":
        return Axis.model_validate(self.model_dump() | {"shares": shares} | changes)


def interpolate(table: Floats, position: Position) -> Floats:
    """Rows × scores, from an extended table of slots × scores."""
    below, above = table[position.lower], table[position.lower + 1]
    return below + position.fraction[:, None] * (above - below)


def bilinear(table: Floats, first: Position, second: Position) -> Floats:
    """Rows × scores, from an extended table of slots × slots × scores."""
    across = second.fraction[:, None]

    def along_second(row: Any) -> Floats:
        start = table[row, second.lower]
        values: Floats = start + across * (table[row, second.lower + 1] - start)
        return values

    near = along_second(first.lower)
    return near + first.fraction[:, None] * (along_second(first.lower + 1) - near)
