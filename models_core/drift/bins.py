"""The bins in which one column's rows are counted, in training and afterwards."""

from collections import Counter
from itertools import pairwise
from typing import Self
from zlib import crc32

import numpy as np
from pydantic import Field, model_validator

from models_core.arrays import Floats, Ints, Mask
from models_core.data.table import Coded
from models_core.inputs.watched import Scale, Watched
from models_core.records.record import Record

QUANTILES = 20
NAMED_LEVELS = 16
LEAST_LEVEL_ROWS = 20
LEAST_LEVEL_SHARE = 0.02
HASHED_BINS = 8
OTHER_LEVELS = "(other)"


class Bins(Record):
    """With neither `edges` nor `levels`, there are no bins."""

    edges: list[float] | None = Field(None, max_length=QUANTILES + 1)
    """For numbers: where one bin ends and the next begins."""
    is_discrete: bool = False
    """Whether every second bin is a narrow one around a single value."""
    levels: list[str] | None = Field(None, max_length=NAMED_LEVELS)
    """For labels: those with a bin of their own. The rest go to further bins by their hash."""

    @model_validator(mode="after")
    def _check_that_there_is_one_scale(self) -> Self:
        if self.edges is not None and (self.levels is not None or self.edges != sorted(self.edges)):
            raise ValueError("bins have either `edges` in rising order, or `levels`")
        return self

    @property
    def scale(self) -> Scale:
        if self.edges is not None:
            return "numbers"
        return None if self.levels is None else "levels"

    @property
    def size(self) -> int:
        if self.edges is not None:
            return len(self.edges) + 1
        return 0 if self.levels is None else len(self.levels) + HASHED_BINS

    def count(self, watched: Watched, weights: Floats) -> Floats:
        """The weight in each bin. `weights` must be 0 for a blank."""
        if watched.cells is None:
            return np.zeros(0)
        return np.bincount(self._locate(watched.cells), weights, self.size).astype(np.float64)

    def _locate(self, cells: Floats | Coded) -> Ints:
        if not isinstance(cells, Coded):
            return np.searchsorted(np.array(self.edges), cells)
        levels = self.levels or []
        named = {level: at for at, level in enumerate(levels)}
        places = [
            named[label] if label in named else len(levels) + _hash(label) % HASHED_BINS
            for label in map(str, cells.levels)
        ]
        return np.array([*places, 0])[cells.codes]

    def labels(self) -> list[str]:
        """A name for each bin. The hashed ones share theirs."""
        if self.levels is not None:
            return [*self.levels, *[OTHER_LEVELS] * HASHED_BINS]
        if not self.edges:
            return ["any value"] * self.size
        inner = [
            f"{low / 2 + high / 2:g}"
            if self.is_discrete and at % 2 == 0
            else f"{low:g} to {high:g}"
            for at, (low, high) in enumerate(pairwise(self.edges))
        ]
        return [f"below {self.edges[0]:g}", *inner, f"above {self.edges[-1]:g}"]


def level_counts(cells: Coded, rows: Mask) -> Counter[str]:
    """How many of these rows have each label."""
    counts: Counter[str] = Counter()
    for code, count in zip(*np.unique(cells.codes[rows], return_counts=True), strict=True):
        counts[str(cells.levels[code])] += int(count)
    return counts


def _hash(label: str) -> int:
    return crc32(label.encode(errors="replace"))


def common_levels(counts: Counter[str]) -> list[str]:
    """Of many rare levels, the commonest are only the luckiest, and would seem to fall later."""
    ranked = sorted(counts, key=lambda level: (-counts[level], level))
    if len(ranked) <= NAMED_LEVELS:
        return ranked
    least = max(LEAST_LEVEL_ROWS, LEAST_LEVEL_SHARE * counts.total())
    return [level for level in ranked[:NAMED_LEVELS] if counts[level] >= least]
