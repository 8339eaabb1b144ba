"""Linear regression: minimise RSS / 2m, plus any penalties."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.errors import Notice
from models_core.fitting.design_stats import LeastSquaresStats, Terms
from models_core.fitting.guard import fitter
from models_core.fitting.inference import (
    NO_FREEDOM,
    NOT_CONVERGED,
    ONE_CLUSTER,
    PENALISED,
    loadings,
)
from models_core.fitting.request import (
    NO_PENALTY,
    Request,
    convergence_notices,
)
from models_core.fitting.result import Fit, Inference
from models_core.fitting.sandwich import Sandwich, cluster_factor, cluster_keys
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
    """The fitted terms, and the upper triangular factor of their penalised mean Gram matrix."""

    terms: Terms
    factor: Floats
    root: Floats
    """The factor's inverse."""

    @property
    def condition(self) -> float:
        """The trace of the inverse Gram matrix, which is near its condition number."""
        return float(np.sum(self.root**2))


def is_matrix_free(design: Design, request: Request) -> bool:
    """Whether the fit should pass over the rows at each step, rather than form a Gram matrix."""
    needs_matrix = request.solver in ("exact", "newton", "bfgs")
    return design.is_wide and request.penalty != NO_PENALTY and not needs_matrix


def largest_l1(design: Design, options: Options) -> float:
    stats = LeastSquaresStats(design, intercept=options.intercept, seed=0)
    return stats.largest_slope(partial(_errors, stats.target_center))


def _errors(guess: float, chunk: Chunk) -> Floats:
    return guess - chunk.target[None]


@fitter
def fit_linear(design: Design, request: Request) -> Fit:
    stats = LeastSquaresStats.of(design, intercept=request.options.intercept, seed=request.seed)
    penalty = request.penalty
    factored = _factor(stats, penalty) if penalty != NO_PENALTY else _factor_independent(stats)
    standardizer, weight = factored.terms.standardizer, stats.moments.weight
    _, l2 = stats.strengths(standardizer, penalty)
    equations = NormalEquations(stats.design, standardizer, weight, l2, factored.factor)

    if not penalty.l1 and (request.leaves_all_to_auto or request.solver == "exact"):
        coefficients, squares = _solve(stats, equations, factored.condition)
        (theta,) = standardizer.from_units(coefficients[None])
        cost = (squares + float((l2 * theta) @ theta)) / 2
        report = Convergence(
            converged=True, reason="exact", solver="exact", iterations=1, cost=cost, history=[cost]
        )
    else:
        coefficients, report = _iterate(stats, standardizer, request)
        squares = equations.residuals(standardizer.from_units(coefficients[None])[0])[0]

    fit = Fit(
        intercepts=coefficients[:1],
        coefficients=coefficients[None, 1:],
        link="identity",
        convergence=report,
        penalty=None if penalty == NO_PENALTY else penalty,
        dropped=factored.terms.dropped,
        notices=[
            *convergence_notices(report, request.options),
            *_exact_fit(stats, standardizer, penalty),
        ],
    )
    if not request.infer:
        return fit
    return _with_inference(fit, stats, factored, squares * weight, request.options)


def _factor_independent(stats: LeastSquaresStats) -> _Factored:
    """Drops the terms that repeat earlier ones, and only those."""
    if stats.design.is_wide and stats.moments.rows < stats.design.terms:
        stats.check_width()
        # The rows' triangle is then smaller than a Gram matrix.
        return _by_qr(stats)
    terms = stats.varying
    gram = terms.standardizer.project_gram(stats.gram)
    is_dependent = factors.dependent_in_gram(gram)
    if is_dependent.any():
        shares = factors.regress_in_gram(gram, is_dependent)
        # The Gram matrix cannot tell a near repeat, such as a high power, from a true one.
        remainders = np.eye(len(gram))[is_dependent]
        remainders[:, ~is_dependent] = -shares.T
        squares = (
            squared_lengths(stats.design, terms.standardizer, remainders) / stats.moments.weight
        )
        if (squares > QR_RESOLUTION**2 * (remainders**2).sum(axis=1)).any():
            return _by_qr(stats)
        terms = terms.without(is_dependent, shares)
    return _by_cholesky(terms, terms.standardizer.project_gram(stats.gram)) or _by_qr(stats)


def _factor(stats: LeastSquaresStats, penalty: Penalty) -> _Factored:
    standardizer = stats.balanced_scaling(stats.distinct.standardizer, penalty)
    terms = replace(stats.distinct, standardizer=standardizer)
    if penalty.l1:
        return _Factored(terms, np.empty((0, 0)), np.empty((0, 0)))
    l2 = stats.strengths(standardizer, penalty)[1]
    factored = _by_cholesky(terms, standardizer.project_gram(stats.gram) + np.diag(l2))
    if factored:
        return factored
    ridge = np.diag(np.maximum(np.sqrt(l2), QR_RESOLUTION))
    factor = stacked_triangle(_triangle(stats, standardizer), ridge)
    return _Factored(terms, factor, factors.invert(factor))


def _by_cholesky(terms: Terms, gram: Floats) -> _Factored | None:
    factor = factors.cholesky(gram)
    if factor is None:
        return None
    factored = _Factored(terms, factor, factors.invert(factor))
    return factored if factored.condition <= MAX_CHOLESKY_CONDITION else None


def _by_qr(stats: LeastSquaresStats) -> _Factored:
    standardizer = stats.varying.standardizer
    triangle = _triangle(stats, standardizer)
    noise = (
        QR_RESOLUTION
        + DATA_ROUNDING * np.abs(standardizer.center / standardizer.scale)[standardizer.kept]
    )
    is_dependent = factors.dependent_in_triangle(triangle, noise)
    kept = np.count_nonzero(~is_dependent)
    triangle = factors.triangle(triangle[:, np.argsort(is_dependent, kind="stable")])
    factor = triangle[:kept, :kept]
    shares = factors.regress_on_earlier(factor, triangle[:kept, kept:], is_dependent)
    return _Factored(stats.varying.without(is_dependent, shares), factor, factors.invert(factor))


def _triangle(stats: LeastSquaresStats, standardizer: Standardizer) -> Floats:
    return np.asarray(blocked_qr(stats.design, standardizer) / np.sqrt(stats.moments.weight))


def _solve(
    stats: LeastSquaresStats, equations: NormalEquations, condition: float
) -> tuple[Floats, float]:
    """The coefficients in their own units, and RSS / m."""
    standardizer = equations.standardizer
    theta = _origin(stats, standardizer) + factors.solve(
        equations.factor, standardizer.project(stats.target_sums)
    )
    # The more digits are at stake, the more rows are worth the doubled precision.
    cells = stats.moments.rows * (1 + stats.design.terms)
    if condition > MAX_CHOLESKY_CONDITION or cells <= max(SMALL_CELLS, 10 * condition):
        return equations.refine_doubled(theta)
    return equations.refine(theta)


def _iterate(
    stats: LeastSquaresStats, standardizer: Standardizer, request: Request
) -> tuple[Floats, Convergence]:
    options = request.options
    solver = "newton" if request.solver in ("auto", "exact") else request.solver
    if options.learning_rate:
        standardizer = stats.textbook_scaling(standardizer)
    start = request.starting_point(standardizer, 1)
    if start is None:
        start = (
            np.zeros((1, len(standardizer)))
            if solver == "gd"
            else _origin(stats, standardizer)[None]
        )
    run = start_run(solver, options, request.on_iteration)
    objective = _objective(stats, standardizer, request.penalty)
    solution = minimize(objective, start[0], run, options.learning_rate)
    return standardizer.to_units(solution.theta)[0], solution.convergence


def _origin(stats: LeastSquaresStats, standardizer: Standardizer) -> Floats:
    return np.where(standardizer.kept == 0, stats.target_center, 0.0)


def _objective(stats: LeastSquaresStats, standardizer: Standardizer, penalty: Penalty) -> Objective:
    totals = stats.moments
    spread = totals.target_variance + (totals.target_mean - stats.target_center) ** 2
    gram, sums = standardizer.project_gram(stats.gram), standardizer.project(stats.target_sums)
    loss = SquaredError(gram, _origin(stats, standardizer), spread / 2, -sums)
    unit = float(np.sqrt(spread)) or abs(totals.target_mean) or 1.0
    return Objective(loss, *stats.strengths(standardizer, penalty), unit)


def _exact_fit(
    stats: LeastSquaresStats, standardizer: Standardizer, penalty: Penalty
) -> list[Notice]:
    rows, terms = stats.moments.rows, len(stats.varying.standardizer)
    if penalty != NO_PENALTY or terms <= rows or len(standardizer) < rows:
        return []
    message = (
        f"There are {terms:,} coefficients to estimate from {rows:,} rows, so the earlier terms "
        'fit every row exactly and the rest are left out. Set `l2` or `l1`, for example to "auto".'
    )
    return [Notice(code="too_few_rows", message=message)]


def _with_inference(
    fit: Fit, stats: LeastSquaresStats, factored: _Factored, squares: float, options: Options
) -> Fit:
    """Weights are precisions, as in weighted least squares: they add no degrees of freedom."""
    totals, standardizer = stats.moments, factored.terms.standardizer
    null_squares = totals.target_variance + (totals.target_mean - stats.target_center) ** 2
    fit = replace(fit, deviance=squares, null_deviance=null_squares * totals.weight)
    freedom = totals.rows - len(standardizer)
    if fit.penalty:
        return replace(fit, no_inference_reason=PENALISED)
    if not fit.convergence.converged:
        return replace(fit, no_inference_reason=NOT_CONVERGED)
    if freedom < 1:
        return replace(fit, no_inference_reason=NO_FREEDOM)
    deviation = float(np.sqrt(squares / freedom))
    aic = _aic(totals, squares, len(standardizer)) if squares > 0 else None
    fit = replace(fit, residual_sd=deviation, aic=aic)
    if options.wants_sandwich:
        return _with_sandwich(fit, stats, factored, options)
    root = factored.root * (deviation / np.sqrt(totals.weight))
    errors = np.linalg.norm(loadings(standardizer, root), axis=1)
    return replace(fit, inference=Inference(errors[None], freedom))


def _with_sandwich(
    fit: Fit, stats: LeastSquaresStats, factored: _Factored, options: Options
) -> Fit:
    """HC1 errors, or clustered ones with a degree of freedom for each cluster but one."""
    standardizer, rows = factored.terms.standardizer, stats.moments.rows
    theta = standardizer.from_units(np.column_stack([fit.intercepts, fit.coefficients]))
    influence = loadings(standardizer, factored.root) @ factored.root.T / stats.moments.weight
    residuals = partial(_residuals, standardizer.for_chunks(theta))
    sandwich = Sandwich(stats.design, standardizer, residuals, influence)
    if options.cluster is None:
        freedom = rows - len(standardizer)
        if factored.condition > MAX_CHOLESKY_CONDITION:
            variances = sandwich.precise_robust_variances() * rows / freedom
        else:
            variances = sandwich.robust_variances(weights_are_counts=False) * rows / freedom
    else:
        keys = cluster_keys(stats.design)
        freedom = len(keys) - 1
        if not freedom:
            return replace(fit, no_inference_reason=ONE_CLUSTER)
        factor = cluster_factor(len(keys), rows, len(standardizer))
        variances = sandwich.clustered_variances(keys) * factor
    return replace(fit, inference=Inference(np.sqrt(variances)[None], freedom))


def _residuals(coefficients: Floats, chunk: Chunk) -> Floats:
    return chunk.scores(coefficients) - chunk.target


def _aic(totals: Moments, squares: float, parameters: int) -> float:
    """The variance is not counted as a parameter, as in statsmodels; R's figure is 2 higher."""
    misfit = totals.rows * (np.log(2 * np.pi * squares / totals.rows) + 1) - totals.log_weight
    return float(misfit) + 2 * parameters
