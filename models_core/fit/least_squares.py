"""Linear regression: minimise RSS / 2m, plus any penalties."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from models_core.arrays import Floats
from models_core.errors import Notice
from models_core.fit import factors
from models_core.fit.base import NO_PENALTY, Fit, Inference, Request, convergence_notices, fitter
from models_core.fit.design import Design, DesignBlock
from models_core.fit.design_stats import LeastSquaresStats, Terms
from models_core.fit.doubled import Doubled, add, dot, two_product
from models_core.fit.factors import largest_eigenvalue, solve, triangle
from models_core.fit.inference import (
    NO_FREEDOM,
    NOT_CONVERGED,
    PENALISED,
    NoInference,
    Sandwich,
    loadings,
)
from models_core.fit.matrix import Chunk, Chunker, Sums, reduce_chunks, sum_chunks
from models_core.fit.moments import Moments
from models_core.fit.objective import Objective
from models_core.fit.solvers import minimize, start_run
from models_core.fit.standardizer import Standardizer
from models_core.options import Options
from models_core.records import Convergence, Penalty

MAX_REFINEMENTS = 8
SETTLED = 1e-13
DOUBLED_CHUNK_CELLS = 1 << 15

# Cholesky loses as many digits as the Gram matrix's condition number has; QR loses half as many.
MAX_CHOLESKY_CONDITION = 1e7
# The smallest part of a term, beyond the earlier ones, that QR tells from rounding.
QR_RESOLUTION = 1e-12
# Spreadsheets write 15 digits.
DATA_ROUNDING = 4e-15
# Doubled precision takes a few milliseconds on this many cells.
SMALL_CELLS = 50_000


def blocked_qr(design: Design, standardizer: Standardizer) -> Floats:
    """R of the weighted, standardised columns, by tall-skinny QR of the chunks' triangles."""
    return reduce_chunks(
        design, standardizer.chunker, partial(_chunk_triangle, standardizer), stacked_triangle
    )


def stacked_triangle(upper: Floats, lower: Floats) -> Floats:
    """The R of the QR decomposition of two blocks' rows, from each one's R."""
    return triangle(np.vstack([upper, lower]))


def _chunk_triangle(standardizer: Standardizer, chunk: Chunk) -> Floats:
    return triangle(standardizer.project(chunk.to_array(chunk.weight)))


def squared_lengths(design: Design, standardizer: Standardizer, combinations: Floats) -> Floats:
    """Σ w (θ·x)² for each row θ of `combinations`."""
    work = partial(_squared_lengths, standardizer.for_chunks(combinations))
    return sum_chunks(design, standardizer.chunker, work)[0]


def _squared_lengths(coefficients: Floats, chunk: Chunk) -> Sums:
    return (chunk.weighted(chunk.scores(coefficients) ** 2).sum(axis=1),)


@dataclass(frozen=True)
class NormalEquations:
    """(XᵀWX / m + diag(l2)) θ = XᵀWy / m, whose matrix is RᵀR for the `factor` R."""

    design: Design
    standardizer: Standardizer
    weight: float
    l2: Floats
    factor: Floats

    def residuals(self, theta: Floats) -> tuple[float, Floats]:
        """RSS / m and XᵀWr / m."""
        work = partial(_residuals, self.standardizer.for_chunks(theta))
        squares, sums = sum_chunks(self.design, self.standardizer.chunker, work)
        return float(squares) / self.weight, self.standardizer.project(sums[0]) / self.weight

    def refine(self, theta: Floats) -> tuple[Floats, float]:
        """The coefficients in their own units, and RSS / m, after one correction."""
        step, squares = self._correction(theta, *self.residuals(theta))
        return self.standardizer.to_units(theta + step)[0], squares

    def refine_doubled(self, theta: Floats) -> tuple[Floats, float]:
        """The same to the last digit. Only the residuals and Xᵀr need the doubled precision."""
        start = self.standardizer.to_units(theta)[0]
        coefficients = start, np.zeros_like(start)
        rows = max(DOUBLED_CHUNK_CELLS // len(start), 16)
        chunker = Chunker(self.design.indicator_terms, rows, None)
        for _ in range(MAX_REFINEMENTS):
            work: Callable[[DesignBlock], Doubled] = partial(_doubled_sums, chunker, coefficients)
            totals = self.design.blocks.aggregate(work, add)[0] / self.weight
            theta = self.standardizer.from_units(coefficients[0][None])[0]
            sums = self.standardizer.project(totals[:-1], shifted=False)
            step, squares = self._correction(theta, float(totals[-1]), sums)
            change = self.standardizer.to_units(step)[0]
            coefficients = add(coefficients, (change, np.zeros_like(change)))
            if np.linalg.norm(step) <= SETTLED * np.linalg.norm(theta):
                break
        return coefficients[0], squares

    def _correction(self, theta: Floats, squares: float, sums: Floats) -> tuple[Floats, float]:
        step = solve(self.factor, sums - self.l2 * theta)
        change = np.sum((self.factor @ step) ** 2) - step @ (2 * sums + self.l2 * step)
        return step, max(squares + float(change), 0.0)


def _residuals(coefficients: Floats, chunk: Chunk) -> Sums:
    residuals = chunk.target - chunk.scores(coefficients)
    weighted = chunk.weighted(residuals)
    return (weighted * residuals).sum(), chunk.sums(weighted)


def _doubled_sums(chunker: Chunker, coefficients: Doubled, block: DesignBlock) -> Doubled:
    """XᵀWr with RSS appended, both in doubled precision."""
    dense_error = block.dense_error() if block.dense_error else None
    parts = []
    for rows, chunk in zip(chunker.slices(block), chunker(block), strict=True):
        matrix = chunk.to_array(None)
        error = np.zeros_like(matrix)
        if dense_error is not None:
            error[:, 1 : 1 + chunk.dense.width] = dense_error[rows]
        high, low = dot(coefficients, (matrix.T, error.T))
        residuals = add((chunk.target, np.zeros(chunk.rows)), (-high, -low))
        high, low = two_product(residuals[0], chunk.weighted(np.ones(chunk.rows)))
        sums = dot((high, low + chunk.weighted(residuals[1])), (matrix, error))
        parts.append((np.append(sums[0], high @ residuals[0]), np.append(sums[1], 0)))
    return reduce(add, parts)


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
    """The weakest `l1` that leaves every coefficient at zero."""
    stats = LeastSquaresStats(design, intercept=options.intercept, seed=0)
    return stats.largest_slope(partial(_errors, stats.target_center))


def _errors(guess: float, chunk: Chunk) -> Floats:
    return guess - chunk.target[None]


@fitter
def fit_linear(design: Design, request: Request) -> Fit:
    """Minimises Σ w(y − Xβ)² / 2m plus the penalties, directly or by the solver asked for."""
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
    totals, spread = stats.moments, stats.target_spread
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
    fit = replace(fit, deviance=squares, null_deviance=stats.target_spread * totals.weight)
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
    residuals = partial(_row_errors, standardizer.for_chunks(theta))
    sandwich = Sandwich(stats.design, standardizer, residuals, influence)
    if options.cluster is None:
        freedom = rows - len(standardizer)
        if factored.condition > MAX_CHOLESKY_CONDITION:
            variances = sandwich.precise_robust_variances() * rows / freedom
        else:
            variances = sandwich.robust_variances(weights_are_counts=False) * rows / freedom
    else:
        try:
            variances, clusters = sandwich.clustered_variances(rows, len(standardizer))
        except NoInference as why:
            return replace(fit, no_inference_reason=str(why))
        freedom = clusters - 1
    return replace(fit, inference=Inference(np.sqrt(variances)[None], freedom))


def _row_errors(coefficients: Floats, chunk: Chunk) -> Floats:
    return chunk.scores(coefficients) - chunk.target


def _aic(totals: Moments, squares: float, parameters: int) -> float:
    """The variance is not counted as a parameter, as in statsmodels; R's figure is 2 higher."""
    misfit = totals.rows * (np.log(2 * np.pi * squares / totals.rows) + 1) - totals.log_weight
    return float(misfit) + 2 * parameters


@dataclass(frozen=True)
class SquaredError:
    """RSS / 2m, from sums over the rows, so that no iteration needs a pass.

    It is measured from the parameters that predict the mean, lest a large mean cancel its digits.
    """

    gram: Floats
    origin: Floats
    value_at_origin: float
    gradient_at_origin: Floats

    def value_and_gradient(self, theta: Floats) -> tuple[float, Floats]:
        away = theta - self.origin
        gradient = self.gradient_at_origin + self.gram @ away
        value = self.value_at_origin + float(away @ (self.gradient_at_origin + gradient)) / 2
        return max(value, 0.0), gradient

    def hessian(self, theta: Floats) -> Floats:
        return self.gram

    def steepest_curvature(self) -> float:
        return largest_eigenvalue(self.gram)
