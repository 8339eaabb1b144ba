"""The driver of generalised linear models: it minimises half a family's mean deviance."""

from dataclasses import replace
from functools import partial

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
from models_core.fitting.request import NO_PENALTY, Request
from models_core.fitting.residuals import Residuals, ScoringStep, log_likelihood, residual_pass
from models_core.fitting.result import Fit, Inference, Level, Separation
from models_core.matrix.chunks import Chunk, Chunker
from models_core.matrix.design import Design, DesignBlock
from models_core.matrix.standardizer import Standardizer
from models_core.records.options import Options
from models_core.solvers.deviance import Deviance
from models_core.solvers.factors import damped_cholesky, solve
from models_core.solvers.glm_family import GlmFamily
from models_core.solvers.losses import PassLoss
from models_core.solvers.newton import newton
from models_core.solvers.objective import Objective, Run, Solution

# Rate ratios of rare levels are read to several digits, so `auto` goes a little further than usual.
TOLERANCE = 1e-8
SCORE_ERROR = 5e-6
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


def _after_step(fit: Fit, minimum: Minimum, step: ScoringStep) -> Fit:
    theta = minimum.solution.theta - solve(damped_cholesky(step.information), step.gradient)
    coefficients = minimum.likelihood.standardizer.to_units(theta)
    return replace(fit, intercepts=coefficients[:, 0], coefficients=coefficients[:, 1:])


class _GlmFitter(LikelihoodFitter):
    """Row weights are precisions, as in R: a row of weight 2 is the mean of two observations."""

    def __init__(self, family: GlmFamily, stats: DesignStats, request: Request) -> None:
        super().__init__(stats, request)
        self.family = family
        self.link = family.link
        self.loss = _deviance(family, stats, self.options)
        self.row_losses = [self.loss]
        self._step: ScoringStep | None = None
        # A target of 0 draws its mean towards 0, which only the identity link can reach.
        can_separate = family.link != "identity" and not family.invalid_targets(np.zeros(1))[0]
        self.outcomes = Outcomes(2, _is_positive, required=[1]) if can_separate else None

    def default_tolerance(self, likelihood: Likelihood) -> float | None:
        if not self._ends_with_exact_step(likelihood):
            return TOLERANCE
        # The Hessian is taken before that step, so no row's score may then be far from its last.
        scales, dense = self.stats.moments.scales, self.stats.design.dense_terms
        reach = np.append(self.stats.moments.reaches / scales[:dense], 1 / scales[dense:])
        return float(np.clip(SCORE_ERROR / reach.max(initial=1), TOLERANCE, 100 * TOLERANCE))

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
        with_step = self._wants_information(minimum.likelihood)
        residuals, self._step = residual_pass(self.loss, minimum, with_step=with_step)
        if self._step and self._ends_with_exact_step(minimum.likelihood) and not fit.separation:
            fit = _after_step(fit, minimum, self._step)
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
        aic = 2 * parameters - 2 * residuals.log_likelihood
        if self.family.has_free_dispersion and np.isfinite(aic):
            aic = 2 * parameters - 2 * log_likelihood(self.loss, minimum, fit.dispersion or np.nan)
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
        assert self._step, "`with_deviance` has made the pass."
        inverse = InverseInformation.of(likelihood, self._step.information, separated=separated)
        information = self._step.information if self.stats.sample else None
        if not self.family.has_free_dispersion:
            return Inference(inverse.standard_errors(), None, information)
        if fit.dispersion is None:
            raise NoInference(NO_FREEDOM)
        errors = inverse.standard_errors() * np.sqrt(fit.dispersion)
        return Inference(errors, self.stats.moments.rows - likelihood.size, information)

    def _ends_with_exact_step(self, likelihood: Likelihood) -> bool:
        """Whether the Hessian for the errors can replace the last steps guided by a sample."""
        return (
            self.request.infer
            and self.request.leaves_all_to_auto
            and self.family.has_poisson_loss
            and self._wants_information(likelihood)
            and self.stats.sample is not None
        )

    def _wants_information(self, likelihood: Likelihood) -> bool:
        is_plain = likelihood.penalty == NO_PENALTY and not self.options.wants_sandwich
        return is_plain and not likelihood.is_too_wide_for_newton

    def _overdispersion(self, fit: Fit, residuals: Residuals) -> list[Notice]:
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
