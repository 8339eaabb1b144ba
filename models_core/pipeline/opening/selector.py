"""Turns a block's raw rows into its rows of one part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.data.blocks import draws
from models_core.data.splits import EVERY_ROW, Part, SplitPlan
from models_core.data.table import Coded
from models_core.features.rows import Choice, RawRows, Rows
from models_core.inputs.levels import LevelIndex


def class_indices(finder: LevelIndex, raw: RawRows) -> Ints:
    """Each row's class, or UNSEEN. Regression has the one class 0."""
    if isinstance(raw.target, Coded):
        return finder.recode(raw.target).astype(np.intp)
    return np.zeros(len(raw.table), dtype=np.intp)


def split_order(seed: int, raw: RawRows) -> Floats | None:
    """What a split by time or by group sorts the rows by."""
    if raw.times is not None or raw.groups is None:
        return raw.times
    return draws(raw.groups, seed).astype(np.float64)


@dataclass(frozen=True)
class Selector:
    """What one block must know of the others to find its rows of a part."""

    split: SplitPlan
    finder: LevelIndex
    starts: Ints
    """The `start` of each block that has usable rows."""
    counts: Ints
    """Those blocks × classes: how many usable rows there are."""

    def __post_init__(self) -> None:
        if (np.diff(self.starts) <= 0).any():
            raise ValueError("Each block's `start` must be the number of rows before it.")

    @property
    def largest_block(self) -> int:
        return int(self.counts.sum(axis=1).max())

    def __call__(self, part: Part, names: Sequence[str], share: float, raw: RawRows) -> Rows:
        """The block's rows of the part, or a seeded `share` of them, with only these columns."""
        return self.choose(part, share, raw).take(names)

    def choose(self, part: Part, share: float, raw: RawRows) -> Choice:
        count = len(raw.table)
        if isinstance(raw.target, Coded) and not raw.classes:
            raw.classes.append(class_indices(self.finder, raw).astype(np.float64))
        before = self.counts[: np.searchsorted(self.starts, raw.table.start)].sum(axis=0)
        first = int(before.sum())
        rows = Rows(
            table=raw.table,
            target=raw.classes[0] if isinstance(raw.target, Coded) else raw.target,
            weight=raw.weight,
            serials=np.arange(first, first + count),
            positions=raw.positions,
            exposure=raw.exposure,
            groups=raw.clusters if raw.groups is None else raw.groups,
            clusters=raw.clusters,
            times=raw.times,
        )
        if part == EVERY_ROW and share >= 1:
            return Choice(rows, None)
        chosen = np.full(count, True)
        if part != EVERY_ROW:
            classes = rows.target.astype(np.intp) if raw.classes else np.zeros(count, np.intp)
            if not raw.places:
                order = split_order(self.split.seed, raw)
                raw.places.append(self.split.places(classes, before, order))
            chosen = self.split.mask(part, classes, raw.places[0])
        if share < 1:
            chosen &= draws(rows.serials, self.split.seed) < int(share * 2.0**64)
        return Choice(rows, np.flatnonzero(chosen))
