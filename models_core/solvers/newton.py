"""Newton's method with a line search. It can keep a costly Hessian for several steps."""

from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.solvers.factors import damped_cholesky, solve
from models_core.solvers.lasso import lasso_step
from models_core.solvers.objective import Objective, Point, Run, Solution
from models_core.solvers.secants import Secants

SUFFICIENT_DECREASE = 1e-4
MAX_BACKTRACKS = 40
# A last step with less gain than this needs no pass to tell what it does to the cost.
PREDICTABLE_GAIN = 1e-8


class Curvature:
    """A Hessian, with BFGS corrections for the steps taken since.

    One that `is_shape_only` takes its size from the latest step.
    """

    def __init__(self, hessian: Floats, l1: Floats, *, is_shape_only: bool = False) -> None:
        self.age = 0
        self._l1 = l1
        self._is_smooth = not l1.any()
        self._matrix = damped_cholesky(hessian) if self._is_smooth else hessian
        self._secants = Secants(partial(solve, self._matrix), is_shape_only=is_shape_only)

    def learn(self, before: Point, after: Point) -> None:
        self.age += 1
        if self._is_smooth:
            self._secants.learn(after.theta - before.theta, after.gradient - before.gradient)

    def step(self, point: Point) -> Floats:
        if self._is_smooth:
            return self._secants.step(point.gradient)
        return lasso_step(self._matrix, point, self._l1)


def newton(
    objective: Objective, start: Floats, run: Run, *, guide: Curvature | None = None, reuse: int = 1
) -> Solution:
    """Stop once the Newton decrement, √(gᵀH⁻¹g), is within the tolerance.

    `guide` stands in for the first Hessian. Each serves for up to `reuse` steps, or until one of
    its steps has to be shortened.
    """
    point = objective.at(start)
    run.record(point.cost)
    curvature = guide
    while True:
        is_exact = curvature is None
        curvature = curvature or Curvature(objective.hessian(point.theta), objective.l1)
        step = curvature.step(point)
        l1_change = objective.l1 @ (np.abs(point.theta + step) - np.abs(point.theta))
        gain = max(-float(point.gradient @ step + l1_change), 0.0)
        is_last = gain <= run.tolerance**2 * objective.cost_unit
        if run.is_spent:
            return run.finish(point.theta, "tolerance" if is_last else "max_iterations")
        is_slight = gain <= PREDICTABLE_GAIN * abs(point.cost)
        if is_last and is_slight and np.abs(step).max(initial=0) < 0.01 * objective.unit:
            run.record(point.cost - gain / 2)
            return run.finish(point.theta + step, "tolerance")

        moved, length = line_search(objective, point, step, gain, MAX_BACKTRACKS if is_exact else 3)
        if length:
            run.record(moved.cost)
            curvature.learn(point, moved)
        if is_last:
            return run.finish(moved.theta, "tolerance")
        if is_exact and not length:
            return run.finish(point.theta, "precision" if is_slight else "stalled")
        if length < 1 or curvature.age >= reuse:
            curvature = None
        point = moved


def line_search(
    objective: Objective,
    point: Point,
    step: Floats,
    gain: float,
    tries: int,
    *,
    stops_at_zero: bool = False,
) -> tuple[Point, float]:
    """A lower point and the share of the step that reaches it, which is 0 if there is none.

    It backtracks until Armijo's condition holds. `gain` is the fall that the slope promises. With
    `stops_at_zero`, no parameter under an L1 penalty changes its sign.
    """
    length = 1.0
    noise = objective.cost_noise(point)
    for _ in range(tries):
        theta = point.theta + length * step
        if stops_at_zero:
            theta[(objective.l1 > 0) & (theta * point.theta < 0)] = 0
        trial = objective.at(theta)
        rise = trial.cost - point.cost
        if rise <= noise - SUFFICIENT_DECREASE * length * gain:
            return trial, length
        # The minimum of the parabola through what is known, kept within safe bounds.
        vertex = length * gain / (2 * (rise + length * gain)) if np.isfinite(rise) else 0.0
        length *= min(max(vertex, 0.1), 0.5)
    return point, 0.0
