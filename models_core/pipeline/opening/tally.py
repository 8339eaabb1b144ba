"""What each column of some rows holds, before its kind is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from models_core.arrays import Floats
from models_core.compiled.passes import Totals
from models_core.data.table import Coded, Table, level_name
from models_core.inputs.base import Stats
from models_core.inputs.levels import LevelCounts
from models_core.inputs.number import NumberStats
from models_core.text.detection import is_free_text

MAX_COUNTED_LEVELS = 100_000
MAX_COUNTED_CHARACTERS = 50_000_000
EXAMPLES = 200


@dataclass(frozen=True)
class Tally:
    positions: dict[str, int]
    """Of the numeric columns in `numbers`."""
    numbers: NumberStats
    levels: dict[str, LevelCounts | None]
    """None past either limit on counting. A count only grows, so block size cannot change which."""
    first_cells: dict[str, list[str]]
    """The first few non-blank cells of each column of labels."""

    @classmethod
    def of(cls, table: Table, weight: Floats | None) -> Self:
        return cls(
            {name: at for at, name in enumerate(table.number_names)},
            NumberStats.of(table.numbers, weight),
            {name: _capped(LevelCounts.of(column, weight)) for name, column in table.coded.items()},
            {name: _first_cells(column) for name, column in table.coded.items()},
        )

    def __add__(self, other: Self) -> Self:
        levels = {
            name: _capped(ours + theirs) if ours and (theirs := other.levels[name]) else None
            for name, ours in self.levels.items()
        }
        first_cells = {
            name: (ours + other.first_cells[name])[:EXAMPLES]
            for name, ours in self.first_cells.items()
        }
        return type(self)(self.positions, self.numbers + other.numbers, levels, first_cells)

    def is_free_text(self, name: str) -> bool:
        if name in self.positions:
            return False
        counts = self.levels[name]
        if counts is None:
            return is_free_text(self.first_cells[name], MAX_COUNTED_LEVELS, MAX_COUNTED_LEVELS)
        labels = sorted(label for label in counts.rows if label)
        examples = labels[:: 1 + len(labels) // EXAMPLES]
        return is_free_text(examples, len(labels), counts.rows.total() - counts.rows[""])

    def missing(self, name: str) -> int:
        """How many numbers the column lacks. A category lacks none: its blank is a level."""
        return int(self.numbers.missing[self.positions[name]]) if name in self.positions else 0

    def totals(self, names: Sequence[str]) -> Totals:
        """Of these numeric columns."""
        numbers, at = self.numbers, [self.positions[name] for name in names]
        figures = (numbers.minimum, numbers.maximum, numbers.total, numbers.squares)
        return Totals(*(figure[at] for figure in figures))

    def stats(self, name: str) -> Stats:
        """What the default kind of the column would have accumulated."""
        return self.levels.get(name) or self.numbers.of_column(self.positions[name])


def _capped(counts: LevelCounts) -> LevelCounts | None:
    if len(counts.rows) > MAX_COUNTED_LEVELS or sum(map(len, counts.rows)) > MAX_COUNTED_CHARACTERS:
        return None
    return counts


def _first_cells(column: Coded) -> list[str]:
    codes = column.codes[column.codes >= 0][:EXAMPLES].tolist()
    return [level_name(column.levels[code]) for code in codes]
