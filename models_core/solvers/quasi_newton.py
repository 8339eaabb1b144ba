"""Conjugate gradient, BFGS and L-BFGS, driven by SciPy."""

from typing import Any

import numpy as np
from scipy import optimize

from models_core.arrays import Floats
from models_core.solvers.objective import Objective, Run, Solution

METHODS = {"cg": "CG", "bfgs": "BFGS", "lbfgs": "L-BFGS-B"}
# Below this slope, a line search compares costs that differ only by rounding.
FLAT = 1e-6


def quasi_newton(objective: Objective, start: Floats, run: Run) -> Solution:
    """An L1 penalty needs `lbfgs`: θ becomes u − v with u, v ≥ 0, whose bounds give exact zeros."""
    unit, cost_unit, size = objective.unit, objective.cost_unit, len(start)
    split = np.flatnonzero(objective.l1)
    l1 = objective.l1[split]
    point = objective.at(start)
    run.record(point.cost)
    if objective.slope(point) <= run.tolerance:
        return run.finish(start, "tolerance")

    # SciPy's first step and its tolerance assume a problem of about unit size.
    def theta_of(x: Floats) -> Floats:
        theta = x[:size] * unit
        theta[split] -= x[size:] * unit
        return theta

    def cost_and_gradient(x: Floats) -> tuple[float, Floats]:
        nonlocal point
        theta = theta_of(x)
        if not np.array_equal(theta, point.theta):
            point = objective.at(theta)
        overlap = 2 * unit * float(l1 @ np.minimum(x[split], x[size:]))
        gradient = np.concatenate([point.gradient + objective.l1, l1 - point.gradient[split]])
        return (point.cost + overlap) / cost_unit, gradient * (unit / cost_unit)

    def record(intermediate_result: optimize.OptimizeResult) -> None:
        run.record(float(intermediate_result.fun) * cost_unit)

    lower = np.concatenate([np.where(objective.l1 > 0, 0, -np.inf), np.zeros(len(split))])
    options: Any = {"maxiter": run.max_iterations, "gtol": run.tolerance}
    if run.solver == "lbfgs":
        options |= {"ftol": 0, "maxcor": 30, "maxls": 50, "maxfun": 50 * run.max_iterations}
    method: Any = METHODS[run.solver]
    result = optimize.minimize(
        cost_and_gradient,
        np.maximum(np.concatenate([start, -start[split]]) / unit, lower),
        jac=True,
        method=method,
        bounds=optimize.Bounds(lower, np.inf) if len(split) else None,
        callback=record,
        options=options,
    )
    cost_and_gradient(result.x)
    slope = objective.slope(point)
    if slope <= run.tolerance:
        return run.finish(point.theta, "tolerance")
    if run.is_spent:
        return run.finish(point.theta, "max_iterations")
    return run.finish(point.theta, "precision" if slope <= FLAT else "stalled")
