"""L-BFGS for many parameters, in bounded memory. Under an L1 penalty it is orthant-wise.

SciPy's L-BFGS-B takes no preconditioner, doubles the parameters for L1, and with millions of them
spends longer on its own arrays than on the rows.
"""

from typing import Protocol

import numpy as np

from models_core.arrays import Floats
from models_core.solvers.newton import MAX_BACKTRACKS, line_search
from models_core.solvers.objective import Objective, Run, Solution
from models_core.solvers.quasi_newton import FLAT
from models_core.solvers.secants import Secants

MIN_SECANTS, MAX_SECANTS = 3, 30
# The secants fill no more than this many numbers, unless `MIN_SECANTS` of them need more.
SECANT_CELLS = 1 << 25


class Preconditioner(Protocol):
    def solve(self, gradient: Floats) -> Floats:
        """Multiplies by a guess at the inverse Hessian, which need not be to scale."""

    def notice_step(self, theta: Floats) -> None:
        """Is told where each step ends, so that it can renew its guess."""


def limited_memory_bfgs(
    objective: Objective,
    start: Floats,
    run: Run,
    preconditioner: Preconditioner | None = None,
) -> Solution:
    """Stops once no parameter has a slope above the tolerance."""
    most = min(max(SECANT_CELLS // (2 * len(start)), MIN_SECANTS), MAX_SECANTS)
    solve = (
        preconditioner.solve if preconditioner else lambda gradient: gradient / objective.curvature
    )
    secants = Secants(solve, is_shape_only=True, most=most)
    has_l1 = not objective.is_smooth
    point = objective.at(start)
    run.record(point.cost)
    while (slope := objective.slope(point)) > run.tolerance:
        if run.is_spent:
            return run.finish(point.theta, "max_iterations")
        gradient = objective.pseudo_gradient(point)
        step = secants.step(gradient)
        if has_l1:
            # A parameter leaves zero only in the direction that lowers the cost.
            is_held = (objective.l1 > 0) & (point.theta == 0) & (step * gradient >= 0)
            step[is_held] = 0
        gain = -float(gradient @ step)
        moved, length = line_search(
            objective, point, step, gain, MAX_BACKTRACKS, stops_at_zero=has_l1
        )
        if not length or np.array_equal(moved.theta, point.theta):
            if not len(secants):
                return run.finish(point.theta, "precision" if slope <= FLAT else "stalled")
            secants.forget()
            continue
        change = moved.gradient - point.gradient
        if has_l1:
            change[is_held] = 0
        if preconditioner:
            preconditioner.notice_step(moved.theta)
        secants.learn(moved.theta - point.theta, change)
        point = moved
        run.record(point.cost)
    return run.finish(point.theta, "tolerance")
