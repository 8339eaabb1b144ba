"""Counts, merges, orders and pools the levels of a category."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from models_core.arrays import Floats
from models_core.data.table import Coded, level_name, match_key
from models_core.schema.predictor import CategoryInput

RARE_COUNT = 5
"""A level with fewer rows is rare."""
RARE_LEVELS = 50
"""From this many rare levels, they are pooled."""
MAX_LEVELS = 1_000
POOLED_NAME = "(other)"


@dataclass(frozen=True)
class LevelCounts:
    """By level name; "" is the blank."""

    rows: Counter[str]
    weights: dict[str, float]

    @classmethod
    def of(cls, column: Coded, weight: Floats | None) -> Self:
        shifted = column.codes + 1
        rows = np.bincount(shifted)
        weights = rows if weight is None else np.bincount(shifted, weight)
        present = np.flatnonzero(rows)
        names = [level_name(column.levels[at - 1]) if at else "" for at in present.tolist()]
        counts, totals = rows[present].tolist(), weights[present].tolist()
        by_name = dict(zip(names, counts, strict=True))
        if len(by_name) < len(names):
            return cls._summed(zip(names, counts, totals, strict=True))
        return cls(Counter(by_name), dict(zip(names, totals, strict=True)))

    @classmethod
    def _summed(cls, entries: Iterable[tuple[str, int, float]]) -> Self:
        rows: Counter[str] = Counter()
        weights: dict[str, float] = defaultdict(float)
        for name, count, weight in entries:
            rows[name] += count
            weights[name] += weight
        return cls(rows, weights)

    def __add__(self, other: Self) -> Self:
        return self._summed(
            (name, count, side.weights[name])
            for side in (self, other)
            for name, count in side.rows.items()
        )

    def spellings(self) -> list[list[str]]:
        """The names grouped by their folded form, each group's commonest first."""
        groups = defaultdict(list)
        for name in sorted(self.rows, key=lambda name: (-self.rows[name], name)):
            groups[match_key(name)].append(name)
        return list(groups.values())

    def merged(self) -> Self:
        """Names that differ only in letter case or Unicode form become their commonest."""
        return self._summed(
            (group[0], self.rows[name], self.weights[name])
            for group in self.spellings()
            for name in group
        )


def category_input(name: str, counts: LevelCounts, keep_rare: bool) -> CategoryInput:
    counts = counts.merged()
    by_rows = sorted(counts.rows, key=lambda level: (-counts.rows[level], level))
    common = sum(rows >= RARE_COUNT for rows in counts.rows.values())
    kept = len(by_rows) if keep_rare or len(by_rows) - common < RARE_LEVELS else common
    if kept > MAX_LEVELS:
        kept = MAX_LEVELS - 1
    levels, pooled = _in_order(by_rows[:kept]), sorted(by_rows[kept:])
    weights = [counts.weights[level] for level in levels]
    if pooled:
        pooled_name = POOLED_NAME
        while pooled_name in counts.rows:
            pooled_name += "'"
        levels.append(pooled_name)
        weights.append(math.fsum(counts.weights[level] for level in pooled))
    total = math.fsum(weights)
    shares = [weight / total for weight in weights]
    return CategoryInput(name=name, levels=levels, shares=shares, pooled=pooled)


def _in_order(levels: list[str]) -> list[str]:
    """By value where all are numbers, so that 2 comes before 10. The blank is first."""
    as_text = sorted(levels)
    try:
        values = {level: float(level) for level in as_text if level}
    except ValueError:
        return as_text
    if not all(map(math.isfinite, values.values())):
        return as_text
    return sorted(as_text, key=lambda level: values.get(level, -math.inf))
