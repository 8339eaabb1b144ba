"""Linear regression: minimise RSS / 2m, plus any penalties."""

from dataclasses import dataclass, replace

import numpy as np

from models_core.arrays import Floats
from models_core.errors import Notice
from models_core.fitting.design_stats import Survey, Terms
from models_core.fitting.request import (
    NO_PENALTY,
    NOT_CONVERGED,
    PENALISED,
    Request,
    convergence_notices,
    standard_errors,
)
from models_core.fitting.result import Fit, Inference
from models_core.matrix.moments import Moments
from models_core.matrix.standardizer import Basis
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


def fit_linear(survey: Survey, request: Request) -> Fit:
    penalty = request.penalty
    factored = _factor(survey, penalty) if penalty != NO_PENALTY else _factor_independent(survey)
    basis, weight = factored.terms.basis, survey.moments.weight
    objective = _objective(survey, basis, penalty)
    equations = NormalEquations(survey.design, basis, weight, objective.l2, factored.factor)

    if not penalty.l1 and (request.leaves_all_to_auto or request.solver == "exact"):
        coefficients, squares = _solve(survey, equations, factored.condition)
        cost = squares / 2 + objective.penalty(basis.from_units(coefficients[None])[0])
        report = Convergence(
            converged=True, reason="exact", solver="exact", iterations=1, cost=cost, history=[cost]
        )
    else:
        coefficients, report = _iterate(survey, basis, request)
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
            *_exact_fit(survey, basis, penalty),
        ],
    )
    return _with_inference(fit, survey, factored, squares * weight) if request.infer else fit


def _factor_independent(survey: Survey) -> _Factored:
    """Drop the terms that repeat earlier ones, and only those."""
    terms = survey.varying
    gram = terms.basis.project_gram(survey.gram)
    is_dependent = factors.dependent_in_gram(gram)
    if is_dependent.any():
        shares = factors.regress_in_gram(gram, is_dependent)
        # The Gram matrix cannot tell a near repeat, such as a high power, from a true one.
        remainders = np.eye(len(gram))[is_dependent]
        remainders[:, ~is_dependent] = -shares.T
        squares = squared_lengths(survey.design, terms.basis, remainders) / survey.moments.weight
        if (squares > QR_RESOLUTION**2 * (remainders**2).sum(axis=1)).any():
            return _by_qr(survey)
        terms = terms.without(is_dependent, shares)
    return _by_cholesky(terms, terms.basis.project_gram(survey.gram)) or _by_qr(survey)


def _factor(survey: Survey, penalty: Penalty) -> _Factored:
    basis = survey.balanced_basis(survey.distinct.basis, penalty)
    terms = replace(survey.distinct, basis=basis)
    if penalty.l1:
        return _Factored(terms, np.empty((0, 0)), np.empty((0, 0)))
    l2 = survey.strengths(basis, penalty)[1]
    factored = _by_cholesky(terms, basis.project_gram(survey.gram) + np.diag(l2))
    if factored:
        return factored
    ridge = np.diag(np.maximum(np.sqrt(l2), QR_RESOLUTION))
    factor = stacked_triangle(_triangle(survey, basis), ridge)
    return _Factored(terms, factor, factors.invert(factor))


def _by_cholesky(terms: Terms, gram: Floats) -> _Factored | None:
    factor = factors.cholesky(gram)
    if factor is None:
        return None
    factored = _Factored(terms, factor, factors.invert(factor))
    return factored if factored.condition <= MAX_CHOLESKY_CONDITION else None


def _by_qr(survey: Survey) -> _Factored:
    basis = survey.varying.basis
    triangle = _triangle(survey, basis)
    noise = QR_RESOLUTION + DATA_ROUNDING * np.abs(basis.center / basis.scale)[basis.kept]
    is_dependent = factors.dependent(stacked_triangle(triangle, np.diag(noise)), noise**2)
    kept = np.count_nonzero(~is_dependent)
    triangle = factors.triangle(triangle[:, np.argsort(is_dependent, kind="stable")])
    factor = triangle[:kept, :kept]
    shares = factors.regress_on_earlier(factor, triangle[:kept, kept:], is_dependent)
    return _Factored(survey.varying.without(is_dependent, shares), factor, factors.invert(factor))


def _triangle(survey: Survey, basis: Basis) -> Floats:
    return np.asarray(blocked_qr(survey.design, basis) / np.sqrt(survey.moments.weight))


def _solve(survey: Survey, equations: NormalEquations, condition: float) -> tuple[Floats, float]:
    basis = equations.basis
    theta = _origin(survey, basis) + factors.solve(
        equations.factor, basis.project(survey.target_sums)
    )
    # The more digits are at stake, the more rows are worth the doubled precision.
    cells = survey.moments.rows * (1 + survey.design.terms)
    if condition > MAX_CHOLESKY_CONDITION or cells <= max(SMALL_CELLS, 10 * condition):
        return equations.refine_doubled(theta)
    return equations.refine(theta)


def _iterate(survey: Survey, basis: Basis, request: Request) -> tuple[Floats, Convergence]:
    options = request.options
    solver = "newton" if request.solver in ("auto", "exact") else request.solver
    if options.learning_rate:
        basis = survey.textbook_basis(basis)
    start = request.starting_point(basis, 1)
    if start is None:
        start = np.zeros((1, len(basis))) if solver == "gd" else _origin(survey, basis)[None]
    run = start_run(solver, options, request.on_iteration)
    objective = _objective(survey, basis, request.penalty)
    solution = minimize(objective, start[0], run, options.learning_rate)
    return basis.to_units(solution.theta)[0], solution.convergence


def _origin(survey: Survey, basis: Basis) -> Floats:
    return np.where(basis.kept == 0, survey.target_center, 0.0)


def _objective(survey: Survey, basis: Basis, penalty: Penalty) -> Objective:
    found = survey.moments
    spread = found.target_variance + (found.target_mean - survey.target_center) ** 2
    gram, sums = basis.project_gram(survey.gram), basis.project(survey.target_sums)
    loss = SquaredError(gram, _origin(survey, basis), spread / 2, -sums)
    unit = float(np.sqrt(spread)) or abs(found.target_mean) or 1.0
    return Objective(loss, *survey.strengths(basis, penalty), unit)


def _exact_fit(survey: Survey, basis: Basis, penalty: Penalty) -> list[Notice]:
    rows, terms = survey.moments.rows, len(survey.varying.basis)
    if penalty != NO_PENALTY or terms <= rows or len(basis) < rows:
        return []
    message = (
        f"There are {terms:,} coefficients to estimate from {rows:,} rows, so the earlier terms "
        'fit every row exactly and the rest are left out. Set `l2` or `l1`, for example to "auto".'
    )
    return [Notice(code="too_few_rows", message=message)]


def _with_inference(fit: Fit, survey: Survey, factored: _Factored, squares: float) -> Fit:
    """Weights are precisions, as in weighted least squares: they add no degrees of freedom."""
    found, basis = survey.moments, factored.terms.basis
    null_squares = found.target_variance + (found.target_mean - survey.target_center) ** 2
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
