"""Logistic regression: binary, one against the rest, and multinomial."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.errors import Notice
from models_core.fitting.design_stats import DesignStats, Terms
from models_core.fitting.guard import fitter
from models_core.fitting.likelihood import Minimum, Problem, find_minimum
from models_core.fitting.request import (
    NO_PENALTY,
    NOT_CONVERGED,
    PENALISED,
    Request,
    convergence_notices,
    score_count,
    standard_errors,
)
from models_core.fitting.result import Fit, Inference
from models_core.fitting.separation import examine, one_sided_levels
from models_core.matrix.chunks import Chunk
from models_core.matrix.design import Design
from models_core.records.options import Options
from models_core.records.results import Convergence, Penalty
from models_core.solvers.factors import cholesky, invert
from models_core.solvers.losses import Binary
from models_core.solvers.minimize import minimize, start_run
from models_core.solvers.objective import Run, thinned

FALLBACK = Penalty(l1=0, l2=1)
SEPARABLE = (
    "The classes can be separated without error, in all the rows or in some, so the likelihood has "
    "no maximum and some coefficients would grow without bound. "
)
FELL_BACK = (
    "The fit used `l2: 1` instead. Set `l2` to choose the strength, or `firth` to keep standard "
    "errors, and check that no column gives the target away."
)
UNBOUNDED = "These are just where the solver stopped. Leave `l2` out, raise it, or set `firth`."


def is_multinomial(classes: int, options: Options) -> bool:
    return classes > 2 and options.multiclass != "ovr"


def largest_l1(design: Design, options: Options) -> float:
    stats = DesignStats(design, intercept=options.intercept, seed=0)
    shares = stats.moments.class_weights / stats.moments.weight
    if not options.intercept:
        even = 1 / design.classes if is_multinomial(design.classes, options) else 0.5
        shares = np.full(design.classes, even)
    return stats.largest_slope(partial(_errors, shares))


def _errors(shares: Floats, chunk: Chunk) -> Floats:
    is_member = chunk.target == np.arange(len(shares))[:, None]
    return np.where(is_member, shares[:, None] - 1, shares[:, None])


@fitter
def fit_logistic(design: Design, request: Request) -> Fit:
    options = request.options
    scores = design.classes if is_multinomial(design.classes, options) else 1
    stats = DesignStats.of(design, intercept=options.intercept, seed=request.seed, scores=scores)
    if options.firth or request.penalty != NO_PENALTY:
        return _fit(stats, request, request.penalty)

    probes, separating = _probe(stats, request)
    reusable = probes if request.leaves_all_to_auto else None
    if separating is None:
        return _fit(stats, request, NO_PENALTY, reusable)
    if options.l2 is None:
        fit, remedy = _fit(stats, request, FALLBACK), FELL_BACK
    else:
        fit, remedy = _fit(stats, replace(request, infer=False), NO_PENALTY, reusable), UNBOUNDED
        report = fit.convergence.model_copy(update={"converged": False, "reason": "separation"})
        fit = replace(fit, convergence=report, notices=[])
    return replace(
        fit,
        notices=[Notice(code="separation", message=SEPARABLE + remedy), *fit.notices],
        separating=separating,
        no_inference_reason="Under separation the usual estimates do not exist. Try `firth`.",
    )


def _problems(
    stats: DesignStats, options: Options, penalty: Penalty
) -> tuple[Terms, list[Problem]]:
    terms = stats.independent if penalty == NO_PENALTY else stats.distinct
    basis = stats.balanced_basis(terms.basis, penalty)
    classes = stats.design.classes
    positives: Sequence[int | None] = range(classes) if classes > 2 else [1]
    if is_multinomial(classes, options):
        positives = [None]
    return terms, [Problem(stats, basis, penalty, k, bool(options.firth)) for k in positives]


def _probe(stats: DesignStats, request: Request) -> tuple[list[Minimum] | None, list[int] | None]:
    """Settle separation by Newton's method on its defaults, whatever solver was asked for."""
    if separating := one_sided_levels(stats):
        return None, separating
    # A warm start may lie far out along a separating direction, where the signs have faded.
    plain = Request(Options(), request.seed, False, None, request.on_iteration)
    if not request.leaves_all_to_auto:
        plain = replace(plain, on_iteration=None)
    minima = []
    for problem in _problems(stats, request.options, NO_PENALTY)[1]:
        minimum, terms = examine(_solve(problem, plain))
        if terms is not None:
            return None, terms
        minima.append(minimum)
    return minima, None


def _solve(problem: Problem, request: Request) -> Minimum:
    options, stats = request.options, problem.stats
    if options.learning_rate:
        problem = replace(problem, basis=stats.textbook_basis(problem.basis))
    start = request.starting_point(problem.basis, score_count(stats.design))
    if start is not None and problem.positive is None and not problem.penalty.l1:
        start = start - start.mean(axis=0)
    if start is not None:
        is_one_of_several = len(start) > problem.scores
        start = start[problem.positive] if is_one_of_several else start.ravel()
    if request.solver == "auto":
        return find_minimum(problem, start, _auto_run(problem, request))
    run = start_run(request.solver, options, request.on_iteration)
    start = np.zeros(problem.size) if start is None else start
    return Minimum(problem, minimize(problem.objective, start, run, options.learning_rate))


def _auto_run(problem: Problem, request: Request) -> Run:
    if problem.is_too_wide_for_newton:
        return start_run("lbfgs", request.options, request.on_iteration)
    run = start_run("newton", request.options, request.on_iteration)
    if request.options.tolerance is None and problem.penalty != NO_PENALTY and problem.stats.pilot:
        # The last step then starts within a hundredth of a standard error of the minimum.
        run.tolerance = 0.01 / problem.stats.moments.rows**0.5
    return run


def _fit(
    stats: DesignStats, request: Request, penalty: Penalty, minima: list[Minimum] | None = None
) -> Fit:
    terms, problems = _problems(stats, request.options, penalty)
    minima = minima or [_solve(problem, request) for problem in problems]
    coefficients = np.vstack([_coefficients(minimum) for minimum in minima])
    report = _combined([minimum.solution.convergence for minimum in minima])
    fit = Fit(
        intercepts=coefficients[:, 0],
        coefficients=coefficients[:, 1:],
        link="softmax" if problems[0].positive is None else "logistic",
        convergence=report,
        penalty=None if penalty == NO_PENALTY else penalty,
        dropped=terms.dropped,
        notices=convergence_notices(report, request.options),
    )
    if not request.infer:
        return fit
    if len(minima) == 1:
        fit = _with_deviance(fit, minima[0])
    return _with_standard_errors(fit, minima, request.options)


def _coefficients(minimum: Minimum) -> Floats:
    problem = minimum.problem
    theta = minimum.solution.theta.reshape(problem.scores, len(problem.basis))
    if problem.positive is not None:
        return problem.basis.to_units(theta)
    if problem.penalty == NO_PENALTY:
        return problem.basis.to_units(theta - theta[0])
    coefficients = problem.basis.to_units(theta)
    coefficients[:, 0] -= coefficients[:, 0].mean()
    return coefficients


def _combined(reports: list[Convergence]) -> Convergence:
    """For one against the rest: the mean cost, and the slowest class's outcome."""
    if len(reports) == 1:
        return reports[0]
    length = max(len(report.history) for report in reports)
    costs = np.mean([np.pad(r.history, (0, length - len(r.history)), "edge") for r in reports], 0)
    slowest = max(reports, key=lambda report: (not report.converged, report.iterations))
    return slowest.model_copy(update={"cost": float(costs[-1]), "history": thinned(costs)})


def _with_deviance(fit: Fit, minimum: Minimum) -> Fit:
    problem, solution = minimum.problem, minimum.solution
    found = problem.stats.moments
    loss = (solution.convergence.cost or 0) - problem.objective.penalty(solution.theta)
    if problem.firth:
        plain = Binary(problem.stats.design, problem.basis, found.weight, 1)
        loss = plain.value_and_gradient(solution.theta)[0]
    shares = found.class_weights / found.weight
    null_loss = -shares @ np.log(shares) if problem.stats.intercept else np.log(len(shares))
    deviance = 2 * found.weight * loss
    parameters = (len(shares) - 1) * len(problem.basis)
    return replace(
        fit,
        deviance=deviance,
        null_deviance=2 * found.weight * float(null_loss),
        aic=None if fit.penalty else deviance + 2 * parameters,
    )


def _with_standard_errors(fit: Fit, minima: list[Minimum], options: Options) -> Fit:
    reason = None
    if fit.penalty:
        reason = PENALISED
    elif not fit.convergence.converged:
        reason = NOT_CONVERGED
    elif options.class_weight:
        reason = "Class weights are not counts of rows, so standard errors would mislead."
    elif minima[0].problem.is_too_wide_for_newton:
        reason = "There are too many coefficients to invert their information matrix."
    else:
        errors = [row for minimum in minima for row in _standard_errors(minimum)]
        if len(errors) == len(fit.intercepts):
            return replace(fit, inference=Inference(np.array(errors), None))
        reason = "Some terms so nearly repeat others that their errors cannot be computed."
    return replace(fit, no_inference_reason=reason)


def _standard_errors(minimum: Minimum) -> list[Floats]:
    """A row for each score, or none where the information matrix is singular."""
    problem, hessian = minimum.problem, minimum.hessian
    factor = cholesky(hessian * problem.stats.moments.weight)
    if factor is None:
        return []
    roots = invert(factor).reshape(problem.scores, len(problem.basis), problem.size)
    if problem.positive is not None:
        return [standard_errors(problem.basis, roots[0])]
    # Differences between classes do not feel the curvature that made the Hessian regular.
    contrasts = [standard_errors(problem.basis, root - roots[0]) for root in roots[1:]]
    return [np.full_like(contrasts[0], np.nan), *contrasts]
