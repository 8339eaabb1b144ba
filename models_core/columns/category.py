"""The kind `category`: an indicator for each level but the first, which is the baseline.

Under `transform.auto` there may be a million levels, far too many for the predictor's lists. Such a
category has no encoded columns, and holds its own weights, packed, as a text does.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from pydantic import Field, model_validator

from models_core.arrays import Codes, Floats, Ints
from models_core.columns.axis import Axis
from models_core.columns.base import (
    UNSEEN,
    Column,
    Dense,
    Input,
    InputWarning,
    Json,
    Scale,
    Values,
    Watched,
)
from models_core.columns.cells import Cell, KnownLabels, as_label
from models_core.columns.levels import (
    MAX_LEVELS,
    MOST_PACKED_LEVELS,
    MOST_PACKED_WEIGHTS,
    RARE_COUNT,
    RARE_LEVELS,
    LevelCounts,
    LevelIndex,
    in_order,
)
from models_core.columns.word_weights import pack_array, unpack_array
from models_core.errors import DataError, listing, quote
from models_core.options import ColumnOptions
from models_core.records import Record
from models_core.table import Coded, Label, Table, level_name, match_key
from models_core.writer import Scores, Value, Writer

POOLED_NAME = "(other)"
RARE_BASELINES = ((2, 2), (RARE_COUNT, 4), (30, 10))
"""A level is rare with fewer than so many rows, beside one that is so many times larger."""
SLIGHT_BASELINE = 0.01
NO_LEVEL = " (none)"
"""Names are trimmed, so this is no level's."""
SHOWN_LEVELS = 100
"""Of a packed category, in its effect."""
SHARE_DIGITS = 6
"""Of a packed category's shares, which would otherwise be half of its JSON."""


class PackedLevelWeights(Record):
    """What each level but the baseline adds to each score."""

    scores: int = Field(0, ge=0)
    """How many scores there are. It is 0 only until the fit."""
    scale: float = Field(1.0, gt=0)
    """What each of `values` is multiplied by."""
    values: str = pack_array(np.zeros(0), "<f4")
    """Levels × scores, as little-endian 32-bit floats, compressed by zlib, in Base64."""

    @classmethod
    def of(cls, weights: Floats) -> Self:
        scale = float(np.abs(weights).max(initial=0)) or 1.0
        return cls(scores=weights.shape[1], scale=scale, values=pack_array(weights / scale, "<f4"))

    def unpack(self, count: int) -> Floats:
        """Raises ValueError unless it has the weights of this many levels."""
        if count * self.scores > MOST_PACKED_WEIGHTS:
            raise ValueError(f"a category has more than {MOST_PACKED_WEIGHTS:,} weights")
        values = unpack_array(self.values, "<f4", count * self.scores)
        if not (np.abs(values) <= 1).all():
            raise ValueError("a packed weight is not between −1 and 1")
        return values.reshape(count, self.scores).astype(np.float64) * self.scale


class CategoryInput(Input):
    kind: Literal["category"] = "category"
    """The kind of column."""
    levels: list[str] = Field(min_length=1)
    """The first is the baseline; "" is the blank."""
    shares: list[float]
    """Of the training weight, by level. They stand in for the indicators of an unseen level."""
    pooled: list[str] = []
    """Rare levels, which count as the last of `levels`."""
    weights: PackedLevelWeights | None = Field(None, exclude_if=lambda weights: weights is None)
    """Where the levels are too many to have a term each."""

    holds_numbers: ClassVar[bool] = False
    is_one_hot: ClassVar[bool] = True
    options: ClassVar[frozenset[str]] = frozenset({"reference"})
    drift_scale: ClassVar[Scale] = "levels"
    unseen_values: ClassVar[str] = "levels that training never saw"

    @model_validator(mode="after")
    def _check_that_each_level_has_a_share(self) -> Self:
        if len(self.shares) != len(self.levels):
            raise ValueError("`shares` does not fit the rest of the model")
        if self.weights:
            # An imported model must fail now, and not when it scores.
            self.weights.unpack(len(self.levels) - 1)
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
        common = sum(1 for rows in counts.rows.values() if rows >= RARE_COUNT)
        kept = len(counts.rows) if options or len(counts.rows) - common < RARE_LEVELS else common
        return cls._of_commonest(name, counts, options, kept, MAX_LEVELS)

    @classmethod
    def with_every_level(
        cls, name: str, stats: LevelCounts, options: ColumnOptions | None, scores: int
    ) -> Self:
        """For a fit that shrinks each level by its evidence, and so need not pool the rare ones."""
        counts, most = stats.merged(), min(MOST_PACKED_LEVELS, MOST_PACKED_WEIGHTS // scores)
        column = cls._of_commonest(name, counts, options, len(counts.rows), most)
        return column.packed() if len(column.levels) > MAX_LEVELS else column

    @classmethod
    def _of_commonest(
        cls, name: str, counts: LevelCounts, options: ColumnOptions | None, kept: int, most: int
    ) -> Self:
        kept = most - 1 if kept > most else kept
        by_rows = counts.by_rows() if kept < len(counts.rows) else list(counts.rows)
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

    def packed(self) -> Self:
        """The column with no terms. A fit then gives it its weights."""
        distinct, places = np.unique(self.shares, return_inverse=True)
        rounded = np.array([float(f"{share:.{SHARE_DIGITS}g}") for share in distinct.tolist()])
        changes = {"shares": rounded[places].tolist(), "weights": PackedLevelWeights()}
        return self.model_copy(update=changes)

    def unpacked(self) -> "CategoryInput":
        """With a term for every level, after a baseline that no row has."""
        return CategoryInput(
            name=self.name,
            levels=[NO_LEVEL, *self.levels],
            shares=[0.0, *self.shares],
            pooled=self.pooled,
        )

    def with_weights(self, weights: Floats) -> Self:
        """A packed column after its fit. `weights` is all levels but the baseline × scores."""
        return self.model_copy(update={"weights": PackedLevelWeights.of(weights)})

    @property
    def is_packed(self) -> bool:
        return self.weights is not None

    def fits_scores(self, count: int) -> bool:
        return self.weights is None or self.weights.scores == count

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
        return self._known

    @cached_property
    def _known(self) -> KnownLabels:
        return KnownLabels(self.levels)

    def values(self, table: Table) -> Codes:
        """Each row's level as an index, or UNSEEN."""
        cells = table.categories(self.name)
        # The blank goes last, where its code, −1, finds it.
        is_used = np.zeros(len(cells.levels) + 1, np.bool_)
        is_used[cells.codes] = True
        # Some rows of a table still have all of its levels.
        used, labels = np.flatnonzero(is_used), (*cells.levels, "")
        found = np.empty(len(labels), np.int32)
        wanted = [labels[code] for code in used.tolist()]
        # An integer's name is its level's too, unless it may be a code for a blank.
        are_codes = not self.rules.missing_values and set(map(type, cells.levels)) == {int}
        names: Any = map(str, wanted) if are_codes else wanted
        found[used] = list(map(self.index.by_name.get, names, repeat(UNSEEN)))
        missed = used[found[used] == UNSEEN].tolist()
        found[missed] = [self.find(labels[code]) for code in missed]
        return found[cells.codes]

    def find(self, cell: Label) -> int:
        """The index of the level that a cell spells, or UNSEEN."""
        at = self.index.find_exactly(cell)
        if at is not None:
            return at
        label = as_label(cell, self._known, self.rules)
        return self.index.find("" if label is None else label)

    def read(self, cell: Cell) -> int:
        label = as_label(cell, self._known, self.rules)
        return self.find("" if label is None else label)

    @property
    def plausible_range(self) -> tuple[float, float]:
        return 0, math.inf

    def far_warning(self, cell: Cell) -> InputWarning:
        label = as_label(cell, self._known, self.rules)
        example = "a blank" if label is None else quote(label)
        remedy = (
            "The average over the column's levels stands in for each. "
            "Check the spelling, or train again with them."
        )
        what = f"Categories not seen in training, such as {example},"
        return InputWarning("unseen_category", what, remedy)

    def column_names(self) -> list[str]:
        return [] if self.weights else [f"{self.name}={level}" for level in self.levels[1:]]

    @property
    def width(self) -> int:
        return 0 if self.weights else len(self.levels) - 1

    def encode(self, values: Values) -> Dense:
        """The baseline has no indicator, and an unseen level takes the average of each."""
        indicators = (values[:, None] == np.arange(1, self.width + 1)).astype(np.float64)
        indicators[values == UNSEEN] = self.average()
        return Dense(indicators)

    def average(self) -> Floats:
        return np.array([] if self.weights else self.shares[1:])

    def _table(self, weights: Floats) -> Floats:
        """Levels × scores. The baseline is first, and the average last, where UNSEEN finds it."""
        if self.weights:
            weights = self.weights.unpack(len(self.levels) - 1)
        return np.vstack([np.zeros(weights.shape[1]), weights, self.shares[1:] @ weights])

    def own_axes(self) -> list[Axis]:
        return [Axis.model_construct(groups=self._slots, shares=self.shares)]

    @cached_property
    def _slots(self) -> list[int]:
        return list(range(len(self.levels)))

    def slot_tables(self, weights: Floats) -> list[Floats]:
        return [self._table(weights)[:UNSEEN]]

    def weights_of(self, tables: Sequence[Floats]) -> tuple[Floats, Floats]:
        weights, left_over = super().weights_of(tables)
        return weights[: self.width], left_over

    def level_effects(self) -> Floats:
        """Of a packed column, levels × scores: each one's effect, measured from their average."""
        table = self._table(np.empty(0))
        effects: Floats = table[:UNSEEN] - table[UNSEEN]
        return effects

    def strongest_levels(self) -> Ints:
        """Of a packed column: the levels that add most to its effect's variance, in their order."""
        sizes = self.shares * (self.level_effects() ** 2).sum(axis=1)
        return np.sort(np.argsort(-sizes, kind="stable")[:SHOWN_LEVELS])

    def slot_labels(self, axis: Axis) -> list[Label | None]:
        labels: dict[int, Label | None] = {}
        for level, slot in zip(self.levels, axis.groups, strict=True):
            labels[slot] = POOLED_NAME if slot in labels else level
        return [labels.get(slot) for slot in range(axis.size)]

    def typical_value(self) -> int:
        return UNSEEN

    def example(self) -> str:
        return self.levels[int(np.argmax(self.shares[: len(self._own_levels) or 1]))]

    def json_schema(self) -> Json:
        examples, which = self._own_levels, "the levels"
        if len(examples) > MAX_LEVELS:
            order = np.argsort(np.negative(self.shares[: len(examples)]), kind="stable")
            which = f"the commonest of the {len(examples):,} levels"
            examples = [examples[at] for at in order[:MAX_LEVELS].tolist()]
        return {
            "type": ["string", "number", "boolean", "null"],
            "description": f"A category. The examples are {which} seen in training.",
            "examples": examples,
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
        cells, own = self.labels(table), len(self.levels) - bool(self.pooled)
        by_code = np.full(len(cells.levels) + 1, UNSEEN)
        by_code[cells.codes] = values
        names = [
            self.levels[at] if 0 <= at < own else match_key(level_name(label))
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


def packed_inputs(inputs: Sequence[Input]) -> list[CategoryInput]:
    """The categories that hold their own weights."""
    return [column for column in inputs if isinstance(column, CategoryInput) and column.is_packed]


def packed_to_fit(inputs: Sequence[Input], most_terms: int) -> list[Input]:
    """The inputs, with the widest categories packed until the rest have few enough terms."""
    widths = {c.name: c.width for c in inputs if isinstance(c, CategoryInput)}
    while sum(widths.values()) > most_terms and max(widths.values()) > SHOWN_LEVELS:
        del widths[max(widths, key=widths.__getitem__)]
    return [
        c.packed() if isinstance(c, CategoryInput) and c.name not in widths else c for c in inputs
    ]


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
