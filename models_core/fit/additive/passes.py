"""The passes of an additive fit over its rows.

A term is a table of values by slot, and a row takes a share of only a few of them: one for a level,
two between knots, and up to four for a pair. So the design matrix is held in ELLPACK form, with the
same number of entries in every row. The effects of packed categories follow those terms' slots, and
are read straight from the rows' levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import add
from typing import NamedTuple, Self

import numpy as np

from models_core.arrays import Floats, Ints, consecutive_slices
from models_core.blocks import draws
from models_core.fit.additive import kernels
from models_core.fit.additive.kernels import Shares, Slots
from models_core.fit.additive.levels import LevelTerm
from models_core.fit.additive.terms import Located, Marginal, Term
from models_core.losses import TINY, Derivatives, Loss

GRAM_SEED = 0x6772616D
"""Unlike a request's usual seed, which draws the rows that the terms are chosen on."""


@dataclass(frozen=True)
class EllpackBlock:
    """One block's rows of the design matrix. `kernels.py` describes the form."""

    slots: Slots
    """Entries × rows: a slot within the entry's term."""
    shares: Shares
    rows: Located

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes + self.shares.nbytes + self.rows.nbytes


class FitTotals(NamedTuple):
    """Weighted sums over the rows."""

    observations: float
    events: float
    """The observations whose target is not 0."""
    weight: float
    squared_weight: float
    """Of the observations' weights."""
    pearson: float
    """Of the squared Pearson residuals, each times its observation's credibility."""
    credibility: float
    squared_error: float
    """Of a regression, in the target's own units."""
    curvature: Floats
    """By slot, averaged over the scores."""

    def plus(self, other: Self) -> "FitTotals":
        return FitTotals(*map(add, self, other))


class EllpackLayout:
    """Where each term's entries and slots are. A block needs to know no more of the terms."""

    def __init__(self, terms: Sequence[Term], loss: Loss, levels: Sequence[LevelTerm] = ()) -> None:
        self.loss = loss
        self._marginals = [term.marginals for term in terms]
        counts = [term.entry_count for term in terms]
        self._first_entries = np.cumsum([0, *counts]).tolist()
        self.first_slots: Ints = np.cumsum([0, *(term.size for term in terms)])
        self._entry_starts = np.repeat(self.first_slots[:-1], counts).astype(np.uint64)
        runs = consecutive_slices((term.size for term in levels), int(self.first_slots[-1]))
        self._levels = [(term.marginal.index, run) for term, run in zip(levels, runs, strict=True)]
        """For each packed category: its variable, and its slots."""

    def entries(self, rows: Located) -> EllpackBlock:
        shape = len(self._entry_starts), len(rows.target)
        slots, shares = np.zeros(shape, np.uint16), np.ones(shape, np.float32)
        for marginals, first in zip(self._marginals, self._first_entries, strict=False):
            for entry, parts in enumerate(
                product(*(marginal.entries(rows) for marginal in marginals)), first
            ):
                for marginal, (slot, share) in zip(marginals, parts, strict=True):
                    slots[entry] = slots[entry] * marginal.axis.size + slot
                    shares[entry] *= share
        return EllpackBlock(slots, shares, rows)

    def scores(self, values: Floats, block: EllpackBlock) -> Floats:
        """Scores × rows, from scores × slots."""
        scores = np.tile(block.rows.offset, (len(values), 1))
        for by_slot, by_row in zip(values, scores, strict=True):
            kernels.add_scores(block.slots, block.shares, self._entry_starts, by_slot, by_row)
        for variable, run in self._levels:
            scores += values[:, run].take(block.rows.lower[variable], axis=1)
        return scores

    def derivatives(self, values: Floats, block: EllpackBlock) -> Derivatives:
        with np.errstate(all="ignore"):
            return self.loss.derivatives(block.rows.target, self.scores(values, block))

    def loss_and_gradient(self, values: Floats, block: EllpackBlock) -> tuple[float, Floats]:
        """The weighted loss, and its gradient as scores × slots."""
        rows = block.rows
        with np.errstate(all="ignore"):
            losses, gradient = self.loss.value_and_gradient(rows.target, self.scores(values, block))
            gradient *= rows.weight
            by_level = (self._level_sums(at, gradient, rows) for at in range(len(self._levels)))
            sums = np.hstack([self._sums(gradient, block), *by_level])
            return float(losses.ravel() @ rows.weight), sums

    def level_derivatives(self, values: Floats, at: int, block: EllpackBlock) -> Floats:
        """(Gradient, curvature) × scores × slots, by the effects of one packed category."""
        rows, found = block.rows, self.derivatives(values, block)
        return np.array([self._level_sums(at, own * rows.weight, rows) for own in found])

    def _level_sums(self, at: int, by_row: Floats, rows: Located) -> Floats:
        variable, run = self._levels[at]
        levels = rows.lower[variable].astype(np.intp)
        return np.array([np.bincount(levels, own, run.stop - run.start) for own in by_row])

    def totals(self, values: Floats, slight: float, block: EllpackBlock) -> FitTotals:
        """An observation of curvature h has the credibility h / (h + `slight`).

        Where next to nothing is expected, as in an hour's exposure, one event makes a huge Pearson
        residual that says little of the dispersion.
        """
        rows, scores = block.rows, self.scores(values, block)
        with np.errstate(all="ignore"):
            found = self.loss.derivatives(rows.target, scores)
        each = rows.weight / rows.count
        pearson = credibility = squared_error = 0.0
        if not self.loss.is_of_classes:
            curvature = np.maximum(each * found.weight[0], TINY)
            gradient = each * found.gradient[0]
            pearson = float(rows.count @ (gradient / (curvature + slight) * gradient))
            credibility = float(rows.count @ (curvature / (curvature + slight)))
            with np.errstate(over="ignore"):
                squared_error = float(rows.weight @ (rows.target - self.loss.mean(scores[0])) ** 2)
        by_slot = self._sums(found.weight.mean(axis=0, keepdims=True) * rows.weight, block)[0]
        counts = float(rows.count.sum()), float(rows.count @ (rows.target != 0))
        sizes = float(rows.weight.sum()), float(rows.weight @ each)
        return FitTotals(*counts, *sizes, pearson, credibility, squared_error, by_slot)

    def telling_rows(
        self, values: Floats, rates: Floats, least: float, block: EllpackBlock
    ) -> list[Located]:
        """A sample of the rows, weighted so that its Gram matrix stands for the block's.

        A row is drawn with the chance curvature × Σ share × rate, over its slots. With rates of c
        over each slot's total curvature, that is about c times its leverage.
        So every slot keeps about c rows' worth, and a rare one keeps all of its rows.
        """
        rows, chances = block.rows, np.zeros(len(block.rows.target))
        kernels.add_scores(block.slots, block.shares, self._entry_starts, rates, chances)
        chances *= self._curvatures(values, least, block).mean(axis=0)
        kept = np.flatnonzero(draws(rows.positions, GRAM_SEED) < chances * 2.0**64)
        drawn = rows.take(kept)
        return [replace(drawn, weight=drawn.weight / np.minimum(chances[kept], 1))]

    def gram(
        self, values: Floats, shapes: Sequence[Floats], least: float, block: EllpackBlock
    ) -> Floats:
        """Scores × components × components: XᵀWX in these components, above the diagonal blocks.

        One term's strip of the matrix in slots exists at a time, as the whole would be far larger.

        A class that is thought sure has next to no curvature, and would send a step far past the
        minimum. Given `least`, each row has that much, and a wrong one up to the greatest, 1/4.
        """
        curvatures = self._curvatures(values, least, block)
        firsts = np.cumsum([0, *(own.shape[1] for own in shapes)])
        slot_runs = list(map(slice, self.first_slots[:-1], self.first_slots[1:]))
        gram = np.zeros((len(curvatures), firsts[-1], firsts[-1]))
        half_way = np.zeros((self.first_slots[-1], firsts[-1]))
        for weight, upper in zip(curvatures, gram, strict=True):
            for at, own in enumerate(shapes):
                entry, start = self._first_entries[at], self.first_slots[at]
                strip = np.zeros((self.first_slots[-1] - start, len(own)))
                weighted = weight * block.shares[entry : self._first_entries[at + 1]]
                starts = self._entry_starts[entry:] - np.uint64(start)
                kernels.add_gram_strip(
                    block.slots[entry:], block.shares[entry:], starts, weighted, strip
                )
                half_way[start:, firsts[at] : firsts[at + 1]] = strip @ own
            for at, (own, run) in enumerate(zip(shapes, slot_runs, strict=True)):
                end = firsts[at + 1]
                upper[:end, firsts[at] : end] = half_way[run, :end].T @ own
        return gram

    def _curvatures(self, values: Floats, least: float, block: EllpackBlock) -> Floats:
        gradient, curvature = self.derivatives(values, block)
        if least and self.loss.is_of_classes:
            curvature = np.maximum(curvature, np.maximum(np.abs(gradient) / 4, least))
        return curvature * block.rows.weight

    def cell_sums(
        self, values: Floats, marginals: Sequence[Marginal], bins: int, block: EllpackBlock
    ) -> Floats:
        """Scores × pairs × bins × bins × (gradient, curvature, squared gradient).

        Each row counts at its nearest slot. One with no slot goes to the last bin.
        """
        found, weight = self.derivatives(values, block), block.rows.weight
        nearest = np.empty((len(marginals), len(weight)), dtype=np.uint8)
        for marginal, own in zip(marginals, nearest, strict=True):
            slots, shares = map(np.array, zip(*marginal.entries(block.rows), strict=True))
            own[:] = np.where(shares[-1] > 0.5, slots[-1], slots[0])
            own[shares.sum(axis=0) < 0.5] = bins - 1
        pairs = len(marginals) * (len(marginals) - 1) // 2
        sums = np.zeros((len(found.gradient), pairs, bins, bins, 3))
        for gradient, curvature, cells in zip(found.gradient, found.weight, sums, strict=True):
            weighted = gradient * weight
            by_row = np.column_stack([weighted, curvature * weight, weighted**2 / block.rows.count])
            kernels.add_cell_sums(nearest, by_row, cells)
        return sums

    def _sums(self, by_row: Floats, block: EllpackBlock) -> Floats:
        sums = np.zeros((len(by_row), self.first_slots[-1]))
        for values, by_slot in zip(by_row, sums, strict=True):
            kernels.add_sums(block.slots, block.shares, self._entry_starts, values, by_slot)
        return sums
