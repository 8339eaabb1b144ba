"""The kind `category`: an indicator for each level but the first, which is the baseline."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal, Self, cast

import numpy as np
from pydantic import Field, model_validator

from models_core.arrays import Codes, Floats
from models_core.columns.axis import Axis
from models_core.columns.base import (
    UNSEEN,
    Column,
    Input,
    InputWarning,
    Json,
    OneHot,
    Scale,
    Values,
    Watched,
)
from models_core.columns.cells import Cell, as_label
from models_core.columns.levels import (
    MAX_LEVELS,
    RARE_COUNT,
    RARE_LEVELS,
    LevelCounts,
    LevelIndex,
    in_order,
)
from models_core.errors import DataError, listing, quote
from models_core.options import ColumnOptions
from models_core.table import Coded, Label, Table, level_name, match_key
from models_core.writer import Scores, Value, Writer

POOLED_NAME = "(other)"
RARE_BASELINES = ((2, 2), (RARE_COUNT, 4), (30, 10))
"""A level is rare with fewer than so many rows, beside one that is so many times larger."""
SLIGHT_BASELINE = 0.01


class CategoryInput(Input):
    kind: Literal["category"] = "category"
    """The kind of column."""
    levels: list[str] = Field(min_length=1)
    """The first is the baseline; "" is the blank."""
    shares: list[float]
    """Of the training weight, by level. They stand in for the indicators of an unseen level."""
    pooled: list[str] = []
    """Rare levels, which count as the last of `levels`."""

    holds_numbers: ClassVar[bool] = False
    is_one_hot: ClassVar[bool] = True
    options: ClassVar[frozenset[str]] = frozenset({"reference"})
    drift_scale: ClassVar[Scale] = "levels"
    unseen_values: ClassVar[str] = "levels that training never saw"

    @model_validator(mode="after")
    def _check_that_each_level_has_a_share(self) -> Self:
        if len(self.shares) != len(self.levels):
            raise ValueError("`shares` does not fit the rest of the model")
        return self

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.pooled)

    @classmethod
    def accumulate(cls, column: Column) -> LevelCounts:
        return LevelCounts.of(cast(Coded, column.cells), column.weight)

    @classmethod
    def from_stats(cls, name: str, stats: LevelCounts, options: ColumnOptions | None) -> Self:
        """Many rare levels are pooled into one, unless the user asked for a category."""
        counts = stats.merged()
        by_rows = sorted(counts.rows, key=lambda level: (-counts.rows[level], level))
        common = sum(1 for rows in counts.rows.values() if rows >= RARE_COUNT)
        kept = len(by_rows) if options or len(by_rows) - common < RARE_LEVELS else common
        if kept > MAX_LEVELS:
            kept = MAX_LEVELS - 1
        levels, pooled = in_order(by_rows[:kept]), sorted(by_rows[kept:])
        at = UNSEEN
        if options and options.reference is not None:
            at = LevelIndex(levels).find(options.reference)
        if levels:
            levels.insert(0, levels.pop(_default_baseline(levels, counts) if at == UNSEEN else at))
        weights = [counts.weights[level] for level in levels]
        if pooled:
            pooled_name = POOLED_NAME
            while pooled_name in counts.rows:
                pooled_name += "'"
            levels.append(pooled_name)
            weights.append(math.fsum(counts.weights[level] for level in pooled))
        total = math.fsum(weights)
        shares = [weight / total for weight in weights]
        return cls(name=name, levels=levels, shares=shares, pooled=pooled)

    def check_options(self, options: ColumnOptions) -> None:
        if options.reference is not None and self.index.find(options.reference) != 0:
            raise DataError(
                "unknown_level",
                f"`reference` is {quote(options.reference)}, but the levels of {quote(self.name)} "
                f"are {listing(self._own_levels, 20)}. Choose one of those.",
            )

    @property
    def pooled_labels(self) -> Sequence[str]:
        return self.pooled

    @property
    def known_labels(self) -> Sequence[str]:
        return self.levels

    def values(self, table: Table) -> Codes:
        """Each row's level as an index, or UNSEEN."""
        cells = table.categories(self.name)
        # The blank goes last, where its code, −1, finds it.
        found = [self.find(label) for label in (*cells.levels, "")]
        return np.array(found, dtype=np.int32)[cells.codes]

    def find(self, cell: Label) -> int:
        """The index of the level that a cell spells, or UNSEEN."""
        at = self.index.find_exactly(cell)
        if at is not None:
            return at
        label = as_label(cell, self.levels, self.rules)
        return self.index.find("" if label is None else label)

    def read(self, cell: Cell) -> int:
        label = as_label(cell, self.levels, self.rules)
        return self.find("" if label is None else label)

    @property
    def plausible_range(self) -> tuple[float, float]:
        return 0, math.inf

    def far_warning(self, cell: Cell) -> InputWarning:
        label = as_label(cell, self.levels, self.rules)
        example = "a blank" if label is None else quote(label)
        remedy = (
            "The average over the column's levels stands in for each. "
            "Check the spelling, or train again with them."
        )
        what = f"Categories not seen in training, such as {example},"
        return InputWarning("unseen_category", what, remedy)

    def column_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels[1:]]

    @property
    def width(self) -> int:
        return len(self.levels) - 1

    def encode(self, values: Values) -> OneHot:
        return OneHot(values, self.average())

    def average(self) -> Floats:
        return np.array(self.shares[1:])

    def _table(self, weights: Floats) -> Floats:
        """Levels × scores. The baseline is first, and the average last, where UNSEEN finds it."""
        return np.vstack([np.zeros(weights.shape[1]), weights, self.average() @ weights])

    def own_axes(self) -> list[Axis]:
        return [Axis.model_construct(groups=list(range(len(self.levels))), shares=self.shares)]

    def slot_tables(self, weights: Floats) -> list[Floats]:
        return [self._table(weights)[:UNSEEN]]

    def slot_labels(self, axis: Axis) -> list[Label | None]:
        labels: dict[int, Label | None] = {}
        for level, slot in zip(self.levels, axis.groups, strict=True):
            labels[slot] = POOLED_NAME if slot in labels else level
        return [labels.get(slot) for slot in range(axis.size)]

    def typical_value(self) -> int:
        return UNSEEN

    def example(self) -> str:
        shares = self.level_shares()
        return max(self._own_levels, key=shares.__getitem__, default=self.levels[0])

    def json_schema(self) -> Json:
        return {
            "type": ["string", "number", "boolean", "null"],
            "description": "A category. The examples are the levels seen in training.",
            "examples": self._own_levels,
        }

    @property
    def _own_levels(self) -> list[str]:
        """The last level of a pooled column is the pool's name, which no row holds."""
        return self.levels[:-1] if self.pooled else self.levels

    def cells_of(self, values: Values) -> list[str]:
        return [self.levels[at] for at in values.astype(np.intp).tolist()]

    def level_shares(self) -> dict[str, float]:
        return dict(zip(self.levels, self.shares, strict=True))

    def baseline(self) -> str:
        return self.levels[0]

    def watch(self, values: Values, table: Table) -> Watched:
        """A pooled or unseen label keeps its own name, as it was partly luck which were rare."""
        cells, own = self.labels(table), self._own_levels
        by_code = np.full(len(cells.levels) + 1, UNSEEN)
        by_code[cells.codes] = values
        names = [
            own[at] if 0 <= at < len(own) else match_key(level_name(label))
            for label, at in zip(cells.levels, by_code[:-1].tolist(), strict=True)
        ]
        is_blank = np.array([not name for name in (*names, "")])[cells.codes]
        return Watched(Coded(cells.codes, names), is_blank, (values == UNSEEN) & ~is_blank)

    def export_value(self, writer: Writer[Scores]) -> Value:
        return writer.read_level(self)

    def export_effect(self, writer: Writer[Scores], value: Value, weights: Floats) -> Scores:
        return writer.look_up(value, self._table(weights))

    def export_columns(self, writer: Writer[Scores], value: Value) -> list[Value]:
        return writer.indicators(value, self.shares[1:])


def _default_baseline(levels: list[str], counts: LevelCounts) -> int:
    """The first level's place or, if that is rare, the commonest's. A blank is passed over.

    Every other level's standard error includes the baseline's, so a rare one would spoil them all.
    """
    named = [level for level in levels if level] or levels
    first, commonest = named[0], max(named, key=counts.weights.__getitem__)
    rows, most = counts.rows[first], counts.rows[commonest]
    is_rare = any(rows < few and ratio * rows <= most for few, ratio in RARE_BASELINES)
    is_slight = counts.weights[first] < SLIGHT_BASELINE * counts.weights[commonest]
    return levels.index(commonest if is_rare or is_slight else first)
