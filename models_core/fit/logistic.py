"""Logistic regression: binary, one against the rest, and multinomial.

The losses are `Binomial` and `Multinomial` in `losses.py`. `LikelihoodFitter` in `glm.py` tests for
separation, and has `find_minimum` in `likelihood.py` minimise them. This file adds what is special
to classes.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.fit.base import (
    NO_PENALTY,
    Fit,
    Inference,
    Level,
    Request,
    Separation,
    fitter,
)
from models_core.fit.design import WIDTH_LIMIT, Design, DesignBlock
from models_core.fit.design_stats import DesignStats
from models_core.fit.glm import LikelihoodFitter
from models_core.fit.inference import InverseInformation, column_tests, sandwich_errors
from models_core.fit.likelihood import Likelihood, Minimum, RowLoss
from models_core.fit.matrix import Chunk
from models_core.fit.separation import LevelOutcomes, complete_separation
from models_core.losses import Binomial, Multinomial
from models_core.options import Options

# Only so many classes are tried against the rest, as the rarest are the likeliest to separate.
RAREST_CLASSES = 5


def is_multinomial(classes: int, options: Options) -> bool:
    """Whether the classes are fitted together, not each against the rest."""
    return classes > 2 and options.multiclass != "ovr"


@fitter
def fit_logistic(design: Design, request: Request) -> Fit:
    """Minimises the mean cross-entropy plus the penalties, over the design's terms."""
    options = request.options
    scores = design.classes if is_multinomial(design.classes, options) else 1
    stats = DesignStats.of(design, intercept=options.intercept, seed=request.seed, scores=scores)
    return _LogisticFitter(stats, request).fit()


def largest_l1(design: Design, options: Options) -> float:
    """The weakest `l1` that leaves every coefficient at zero."""
    stats = DesignStats(design, intercept=options.intercept)
    shares = stats.moments.class_weights / stats.moments.weight
    if not options.intercept:
        even = 1 / design.classes if is_multinomial(design.classes, options) else 0.5
        shares = np.full(design.classes, even)
    return stats.largest_slope(partial(_errors, shares))


def _errors(shares: Floats, chunk: Chunk) -> Floats:
    is_member = chunk.target == np.arange(len(shares))[:, None]
    return np.where(is_member, shares[:, None] - 1, shares[:, None])


class _LogisticFitter(LikelihoodFitter):
    """Row weights are counts: a row of weight 2 is two such rows."""

    def __init__(self, stats: DesignStats, request: Request) -> None:
        super().__init__(stats, request)
        classes = stats.design.classes
        if is_multinomial(classes, self.options):
            self.link, self.row_losses = "softmax", [RowLoss(Multinomial(classes))]
        else:
            positives = range(classes) if classes > 2 else [1]
            self.link, self.row_losses = "logistic", [RowLoss(Binomial(), at) for at in positives]
        class_of = partial(DesignBlock.class_indices, classes=classes)
        self.outcomes = LevelOutcomes(classes, class_of, required=range(classes))

    def default_tolerance(self, likelihood: Likelihood) -> float | None:
        if likelihood.is_matrix_free or likelihood.penalty == NO_PENALTY or not self.stats.pilot:
            return None
        # The last step then starts within a hundredth of a standard error of the minimum.
        return float(0.01 / np.sqrt(self.stats.moments.rows))

    def quick_separation(self) -> list[int] | None:
        stats = self.stats
        parameters = self.row_losses[0].score_count * (1 + stats.design.terms)
        if parameters <= WIDTH_LIMIT and not stats.is_short:
            return None
        if not (stats.design.is_wide or stats.is_short):
            # A class that can be cut off from the rest separates the joint model too.
            for positive in np.argsort(stats.moments.class_weights)[:RAREST_CLASSES].tolist():
                likelihood = Likelihood(
                    stats, stats.independent, NO_PENALTY, RowLoss(Binomial(), positive)
                )
                if (terms := self._probe(likelihood, quietly=True).separating) is not None:
                    return terms
        whole = Likelihood(stats, stats.distinct, NO_PENALTY, self.row_losses[0])
        return complete_separation(whole)

    def coefficients(self, minimum: Minimum) -> Floats:
        """A multinomial model is measured from its first class, unless a penalty centres it."""
        coefficients = minimum.coefficients
        if self.link == "softmax" and minimum.likelihood.penalty == NO_PENALTY:
            coefficients -= coefficients[0].copy()
        elif self.link == "softmax":
            coefficients[:, 0] -= coefficients[:, 0].mean()
        return coefficients

    def separation(self, terms: list[int], levels: list[Level], *, fell_back: bool) -> Separation:
        firth = "`firth`" if self.link == "logistic" else "`firth` with `multiclass: ovr`"
        if self.options.wants_sandwich:
            firth += " in place of `covariance` and `cluster`"
        if levels:
            keep_others = "set `l2: 0` to keep those of the other terms, " if fell_back else ""
            remedy = (
                f"Set {firth} to get every p-value, {keep_others}or merge such levels into others."
            )
        elif fell_back:
            remedy = (
                f"Set `l2` to choose the strength, or {firth} to keep standard errors, and check "
                "that no column gives the target away."
            )
        else:
            remedy = f"Leave `l2` out, raise it, or set {firth}."
        cause = "The classes can be separated without error, in all the rows or in some"
        return Separation(terms, levels, cause, "a class never occurs", remedy, fell_back)

    def with_deviance(self, fit: Fit, minima: list[Minimum]) -> Fit:
        if len(minima) > 1:
            return fit
        likelihood, solution = minima[0].likelihood, minima[0].solution
        totals = self.stats.moments
        loss = (solution.convergence.cost or 0) - likelihood.objective.penalty(solution.theta)
        if likelihood.firth:
            loss = replace(likelihood, firth=False).loss.value_and_gradient(solution.theta)[0]
        shares = totals.class_weights / totals.weight
        null_loss = -shares @ np.log(shares) if self.stats.intercept else np.log(len(shares))
        deviance = 2 * totals.weight * loss
        parameters = (len(shares) - 1) * len(likelihood.standardizer)
        return replace(
            fit,
            deviance=deviance,
            null_deviance=2 * totals.weight * float(null_loss),
            aic=None if fit.penalty else deviance + 2 * parameters,
        )

    def inference(self, fit: Fit, minima: list[Minimum]) -> Inference:
        separated, tests = fit.separation is not None, {}
        errors = [self._standard_errors(minimum, separated=separated) for minimum in minima]
        if self.link == "softmax" and (terms := self.request.column_terms):
            tests = column_tests(minima[0], terms, self.options, separated=separated)
        # Only a fit that has a sample can use it, and then it is small.
        is_guide = len(minima) == 1 and self.stats.sample and not self.options.wants_sandwich
        information = minima[0].hessian if is_guide else None
        return Inference(
            np.reshape(errors, (len(fit.intercepts), -1)), None, information, column_tests=tests
        )

    def _standard_errors(self, minimum: Minimum, *, separated: bool) -> Floats:
        if self.options.wants_sandwich:
            return sandwich_errors(
                minimum, self.options, separated=separated, weights_are_counts=True
            )
        inverse = InverseInformation.of(minimum.likelihood, minimum.hessian, separated=separated)
        return inverse.standard_errors()
