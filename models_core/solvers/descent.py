"""Batch gradient descent."""

import numpy as np

from models_core.arrays import Floats
from models_core.errors import DataError
from models_core.solvers.objective import Objective, Run, Solution, shrink

# Too large a rate makes cross-entropy bounce, not explode, and early bounces may die away.
# So a run is judged over its latest costs, and only now and then.
JUDGE_EVERY = 500
LATEST = 20


def gradient_descent(objective: Objective, start: Floats, run: Run, rate: float | None) -> Solution:
    """θ ← θ − rate × gradient, then shrunk by the L1 penalty if there is one."""
    is_rate_given = rate is not None
    rate = rate or _safe_rate(objective)
    point = objective.at(start)
    run.record(point.cost)
    while objective.slope(point) > run.tolerance:
        if run.is_spent:
            return run.finish(point.theta, "max_iterations")
        moved = objective.at(shrink(point.theta - rate * point.gradient, rate * objective.l1))
        is_lower = moved.cost <= point.cost + objective.cost_noise(point)
        if not (is_lower or is_rate_given) and rate > 0:
            # Under the log link the curvature has no bound, and may outgrow that at the start.
            rate /= 2
            continue
        point = moved
        if not np.isfinite(point.cost):
            raise _divergence(objective, run, rate)
        run.record(point.cost)
        if (run.is_spent or run.iterations % JUDGE_EVERY == 0) and _is_above_start(run):
            raise _divergence(objective, run, rate)
    return run.finish(point.theta, "tolerance")


def _safe_rate(objective: Objective) -> float:
    """At one over the steepest curvature, no step can raise the cost."""
    return 1 / (objective.loss.steepest_curvature() + objective.l2.max(initial=0) or 1)


def _is_above_start(run: Run) -> bool:
    latest = run.costs[-min(LATEST, (run.iterations + 1) // 2) :]
    return max(latest) > run.costs[0] + 1e-9 * abs(run.costs[0])


def _divergence(objective: Objective, run: Run, rate: float) -> DataError:
    return DataError(
        "diverged",
        f"Gradient descent diverged: with `learning_rate` {rate:g} the cost rose from "
        f"{run.costs[0]:.4g} instead of falling. Use {_safe_rate(objective):.2g} or less, or leave "
        "`learning_rate` out to have a safe one chosen.",
    )
