"""Fisher's linear discriminant: normal classes that share one covariance."""

from functools import partial

import numpy as np

from models_core.arrays import Floats
from models_core.errors import Notice
from models_core.fit.base import Fit, Request, fitter
from models_core.fit.design import Design
from models_core.fit.design_stats import DesignStats
from models_core.fit.factors import GRAM_RESOLUTION
from models_core.fit.inference import NOT_A_REGRESSION
from models_core.fit.matrix import Chunk, Sums, sum_chunks
from models_core.records import Convergence

# Stands in for a variance of 0 within the classes, as a share of the whole variance. Ignoring
# such a direction, as a pseudo-inverse does, would throw away the best evidence there is.
VARIANCE_FLOOR = 1e-4
SINGULAR = Notice(
    code="singular_covariance",
    message="Some combination of the terms differs between the classes and never within one, so "
    "the probabilities are overconfident. Check that no column gives the target away; with more "
    "terms than rows, use `pca` or logistic regression.",
)


@fitter
def fit_lda(design: Design, request: Request) -> Fit:
    """Class k scores μₖᵀΣ⁻¹x − μₖᵀΣ⁻¹μₖ / 2 + log πₖ, from its mean μₖ and share πₖ."""
    stats = DesignStats.of(design, intercept=request.options.intercept, seed=request.seed)
    totals = stats.moments
    has_too_few_rows = len(stats.varying.standardizer) + design.classes > totals.rows + 1
    terms = stats.distinct if has_too_few_rows else stats.independent
    standardizer = terms.standardizer

    (sums,) = sum_chunks(design, standardizer.chunker, partial(_class_sums, design.classes))
    means = standardizer.project(sums)[:, 1:] / totals.class_weights[:, None]
    priors = totals.class_weights / totals.weight
    pooled = standardizer.project_gram(stats.gram)[1:, 1:] - (means.T * priors) @ means
    variances, axes = np.linalg.eigh(pooled)
    is_flat = variances <= GRAM_RESOLUTION / 10 * max(variances.max(initial=0), 1)
    along_axes = means @ axes
    slopes = along_axes / np.where(is_flat, VARIANCE_FLOOR, variances) @ axes.T

    offsets = np.log(priors) - (slopes * means).sum(axis=1) / 2
    theta: Floats = np.column_stack([offsets, slopes])
    coefficients = standardizer.to_units(theta if design.classes > 2 else theta[1] - theta[0])
    return Fit(
        intercepts=coefficients[:, 0],
        coefficients=coefficients[:, 1:],
        link="softmax" if design.classes > 2 else "logistic",
        convergence=Convergence(
            converged=True, reason="exact", solver="exact", iterations=1, cost=None, history=[]
        ),
        dropped=terms.dropped,
        notices=[SINGULAR] if (np.abs(along_axes[:, is_flat]) > 1e-4).any() else [],
        no_inference_reason=NOT_A_REGRESSION,
    )


def _class_sums(classes: int, chunk: Chunk) -> Sums:
    """Each class's weighted sum of each column, as classes × (1 + terms)."""
    members = (chunk.target == np.arange(classes)[:, None]).astype(np.float64)
    return (chunk.sums(chunk.weighted(members)),)
