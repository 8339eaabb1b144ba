"""What a fit learns of the terms before it solves: their scales, and which add nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from models_core.arrays import Floats, Mask
from models_core.data.blocks import one_blas_thread
from models_core.matrix.chunks import Chunk, Chunker, Sums, sum_chunks
from models_core.matrix.design import Design
from models_core.matrix.moments import centering_chunker, moments
from models_core.matrix.sampling import pilot_size, sample, sample_size
from models_core.matrix.standardizer import Standardizer
from models_core.records.results import Penalty
from models_core.solvers.factors import (
    GRAM_RESOLUTION,
    cholesky,
    dependent_in_gram,
    regress_in_gram,
)

# A standardised term takes part in a dependence if its share is above this.
TAKES_PART = 1e-5
# In a pilot of uncorrelated terms, the least variance of any combination is about 0.42.
LEAST_VARIANCE = 1 / 3


@dataclass(frozen=True)
class Terms:
    """The standardised terms that are fitted, and those left out, as in `Fit.dropped`."""

    basis: Standardizer
    dropped: dict[int, Sequence[int]]

    def without(self, is_dependent: Mask, shares: Floats) -> "Terms":
        """`shares` is kept × dependent columns: what each of the latter is made of."""
        terms = self.basis.kept - 1
        kept = terms[~is_dependent]
        repeats = {
            int(term): kept[(np.abs(share) > TAKES_PART) & (kept >= 0)].tolist()
            for term, share in zip(terms[is_dependent], shares.T, strict=True)
        }
        basis = self.basis.only(np.flatnonzero(~is_dependent))
        return Terms(basis, dict(sorted((self.dropped | repeats).items())))


@dataclass(frozen=True)
class Sample:
    design: Design
    gram: Floats
    """As `DesignStats.gram`, estimated."""
    standardised: Floats

    @cached_property
    def has_full_rank(self) -> bool:
        return not dependent_in_gram(self.standardised).any()


class DesignStats:
    """Each pass over the rows is made only if something asks for its result, and only once."""

    def __init__(self, design: Design, *, intercept: bool, seed: int, scores: int = 1) -> None:
        # A copy without `stats`, as a cycle would keep the rows alive until a collection.
        self.design = replace(design)
        self.intercept = intercept
        self.moments = found = moments(design)
        self._seed = seed
        self._scores = scores

        center = found.means if intercept else np.zeros(design.terms)
        spread = np.sqrt(found.variances + (found.means - center) ** 2)
        basis = Standardizer(
            kept=np.flatnonzero(np.append(intercept, spread > 0)),
            center=np.append(0, center),
            scale=np.append(1, np.where(spread > 0, spread, 1)),
            chunker=centering_chunker(design, found) if intercept else Chunker.of(design),
        )
        self.varying = Terms(basis, dict.fromkeys(np.flatnonzero(spread == 0).tolist(), ()))
        """All but the constant terms; without an intercept, all but those that are 0."""
        self.units = np.append(1, found.scales if design.standardize else np.ones(design.terms))
        """For each column, the size of the unit in which penalties see it."""
        self.target_center = found.target_mean if intercept else 0.0

    @classmethod
    def of(cls, design: Design, *, intercept: bool, seed: int, scores: int) -> "DesignStats":
        key = (intercept, seed, scores)
        if key not in design.stats:
            design.stats[key] = cls(design, intercept=intercept, seed=seed, scores=scores)
        stats: DesignStats = design.stats[key]
        return stats

    @property
    def gram(self) -> Floats:
        """XᵀWX / m of the chunks, for a `Standardizer` to project."""
        return self._products[0]

    @property
    def target_sums(self) -> Floats:
        """XᵀW(y − `target_center`) / m of the chunks."""
        return self._products[1].ravel()

    @cached_property
    def _products(self) -> Sums:
        return self._mean_products(self.design)

    def _mean_products(self, design: Design) -> Sums:
        work = partial(_products, None if design.classes else self.target_center)
        sums = sum_chunks(design, self.varying.basis.chunker, work)
        return tuple(part / self.moments.weight for part in sums)

    @cached_property
    def sample(self) -> Sample | None:
        """Enough rows to estimate the Hessian, or None where that would save nothing."""
        parameters = self._scores * len(self.varying.basis)
        return self._draw(sample_size(self.design, self.moments.rows, parameters))

    @cached_property
    def pilot(self) -> Sample | None:
        """Enough rows to show that no term repeats others."""
        size = pilot_size(self.design, self.moments.rows)
        return self._draw(size) or self.sample

    def _draw(self, size: int) -> Sample | None:
        """None for regression, which has no use for one, and if it misjudges a term's spread."""
        if not (size and self.design.classes):
            return None
        design = sample(self.design, self.moments, size, self._seed)
        gram = self._mean_products(design)[0]
        standardised = self.varying.basis.project_gram(gram)
        variances = np.diag(standardised)
        is_faithful = ((variances > 0.4) & (variances < 2.5)).all()
        return Sample(design, gram, standardised) if is_faithful else None

    @cached_property
    def is_nearly_uncorrelated(self) -> bool:
        """Whether the terms are many, and no combination of them varies much less than one does."""
        if self.pilot is None or not pilot_size(self.design, self.moments.rows):
            return False
        return cholesky(self.pilot.standardised, ridge=-LEAST_VARIANCE) is not None

    @cached_property
    def independent(self) -> Terms:
        """Without the terms that are combinations of earlier ones."""
        if self.pilot and self.pilot.has_full_rank:
            return self.varying
        gram = self.varying.basis.project_gram(self.gram)
        is_dependent = dependent_in_gram(gram)
        if not is_dependent.any():
            return self.varying
        return self.varying.without(is_dependent, regress_in_gram(gram, is_dependent))

    @cached_property
    def distinct(self) -> Terms:
        """Without the terms that are one earlier term again, in whatever units.

        A penalty shares the effect among terms with a wider dependence, and dropping the last of
        them would make the model depend on their order, above all with more terms than rows.
        """
        basis = self.varying.basis
        if self.pilot and not _duplicates(self.pilot.standardised).any():
            return self.varying
        repeats = _duplicates(basis.project_gram(self.gram))
        is_duplicate = np.asarray(repeats.any(axis=0))
        shares = repeats[~is_duplicate][:, is_duplicate].astype(np.float64)
        return self.varying.without(is_duplicate, shares)

    def largest_slope(self, errors: Callable[[Chunk], Floats]) -> float:
        """The steepest slope of the total loss along any term, in the units that penalties see.

        `errors` gives the loss's derivative by each score, as scores × rows.
        """
        basis = self.varying.basis
        with one_blas_thread():
            (sums,) = sum_chunks(self.design, basis.chunker, partial(_error_sums, errors))
        slopes = np.abs(basis.project(sums)) * (basis.scale / self.units)[basis.kept]
        return float(slopes[:, basis.kept > 0].max(initial=0))

    def textbook_basis(self, basis: Standardizer) -> Standardizer:
        """The coordinates in which a given learning rate applies."""
        center = basis.center if self.design.standardize else np.zeros_like(basis.center)
        return replace(basis, center=center, scale=self.units)

    def balanced_basis(self, basis: Standardizer, penalty: Penalty) -> Standardizer:
        """Coordinates in which the loss and the penalty together curve evenly."""
        scale = np.hypot(basis.scale, self.units * np.sqrt(penalty.l2 / self.moments.weight))
        scale[0] = 1
        return replace(basis, scale=scale)

    def strengths(self, basis: Standardizer, penalty: Penalty) -> tuple[Floats, Floats]:
        """The L1 and L2 penalties on each parameter, in the mean cost."""
        ratios = np.where(basis.kept > 0, (self.units / basis.scale)[basis.kept], 0)
        weight = self.moments.weight
        return penalty.l1 / weight * ratios, penalty.l2 / weight * ratios**2


def _products(target_center: float | None, chunk: Chunk) -> Sums:
    gram = chunk.gram(chunk.weight)
    if target_center is None:
        return (gram,)
    return gram, chunk.sums(chunk.weighted(chunk.target[None] - target_center))


def _error_sums(errors: Callable[[Chunk], Floats], chunk: Chunk) -> Sums:
    return (chunk.sums(chunk.weighted(errors(chunk))),)


def _duplicates(gram: Floats) -> Mask:
    """Earlier × later columns: whether the two are perfectly correlated."""
    lengths = np.sqrt(np.abs(np.diag(gram)))
    is_perfect: Mask = np.abs(gram) >= (1 - GRAM_RESOLUTION) * np.outer(lengths, lengths)
    return np.triu(is_perfect, 1)
