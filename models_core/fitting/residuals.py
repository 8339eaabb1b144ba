"""The pass after a generalised linear model is fitted, which gives its figures and its errors."""

from functools import partial
from typing import NamedTuple

import numpy as np

from models_core.arrays import Floats
from models_core.fitting.likelihood import Minimum
from models_core.matrix.chunks import Chunk, Sums, sum_chunks
from models_core.solvers.deviance import Deviance
from models_core.solvers.glm_family import GlmFamily


class Residuals(NamedTuple):
    """Totals over the rows."""

    deviance: float
    pearson: float
    excess: float
    """Σ (squared residual − its expectation), which is the score of a test for overdispersion."""
    excess_variance: float
    log_likelihood: float
    """At a dispersion of 1, or NaN where the family gives none."""


class ScoringStep(NamedTuple):
    """What a step of Fisher's scoring needs, for the mean loss in standardised coordinates."""

    gradient: Floats
    information: Floats
    """The expected Hessian: XᵀWX / m with the working weights."""


def residual_pass(
    loss: Deviance, minimum: Minimum, *, with_step: bool
) -> tuple[Residuals, ScoringStep | None]:
    """One reading of the rows serves both, where the step is wanted."""
    mean_loss = minimum.likelihood.loss
    standardizer = mean_loss.standardizer
    work = partial(_residual_sums, loss, mean_loss.coefficients(minimum.solution.theta), with_step)
    totals, *products = sum_chunks(mean_loss.design, standardizer.chunker, work)
    step = None
    if with_step:
        sums, gram = (product / mean_loss.weight for product in products)
        step = ScoringStep(standardizer.project(sums[0]), standardizer.project_gram(gram))
    return Residuals(*totals.tolist()), step


def log_likelihood(loss: Deviance, minimum: Minimum, dispersion: float) -> float:
    """Another pass, for a family whose likelihood depends on the dispersion."""
    mean_loss = minimum.likelihood.loss
    coefficients = mean_loss.coefficients(minimum.solution.theta)
    work = partial(_log_likelihood_sum, loss, coefficients, dispersion)
    return float(sum_chunks(mean_loss.design, mean_loss.standardizer.chunker, work)[0])


def _residual_sums(loss: Deviance, coefficients: Floats, with_step: bool, chunk: Chunk) -> Sums:
    family, y = loss.family, chunk.target
    scores = loss.with_offsets(chunk.scores(coefficients), chunk)
    means = family.mean(scores)
    gradient, working = map(chunk.weighted, family.derivatives(y, scores, loss.options))
    products = (chunk.sums(gradient[None]), chunk.gram(working)) if with_step else ()
    squares = gradient**2
    totals = Residuals(
        deviance=chunk.weighted(family.row_loss(y, means, loss.options)).sum(),
        # Whatever the link, this ratio is the weighted squared residual over the variance.
        pearson=(squares / working).sum(where=working > 0),
        excess=squares.sum() - working.sum(),
        excess_variance=2 * float(working @ working) + working.sum(),
        log_likelihood=_log_likelihood(family, means, chunk, 1.0),
    )
    return np.array(totals), *products


def _log_likelihood_sum(
    loss: Deviance, coefficients: Floats, dispersion: float, chunk: Chunk
) -> Sums:
    means = loss.family.mean(loss.with_offsets(chunk.scores(coefficients), chunk))
    return (np.array(_log_likelihood(loss.family, means, chunk, dispersion)),)


def _log_likelihood(family: GlmFamily, means: Floats, chunk: Chunk, dispersion: float) -> float:
    weight = np.ones(1) if chunk.weight is None else chunk.weight
    by_row = family.log_likelihood(chunk.target, means, weight, dispersion)
    return np.nan if by_row is None else float(by_row.sum())
