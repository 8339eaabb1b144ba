"""Finds levels whose rows lack an outcome. That is the commonest separation, and needs no fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from models_core.arrays import Ints
from models_core.fitting.design_stats import DesignStats
from models_core.fitting.result import Level
from models_core.matrix.design import DesignBlock


@dataclass(frozen=True)
class Outcomes:
    """A way to sort rows by their target, such as into classes, or into zero and positive."""

    count: int
    of: Callable[[DesignBlock], Ints]
    """Each row's outcome, counted from 0."""
    required: Sequence[int]
    """The outcomes that every level needs, if its coefficient is to be finite."""


class _LevelCounts(NamedTuple):
    rows: Ints
    """Outcomes × slots. The indicator terms have the first slots, and the baselines the rest."""
    owners: Ints
    """For each indicator term, its categorical column, or −1 if it has not occurred."""


def one_sided_levels(stats: DesignStats, outcomes: Outcomes) -> list[Level]:
    """The levels that lack a required outcome. Without an intercept, a baseline has no say."""
    design = stats.design
    if not design.indicator_terms:
        return []
    counts = design.blocks.aggregate(partial(_count, outcomes, design.indicator_terms), _merge)
    sizes = counts.rows.sum(axis=0)
    is_one_sided = (counts.rows[list(outcomes.required)] == 0).any(axis=0) & (sizes > 0)
    levels = []
    for slot in np.flatnonzero(is_one_sided).tolist():
        if slot < design.indicator_terms:
            levels.append(
                Level([design.dense_terms + slot], is_baseline=False, rows=int(sizes[slot]))
            )
        elif stats.intercept:
            others = np.flatnonzero(counts.owners == slot - design.indicator_terms)
            terms = (design.dense_terms + others).tolist()
            levels.append(Level(terms, is_baseline=True, rows=int(sizes[slot])))
    return levels


def _count(outcomes: Outcomes, terms: int, block: DesignBlock) -> _LevelCounts:
    columns = block.indicators.shape[1]
    rows = np.zeros((outcomes.count, terms + columns), np.intp)
    owners = np.full(terms, -1)
    # Shifted by one, the code −1 of the baseline is counted in the first place.
    first_places = outcomes.of(block) * (1 + terms) + 1
    for column, codes in enumerate(block.indicators.T):
        counted = np.bincount(first_places + codes, minlength=outcomes.count * (1 + terms))
        counted = counted.reshape(outcomes.count, -1)
        rows[:, terms + column] = counted[:, 0]
        rows[:, :terms] += counted[:, 1:]
        owners[counted[:, 1:].any(axis=0)] = column
    return _LevelCounts(rows, owners)


def _merge(a: _LevelCounts, b: _LevelCounts) -> _LevelCounts:
    return _LevelCounts(a.rows + b.rows, np.maximum(a.owners, b.owners))
