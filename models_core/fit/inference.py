"""Classical, robust and clustered standard errors, and the reasons why there may be none.

With H the Hessian of the total loss and s the gradient of one row's loss, or of one cluster's, the
covariance of θ is H⁻¹ (Σ s sᵀ) H⁻¹. Only the variances of the coefficients are formed.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from models_core.arrays import Floats, Ints
from models_core.fit.design import Design, DesignBlock
from models_core.fit.factors import cholesky, invert, solve
from models_core.fit.likelihood import Likelihood, Minimum, RowLoss
from models_core.fit.matrix import Chunk, Chunker, Sums, sum_chunks
from models_core.fit.standardizer import Standardizer
from models_core.losses import TINY
from models_core.options import Options
from models_core.records import ColumnTest

Keys = NDArray[np.int64]

# One pass holds the sums of only so many clusters × parameters. More clusters take more passes.
CLUSTER_CELLS = 1 << 23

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


@dataclass(frozen=True)
class Sandwich:
    """The variances H⁻¹ (Σ s sᵀ) H⁻¹ of one fit."""

    design: Design
    standardizer: Standardizer
    gradients: Callable[[Chunk], Floats]
    """The derivative of each row's loss by each score, as scores × rows, before the row weights."""
    influence: Floats
    """Coefficients × parameters: how much a unit of gradient along each parameter moves each."""

    def robust_variances(self, *, weights_are_counts: bool) -> Floats:
        """White's HC0, for independent rows. A row that is a count stands for so many such rows."""
        work = partial(_outer_products, self.gradients, weights_are_counts)
        (products,) = sum_chunks(self.design, self.standardizer.chunker, work)
        size = self.influence.shape[1]
        by_pair = self.standardizer.project_gram(products.swapaxes(1, 2))
        meat = by_pair.swapaxes(1, 2).reshape(size, size)
        return np.asarray(np.maximum(((self.influence @ meat) * self.influence).sum(axis=1), 0))

    def precise_robust_variances(self) -> Floats:
        """HC0 with each row as a cluster. It is slower, but does not square the rounding error."""
        design = replace(self.design, blocks=self.design.blocks.derive(_rows_as_clusters))
        return replace(self, design=design)._summed_by_cluster(_cluster_keys(design))

    def clustered_variances(self, rows: int, parameters: int) -> tuple[Floats, int]:
        """Liang and Zeger's variances, and the number of clusters.

        They have the small-sample factor of statsmodels and of Stata's regress.
        """
        keys = _cluster_keys(self.design)
        if (clusters := len(keys)) < 2:
            raise NoInference(ONE_CLUSTER)
        factor = clusters / (clusters - 1) * (rows - 1) / (rows - parameters)
        return self._summed_by_cluster(keys) * factor, clusters

    def _summed_by_cluster(self, keys: Keys) -> Floats:
        size, width = self.influence.shape[1], len(self.standardizer.scale)
        scores = size // len(self.standardizer)
        at_once = max(CLUSTER_CELLS // (scores * width), 1)
        variances = np.zeros(len(self.influence))
        for start in range(0, len(keys), at_once):
            some = keys[start : start + at_once]
            totals = np.zeros((len(some), scores, width))
            work = partial(_cluster_sums, self.standardizer.chunker, self.gradients, some)
            for pieces in self.design.blocks.map(work):
                for clusters, sums in pieces:
                    totals[clusters] += sums
            moves = self.standardizer.project(totals).reshape(len(some), size) @ self.influence.T
            variances += np.einsum("gj,gj->j", moves, moves)
        return variances


def _cluster_keys(design: Design) -> Keys:
    """The distinct keys of the clusters, in ascending order."""
    return np.unique(np.concatenate(list(design.blocks.map(_distinct_keys))))


def _keys(block: DesignBlock) -> Keys:
    assert block.clusters is not None, "A fit with `cluster` is given each row's key."
    return block.clusters


def _distinct_keys(block: DesignBlock) -> Keys:
    return np.unique(_keys(block))


def _rows_as_clusters(block: DesignBlock) -> DesignBlock:
    return replace(block, clusters=block.rows.astype(np.int64))


def _outer_products(
    gradients: Callable[[Chunk], Floats], weights_are_counts: bool, chunk: Chunk
) -> Sums:
    factors = gradients(chunk)
    if chunk.weight is not None:
        factors = factors * (np.sqrt(chunk.weight) if weights_are_counts else chunk.weight)
    return (chunk.outer_gram(factors),)


def _cluster_sums(
    chunker: Chunker, gradients: Callable[[Chunk], Floats], keys: Keys, block: DesignBlock
) -> list[tuple[Ints, Floats]]:
    """For each chunk, the positions in `keys` of its clusters, and their gradients' sums."""
    is_wanted = (_keys(block) >= keys[0]) & (_keys(block) <= keys[-1])
    pieces = []
    for chunk in chunker(block if is_wanted.all() else block.take(np.flatnonzero(is_wanted))):
        present, members = np.unique(_keys(chunk.block), return_inverse=True)
        cells, shape = (members, np.arange(chunk.rows)), (len(present), chunk.rows)
        with np.errstate(all="ignore"):
            by_score = chunk.weighted(gradients(chunk))
        sums = [chunk.group_sums(csr_array((values, cells), shape=shape)) for values in by_score]
        pieces.append((np.searchsorted(keys, present), np.stack(sums, axis=1)))
    return pieces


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

    def loadings(self, *, centred: bool = False) -> Iterator[Floats]:
        """The root's `loadings` for each score. A coefficient that has no bound gets NaN.

        Several classes are each measured from the first, or if `centred` from their mean.
        """
        for bounded, flat in zip(
            self._by_score(self.root, centred), self._by_score(self.flat_root, centred), strict=True
        ):
            bounded[(flat**2).sum(axis=1) > UNBOUNDED_SHARE * (bounded**2).sum(axis=1)] = np.nan
            yield bounded

    def standard_errors(self) -> Floats:
        """Scores × (1 + terms)."""
        return np.array([np.linalg.norm(one, axis=1) for one in self.loadings()])

    def _by_score(self, root: Floats, centred: bool) -> Iterator[Floats]:
        """Differences between classes do not feel the curvature that made their Hessian regular."""
        standardizer = self.likelihood.standardizer
        first, *others = np.split(root, self.likelihood.scores)
        if not others:
            yield loadings(standardizer, first)
            return
        if centred:
            mean = sum(others, first) / self.likelihood.scores
            yield from (loadings(standardizer, own - mean) for own in (first, *others))
            return
        yield np.full((len(standardizer.scale), root.shape[1]), np.nan)
        for other in others:
            yield loadings(standardizer, other - first)


def sandwich_errors(
    minimum: Minimum,
    options: Options,
    *,
    separated: bool,
    weights_are_counts: bool,
    centred: bool = False,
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
        np.vstack(list(inverse.loadings(centred=centred))) @ inverse.root.T,
    )
    if options.cluster is None:
        return np.sqrt(sandwich.robust_variances(weights_are_counts=weights_are_counts))
    return np.sqrt(sandwich.clustered_variances(rows, parameters)[0])


def column_tests(
    minimum: Minimum, column_terms: Mapping[str, Ints], options: Options, *, separated: bool
) -> dict[str, ColumnTest]:
    """Wald's test of each column in a multinomial model: βᵀV⁻¹β, over its terms and all classes.

    Where errors are robust or clustered, the statistic is divided by the mean factor by which they
    raise the variances (Rao and Scott 1981). A column with a term that has no error is not tested.
    """
    inverse = InverseInformation.of(minimum.likelihood, minimum.hessian, separated=separated)
    roots = np.array(list(inverse.loadings(centred=True)))
    errors = classical = np.linalg.norm(roots, axis=2)
    if options.wants_sandwich:
        errors = sandwich_errors(
            minimum, options, separated=separated, weights_are_counts=True, centred=True
        ).reshape(classical.shape)
    coefficients = minimum.coefficients - minimum.coefficients.mean(axis=0)
    tests = {}
    for name, terms in column_terms.items():
        own = 1 + terms
        # The centred classes sum to 0, so all but one of them say everything.
        root = (roots[1:, own] / classical[1:, own, None]).reshape(-1, roots.shape[2])
        factor = cholesky(root @ root.T) if np.isfinite(errors[:, own]).all() else None
        if factor is not None:
            z = (coefficients[1:, own] / classical[1:, own]).ravel()
            inflation = np.mean((errors[:, own] / classical[:, own]) ** 2)
            tests[name] = ColumnTest(
                chi_squared=float(z @ solve(factor, z) / max(inflation, TINY)),
                freedom=len(z),
                std_errors=errors[:, own].tolist(),
            )
    return tests


def _gradients(row_loss: RowLoss, coefficients: Floats, chunk: Chunk) -> Floats:
    return row_loss.gradients(chunk.scores(coefficients), chunk)
