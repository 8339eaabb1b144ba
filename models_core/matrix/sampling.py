"""A random sample that stands for all the rows, rare classes, levels and values included."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.data.blocks import LocalBlocks, core_count, draws
from models_core.matrix.design import Design, DesignBlock
from models_core.matrix.moments import Moments

MIN_ROWS = 20_000
ROWS_PER_PARAMETER = 30
MAX_CELLS = 1 << 24
ROWS_PER_LEVEL = 40
MANY_TERMS = 200
PILOT_ROWS_PER_TERM = 8
# With fewer rows than this many samples' worth, a sample saves nothing.
WORTHWHILE = 3


def sample_size(design: Design, rows: int, parameters: int) -> int:
    """How many rows estimate a Hessian well enough to guide the steps; 0 where that won't pay."""
    affordable = MAX_CELLS // (design.dense_terms + 16)
    size = min(max(MIN_ROWS, ROWS_PER_PARAMETER * parameters), affordable)
    return size if 10 * parameters <= size <= rows / WORTHWHILE else 0


def pilot_size(design: Design, rows: int) -> int:
    """A smaller sample, for terms so many that a Gram matrix is costly; otherwise 0."""
    size = PILOT_ROWS_PER_TERM * design.terms
    is_affordable = size <= rows / WORTHWHILE and size * design.dense_terms <= MAX_CELLS
    return size if design.dense_terms >= MANY_TERMS and is_affordable else 0


def sample(design: Design, totals: Moments, size: int, seed: int) -> Design:
    """Each row is weighted by one over its chance, so sums over the sample estimate the whole.

    The design has no sparse terms.
    """
    rows_per_weight = totals.rows / totals.weight
    class_rows = totals.class_weights * rows_per_weight
    level_rows = totals.means[design.dense_terms :] * totals.rows
    chance = size / totals.rows
    by_class = np.clip(size / (4 * len(class_rows)) / class_rows, chance, 1)
    by_level = ROWS_PER_LEVEL / np.maximum(level_rows, ROWS_PER_LEVEL)
    spikes = _Spikes.of(totals, size)
    work = partial(_draw, by_class, by_level if (by_level > chance).any() else None, spikes, seed)
    pieces = design.blocks.aggregate(work, add)
    # Few and equal blocks, as a pass over them is short.
    ends = np.linspace(0, len(pieces), min(core_count(), len(pieces)) + 1).astype(int)
    joined = [_join(pieces[ends[at] : ends[at + 1]]) for at in range(len(ends) - 1)]
    return replace(design, blocks=LocalBlocks([partial(replace, block) for block in joined]))


@dataclass(frozen=True)
class _Spikes:
    """Dense terms that owe their variance to a few rows, as a rare flag or a heavy tail does.

    A row's chance follows its share of that variance, which is what a rare level's rows get too.
    """

    terms: Ints
    means: Floats
    factors: Floats

    @classmethod
    def of(cls, totals: Moments, size: int) -> "_Spikes":
        variances = totals.variances[: len(totals.reaches)]
        is_spiky = (variances > 0) & (ROWS_PER_LEVEL * totals.reaches**2 > size * variances)
        terms = np.flatnonzero(is_spiky)
        # However many they are, they no more than double the sample.
        rows_each = min(ROWS_PER_LEVEL, size / max(len(terms), 1))
        return cls(terms, totals.means[terms], rows_each / (totals.weight * variances[terms]))

    def chances(self, block: DesignBlock) -> Floats:
        shares = (block.dense[:, self.terms] - self.means) ** 2 @ self.factors
        return np.minimum(shares if block.weight is None else shares * block.weight, 1)


def _draw(
    by_class: Floats, by_level: Floats | None, spikes: _Spikes, seed: int, block: DesignBlock
) -> list[DesignBlock]:
    chances = by_class.take(block.class_indices(len(by_class)))
    if len(spikes.terms):
        np.maximum(chances, spikes.chances(block), out=chances)
    if by_level is not None:
        # The added chance of 0 is found by −1, the code for no level.
        by_code = np.append(by_level, 0)
        for codes in block.indicators.T:
            np.maximum(chances, by_code.take(codes), out=chances)
    drawn = np.flatnonzero(draws(block.rows, seed) <= chances * 2.0**64)
    weight = (1 if block.weight is None else block.weight[drawn]) / chances[drawn]
    return [replace(block.take(drawn), weight=weight, clusters=None)]


def _join(blocks: list[DesignBlock]) -> DesignBlock:
    def joined(field: str) -> Any:
        parts = [getattr(block, field) for block in blocks]
        return None if parts[0] is None else np.concatenate(parts)

    fields = ("dense", "indicators", "target", "weight", "rows", "exposure")
    return DesignBlock(**{field: joined(field) for field in fields})
