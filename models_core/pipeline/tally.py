"""What each column of some rows holds, before its kind is chosen."""

from dataclasses import dataclass
from typing import Self

from models_core.arrays import Floats
from models_core.data.table import Table
from models_core.inputs.base import Stats
from models_core.inputs.levels import LevelCounts
from models_core.inputs.number import NumberStats

MAX_COUNTED_LEVELS = 100_000


@dataclass(frozen=True)
class Tally:
    positions: dict[str, int]
    """Of the numeric columns in `numbers`."""
    numbers: NumberStats
    levels: dict[str, LevelCounts | None]
    """None past MAX_COUNTED_LEVELS. A count only grows, so block size cannot change which."""

    @classmethod
    def of(cls, table: Table, weight: Floats | None) -> Self:
        return cls(
            {name: at for at, name in enumerate(table.number_names)},
            NumberStats.of(table.numbers, weight),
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

    def stats(self, name: str) -> Stats:
        """What the default kind of the column would have accumulated."""
        return self.levels.get(name) or self.numbers.of_column(self.positions[name])


def _capped(counts: LevelCounts) -> LevelCounts | None:
    return counts if len(counts.rows) <= MAX_COUNTED_LEVELS else None
