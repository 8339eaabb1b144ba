"""Generalised linear models: the fit by maximum likelihood, which logistic regression shares."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats, Ints
from models_core.blocks import one_blas_thread
from models_core.fit.base import (
    FALLBACK,
    NO_PENALTY,
    Fit,
    Inference,
    Level,
    Request,
    Separation,
    convergence_notices,
    fitter,
    unreachable_target,
)
from models_core.fit.design import Design, DesignBlock
from models_core.fit.design_stats import DesignStats
from models_core.fit.factors import damped_cholesky, solve
from models_core.fit.inference import (
    NO_FREEDOM,
    NOT_CONVERGED,
    PENALISED,
    InverseInformation,
    NoInference,
    sandwich_errors,
)
from models_core.fit.likelihood import Likelihood, MeanLoss, Minimum, Nearby, RowLoss, find_minimum
from models_core.fit.matrix import Chunk, Chunker, Sums, sum_chunks
from models_core.fit.objective import Objective, Run, Solution, thinned
from models_core.fit.separation import (
    LevelOutcomes,
    Verdict,
    examine,
    examine_cheaply,
    one_sided_levels,
)
from models_core.fit.solvers import minimize, newton, start_run
from models_core.fit.standardizer import Standardizer
from models_core.losses import Loss, Poisson
from models_core.options import Options
from models_core.records import Convergence, Penalty

# Levels are blamed for separation if they hold less than this share of the rows between them.
RARE_SHARE = 0.5
NO_ESTIMATES = "Under separation the usual estimates do not exist."

# Rate ratios of rare levels are read to several digits, so `auto` goes a little further than usual.
TOLERANCE = 1e-8
SCORE_ERROR = 5e-6
# From this dispersion, the standard errors are too small by a tenth.
OVERDISPERSED = 1.2
# Chance gives a z score above this about once in a thousand times.
CONVINCING = 3.0


class LikelihoodFitter(ABC):
    """Tests for separation, minimises each of `row_losses`, and reports."""

    link: str
    row_losses: Sequence[RowLoss]
    """One loss, or for one class against the rest, one for each class."""
    outcomes: LevelOutcomes | None
    """What every level must have. None is for a loss that no direction can lower for ever."""

    def __init__(self, stats: DesignStats, request: Request) -> None:
        self.stats = stats
        self.request = request
        self.options = request.options

    @abstractmethod
    def separation(self, terms: list[int], levels: list[Level], *, fell_back: bool) -> Separation:
        """Puts a separation into words. `fell_back` says whether the fit used `FALLBACK`."""

    @abstractmethod
    def with_deviance(self, fit: Fit, minima: list[Minimum]) -> Fit:
        """Adds the figures that say how well the model fits."""

    @abstractmethod
    def inference(self, fit: Fit, minima: list[Minimum]) -> Inference:
        """The standard errors of a fit with no penalty. It may raise `NoInference`."""

    def default_tolerance(self, likelihood: Likelihood) -> float | None:
        """The tolerance of `auto`, where it is not the solver's own."""
        return None

    def quick_separation(self) -> list[int] | None:
        """Terms that are shown to separate with no costly Hessian. None proves nothing."""
        return None

    def coefficients(self, minimum: Minimum) -> Floats:
        return minimum.coefficients

    def fit(self) -> Fit:
        penalty = self.request.penalty
        if self.outcomes is None or self.options.firth or penalty != NO_PENALTY:
            return self._penalised(penalty)
        levels = one_sided_levels(self.stats, self.outcomes)
        terms = sorted({term for level in levels for term in level.terms}) if levels else None
        if sum(level.rows for level in levels) >= RARE_SHARE * self.stats.moments.rows:
            levels = []
        if self.options.l2 is not None:
            verdicts = [self._probe(likelihood) for likelihood in self._likelihoods(NO_PENALTY)]
            terms = _first_separation(terms, verdicts)
            if terms is not None:
                return self._unbounded(self.separation(terms, levels, fell_back=False), verdicts)
        else:
            terms, verdicts = self._probe_until_separated(terms)
            if terms is not None:
                return self._fallen_back(self.separation(terms, levels, fell_back=True))
        minima = [self._as_asked(verdict) for verdict in verdicts]
        return self._inferred(self._report(minima), minima)

    def _probe_until_separated(
        self, terms: list[int] | None
    ) -> tuple[list[int] | None, list[Verdict]]:
        """The separating terms, unless they are known already, and the verdicts on the way."""
        verdicts: list[Verdict] = []
        terms = self.quick_separation() if terms is None else terms
        if terms is None:
            for likelihood in self._likelihoods(NO_PENALTY):
                verdicts.append(self._probe(likelihood))
                if verdicts[-1].separating is not None:
                    break
        return _first_separation(terms, verdicts), verdicts

    def _penalised(self, penalty: Penalty) -> Fit:
        minima = [
            self._solve(likelihood, self.request) for likelihood in self._likelihoods(penalty)
        ]
        return self._inferred(self._report(minima), minima)

    def _fallen_back(self, separation: Separation) -> Fit:
        fit = self._penalised(FALLBACK)
        return replace(
            fit,
            notices=[separation.notice(), *fit.notices],
            separation=separation,
            no_inference_reason=f"{NO_ESTIMATES} {separation.remedy}",
        )

    def _unbounded(self, separation: Separation, verdicts: list[Verdict]) -> Fit:
        """Separating terms are where the solver stopped. The others are sound, as in R's glm."""
        fit = replace(self._report([self._as_asked(v) for v in verdicts]), separation=separation)
        fit = self._inferred(replace(fit, notices=[]), [verdict.closest for verdict in verdicts])
        report = fit.convergence.model_copy(update={"converged": False, "reason": "separation"})
        return replace(fit, convergence=report, notices=[separation.notice(), *fit.notices])

    def _likelihoods(self, penalty: Penalty) -> list[Likelihood]:
        stats, firth = self.stats, bool(self.options.firth)
        terms = stats.independent if penalty == NO_PENALTY else stats.distinct
        curvature = self.row_losses[0].curvature_unit
        terms = replace(
            terms, standardizer=stats.balanced_scaling(terms.standardizer, penalty, curvature)
        )
        return [Likelihood(stats, terms, penalty, loss, firth) for loss in self.row_losses]

    def _probe(self, likelihood: Likelihood, *, quietly: bool = False) -> Verdict:
        """Settles separation by Newton's method on its defaults, whatever solver was asked for."""
        # A warm start may lie far out along a separating direction, where the signs have faded.
        on_iteration = (
            self.request.on_iteration if self.request.leaves_all_to_auto and not quietly else None
        )
        plain = Request(Options(), self.request.seed, on_iteration=on_iteration)
        minimum = self._solve(likelihood, plain)
        nearby = self.request.nearby
        is_likely_sound = nearby and nearby.separation is None and not self.request.infer
        return examine_cheaply(minimum) if is_likely_sound else examine(minimum)

    def _as_asked(self, verdict: Verdict) -> Minimum:
        """The probe's minimum, or that of the solver and the controls that the request names."""
        if self.request.leaves_all_to_auto:
            return verdict.minimum
        # From anywhere else, a solver would meet its tolerance while still in an outlier's pull.
        is_steered = self.options.learning_rate or self.options.initial is not None
        start = verdict.minimum.solution.theta if verdict.has_outliers and not is_steered else None
        return self._solve(verdict.minimum.likelihood, self.request, start)

    def _solve(
        self, likelihood: Likelihood, request: Request, start: Floats | None = None
    ) -> Minimum:
        options = request.options
        if options.learning_rate:
            textbook = self.stats.textbook_scaling(self.stats.varying.standardizer)
            likelihood = likelihood.in_coordinates(
                replace(textbook, kept=likelihood.standardizer.kept)
            )
        start = self._given_start(likelihood, request) if start is None else start
        if request.solver == "auto":
            run = self._auto_run(likelihood, request)
            return find_minimum(likelihood, start, run, self._nearby(likelihood))
        if start is None:
            start = np.zeros(likelihood.size) if options.learning_rate else likelihood.origin()
        run = start_run(request.solver, options, request.on_iteration)
        return Minimum(
            likelihood, minimize(likelihood.objective, start, run, options.learning_rate)
        )

    def _given_start(self, likelihood: Likelihood, request: Request) -> Floats | None:
        scores = len(self.row_losses) * likelihood.scores
        start = request.starting_point(likelihood.standardizer, scores)
        if start is None:
            return None
        if len(self.row_losses) > 1:
            return np.asarray(start[self.row_losses.index(likelihood.row_loss)])
        if likelihood.scores > 1 and not likelihood.penalty.l1:
            start = start - start.mean(axis=0)
        return start.ravel()

    def _nearby(self, likelihood: Likelihood) -> Nearby | None:
        """A request that sets its own controls may stop short, so it must start from nothing."""
        fit = self.request.nearby
        if not (fit and fit.convergence.converged and self.request.leaves_all_to_auto):
            return None
        if fit.dropped.keys() != likelihood.terms.dropped.keys():
            return None
        theta = self._given_start(likelihood, replace(self.request, start=fit))
        assert theta is not None
        return Nearby(theta, fit.inference.information if fit.inference else None)

    def _auto_run(self, likelihood: Likelihood, request: Request) -> Run:
        solver = "lbfgs" if likelihood.is_matrix_free else "newton"
        run = start_run(solver, request.options, request.on_iteration)
        if request.options.tolerance is None:
            run.tolerance = self.default_tolerance(likelihood) or run.tolerance
        return run

    def _report(self, minima: list[Minimum]) -> Fit:
        coefficients = np.vstack([self.coefficients(minimum) for minimum in minima])
        report = _combined([minimum.solution.convergence for minimum in minima])
        penalty = minima[0].likelihood.penalty
        return Fit(
            intercepts=coefficients[:, 0],
            coefficients=coefficients[:, 1:],
            link=self.link,
            convergence=report,
            penalty=None if penalty == NO_PENALTY else penalty,
            dropped=min((minimum.likelihood.terms.dropped for minimum in minima), key=len),
            notices=convergence_notices(report, self.options),
        )

    def _inferred(self, fit: Fit, minima: list[Minimum]) -> Fit:
        if not self.request.infer:
            return fit
        fit = self.with_deviance(fit, minima)
        if fit.penalty:
            reason = PENALISED
        elif not fit.convergence.converged:
            reason = NOT_CONVERGED
        elif self.options.class_weight:
            reason = "Class weights are not counts of rows, so standard errors would mislead."
        elif minima[0].likelihood.is_too_wide_for_newton:
            reason = "There are too many coefficients to invert their information matrix."
        else:
            try:
                inference = self.inference(fit, minima)
                if not np.isnan(inference.std_errors).all():
                    return replace(fit, inference=inference)
                reason = NO_ESTIMATES
            except NoInference as why:
                reason = str(why)
        return replace(fit, no_inference_reason=reason)


def _first_separation(known: list[int] | None, verdicts: list[Verdict]) -> list[int] | None:
    findings = (known, *(verdict.separating for verdict in verdicts))
    return next((terms for terms in findings if terms is not None), None)


def _combined(reports: list[Convergence]) -> Convergence:
    """For one against the rest, gives the mean cost and the slowest class's outcome."""
    if len(reports) == 1:
        return reports[0]
    length = max(len(report.history) for report in reports)
    costs = np.mean([np.pad(r.history, (0, length - len(r.history)), "edge") for r in reports], 0)
    slowest = max(reports, key=lambda report: (not report.converged, report.iterations))
    return slowest.model_copy(update={"cost": float(costs[-1]), "history": thinned(costs)})


class Residuals(NamedTuple):
    """Totals over the rows."""

    deviance: float
    pearson: float
    fractions: float
    """How many targets are not whole numbers."""
    log_likelihood: float
    """At a dispersion of 1, or NaN where the family gives none."""


class Excess(NamedTuple):
    """Totals that compare counts' squared residuals with their expectation."""

    squares: float
    expected: float
    variance: float
    """Of the difference between the two."""


class ScoringStep(NamedTuple):
    """What a step of Fisher's scoring needs, for the mean loss in standardised coordinates."""

    gradient: Floats
    information: Floats
    """The expected Hessian: XᵀWX / m with the working weights."""


def residual_pass(
    row_loss: RowLoss, minimum: Minimum, *, with_step: bool
) -> tuple[Residuals, Excess, ScoringStep | None]:
    """One reading of the rows serves all three.

    A whole number is no mean of several counts, so for `Excess` its weight is a count of rows.
    """
    mean_loss = minimum.likelihood.loss
    standardizer = mean_loss.standardizer
    work = partial(
        _residual_sums, row_loss, mean_loss.coefficients(minimum.solution.theta), with_step
    )
    totals, excesses, *products = sum_chunks(mean_loss.design, standardizer.chunker, work)
    step = None
    if with_step:
        sums, gram = (product / mean_loss.weight for product in products)
        step = ScoringStep(standardizer.project(sums[0]), standardizer.project_gram(gram))
    residuals = Residuals(*totals.tolist())
    return residuals, Excess(*excesses[0 if residuals.fractions else 1].tolist()), step


def log_likelihood(row_loss: RowLoss, minimum: Minimum, dispersion: float) -> float:
    """Another pass, for a family whose likelihood depends on the dispersion."""
    mean_loss = minimum.likelihood.loss
    coefficients = mean_loss.coefficients(minimum.solution.theta)
    work = partial(_log_likelihood_sum, row_loss, coefficients, dispersion)
    return float(sum_chunks(mean_loss.design, mean_loss.standardizer.chunker, work)[0])


def _residual_sums(row_loss: RowLoss, coefficients: Floats, with_step: bool, chunk: Chunk) -> Sums:
    loss = row_loss.loss
    y, (scores,) = row_loss.arguments(chunk.scores(coefficients), chunk)
    means = loss.mean(scores)
    gradient, working = map(chunk.weighted, loss.derivatives(y, scores))
    products = (chunk.sums(gradient[None]), chunk.gram(working)) if with_step else ()
    squares = gradient**2
    totals = Residuals(
        deviance=chunk.weighted(loss.deviance(y, means)).sum(),
        # Whatever the link, this ratio is the weighted squared residual over the variance.
        pearson=(squares / working).sum(where=working > 0),
        fractions=float(np.count_nonzero(y != np.floor(y))),
        log_likelihood=_log_likelihood(loss, means, chunk, 1.0),
    )
    as_precisions = Excess(squares.sum(), working.sum(), (working * (2 * working + 1)).sum())
    as_counts = as_precisions
    if chunk.weight is not None:
        variance = (working * (2 * working / chunk.weight + 1)).sum()
        as_counts = Excess((squares / chunk.weight).sum(), working.sum(), variance)
    return np.array(totals), np.array([as_precisions, as_counts]), *products


def _log_likelihood_sum(
    row_loss: RowLoss, coefficients: Floats, dispersion: float, chunk: Chunk
) -> Sums:
    _, (scores,) = row_loss.arguments(chunk.scores(coefficients), chunk)
    means = row_loss.loss.mean(scores)
    return (np.array(_log_likelihood(row_loss.loss, means, chunk, dispersion)),)


def _log_likelihood(loss: Loss, means: Floats, chunk: Chunk, dispersion: float) -> float:
    weight = np.ones(1) if chunk.weight is None else chunk.weight
    by_row = loss.log_likelihood(chunk.target, means, weight, dispersion)
    return np.nan if by_row is None else float(by_row.sum())


@fitter
def fit_glm(loss: Loss, design: Design, request: Request, takes_zero: bool) -> Fit:
    """Minimises the mean loss plus the penalties. `takes_zero` is whether a target may be 0."""
    stats = DesignStats.of(design, intercept=request.options.intercept, seed=request.seed)
    return _GlmFitter(loss, stats, request, takes_zero).fit()


def largest_l1(loss: Loss, design: Design, options: Options) -> float:
    """The weakest `l1` that leaves every coefficient at zero."""
    with one_blas_thread(), np.errstate(all="ignore"):
        stats = DesignStats(design, intercept=options.intercept)
        row_loss = _row_loss(loss, stats)
        intercept = float(_null_model(stats, row_loss).theta.sum())
        return stats.largest_slope(partial(_gradients_at, row_loss, intercept))


def _gradients_at(row_loss: RowLoss, intercept: float, chunk: Chunk) -> Floats:
    return row_loss.gradients(np.full((1, chunk.rows), intercept), chunk)


def _row_loss(loss: Loss, stats: DesignStats) -> RowLoss:
    mean = stats.moments.target_mean
    if not np.isfinite(loss.score(np.array(mean))):
        raise unreachable_target(mean, loss.link)
    return RowLoss.of_numbers(loss, stats.moments, intercept=stats.intercept)


def _null_model(stats: DesignStats, row_loss: RowLoss) -> Solution:
    """The fit of the exposure and the intercept alone. Without an intercept, its θ is empty."""
    design = Design(stats.design.blocks.derive(_without_terms), 0, 0, 0, standardize=False)
    kept = np.flatnonzero([stats.intercept])
    standardizer = Standardizer(kept, np.zeros(1), np.ones(1), Chunker.of(design))
    mean_loss = MeanLoss(row_loss, design, standardizer, stats.moments.weight)
    no_penalty = np.zeros(len(kept))
    objective = Objective(
        mean_loss, no_penalty, no_penalty, row_loss.score_unit, row_loss.curvature_unit
    )
    start = np.full(len(kept), row_loss.start_score)
    run = Run("newton", 100, TOLERANCE, None)
    # Unless an exposure weighs the rows unevenly, the start is the answer, and needs no Hessian.
    point = objective.at(start)
    if objective.slope(point) < TOLERANCE**1.5:
        run.record(point.cost)
        return run.finish(start, "tolerance")
    return newton(objective, start, run)


def _without_terms(block: DesignBlock) -> DesignBlock:
    return replace(block, dense=block.dense[:, :0], indicators=block.indicators[:, :0])


def _is_positive(block: DesignBlock) -> Ints:
    return (block.target > 0).astype(np.intp)


def _after_step(fit: Fit, minimum: Minimum, step: ScoringStep) -> Fit:
    theta = minimum.solution.theta - solve(damped_cholesky(step.information), step.gradient)
    coefficients = minimum.likelihood.standardizer.to_units(theta)
    return replace(fit, intercepts=coefficients[:, 0], coefficients=coefficients[:, 1:])


class _GlmFitter(LikelihoodFitter):
    """Row weights are precisions, as in R: a row of weight 2 is the mean of two observations."""

    def __init__(self, loss: Loss, stats: DesignStats, request: Request, takes_zero: bool) -> None:
        super().__init__(stats, request)
        self.loss = loss
        self.link = loss.link
        self.row_loss = _row_loss(loss, stats)
        self.row_losses = [self.row_loss]
        self._step: ScoringStep | None = None
        self._excess_dispersion: float | None = None
        self._weights_are_counts = False
        # A target of 0 draws its mean towards 0, which only the identity link can reach.
        can_separate = loss.link != "identity" and takes_zero
        self.outcomes = LevelOutcomes(2, _is_positive, required=[1]) if can_separate else None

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
        residuals, excess, self._step = residual_pass(self.row_loss, minimum, with_step=with_step)
        if self._step and self._ends_with_exact_step(minimum.likelihood) and not fit.separation:
            fit = _after_step(fit, minimum, self._step)
        freedom = totals.rows - parameters
        null_cost = _null_model(self.stats, self.row_loss).convergence.cost or 0
        fit = replace(
            fit,
            deviance=max(residuals.deviance, 0),
            null_deviance=max(2 * totals.weight * null_cost, 0),
            dispersion=residuals.pearson / freedom if freedom > 0 else None,
        )
        if fit.penalty:
            return fit
        aic = 2 * parameters - 2 * residuals.log_likelihood
        if self.loss.has_free_dispersion and np.isfinite(aic):
            aic = 2 * parameters - 2 * log_likelihood(
                self.row_loss, minimum, fit.dispersion or np.nan
            )
        self._excess_dispersion = self._overdispersion(excess, freedom)
        self._weights_are_counts = not residuals.fractions
        return replace(fit, aic=aic if np.isfinite(aic) else None)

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
        if self._excess_dispersion:
            # The sandwich allows for any pattern of variance, but is too small for a rare level.
            robust = sandwich_errors(
                minimum,
                self.options,
                separated=separated,
                weights_are_counts=self._weights_are_counts,
            )
            errors = np.maximum(robust, inverse.standard_errors() * self._excess_dispersion**0.5)
            return Inference(errors, None, information, is_robust=True)
        if not self.loss.has_free_dispersion:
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
            and isinstance(self.loss, Poisson)
            and self._wants_information(likelihood)
            and self.stats.sample is not None
        )

    def _wants_information(self, likelihood: Likelihood) -> bool:
        is_plain = likelihood.penalty == NO_PENALTY and not self.options.wants_sandwich
        return is_plain and not likelihood.is_too_wide_for_newton

    def _overdispersion(self, excess: Excess, freedom: int) -> float | None:
        """How many times the assumed variance the counts have, if that matters and is no luck.

        It is a ratio of sums, which unlike Pearson's figure no row with a tiny mean can rule. The
        test is a score test (Dean 1992). A request that states its `covariance` has what it asks.
        """
        if self.loss.has_free_dispersion or self.options.covariance or freedom <= 0:
            return None
        if not excess.squares - excess.expected > CONVINCING * np.sqrt(excess.variance):
            return None
        dispersion = excess.squares / excess.expected * self.stats.moments.rows / freedom
        return dispersion if dispersion >= OVERDISPERSED else None
