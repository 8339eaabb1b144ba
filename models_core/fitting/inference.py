"""Standard errors from a likelihood's curvature, and the reasons why there may be none."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from models_core.arrays import Floats
from models_core.fitting.likelihood import Likelihood, Minimum
from models_core.fitting.sandwich import Sandwich, cluster_factor, cluster_keys
from models_core.matrix.chunks import Chunk
from models_core.matrix.standardizer import Standardizer
from models_core.records.options import Options
from models_core.solvers.factors import cholesky, invert
from models_core.solvers.losses import RowLoss

PENALISED = "A penalty shrinks the estimates on purpose, so standard errors would mislead."
NOT_A_REGRESSION = "Standard errors are given for regressions only, logistic regression among them."
NOT_CONVERGED = "The fit did not converge, so these are not the estimates that the errors are of."
NO_FREEDOM = "There are no more rows than coefficients, so the noise cannot be measured."
ONE_CLUSTER = "Every row is in the same cluster, so the noise cannot be measured."
NEARLY_SINGULAR = "Some terms so nearly repeat others that their errors cannot be computed."

# Newton's method leaves a separating direction with less curvature than the greater of these.
FLAT, FLAT_PER_ROW = 1e-10, 1e-13
# Curvature below this is rounding.
LEAST_CURVATURE = 1e-14
# A coefficient has no estimate if the flat directions add more than this share to its variance.
UNBOUNDED_SHARE = 0.01


class NoInference(Exception):
    """Standard errors cannot be given. The message says why, and the fit goes on without them."""


def loadings(standardizer: Standardizer, root: Floats) -> Floats:
    """Takes parameters × k to (1 + terms) × k, in the terms' own units. A term left out has NaN.

    Where θ has the covariance root × rootᵀ, the rows' lengths are the standard errors.
    """
    in_units = np.full((len(standardizer.scale), root.shape[1]), np.nan)
    in_units[standardizer.kept] = standardizer.to_units(root.T).T[standardizer.kept]
    return in_units


@dataclass(frozen=True)
class InverseInformation:
    """The inverse of a likelihood's total Hessian, as root × rootᵀ."""

    likelihood: Likelihood
    root: Floats
    flat_root: Floats
    """Under separation, the root's columns along the directions that have next to no curvature."""

    @classmethod
    def of(cls, likelihood: Likelihood, hessian: Floats, *, separated: bool) -> Self:
        """From the Hessian of the mean loss."""
        totals = likelihood.stats.moments
        if not separated:
            factor = cholesky(hessian)
            if factor is None:
                raise NoInference(NEARLY_SINGULAR)
            root = invert(factor, overwrite=True)
            root /= np.sqrt(totals.weight)
            return cls(likelihood, root, root[:, :0])
        sizes = np.sqrt(np.maximum(np.diag(hessian), likelihood.row_loss.curvature_unit))
        curvatures, root = np.linalg.eigh(hessian / np.outer(sizes, sizes))
        root /= np.outer(sizes, np.sqrt(totals.weight * np.maximum(curvatures, LEAST_CURVATURE)))
        is_flat = curvatures < max(FLAT, FLAT_PER_ROW * totals.rows)
        return cls(likelihood, root[:, ~is_flat], root[:, is_flat])

    def loadings(self) -> Iterator[Floats]:
        """The root's `loadings` for each score. A coefficient that has no bound gets NaN."""
        for bounded, flat in zip(
            self._by_score(self.root), self._by_score(self.flat_root), strict=True
        ):
            bounded[(flat**2).sum(axis=1) > UNBOUNDED_SHARE * (bounded**2).sum(axis=1)] = np.nan
            yield bounded

    def standard_errors(self) -> Floats:
        """Scores × (1 + terms)."""
        return np.array([np.linalg.norm(one, axis=1) for one in self.loadings()])

    def _by_score(self, root: Floats) -> Iterator[Floats]:
        """Several classes are each measured from the first, which then has no errors of its own.

        Those differences do not feel the curvature that made a multinomial Hessian regular.
        """
        standardizer = self.likelihood.standardizer
        first, *others = np.split(root, self.likelihood.scores)
        if not others:
            yield loadings(standardizer, first)
            return
        yield np.full((len(standardizer.scale), root.shape[1]), np.nan)
        for other in others:
            yield loadings(standardizer, other - first)


def sandwich_errors(
    minimum: Minimum, options: Options, *, separated: bool, weights_are_counts: bool
) -> Floats:
    """As statsmodels gives them: HC0 for independent rows, and with its factor for clusters."""
    likelihood = minimum.likelihood
    design, rows = likelihood.stats.design, likelihood.stats.moments.rows
    parameters = max(likelihood.scores - 1, 1) * len(likelihood.standardizer)
    if rows <= parameters:
        raise NoInference(NO_FREEDOM)
    inverse = InverseInformation.of(likelihood, minimum.hessian, separated=separated)
    coefficients = likelihood.loss.coefficients(minimum.solution.theta)
    gradients = partial(_gradients, likelihood.row_loss, coefficients)
    sandwich = Sandwich(
        design,
        likelihood.standardizer,
        gradients,
        np.vstack(list(inverse.loadings())) @ inverse.root.T,
    )
    if options.cluster is None:
        return np.sqrt(sandwich.robust_variances(weights_are_counts=weights_are_counts))
    keys = cluster_keys(design)
    if len(keys) < 2:
        raise NoInference(ONE_CLUSTER)
    return np.sqrt(sandwich.clustered_variances(keys) * cluster_factor(len(keys), rows, parameters))


def _gradients(row_loss: RowLoss, coefficients: Floats, chunk: Chunk) -> Floats:
    return row_loss.gradients(chunk.scores(coefficients), chunk)
