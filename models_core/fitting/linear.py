"""Linear regression: minimise RSS / 2m, plus any penalties."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.errors import Notice
from models_core.fitting.design_stats import DesignStats, Terms
from models_core.fitting.guard import fitter
from models_core.fitting.request import (
    NO_PENALTY,
    NOT_CONVERGED,
    PENALISED,
    Request,
    convergence_notices,
    standard_errors,
)
from models_core.fitting.result import Fit, Inference
from models_core.matrix.chunks import Chunk
from models_core.matrix.design import Design
from models_core.matrix.moments import Moments
from models_core.matrix.standardizer import Standardizer
from models_core.records.options import Options
from models_core.records.results import Convergence, Penalty
from models_core.solvers import factors
from models_core.solvers.least_squares import (
    NormalEquations,
    blocked_qr,
    squared_lengths,
    stacked_triangle,
)
from models_core.solvers.losses import SquaredError
from models_core.solvers.minimize import minimize, start_run
from models_core.solvers.objective import Objective

# Cholesky loses as many digits as the Gram matrix's condition number has; QR loses half as many.
MAX_CHOLESKY_CONDITION = 1e7
# The smallest part of a term, beyond the earlier ones, that QR tells from rounding.
QR_RESOLUTION = 1e-12
# Spreadsheets write 15 digits.
DATA_ROUNDING = 4e-15
# Doubled precision takes a few milliseconds on this many cells.
SMALL_CELLS = 50_000


@dataclass(frozen=True)
class _Factored:
    terms: Terms
    factor: Floats
    root: Floats
    """The factor's inverse."""

    @property
    def condition(self) -> float:
        return float(np.sum(self.root**2))


def largest_l1(design: Design, options: Options) -> float:
    stats = DesignStats(design, intercept=options.intercept, seed=0)
    return stats.largest_slope(partial(_errors, stats.target_center))


def _errors(guess: float, chunk: Chunk) -> Floats:
    return guess - chunk.target[None]


@fitter
def fit_linear(design: Design, request: Request) -> Fit:
    stats = DesignStats.of(design, intercept=request.options.intercept, seed=request.seed, scores=1)
    penalty = request.penalty
    factored = _factor(stats, penalty) if penalty != NO_PENALTY else _factor_independent(stats)
    basis, weight = factored.terms.basis, stats.moments.weight
    objective = _objective(stats, basis, penalty)
    equations = NormalEquations(stats.design, basis, weight, objective.l2, factored.factor)

    if not penalty.l1 and (request.leaves_all_to_auto or request.solver == "exact"):
        coefficients, squares = _solve(stats, equations, factored.condition)
        cost = squares / 2 + objective.penalty(basis.from_units(coefficients[None])[0])
        report = Convergence(
            converged=True, reason="exact", solver="exact", iterations=1, cost=cost, history=[cost]
        )
    else:
        coefficients, report = _iterate(stats, basis, request)
        squares = equations.residuals(basis.from_units(coefficients[None])[0])[0]

    fit = Fit(
        intercepts=coefficients[:1],
        coefficients=coefficients[None, 1:],
        link="identity",
        convergence=report,
        penalty=None if penalty == NO_PENALTY else penalty,
        dropped=factored.terms.dropped,
        notices=[
            *convergence_notices(report, request.options),
            *_exact_fit(stats, basis, penalty),
        ],
    )
    return _with_inference(fit, stats, factored, squares * weight) if request.infer else fit


def _factor_independent(stats: DesignStats) -> _Factored:
    """Drop the terms that repeat earlier ones, and only those."""
    terms = stats.varying
    gram = terms.basis.project_gram(stats.gram)
    is_dependent = factors.dependent_in_gram(gram)
    if is_dependent.any():
        shares = factors.regress_in_gram(gram, is_dependent)
        # The Gram matrix cannot tell a near repeat, such as a high power, from a true one.
        remainders = np.eye(len(gram))[is_dependent]
        remainders[:, ~is_dependent] = -shares.T
        squares = squared_lengths(stats.design, terms.basis, remainders) / stats.moments.weight
        if (squares > QR_RESOLUTION**2 * (remainders**2).sum(axis=1)).any():
            return _by_qr(stats)
        terms = terms.without(is_dependent, shares)
    return _by_cholesky(terms, terms.basis.project_gram(stats.gram)) or _by_qr(stats)


def _factor(stats: DesignStats, penalty: Penalty) -> _Factored:
    basis = stats.balanced_basis(stats.distinct.basis, penalty)
    terms = replace(stats.distinct, basis=basis)
    if penalty.l1:
        return _Factored(terms, np.empty((0, 0)), np.empty((0, 0)))
    l2 = stats.strengths(basis, penalty)[1]
    factored = _by_cholesky(terms, basis.project_gram(stats.gram) + np.diag(l2))
    if factored:
        return factored
    ridge = np.diag(np.maximum(np.sqrt(l2), QR_RESOLUTION))
    factor = stacked_triangle(_triangle(stats, basis), ridge)
    return _Factored(terms, factor, factors.invert(factor))


def _by_cholesky(terms: Terms, gram: Floats) -> _Factored | None:
    factor = factors.cholesky(gram)
    if factor is None:
        return None
    factored = _Factored(terms, factor, factors.invert(factor))
    return factored if factored.condition <= MAX_CHOLESKY_CONDITION else None


def _by_qr(stats: DesignStats) -> _Factored:
    basis = stats.varying.basis
    triangle = _triangle(stats, basis)
    noise = QR_RESOLUTION + DATA_ROUNDING * np.abs(basis.center / basis.scale)[basis.kept]
    is_dependent = factors.dependent(stacked_triangle(triangle, np.diag(noise)), noise**2)
    kept = np.count_nonzero(~is_dependent)
    triangle = factors.triangle(triangle[:, np.argsort(is_dependent, kind="stable")])
    factor = triangle[:kept, :kept]
    shares = factors.regress_on_earlier(factor, triangle[:kept, kept:], is_dependent)
    return _Factored(stats.varying.without(is_dependent, shares), factor, factors.invert(factor))


def _triangle(stats: DesignStats, basis: Standardizer) -> Floats:
    return np.asarray(blocked_qr(stats.design, basis) / np.sqrt(stats.moments.weight))


def _solve(
    stats: DesignStats, equations: NormalEquations, condition: float
) -> tuple[Floats, float]:
    basis = equations.basis
    theta = _origin(stats, basis) + factors.solve(
        equations.factor, basis.project(stats.target_sums)
    )
    # The more digits are at stake, the more rows are worth the doubled precision.
    cells = stats.moments.rows * (1 + stats.design.terms)
    if condition > MAX_CHOLESKY_CONDITION or cells <= max(SMALL_CELLS, 10 * condition):
        return equations.refine_doubled(theta)
    return equations.refine(theta)


def _iterate(
    stats: DesignStats, basis: Standardizer, request: Request
) -> tuple[Floats, Convergence]:
    options = request.options
    solver = "newton" if request.solver in ("auto", "exact") else request.solver
    if options.learning_rate:
        basis = stats.textbook_basis(basis)
    start = request.starting_point(basis, 1)
    if start is None:
        start = np.zeros((1, len(basis))) if solver == "gd" else _origin(stats, basis)[None]
    run = start_run(solver, options, request.on_iteration)
    objective = _objective(stats, basis, request.penalty)
    solution = minimize(objective, start[0], run, options.learning_rate)
    return basis.to_units(solution.theta)[0], solution.convergence


def _origin(stats: DesignStats, basis: Standardizer) -> Floats:
    return np.where(basis.kept == 0, stats.target_center, 0.0)


def _objective(stats: DesignStats, basis: Standardizer, penalty: Penalty) -> Objective:
    found = stats.moments
    spread = found.target_variance + (found.target_mean - stats.target_center) ** 2
    gram, sums = basis.project_gram(stats.gram), basis.project(stats.target_sums)
    loss = SquaredError(gram, _origin(stats, basis), spread / 2, -sums)
    unit = float(np.sqrt(spread)) or abs(found.target_mean) or 1.0
    return Objective(loss, *stats.strengths(basis, penalty), unit)


def _exact_fit(stats: DesignStats, basis: Standardizer, penalty: Penalty) -> list[Notice]:
    rows, terms = stats.moments.rows, len(stats.varying.basis)
    if penalty != NO_PENALTY or terms <= rows or len(basis) < rows:
        return []
    message = (
        f"There are {terms:,} coefficients to estimate from {rows:,} rows, so the earlier terms "
        'fit every row exactly and the rest are left out. Set `l2` or `l1`, for example to "auto".'
    )
    return [Notice(code="too_few_rows", message=message)]


def _with_inference(fit: Fit, stats: DesignStats, factored: _Factored, squares: float) -> Fit:
    """Weights are precisions, as in weighted least squares: they add no degrees of freedom."""
    found, basis = stats.moments, factored.terms.basis
    null_squares = found.target_variance + (found.target_mean - stats.target_center) ** 2
    fit = replace(fit, deviance=squares, null_deviance=null_squares * found.weight)
    freedom = found.rows - len(basis)
    if fit.penalty:
        return replace(fit, no_inference_reason=PENALISED)
    if not fit.convergence.converged:
        return replace(fit, no_inference_reason=NOT_CONVERGED)
    if freedom < 1:
        reason = "There are no more rows than coefficients, so the noise cannot be measured."
        return replace(fit, no_inference_reason=reason)
    deviation = float(np.sqrt(squares / freedom))
    errors = standard_errors(basis, factored.root * (deviation / np.sqrt(found.weight)))
    return replace(
        fit,
        inference=Inference(errors[None], freedom),
        residual_sd=deviation,
        aic=_aic(found, squares, len(basis)) if squares > 0 else None,
    )


def _aic(found: Moments, squares: float, parameters: int) -> float:
    """The variance is not counted as a parameter, as in statsmodels; R's figure is 2 higher."""
    misfit = found.rows * (np.log(2 * np.pi * squares / found.rows) + 1) - found.log_weight
    return float(misfit) + 2 * parameters
