"""What each column of some rows holds, and the inputs that follow from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.compiled.passes import column_totals
from models_core.data.table import Table
from models_core.inputs.levels import LevelCounts, category_input
from models_core.schema.predictor import Input, NumberInput

MAX_COUNTED_LEVELS = 100_000


@dataclass(frozen=True)
class NumberTally:
    """By column, over the values that are not missing."""

    minimum: Floats
    maximum: Floats
    total: Floats
    weight: Floats
    missing: Ints

    @classmethod
    def of(cls, numbers: Floats, weight: Floats | None) -> Self:
        rows, width = numbers.shape
        minimum, maximum, total, _ = column_totals(numbers, weight)
        weights = np.full(width, float(rows if weight is None else weight.sum()))
        tally = cls(minimum, maximum, total, weights, np.zeros(width, dtype=np.intp))
        # A missing value shows as a NaN total, so complete columns are never searched for one.
        for at in np.flatnonzero(np.isnan(total)):
            present = ~np.isnan(numbers[:, at])
            if present.all():  # The total overflowed.
                continue
            rest = cls.of(numbers[present, at, None], None if weight is None else weight[present])
            tally.minimum[at], tally.maximum[at] = rest.minimum[0], rest.maximum[0]
            tally.total[at], tally.weight[at] = rest.total[0], rest.weight[0]
            tally.missing[at] = rows - present.sum()
        return tally

    def __add__(self, other: Self) -> Self:
        with np.errstate(over="ignore", invalid="ignore"):
            return type(self)(
                np.minimum(self.minimum, other.minimum),
                np.maximum(self.maximum, other.maximum),
                self.total + other.total,
                self.weight + other.weight,
                self.missing + other.missing,
            )

    def input(self, name: str, at: int) -> NumberInput:
        if not self.weight[at]:
            return NumberInput(name=name, mean=0.0, minimum=0.0, maximum=0.0)
        low, high = float(self.minimum[at]), float(self.maximum[at])
        mean = min(max(float(self.total[at] / self.weight[at]), low), high)
        return NumberInput(name=name, mean=mean, minimum=low, maximum=high)


@dataclass(frozen=True)
class Tally:
    positions: dict[str, int]
    """Of the numeric columns in `numbers`."""
    numbers: NumberTally
    levels: dict[str, LevelCounts | None]
    """None past MAX_COUNTED_LEVELS. A count only grows, so block size cannot change which."""

    @classmethod
    def of(cls, table: Table, weight: Floats | None) -> Self:
        return cls(
            {name: at for at, name in enumerate(table.number_names)},
            NumberTally.of(table.numbers, weight),
            {name: _capped(LevelCounts.of(column, weight)) for name, column in table.coded.items()},
        )

    def __add__(self, other: Self) -> Self:
        levels = {
            name: _capped(ours + theirs) if ours and (theirs := other.levels[name]) else None
            for name, ours in self.levels.items()
        }
        return type(self)(self.positions, self.numbers + other.numbers, levels)

    def missing(self, name: str) -> int:
        """How many numbers the column lacks. A category lacks none: its blank is a level."""
        return int(self.numbers.missing[self.positions[name]]) if name in self.positions else 0

    def input(self, name: str, keep_rare: bool) -> Input:
        if counts := self.levels.get(name):
            return category_input(name, counts, keep_rare)
        return self.numbers.input(name, self.positions[name])


def _capped(counts: LevelCounts) -> LevelCounts | None:
    return counts if len(counts.rows) <= MAX_COUNTED_LEVELS else None
