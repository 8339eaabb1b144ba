"""BFGS corrections to an inverse Hessian, kept as the steps that made them."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from scipy.linalg.blas import daxpy

from models_core.arrays import Floats


class Secant(NamedTuple):
    step: Floats
    change: Floats
    """What the step did to the gradient."""
    overlap: float
    """step · change, which is positive where the cost curves upwards."""


class Secants:
    """The latest secants, applied by the two-loop recursion of L-BFGS.

    `solve` multiplies by a first guess at the inverse Hessian. Where that `is_shape_only`, it takes
    its size from the latest secant.
    """

    def __init__(
        self, solve: Callable[[Floats], Floats], *, is_shape_only: bool, most: int | None = None
    ) -> None:
        self._solve = solve
        self._is_shape_only = is_shape_only
        self._stretch = 1.0
        self._secants: deque[Secant] = deque(maxlen=most)

    def __len__(self) -> int:
        return len(self._secants)

    def learn(self, step: Floats, change: Floats) -> None:
        overlap = float(step @ change)
        if overlap > 0:
            self._secants.append(Secant(step, change, overlap))
            if self._is_shape_only:
                self._stretch = overlap / float(change @ self._solve(change))

    def forget(self) -> None:
        self._secants.clear()

    def step(self, gradient: Floats) -> Floats:
        """The quasi-Newton step, −H⁻¹ gradient."""
        direction, shares = -gradient, []
        for step, change, overlap in reversed(self._secants):
            shares.append(step @ direction / overlap)
            direction = daxpy(change, direction, a=-shares[-1])
        direction = self._stretch * self._solve(direction)
        for step, change, overlap in self._secants:
            direction = daxpy(step, direction, a=shares.pop() - change @ direction / overlap)
        return direction
