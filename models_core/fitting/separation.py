"""Whether some score splits the classes without error, so that no finite estimate is best.

At any θ, let d be the Newton step. If d changes no row's log odds by as much as 1, then the
residuals as d predicts them keep their signs and are orthogonal to every term. No separating
direction can exist beside such residuals (Stiemke's lemma). Large coefficients prove nothing.
"""

import numpy as np

from models_core.arrays import Floats
from models_core.fitting.design_stats import DesignStats
from models_core.fitting.likelihood import SETTLED_MOVE, Minimum, Problem
from models_core.solvers.factors import cholesky, damped_cholesky, solve
from models_core.solvers.newton import newton
from models_core.solvers.objective import Run

# Less curvature than this means that every row which bears on a direction is fitted exactly.
NO_CURVATURE = 1e-15
# One far outlier also draws steps of 1, until its pull falls below that of the other rows.
SECOND_LOOK_TOLERANCE = 1e-7
NO_COST = 1e-6


def one_sided_levels(stats: DesignStats) -> list[int]:
    """Indicator terms whose rows lack a class: the commonest separation, and found with no fit."""
    weights = stats.moments.level_weights
    is_one_sided = (weights == 0).any(axis=0) & (weights > 0).any(axis=0)
    return list((stats.design.dense_terms + np.flatnonzero(is_one_sided)).tolist())


def examine(minimum: Minimum) -> tuple[Minimum, list[int] | None]:
    """The minimum, perhaps improved, and the terms that separate the classes, if any do."""
    problem, solution = minimum.problem, minimum.solution
    if problem.is_too_wide_for_newton:
        is_complete = (solution.convergence.cost or 0) < NO_COST
        return minimum, _leading_terms(problem, solution.theta) if is_complete else None
    if minimum.overlap_is_known or _escape(minimum) is None:
        return minimum, None
    run = Run("newton", 50, SECOND_LOOK_TOLERANCE, None)
    run.costs.extend(solution.convergence.history[:-1])
    run.max_iterations += len(run.costs)
    closer = Minimum(problem, newton(problem.objective, solution.theta, run))
    direction = _escape(closer)
    return (closer, None) if direction is None else (minimum, _leading_terms(problem, direction))


def _escape(minimum: Minimum) -> Floats | None:
    """A direction in which the cost falls for ever, if there is one."""
    loss, theta, hessian = minimum.problem.loss, minimum.solution.theta, minimum.hessian
    factor = damped_cholesky(hessian)
    if cholesky(hessian - NO_CURVATURE * np.eye(len(hessian))) is None:
        return solve(factor, theta)
    step = -solve(factor, loss.value_and_gradient(theta)[1])
    return None if loss.largest_move(step) < SETTLED_MOVE else step


def _leading_terms(problem: Problem, direction: Floats) -> list[int]:
    is_term = problem.basis.kept > 0
    sizes = np.abs(direction).reshape(problem.scores, -1).max(axis=0)[is_term]
    return list((problem.basis.kept[is_term][sizes > sizes.max(initial=0) / 5] - 1).tolist())
