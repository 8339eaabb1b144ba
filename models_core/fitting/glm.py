"""The driver of generalised linear models: it minimises half a family's mean deviance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.data.blocks import one_blas_thread
from models_core.errors import DataError, Notice
from models_core.fitting.design_stats import DesignStats
from models_core.fitting.guard import fitter
from models_core.fitting.inference import (
    NO_FREEDOM,
    InverseInformation,
    NoInference,
    sandwich_errors,
)
from models_core.fitting.levels import Outcomes
from models_core.fitting.likelihood import Likelihood, Minimum
from models_core.fitting.maximum_likelihood import LikelihoodFitter
from models_core.fitting.request import Request
from models_core.fitting.result import Fit, Inference, Level, Separation
from models_core.matrix.chunks import Chunk, Chunker, Sums, sum_chunks
from models_core.matrix.design import Design, DesignBlock
from models_core.matrix.standardizer import Standardizer
from models_core.records.options import Options
from models_core.solvers.deviance import Deviance
from models_core.solvers.glm_family import GlmFamily
from models_core.solvers.losses import PassLoss
from models_core.solvers.newton import newton
from models_core.solvers.objective import Objective, Run, Solution

# Rate ratios of rare levels are read to several digits, so `auto` goes a little further than usual.
TOLERANCE = 1e-8
# From this dispersion, the standard errors are too small by a fifth.
OVERDISPERSED = 1.5
# Chance gives a z score above this about once in a thousand times.
CONVINCING = 3.0


@fitter
def fit_glm(family: GlmFamily, design: Design, request: Request) -> Fit:
    stats = DesignStats.of(design, intercept=request.options.intercept, seed=request.seed)
    return _GlmFitter(family, stats, request).fit()


def largest_l1(family: GlmFamily, design: Design, options: Options) -> float:
    with one_blas_thread(), np.errstate(all="ignore"):
        stats = DesignStats(design, intercept=options.intercept)
        loss = _deviance(family, stats, options)
        intercept = float(_null_model(stats, loss).theta.sum())
        return stats.largest_slope(partial(_gradients_at, loss, intercept))


def _gradients_at(loss: Deviance, intercept: float, chunk: Chunk) -> Floats:
    return loss.gradients(np.full((1, chunk.rows), intercept), chunk)


def _deviance(family: GlmFamily, stats: DesignStats, options: Options) -> Deviance:
    mean = stats.moments.target_mean
    if not np.isfinite(family.score(mean)):
        raise DataError(
            "constant_target",
            f"The target is {mean:g} in every row, which the {family.link} link cannot reach. Add "
            "rows with other values.",
        )
    return Deviance(family, options, stats.moments)


def _null_model(stats: DesignStats, loss: Deviance) -> Solution:
    """The fit of the exposure and the intercept alone. Without an intercept, its θ is empty."""
    design = Design(stats.design.blocks.derive(_without_terms), 0, 0, 0, standardize=False)
    kept = np.flatnonzero([stats.intercept])
    standardizer = Standardizer(kept, np.zeros(1), np.ones(1), Chunker.of(design))
    mean_loss = PassLoss(loss, design, standardizer, stats.moments.weight)
    no_penalty = np.zeros(len(kept))
    objective = Objective(mean_loss, no_penalty, no_penalty, loss.score_unit, loss.curvature_unit)
    start = np.full(len(kept), loss.start_score)
    run = Run("newton", 100, TOLERANCE, None)
    # Unless an exposure weighs the rows unevenly, the start is the answer, and needs no Hessian.
    point = objective.at(start)
    if objective.slope(point) < TOLERANCE**1.5:
        run.record(point.cost)
        return run.finish(start, "tolerance")
    return newton(objective, start, run)


def _without_terms(block: DesignBlock) -> DesignBlock:
    return replace(block, dense=block.dense[:, :0], indicators=block.indicators[:, :0], sparse=None)


def _is_positive(block: DesignBlock) -> Ints:
    return (block.target > 0).astype(np.intp)


class _Residuals(NamedTuple):
    """Sums over the rows, from which the model's figures follow."""

    deviance: float
    pearson: float
    excess: float
    """Σ (squared residual − its expectation), which is the score of a test for overdispersion."""
    excess_variance: float
    log_likelihood: float
    """At a dispersion of 1; NaN where the family gives none."""


class _GlmFitter(LikelihoodFitter):
    """Row weights are precisions, as in R: a row of weight 2 is the mean of two observations."""

    def __init__(self, family: GlmFamily, stats: DesignStats, request: Request) -> None:
        super().__init__(stats, request)
        self.family = family
        self.link = family.link
        self.loss = _deviance(family, stats, self.options)
        self.row_losses = [self.loss]
        # A target of 0 draws its mean towards 0, which only the identity link can reach.
        can_separate = family.link != "identity" and not family.invalid_targets(np.zeros(1))[0]
        self.outcomes = Outcomes(2, _is_positive, required=[1]) if can_separate else None

    def default_tolerance(self, likelihood: Likelihood) -> float | None:
        return TOLERANCE

    def separation(self, terms: list[int], levels: list[Level], *, fell_back: bool) -> Separation:
        change = "merge such levels into others" if levels else "leave out the columns concerned"
        if fell_back:
            remedy = f"Set `l2: 0` to keep the other terms' estimates and p-values, or {change}."
        else:
            remedy = f"Leave `l2` out, raise it, or {change}."
        cause = "The terms can single out rows in which the target is always 0"
        return Separation(terms, levels, cause, "the target is always 0", remedy, fell_back)

    def with_deviance(self, fit: Fit, minima: list[Minimum]) -> Fit:
        (minimum,) = minima
        totals, parameters = self.stats.moments, minimum.likelihood.size
        residuals = _Residuals(*self._sums(minimum, _residual_sums))
        freedom = totals.rows - parameters
        null_cost = _null_model(self.stats, self.loss).convergence.cost or 0
        fit = replace(
            fit,
            deviance=max(residuals.deviance, 0),
            null_deviance=max(2 * totals.weight * null_cost, 0),
            dispersion=residuals.pearson / freedom if freedom > 0 else None,
        )
        if fit.penalty:
            return fit
        log_likelihood = residuals.log_likelihood
        if self.family.has_free_dispersion and np.isfinite(log_likelihood):
            work = partial(_log_likelihood_sum, dispersion=fit.dispersion or np.nan)
            (log_likelihood,) = self._sums(minimum, work)
        aic = 2 * parameters - 2 * log_likelihood
        notices = [*fit.notices, *self._overdispersion(fit, residuals)]
        return replace(fit, aic=aic if np.isfinite(aic) else None, notices=notices)

    def inference(self, fit: Fit, minima: list[Minimum]) -> Inference:
        (minimum,) = minima
        likelihood, separated = minimum.likelihood, fit.separation is not None
        if self.options.wants_sandwich:
            errors = sandwich_errors(
                minimum, self.options, separated=separated, weights_are_counts=False
            )
            return Inference(errors[None], None)
        inverse = InverseInformation.of(likelihood, self._information(minimum), separated=separated)
        if not self.family.has_free_dispersion:
            return Inference(inverse.standard_errors(), None)
        if fit.dispersion is None:
            raise NoInference(NO_FREEDOM)
        errors = inverse.standard_errors() * np.sqrt(fit.dispersion)
        return Inference(errors, self.stats.moments.rows - likelihood.size)

    def _information(self, minimum: Minimum) -> Floats:
        """Fisher's expected information, which under Poisson's canonical link is the Hessian."""
        if self.family.has_poisson_loss:
            return minimum.hessian
        loss = minimum.likelihood.loss
        (gram,) = loss.mean(
            partial(self.loss.information_sums, loss.coefficients(minimum.solution.theta))
        )
        return loss.standardizer.project_gram(gram)

    def _sums(
        self, minimum: Minimum, work: Callable[[Deviance, Floats, Chunk], Sums]
    ) -> list[float]:
        loss = minimum.likelihood.loss
        bound = partial(work, self.loss, loss.coefficients(minimum.solution.theta))
        return [float(total) for total in sum_chunks(loss.design, loss.standardizer.chunker, bound)]

    def _overdispersion(self, fit: Fit, residuals: _Residuals) -> list[Notice]:
        """Pearson's figure says whether it matters, and a score test whether it is luck."""
        if self.family.has_free_dispersion or self.options.wants_sandwich:
            return []
        is_convincing = residuals.excess > CONVINCING * np.sqrt(residuals.excess_variance)
        if fit.dispersion is None or fit.dispersion < OVERDISPERSED or not is_convincing:
            return []
        message = (
            f"The target varies {fit.dispersion:,.1f} times as much as the model assumes, so the "
            "standard errors and p-values are too small. The estimates still hold. Set "
            '`options.covariance` to "robust" for errors that allow for it.'
        )
        return [Notice(code="overdispersion", message=message)]


def _residual_sums(loss: Deviance, coefficients: Floats, chunk: Chunk) -> Sums:
    """The fields of `_Residuals`, in their order."""
    family, y = loss.family, chunk.target
    scores = loss.with_offsets(chunk.scores(coefficients), chunk)
    means = family.mean(scores)
    gradient, working = map(chunk.weighted, family.derivatives(y, scores, loss.options))
    squares = gradient**2
    return (
        chunk.weighted(family.row_loss(y, means, loss.options)).sum(),
        # Whatever the link, this ratio is the weighted squared residual over the variance.
        (squares / working).sum(where=working > 0),
        (squares - working).sum(),
        (2 * working**2 + working).sum(),
        _log_likelihood(family, means, chunk, 1.0),
    )


def _log_likelihood_sum(
    loss: Deviance, coefficients: Floats, chunk: Chunk, dispersion: float
) -> Sums:
    means = loss.family.mean(loss.with_offsets(chunk.scores(coefficients), chunk))
    return (_log_likelihood(loss.family, means, chunk, dispersion),)


def _log_likelihood(family: GlmFamily, means: Floats, chunk: Chunk, dispersion: float) -> Floats:
    weight = np.ones(1) if chunk.weight is None else chunk.weight
    by_row = family.log_likelihood(chunk.target, means, weight, dispersion)
    return np.asarray(np.nan if by_row is None else by_row.sum())
