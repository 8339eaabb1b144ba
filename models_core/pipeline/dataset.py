"""The scanned rows of one training, from which any part can be drawn, measured or sampled."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models_core.arrays import Floats, Ints
from models_core.data.blocks import Blocks, draws
from models_core.data.splits import EVERY_ROW, Part, Split
from models_core.data.table import Coded, Label
from models_core.features.rows import RawRows, Rows, label_key
from models_core.inputs.base import Column, Input, Stats
from models_core.inputs.kinds import KINDS, default_kind
from models_core.inputs.levels import LevelIndex, class_finder
from models_core.pipeline.scan import ColumnScan
from models_core.records.options import Limits
from models_core.schema.spec import Spec

PIECE_CELLS = 1 << 22

Drawn = tuple[NDArray[np.uint64], Floats]


@dataclass(frozen=True)
class Selector:
    """What one block must know of the others to find its rows of a part."""

    split: Split
    finder: LevelIndex
    starts: Ints
    """The `start` of each block that has usable rows."""
    before: Ints
    """Those blocks × classes: how many usable rows come earlier."""

    def __call__(self, part: Part, names: Sequence[str], share: float, raw: RawRows) -> Rows:
        count = len(raw.table)
        if isinstance(raw.target, Coded):
            classes = self.finder.recode(raw.target).astype(np.intp)
            target = classes.astype(np.float64)
        else:
            classes, target = np.zeros(count, dtype=np.intp), raw.target
        before = self.before[np.searchsorted(self.starts, raw.table.start) if count else 0]
        first = int(before.sum())
        rows = Rows(
            table=raw.table.select(names),
            target=target,
            weight=raw.weight,
            serials=np.arange(first, first + count),
            positions=raw.positions,
            exposure=raw.exposure,
            groups=raw.groups,
        )
        if part == EVERY_ROW and share >= 1:
            return rows
        chosen = np.full(count, True)
        if part != EVERY_ROW:
            if not raw.places:
                raw.places.append(self.split.places(classes, before))
            chosen = self.split.mask(part, classes, raw.places[0])
        if share < 1:
            chosen &= draws(rows.serials, self.split.seed) < int(share * 2.0**64)
        return rows.take(np.flatnonzero(chosen))


@dataclass(frozen=True)
class FittedInputs:
    """What was learnt from a part before any fit."""

    part: Part
    inputs: list[Input]
    weight: float
    prior: Floats
    """The target's mean, or each class's share."""

    def keeping(self, names: Sequence[str]) -> "FittedInputs":
        wanted = set(names)
        return replace(self, inputs=[column for column in self.inputs if column.name in wanted])

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.inputs]


@dataclass(frozen=True)
class PartStats:
    """What the blocks of a part add up to."""

    columns: dict[str, Stats]
    weight: float
    target_totals: Floats
    """The target's weighted sum, or each class's weight."""

    @classmethod
    def of(cls, kinds: dict[str, type[Input]], classes: int, seed: int, rows: Rows) -> Self:
        columns = {}
        for name, kind in kinds.items():
            cells = rows.table.coded.get(name) or rows.table.matrix([name])[:, 0]
            columns[name] = kind.accumulate(Column(cells, rows.weight, rows.serials, seed))
        if classes:
            totals = rows.totals_by(rows.target.astype(np.intp), classes).astype(np.float64)
        else:
            totals = np.array([rows.total(rows.target)])
        return cls(columns, float(rows.total_weight), totals)

    def __add__(self, other: Self) -> Self:
        columns = {name: stats + other.columns[name] for name, stats in self.columns.items()}
        totals = self.target_totals + other.target_totals
        return type(self)(columns, self.weight + other.weight, totals)


class Dataset:
    def __init__(
        self,
        blocks: Blocks[RawRows],
        spec: Spec,
        scan: ColumnScan,
        kinds: dict[str, str],
        limits: Limits,
    ) -> None:
        self.blocks = blocks
        self.spec = spec
        self.classes: list[Label] | None = (
            scan.classes(spec.positive) if spec.is_classifier else None
        )
        self.kinds = kinds
        self.limits = limits
        self._tally = scan.tally
        self.is_complete = not any(scan.tally.missing(name) for name in kinds)

        keys = [label_key(label) for label in self.classes or [""]]
        counts = np.array([[strata[key] for key in keys] for _, strata in scan.strata])
        starts = np.array([start for start, _ in scan.strata])
        if (np.diff(starts) <= 0).any():
            raise ValueError("Each block's `start` must be the number of rows before it.")
        self._largest_block = int(counts.sum(axis=1).max())
        validation = spec.validation
        self.split = Split.plan(
            counts.sum(axis=0), validation.test_fraction, validation.folds, spec.seed
        )
        before = np.cumsum(counts, axis=0) - counts
        self._select = Selector(self.split, class_finder(self.classes or [""]), starts, before)

    def rows(self, part: Part, names: Sequence[str], share: float = 1.0) -> Blocks[Rows]:
        return self.blocks.derive(partial(self._select, part, names, share))

    def pieces(self, part: Part, names: Sequence[str], width: int) -> Blocks[Rows]:
        """The rows in blocks that stay small when each row grows to `width` numbers."""
        blocks = self.rows(part, names)
        count = math.ceil(self._largest_block * width / PIECE_CELLS)
        if count <= 1:
            return blocks
        return blocks.derive(*(partial(_piece, at, count) for at in range(count)))

    def fit_inputs(self, part: Part) -> FittedInputs:
        """Means and levels from this part alone, so that no other row leaks into its fit."""
        to_read = {name: kind for name, kind in self.kinds.items() if self._must_read(name, part)}
        kinds = {name: KINDS[kind] for name, kind in to_read.items()}
        work = partial(PartStats.of, kinds, len(self.classes or []), self.spec.seed)
        found = self.rows(part, [*kinds]).aggregate(work, add)
        inputs = [
            KINDS[kind].from_stats(
                name,
                found.columns[name] if name in kinds else self._tally.stats(name),
                self.spec.column_options(name),
            )
            for name, kind in self.kinds.items()
        ]
        return FittedInputs(part, inputs, found.weight, found.target_totals / found.weight)

    def _must_read(self, name: str, part: Part) -> bool:
        """Whether the scan's statistics will not do.

        The mean of a number without gaps is never used, so it may come from all the rows.
        """
        holds_numbers = name in self._tally.positions
        if self.kinds[name] != default_kind(holds_numbers):
            return True
        return part != EVERY_ROW and (not holds_numbers or self._tally.missing(name) > 0)

    def sample(
        self, part: Part, names: Sequence[str], size: int, describe: Callable[[Rows], Floats]
    ) -> Floats:
        """What `describe` makes of a seeded sample of the part's rows, in random order."""
        # Thinning first keeps each block's result small; the margin makes a shortfall all but
        # impossible, and even that would be the same for any blocks.
        share = (size + 6 * size**0.5 + 20) / self.split.count(part)
        drawn = self.rows(part, names, share).aggregate(
            partial(_draw, self.spec.seed, describe), _join_draws
        )
        return drawn[1][np.argsort(drawn[0])[:size]]


def _piece(at: int, count: int, rows: Rows) -> Rows:
    size = len(rows.target)
    return rows.take(slice(at * size // count, (at + 1) * size // count))


def _draw(seed: int, describe: Callable[[Rows], Floats], rows: Rows) -> Drawn:
    return draws(rows.serials, seed), describe(rows)


def _join_draws(first: Drawn, second: Drawn) -> Drawn:
    return np.concatenate([first[0], second[0]]), np.concatenate([first[1], second[1]])
