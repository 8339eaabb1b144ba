"""How much a figure varies from one sample of rows to the next, by the delta method.

Each row's influence on the figure is worked out from the totals of all the rows. The variance is
the sum of the squared influences of the independent units, which are rows or groups of rows.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.data.blocks import draws
from models_core.features.group_keys import BLANK_KEY
from models_core.features.rows import Rows

BUCKETS = 4096
"""Groups are hashed into this many sums. Groups that share one still make an independent unit."""


class Influence(NamedTuple):
    """Each array has an entry for each row of a block."""

    shifts: Floats
    """How far the row moves the figure."""
    shares: Floats
    """The row's share of the weight on which the figure rests."""


@dataclass(frozen=True)
class Variation:
    squared_shifts: float
    fourth_powers: float
    shares: float
    squared_shares: float
    group_shifts: Floats
    """By bucket of groups. It is empty where the rows are independent."""
    group_shares: Floats

    @classmethod
    def of(cls, influence: Influence, buckets: Ints | None) -> Self:
        shifts, shares = influence
        squares = shifts**2
        group_shifts, group_shares = (
            np.zeros(0) if buckets is None else np.bincount(buckets, part, BUCKETS).astype(float)
            for part in influence
        )
        return cls(
            float(squares.sum()),
            float(squares @ squares),
            float(shares.sum()),
            float(shares @ shares),
            group_shifts,
            group_shares,
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.squared_shifts + other.squared_shifts,
            self.fourth_powers + other.fourth_powers,
            self.shares + other.shares,
            self.squared_shares + other.squared_shares,
            self.group_shifts + other.group_shifts,
            self.group_shares + other.group_shares,
        )

    @property
    def is_grouped(self) -> bool:
        return len(self.group_shifts) > 0

    @property
    def rows(self) -> float:
        """Kish's effective number of rows, which is their count if their weights are equal."""
        return 1 / self.squared_shares

    @property
    def units(self) -> float:
        """The effective number of independent units."""
        squares = self.group_shares @ self.group_shares if self.is_grouped else self.squared_shares
        return float(self.shares**2 / squares)

    @property
    def variance(self) -> float:
        """Groups are never taken to make a figure surer than independent rows would."""
        return max(self.squared_shifts, float(self.group_shifts @ self.group_shifts))


def group_buckets(rows: Rows) -> Ints | None:
    """Each row's bucket. A row with a blank for its group is a group of its own."""
    if rows.groups is None:
        return None
    keys = np.where(rows.groups == BLANK_KEY, rows.serials, rows.groups)
    return (draws(keys, 0) % np.uint64(BUCKETS)).astype(np.intp)


def row_weights(rows: Rows) -> Floats:
    return np.ones(len(rows.target)) if rows.weight is None else rows.weight


def loss_influence(losses: Floats, mean: float, shares: Floats) -> Influence:
    """The influence on a mean loss, as a fraction of that mean, so that no square overflows."""
    return Influence(shares * (losses - mean) / (mean or 1), shares)
