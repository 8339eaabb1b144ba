"""The penalised fit at given priors, with the curvature from which the priors are updated.

The parameters u are the fitted components' coefficients over their prior standard deviations. The
objective is then loss / φ + ‖u‖² / 2, and its Hessian is the scaled Gram matrix plus the identity.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from models_core.additive.passes import Lanes, Layout
from models_core.additive.terms import Term
from models_core.arrays import Floats, Mask
from models_core.data.blocks import Blocks
from models_core.solvers.factors import damped_cholesky, invert

MOST_BACKTRACKS = 30


class Point(NamedTuple):
    parameters: Floats
    """Scores × fitted components."""
    cost: float
    gradient: Floats


class Subspace:
    """The components of each term that are worth fitting."""

    def __init__(self, terms: Sequence[Term], is_fitted: Sequence[Mask]) -> None:
        self.terms, self.is_fitted = terms, is_fitted
        self.shapes = [term.shapes[:, own] for term, own in zip(terms, is_fitted, strict=True)]
        ends = np.cumsum([own.sum() for own in is_fitted]).tolist()
        self.runs = list(map(slice, [0, *ends], ends))
        """Each term's place among the parameters."""

    def gather(self, by_term: Sequence[Floats]) -> Floats:
        pairs = zip(by_term, self.is_fitted, strict=True)
        return np.concatenate([values[..., own] for values, own in pairs], axis=-1)

    def scatter(self, values: Floats) -> list[Floats]:
        """The inverse of `gather`, with 0 for the components that are not fitted."""
        by_term = [np.zeros((*values.shape[:-1], len(own))) for own in self.is_fitted]
        for whole, own, run in zip(by_term, self.is_fitted, self.runs, strict=True):
            whole[..., own] = values[..., run]
        return by_term


class Posterior:
    def __init__(
        self,
        blocks: Blocks[Lanes],
        layout: Layout,
        subspace: Subspace,
        gram: Floats,
        origin: Floats,
        dispersion: float,
    ) -> None:
        """`origin` is each score's intercept where all the coefficients are 0."""
        self._blocks, self._layout, self._origin = blocks, layout, origin
        self.subspace, self.dispersion = subspace, dispersion
        variances = subspace.gather([term.variances(dispersion) for term in subspace.terms])
        self.deviations = np.sqrt(variances)
        self.factors = [self._factor(upper) for upper in gram]
        """For each score, the upper Cholesky factor of its Hessian."""

    def _factor(self, upper: Floats) -> Floats:
        scales = self.deviations / np.sqrt(self.dispersion)
        hessian = upper * scales
        hessian *= scales[:, None]
        np.einsum("ii->i", hessian)[:] += 1
        factor, failure = linalg.lapack.dpotrf(hessian.T, lower=True, clean=True)
        if failure:
            return damped_cholesky(np.triu(hessian) + np.triu(hessian, 1).T)
        return np.asarray(factor.T)

    @cached_property
    def roots(self) -> list[Floats]:
        """For each score, the matrix R with RRᵀ the covariance of the parameters."""
        return [invert(factor) for factor in self.factors]

    @cached_property
    def freedom(self) -> Floats:
        """Of each fitted component: how far the data has pinned it down, summed over the scores."""
        variances = [np.einsum("ij,ij->i", root, root) for root in self.roots]
        freedom: Floats = np.clip(1 - np.array(variances), 0, 1).sum(axis=0)
        return freedom

    def start(self) -> Point:
        coefficients = self.subspace.gather([term.coefficients for term in self.subspace.terms])
        return self.at(coefficients / self.deviations)

    def store(self, parameters: Floats) -> None:
        by_term = self.subspace.scatter(parameters * self.deviations)
        for term, coefficients, run in zip(
            self.subspace.terms, by_term, self.subspace.runs, strict=True
        ):
            term.coefficients, term.freedom = coefficients, float(self.freedom[run].sum())

    def at(self, parameters: Floats) -> Point:
        """One pass over the rows."""
        shapes, coefficients = self.subspace.shapes, parameters * self.deviations
        runs = zip(shapes, self.subspace.runs, strict=True)
        values = np.hstack([coefficients[:, run] @ own.T for own, run in runs])
        values[:, 0] += self._origin
        work = partial(self._layout.loss_and_gradient, values)
        loss, sums = self._blocks.aggregate(work, _add_both)
        by_term = np.split(sums, self._layout.first_slots[1:-1], axis=1)
        with np.errstate(all="ignore"):
            pulls = np.hstack([part @ own for part, own in zip(by_term, shapes, strict=True)])
            cost = loss / self.dispersion + float(np.vdot(parameters, parameters)) / 2
            return Point(parameters, cost, pulls * self.deviations / self.dispersion + parameters)

    def solve(self, right: Floats) -> Floats:
        """Each score's row, times the inverse of its Hessian."""
        pairs = zip(self.factors, right, strict=True)
        return np.array(
            [linalg.cho_solve((r.T, True), row, check_finite=False) for r, row in pairs]
        )

    def minimum(self, most_steps: int, tolerance: float) -> tuple[Point, bool]:
        """L-BFGS from the factored Hessian, and whether it came within `tolerance` of the least."""
        point = self.start()
        secants: list[tuple[Floats, Floats, float]] = []
        for _ in range(most_steps):
            step = self._quasi_newton_step(point.gradient, secants)
            if -np.vdot(step, point.gradient) / 2 <= tolerance:
                return point._replace(parameters=point.parameters + step), True
            moved = self.downhill(point, step)
            if moved is point:
                return point, True
            change, turn = moved.parameters - point.parameters, moved.gradient - point.gradient
            if (overlap := float(np.vdot(change, turn))) > 0:
                secants.append((change, turn, overlap))
            point = moved
        return point, False

    def downhill(self, point: Point, step: Floats) -> Point:
        """A lower point along the step, or the same one if rounding hides any."""
        slope = float(np.vdot(step, point.gradient))
        for length in 0.4 ** np.arange(MOST_BACKTRACKS):
            trial = self.at(point.parameters + length * step)
            if trial.cost < point.cost + 1e-4 * length * slope:
                return trial
        return point

    def _quasi_newton_step(
        self, gradient: Floats, secants: list[tuple[Floats, Floats, float]]
    ) -> Floats:
        step, shares = -gradient, []
        for change, turn, overlap in reversed(secants):
            shares.append(np.vdot(change, step) / overlap)
            step = step - shares[-1] * turn
        step = self.solve(step)
        for change, turn, overlap in secants:
            step += (shares.pop() - np.vdot(turn, step) / overlap) * change
        return step


def _add_both(first: tuple[float, Floats], second: tuple[float, Floats]) -> tuple[float, Floats]:
    return first[0] + second[0], first[1] + second[1]
