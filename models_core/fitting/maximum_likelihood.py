"""The course of a fit by maximum likelihood, which logistic regression and every GLM share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from models_core.arrays import Floats
from models_core.fitting.design_stats import DesignStats
from models_core.fitting.inference import NOT_CONVERGED, PENALISED, NoInference
from models_core.fitting.levels import Outcomes, one_sided_levels
from models_core.fitting.likelihood import Likelihood, Minimum, Nearby, find_minimum
from models_core.fitting.request import FALLBACK, NO_PENALTY, Request, convergence_notices
from models_core.fitting.result import Fit, Inference, Level, Separation
from models_core.fitting.separation import Verdict, examine, examine_cheaply
from models_core.records.options import Options
from models_core.records.results import Convergence, Penalty
from models_core.solvers.losses import RowLoss
from models_core.solvers.minimize import minimize, start_run
from models_core.solvers.objective import Run, thinned

# Levels are blamed for separation if they hold less than this share of the rows between them.
RARE_SHARE = 0.5
NO_ESTIMATES = "Under separation the usual estimates do not exist."


class LikelihoodFitter(ABC):
    """Tests for separation, minimises each of `row_losses`, and reports."""

    link: str
    row_losses: Sequence[RowLoss]
    """One loss, or for one class against the rest, one for each class."""
    outcomes: Outcomes | None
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
