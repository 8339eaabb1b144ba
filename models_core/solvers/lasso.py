"""The step of Newton's method under an L1 penalty, with exact zeros."""

import numpy as np

from models_core.arrays import Floats
from models_core.solvers.factors import damped_cholesky, solve
from models_core.solvers.objective import Point

MAX_ROUNDS = 200
# Keeps the model strictly convex with more terms than rows. It slows a step and moves no minimum.
DAMPING = 1e-12
ROUNDING = 1e-13


def lasso_step(hessian: Floats, point: Point, l1: Floats) -> Floats:
    """The step d that minimises gᵀd + ½ dᵀHd + Σ l1ⱼ |θⱼ + dⱼ|.

    Coordinate descent finds which parameters are not zero but crawls on correlated terms, so each
    sweep is followed by an exact solve for those.
    """
    hessian = hessian + np.diag(DAMPING * np.maximum(np.diag(hessian), DAMPING))
    theta, gradient = point.theta.copy(), point.gradient.copy()
    for _ in range(MAX_ROUNDS):
        _sweep(hessian, theta, gradient, l1)
        while not _solve_on_support(hessian, theta, gradient, l1):
            pass
        noise = ROUNDING * np.abs(gradient).max()
        if not ((theta == 0) & (np.abs(gradient) > l1 + noise)).any():
            break
    return theta - point.theta


def _sweep(hessian: Floats, theta: Floats, gradient: Floats, l1: Floats) -> None:
    """Minimise along each parameter that is at zero and should not be, the steepest first."""
    excess = np.where(theta == 0, np.abs(gradient) - l1, 0)
    for j in np.argsort(-excess)[: np.count_nonzero(excess > 0)]:
        if abs(gradient[j]) > l1[j]:
            theta[j] = (np.copysign(l1[j], gradient[j]) - gradient[j]) / hessian[j, j]
            gradient += theta[j] * hessian[j]


def _solve_on_support(hessian: Floats, theta: Floats, gradient: Floats, l1: Floats) -> bool:
    """Move towards the minimum for the present signs. False if a parameter hit zero on the way."""
    support = np.flatnonzero((theta != 0) | (l1 == 0))
    curvature, present = hessian[np.ix_(support, support)], theta[support]
    slopes = gradient[support] + l1[support] * np.sign(present)
    step = -solve(damped_cholesky(curvature), slopes)
    crosses = (l1[support] > 0) & (np.sign(present + step) != np.sign(present))
    if crosses.any():
        # Stopping them all at zero saves solves. Where that goes uphill, stop at the first.
        clipped = np.where(crosses, -present, step)
        if clipped @ (slopes + curvature @ clipped / 2) < 0:
            step = clipped
        else:
            reach = np.full(len(step), np.inf)
            reach[crosses] = -present[crosses] / step[crosses]
            step = np.where(reach == reach.min(), -present, step * reach.min())
    theta[support] += step
    gradient += step @ hessian[support]
    return not crosses.any()
