"""The passes over the rows. The design matrix is held as lanes: a few slots for each term."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from operator import add
from typing import NamedTuple, Self

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.fit.additive.kernel_choice import KERNELS
from models_core.fit.additive.likelihood import Likelihood, RowDerivatives
from models_core.fit.additive.plain_kernels import Shares, Slots
from models_core.fit.additive.terms import Located, Side, Term


@dataclass(frozen=True)
class Lanes:
    slots: Slots
    """Lanes × rows: a slot within the lane's term."""
    shares: Shares
    rows: Located

    @property
    def nbytes(self) -> int:
        return self.slots.nbytes + self.shares.nbytes + self.rows.nbytes


class Totals(NamedTuple):
    """Weighted sums over the rows."""

    rows: int
    weight: float
    squared_weight: float
    pearson: float
    """Of the squared Pearson residuals."""
    squared_error: float
    """Of a regression, in the target's own units."""
    curvature: Floats
    """By slot, averaged over the scores."""

    def plus(self, other: Self) -> "Totals":
        return Totals(*map(add, self, other))


class Layout:
    """Where each term's lanes and slots are. It is all that a block needs to know of the terms."""

    def __init__(self, terms: Sequence[Term], likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self._sides = [term.sides for term in terms]
        counts = [term.lane_count for term in terms]
        self._first_lanes = np.cumsum([0, *counts]).tolist()
        self.first_slots: Ints = np.cumsum([0, *(term.size for term in terms)])
        self._lane_starts = np.repeat(self.first_slots[:-1], counts)

    def lanes(self, rows: Located) -> Lanes:
        shape = len(self._lane_starts), len(rows.target)
        slots, shares = np.zeros(shape, np.uint16), np.ones(shape, np.float32)
        for sides, first in zip(self._sides, self._first_lanes, strict=False):
            for lane, parts in enumerate(product(*(side.lanes(rows) for side in sides)), first):
                for side, (slot, share) in zip(sides, parts, strict=True):
                    slots[lane] = slots[lane] * side.axis.size + slot
                    shares[lane] *= share
        return Lanes(slots, shares, rows)

    def scores(self, values: Floats, block: Lanes) -> Floats:
        """Scores × rows, from scores × slots."""
        scores = np.tile(block.rows.offset, (len(values), 1))
        for by_slot, by_row in zip(values, scores, strict=True):
            kernels = KERNELS.for_cells(block.slots.size)
            kernels.add_scores(block.slots, block.shares, self._lane_starts, by_slot, by_row)
        return scores

    def derivatives(self, values: Floats, block: Lanes) -> RowDerivatives:
        return self.likelihood.derivatives(block.rows.target, self.scores(values, block))

    def loss_and_gradient(self, values: Floats, block: Lanes) -> tuple[float, Floats]:
        found, weight = self.derivatives(values, block), block.rows.weight
        with np.errstate(all="ignore"):
            return float(found.loss @ weight), self._sums(found.gradient * weight, block)

    def totals(self, values: Floats, block: Lanes) -> Totals:
        rows, scores = block.rows, self.scores(values, block)
        found = self.likelihood.derivatives(rows.target, scores)
        pearson = squared_error = 0.0
        if self.likelihood.family.task == "regression":
            curvature = np.maximum(found.curvature[0], np.finfo(np.float64).tiny)
            pearson = float(rows.weight @ (found.gradient[0] ** 2 / curvature))
            errors = rows.target - self.likelihood.family.mean(scores[0])
            squared_error = float(rows.weight @ errors**2)
        by_slot = self._sums(found.curvature.mean(axis=0, keepdims=True) * rows.weight, block)[0]
        weights = float(rows.weight.sum()), float(rows.weight @ rows.weight)
        return Totals(len(rows.target), *weights, pearson, squared_error, by_slot)

    def gram(self, values: Floats, shapes: Sequence[Floats], block: Lanes) -> Floats:
        """Scores × components × components: XᵀWX in these components, above the diagonal blocks.

        One term's strip of the matrix in slots exists at a time, as the whole would be far larger.
        """
        curvatures = self.derivatives(values, block).curvature * block.rows.weight
        firsts = np.cumsum([0, *(own.shape[1] for own in shapes)])
        slot_runs = list(map(slice, self.first_slots[:-1], self.first_slots[1:]))
        gram = np.zeros((len(curvatures), firsts[-1], firsts[-1]))
        half_way = np.zeros((self.first_slots[-1], firsts[-1]))
        for weight, upper in zip(curvatures, gram, strict=True):
            for at, own in enumerate(shapes):
                lane, start = self._first_lanes[at], self.first_slots[at]
                strip = np.zeros((self.first_slots[-1] - start, len(own)))
                own_lanes = self._first_lanes[at + 1] - lane
                KERNELS.for_cells(own_lanes * block.slots[lane:].size).add_gram_strip(
                    block.slots[lane:],
                    block.shares[lane:],
                    self._lane_starts[lane:] - start,
                    own_lanes,
                    weight,
                    strip,
                )
                half_way[start:, firsts[at] : firsts[at + 1]] = strip @ own
            for at, (own, run) in enumerate(zip(shapes, slot_runs, strict=True)):
                end = firsts[at + 1]
                upper[:end, firsts[at] : end] = half_way[run, :end].T @ own
        return gram

    def cell_sums(self, values: Floats, sides: Sequence[Side], bins: int, block: Lanes) -> Floats:
        """Scores × pairs × bins × bins × (gradient, curvature, squared gradient).

        Each row counts at its nearest slot. One with no slot goes to the last bin.
        """
        found, weight = self.derivatives(values, block), block.rows.weight
        nearest = np.empty((len(sides), len(weight)), dtype=np.uint8)
        for side, own in zip(sides, nearest, strict=True):
            slots, shares = map(np.array, zip(*side.lanes(block.rows), strict=True))
            own[:] = np.where(shares[-1] > 0.5, slots[-1], slots[0])
            own[shares.sum(axis=0) < 0.5] = bins - 1
        pairs = len(sides) * (len(sides) - 1) // 2
        sums = np.zeros((len(found.gradient), pairs, bins, bins, 3))
        for gradient, curvature, cells in zip(found.gradient, found.curvature, sums, strict=True):
            pull = gradient * weight
            by_row = np.column_stack([pull, curvature * weight, pull**2])
            KERNELS.for_cells(pairs * by_row.size).add_cell_sums(nearest, by_row, cells)
        return sums

    def _sums(self, by_row: Floats, block: Lanes) -> Floats:
        sums = np.zeros((len(by_row), self.first_slots[-1]))
        for values, by_slot in zip(by_row, sums, strict=True):
            kernels = KERNELS.for_cells(block.slots.size)
            kernels.add_sums(block.slots, block.shares, self._lane_starts, values, by_slot)
        return sums
