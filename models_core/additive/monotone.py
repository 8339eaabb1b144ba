"""Holds a column to one direction, in its own curve and its pairs together.

Between two knots the column's slope is its curve's plus each pair's, and a pair's is least at one
of its other axis's slots. Constraints are added as they are found broken (a cutting-plane method),
and each step is the nearest point that meets them, in the metric of the Hessian.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from models_core.additive.posterior import Posterior
from models_core.additive.terms import Term
from models_core.additive.variables import Side
from models_core.arrays import Floats

MOST_STEPS = 8
MOST_CUTS = 30
SLACK = 1e-9


@dataclass(frozen=True)
class Rises:
    """How one term changes between each two knots of a monotone column, in its direction."""

    term: int
    shapes: Floats
    """Knot intervals × slots of the term's other axis (1 without one) × components."""

    @classmethod
    def of(cls, at: int, term: Term, side: Side, direction: int) -> "Rises":
        grid = term.shapes.reshape(*(own.axis.size for own in term.sides), -1)
        along_side = np.moveaxis(grid, term.sides.index(side), 0)
        steps = direction * np.diff(side.axis.basis(np.array(side.own_axis.knots)), axis=0)
        rises = np.tensordot(steps, along_side, (1, 0))
        return cls(at, rises.reshape(len(steps), -1, term.shapes.shape[1]))


def rises_of(terms: Sequence[Term], index: int, direction: int) -> list[Rises]:
    """For each term that involves the variable at this index."""
    return [
        Rises.of(at, term, side, direction)
        for at, term in enumerate(terms)
        for side in term.sides
        if side.index == index and len(side.own_axis.knots) > 1
    ]


def constrain(posterior: Posterior, columns: list[list[Rises]]) -> None:
    """Moves the fit to the best one that keeps each column's direction. It has one score."""
    cuts: dict[tuple[int, ...], Floats] = {}
    point = posterior.at(_nearest(posterior, columns, cuts, posterior.start().parameters))
    for _ in range(MOST_STEPS):
        free = point.parameters - posterior.solve(point.gradient)
        step = _nearest(posterior, columns, cuts, free) - point.parameters
        if -np.vdot(step, point.gradient) < 1e-3:
            break
        point = posterior.downhill(point, step)
    posterior.store(point.parameters)


def _nearest(
    posterior: Posterior,
    columns: list[list[Rises]],
    cuts: dict[tuple[int, ...], Floats],
    free: Floats,
) -> Floats:
    """By the dual of the quadratic programme, which is a non-negative least squares problem."""
    (factor,), nearest = posterior.factors, free
    for _ in range(MOST_CUTS):
        if cuts:
            whitened = linalg.solve_triangular(factor, np.array([*cuts.values()]).T, trans="T")
            whitened /= np.maximum(np.linalg.norm(whitened, axis=0), 1e-300)
            pushes, _ = optimize.nnls(whitened, -factor @ free[0], maxiter=50 * len(cuts))
            nearest = free + linalg.solve_triangular(factor, whitened @ pushes)
        if not _add_broken(posterior, columns, cuts, nearest):
            break
    return nearest


def _add_broken(
    posterior: Posterior,
    columns: list[list[Rises]],
    cuts: dict[tuple[int, ...], Floats],
    parameters: Floats,
) -> bool:
    subspace, known = posterior.subspace, len(cuts)
    coefficients = subspace.scatter(parameters[0] * posterior.deviations)
    for column, parts in enumerate(columns):
        rises = [part.shapes @ coefficients[part.term] for part in parts]
        least = np.sum([own.min(axis=1) for own in rises], axis=0)
        for interval in np.flatnonzero(least < -SLACK * np.abs(least).max()).tolist():
            slots = [int(own[interval].argmin()) for own in rises]
            row = np.zeros(len(posterior.deviations))
            for part, slot in zip(parts, slots, strict=True):
                is_fitted = subspace.is_fitted[part.term]
                row[subspace.runs[part.term]] = part.shapes[interval, slot, is_fitted]
            cuts[column, interval, *slots] = row * posterior.deviations
    return len(cuts) > known


def shortfall(terms: Sequence[Term], parts: list[Rises]) -> Floats:
    """For each knot, what the column's own curve must still gain for no step to go backwards."""
    rises = [(part.shapes @ terms[part.term].coefficients[0]).min(axis=1) for part in parts]
    return np.append(0.0, np.cumsum(np.maximum(-np.sum(rises, axis=0), 0)))
