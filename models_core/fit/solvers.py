"""The minimisers: Newton's method, L-BFGS, gradient descent, and SciPy's CG and BFGS.

The methods follow Nocedal and Wright, Numerical Optimization (2006). L-BFGS is our own because
SciPy's takes no preconditioner, doubles the parameters for L1, and with millions of them spends
longer on its own arrays than on the rows.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg.blas import daxpy

from models_core.arrays import Floats
from models_core.errors import DataError
from models_core.fit.factors import damped_cholesky, solve
from models_core.fit.objective import FirstOrderObjective, Iterate, Objective, Run, Solution, shrink
from models_core.options import Options
from models_core.records import OnIteration

# Too large a rate makes cross-entropy bounce, not explode, and early bounces may die away.
# So a run is judged over its latest costs, and only now and then.
JUDGE_EVERY = 500
LATEST = 20

MAX_LASSO_ROUNDS = 200
# Keeps the model strictly convex with more terms than rows. It slows a step and moves no minimum.
DAMPING = 1e-12
ROUNDING = 1e-13

SUFFICIENT_DECREASE = 1e-4
MAX_BACKTRACKS = 40
# A last step with less gain than this needs no pass to tell what it does to the cost.
PREDICTABLE_GAIN = 1e-8

METHODS = {"cg": "CG", "bfgs": "BFGS"}
# Below this slope, a line search compares costs that differ only by rounding.
FLAT = 1e-6

MIN_SECANTS, MAX_SECANTS = 3, 30
# The secants fill no more than this many numbers, unless `MIN_SECANTS` of them need more.
SECANT_CELLS = 1 << 25

# The most parameters for which a square matrix is formed: 210 MB.
MAX_HESSIAN = 5_120


def start_run(solver: str, options: Options, on_iteration: OnIteration | None) -> Run:
    """A run with the request's limits, or else the solver's own."""
    # Newton's last step squares the error, except in Firth's method, whose Hessian is inexact.
    iterations, tolerance = (500, 1e-6) if solver == "newton" else (10_000, 1e-7)
    if options.firth and solver == "newton":
        tolerance = 1e-10
    if options.tolerance is not None:
        tolerance = options.tolerance
    return Run(solver, options.max_iterations or iterations, tolerance, on_iteration)


def minimize(objective: Objective, start: Floats, run: Run, rate: float | None = None) -> Solution:
    """Minimises by the solver that the run names. `rate` is for gradient descent."""
    if run.solver in ("newton", "bfgs") and len(start) > MAX_HESSIAN:
        raise DataError(
            "too_wide",
            f"The solver `{run.solver}` takes up to {MAX_HESSIAN:,} parameters, and this model has "
            f"{len(start):,}. Use `auto` or `lbfgs`.",
        )
    if run.solver == "newton":
        return newton(objective, start, run)
    if run.solver == "gd":
        return gradient_descent(objective, start, run, rate)
    if run.solver == "lbfgs":
        return lbfgs(objective, start, run)
    return scipy_minimum(objective, start, run)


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


def lasso_step(hessian: Floats, point: Iterate, l1: Floats) -> Floats:
    """The step d that minimises gᵀd + ½ dᵀHd + Σ l1ⱼ |θⱼ + dⱼ|.

    Coordinate descent finds which parameters are not zero but crawls on correlated terms, so each
    sweep is followed by an exact solve for those.
    """
    hessian = hessian + np.diag(DAMPING * np.maximum(np.diag(hessian), DAMPING))
    theta, gradient = point.theta.copy(), point.gradient.copy()
    for _ in range(MAX_LASSO_ROUNDS):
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

    def learn(self, before: Iterate, after: Iterate) -> None:
        self.age += 1
        if self._is_smooth:
            self._secants.learn(after.theta - before.theta, after.gradient - before.gradient)

    def step(self, point: Iterate) -> Floats:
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
    objective: FirstOrderObjective,
    point: Iterate,
    step: Floats,
    gain: float,
    tries: int,
    *,
    stops_at_zero: bool = False,
) -> tuple[Iterate, float]:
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


def scipy_minimum(objective: Objective, start: Floats, run: Run) -> Solution:
    """The solvers `cg` and `bfgs`, which take no L1 penalty."""
    unit, cost_unit = objective.unit, objective.cost_unit
    point = objective.at(start)
    run.record(point.cost)
    if objective.slope(point) <= run.tolerance:
        return run.finish(start, "tolerance")

    # SciPy's first step and its tolerance assume a problem of about unit size.
    def cost_and_gradient(x: Floats) -> tuple[float, Floats]:
        nonlocal point
        if not np.array_equal(x * unit, point.theta):
            point = objective.at(x * unit)
        return point.cost / cost_unit, point.gradient * (unit / cost_unit)

    def record(intermediate_result: optimize.OptimizeResult) -> None:
        run.record(float(intermediate_result.fun) * cost_unit)

    options: Any = {"maxiter": run.max_iterations, "gtol": run.tolerance}
    method: Any = METHODS[run.solver]
    result = optimize.minimize(
        cost_and_gradient, start / unit, jac=True, method=method, callback=record, options=options
    )
    cost_and_gradient(result.x)
    slope = objective.slope(point)
    if slope <= run.tolerance:
        return run.finish(point.theta, "tolerance")
    if run.is_spent:
        return run.finish(point.theta, "max_iterations")
    return run.finish(point.theta, "precision" if slope <= FLAT else "stalled")


class Preconditioner(ABC):
    """A first guess at the inverse Hessian, which L-BFGS corrects."""

    is_to_scale: ClassVar[bool] = False
    """Whether its size can be trusted as well as its shape."""

    @abstractmethod
    def solve(self, gradient: Floats) -> Floats:
        """Multiplies by the guess."""

    def notice_step(self, theta: Floats) -> None:  # noqa: B027
        """Is told where each step ends, so that it can renew its guess."""


def lbfgs(
    objective: FirstOrderObjective,
    start: Floats,
    run: Run,
    preconditioner: Preconditioner | None = None,
) -> Solution:
    """Limited-memory BFGS; under an L1 penalty, its orthant-wise form (Andrew and Gao 2007).

    It stops once no parameter has a slope above the tolerance. Given a preconditioner that is to
    scale, it stops instead with the first step that promises a fall of no more than that.
    """
    most = min(max(SECANT_CELLS // max(2 * len(start), 1), MIN_SECANTS), MAX_SECANTS)
    solve = (
        preconditioner.solve if preconditioner else lambda gradient: gradient / objective.curvature
    )
    is_to_scale = preconditioner is not None and preconditioner.is_to_scale
    secants = Secants(solve, is_shape_only=not is_to_scale, most=most)
    has_l1 = not objective.is_smooth
    point = objective.at(start)
    run.record(point.cost)
    while (slope := objective.slope(point)) > run.tolerance or is_to_scale:
        if run.is_spent:
            return run.finish(point.theta, "max_iterations")
        gradient = objective.pseudo_gradient(point)
        step = secants.step(gradient)
        if has_l1:
            # A parameter leaves zero only in the direction that lowers the cost.
            is_held = (objective.l1 > 0) & (point.theta == 0) & (step * gradient >= 0)
            step[is_held] = 0
        gain = -float(gradient @ step)
        if is_to_scale and gain / 2 <= run.tolerance:
            return run.finish(point.theta + step, "tolerance")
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
