"""Runs the solver that the options name, with its defaults."""

from models_core.arrays import Floats
from models_core.errors import DataError
from models_core.records.options import Options
from models_core.records.results import OnIteration
from models_core.solvers.descent import gradient_descent
from models_core.solvers.limited_memory import limited_memory_bfgs
from models_core.solvers.newton import newton
from models_core.solvers.objective import Objective, Run, Solution
from models_core.solvers.quasi_newton import quasi_newton

# The most parameters for which a square matrix is formed: 210 MB.
MAX_HESSIAN = 5_120


def start_run(solver: str, options: Options, on_iteration: OnIteration | None) -> Run:
    # Newton's last step squares the error, except in Firth's method, whose Hessian is inexact.
    iterations, tolerance = (500, 1e-6) if solver == "newton" else (10_000, 1e-7)
    if options.firth and solver == "newton":
        tolerance = 1e-10
    if options.tolerance is not None:
        tolerance = options.tolerance
    return Run(solver, options.max_iterations or iterations, tolerance, on_iteration)


def minimize(objective: Objective, start: Floats, run: Run, rate: float | None = None) -> Solution:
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
    if run.solver == "lbfgs" and len(start) > MAX_HESSIAN:
        return limited_memory_bfgs(objective, start, run)
    return quasi_newton(objective, start, run)
