"""The one objective that every solver minimises, and the record that a run keeps."""

import math
from array import array
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from models_core.arrays import Floats
from models_core.errors import DataError
from models_core.records import Convergence, OnIteration

HISTORY_LENGTH = 2_000
COST_ROUNDING = 1e-14


class Differentiable(Protocol):
    """A loss over all the rows, as a function of a flat vector of parameters θ."""

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]: ...


class TwiceDifferentiable(Differentiable, Protocol):
    """A loss that also gives its Hessian."""

    def hessian(self, theta: Floats) -> Floats: ...

    def steepest_curvature(self) -> float:
        """A bound on the Hessian's eigenvalues; if there is none, their greatest at the start."""


class Iterate(NamedTuple):
    """Parameters, with the objective there."""

    theta: Floats
    cost: float
    gradient: Floats
    """The gradient of all but the L1 penalty."""


@dataclass(frozen=True)
class FirstOrderObjective:
    """loss(θ) + ½ Σ l2ⱼ θⱼ² + Σ l1ⱼ |θⱼ|, with its gradient, which is all that L-BFGS needs."""

    loss: Differentiable
    l1: Floats
    l2: Floats
    unit: float = 1.0
    """The natural size of a parameter. Tolerances are relative to it."""
    curvature: float = 1.0
    """The natural size of the loss's second derivative by the score."""

    @property
    def cost_unit(self) -> float:
        """The natural size of the cost."""
        return self.curvature * self.unit**2

    @cached_property
    def is_smooth(self) -> bool:
        return not self.l1.any()

    def at(self, theta: Floats) -> Iterate:
        value, gradient = self.loss.value_and_gradient(theta)
        return Iterate(theta, value + self.penalty(theta), gradient + self.l2 * theta)

    def penalty(self, theta: Floats) -> float:
        ridge = float((self.l2 * theta) @ theta) / 2
        return ridge if self.is_smooth else ridge + float(self.l1 @ np.abs(theta))

    def pseudo_gradient(self, point: Iterate) -> Floats:
        """The subgradient of least length, which is the gradient where there is no L1 penalty."""
        if self.is_smooth:
            return point.gradient
        off_zero = point.gradient + self.l1 * np.sign(point.theta)
        return np.where(point.theta == 0, shrink(point.gradient, self.l1), off_zero)

    def slope(self, point: Iterate) -> float:
        """The steepest descent along any one parameter, which is 0 at the minimum."""
        steepest = float(np.abs(self.pseudo_gradient(point)).max(initial=0))
        return steepest / (self.curvature * self.unit)

    def cost_noise(self, point: Iterate) -> float:
        """How far rounding alone may move the cost near a point."""
        return COST_ROUNDING * max(abs(point.cost), self.cost_unit)


@dataclass(frozen=True)
class Objective(FirstOrderObjective):
    """The same with its Hessian, for any solver."""

    loss: TwiceDifferentiable

    def hessian(self, theta: Floats) -> Floats:
        return self.loss.hessian(theta) + np.diag(self.l2)


@dataclass(frozen=True)
class Solution:
    """Where a solver ended, and how."""

    theta: Floats
    convergence: Convergence


class Run:
    """One solver's stopping rule, and the cost at its start and after each iteration."""

    def __init__(
        self,
        solver: str,
        max_iterations: int,
        tolerance: float,
        on_iteration: OnIteration | None,
        first_iteration: int = 0,
    ) -> None:
        self.solver = solver
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.costs = array("d")
        self._on_iteration = on_iteration
        self._first_iteration = first_iteration

    @property
    def iterations(self) -> int:
        return self._first_iteration + len(self.costs) - 1

    @property
    def is_spent(self) -> bool:
        return self.iterations >= self.max_iterations

    def record(self, cost: float) -> None:
        if not math.isfinite(cost):
            raise out_of_range()
        self.costs.append(cost)
        if self._on_iteration:
            self._on_iteration(self.iterations, cost)

    def finish(self, theta: Floats, reason: str) -> Solution:
        return Solution(theta, self.report(reason))

    def report(self, reason: str) -> Convergence:
        return Convergence(
            converged=reason in ("tolerance", "precision", "no_mistakes", "duality_gap"),
            reason=reason,
            solver=self.solver,
            iterations=self.iterations,
            cost=self.costs[-1],
            history=thinned(np.asarray(self.costs)),
        )


def out_of_range() -> DataError:
    """The refusal of a loss that overflowed."""
    return DataError(
        "overflow",
        "The loss overflowed, as the target, the weights or the terms span too many orders of "
        "magnitude. Correct the most extreme values, and leave out `initial` if it is given.",
    )


def thinned(costs: Floats) -> list[float]:
    """Evenly spaced costs, the first and the last among them."""
    picks = np.linspace(0, len(costs) - 1, min(len(costs), HISTORY_LENGTH)).round().astype(int)
    return list(costs[picks].tolist())


def shrink(values: Floats, amounts: Floats) -> Floats:
    """Move each value towards 0, and stop there."""
    return np.asarray(values - np.clip(values, -amounts, amounts))
