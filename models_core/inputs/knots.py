"""Places a curve's knots, from a seeded sample of its values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints
from models_core.data.blocks import draws
from models_core.inputs.axis import Axis, DatePart

SAMPLE_SIZE = 10_000
SMALLEST_GAP = 1e-12
"""Values that are closer, relative to their size, differ only by rounding."""


@dataclass(frozen=True)
class ValueSample:
    """The values of the rows with the smallest random keys, which is the same for any blocks."""

    values: Floats
    keys: NDArray[np.uint64]

    @classmethod
    def of(cls, values: Floats, serials: Ints, seed: int) -> Self:
        is_present = ~np.isnan(values)
        return cls._thinned(values[is_present], draws(serials[is_present], seed))

    @classmethod
    def _thinned(cls, values: Floats, keys: NDArray[np.uint64]) -> Self:
        if len(keys) <= SAMPLE_SIZE:
            return cls(values, keys)
        kept = np.argpartition(keys, SAMPLE_SIZE)[:SAMPLE_SIZE]
        return cls(values[kept], keys[kept])

    def __add__(self, other: Self) -> Self:
        values = np.concatenate([self.values, other.values])
        return self._thinned(values, np.concatenate([self.keys, other.keys]))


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
    is_apart = np.diff(distinct) > np.maximum(SMALLEST_GAP * np.abs(distinct[1:]), 1e-150)
    knots: list[float] = distinct[np.append(True, is_apart)].tolist()
    return knots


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
