"""What a fit learns of the terms before it solves: their scales, and which add nothing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from models_core.arrays import Floats, Ints, Mask
from models_core.data.blocks import one_blas_thread
from models_core.errors import DataError
from models_core.fitting.duplicates import duplicates_by_projection, duplicates_in_gram
from models_core.matrix.chunks import Chunk, Chunker, Sums, sum_chunks, weighted_gram
from models_core.matrix.design import Design
from models_core.matrix.moments import centering_chunker, moments
from models_core.matrix.sampling import pilot_size, sample, sample_size
from models_core.matrix.standardizer import Standardizer
from models_core.records.results import Penalty
from models_core.solvers.factors import cholesky, dependent_in_gram, regress_in_gram
from models_core.solvers.minimize import MAX_HESSIAN

# A standardised term takes part in a dependence if its share is above this.
TAKES_PART = 1e-5
# In a pilot of uncorrelated terms, the least variance of any combination is about 0.42.
LEAST_VARIANCE = 1 / 3
# From here, a square matrix of the terms costs more than hundreds of passes over as many rows.
COSTLY_TERMS = 700


@dataclass(frozen=True)
class Terms:
    """The standardised terms that are fitted, and those left out, as in `Fit.dropped`."""

    standardizer: Standardizer
    dropped: dict[int, Sequence[int]]

    def without(self, is_dependent: Mask, shares: Floats) -> "Terms":
        """`shares` is kept × dependent columns: what each of the latter is made of."""
        kept = np.flatnonzero(~is_dependent)
        sources = [kept[np.abs(share) > TAKES_PART] for share in shares.T]
        return self.dropping(dict(zip(np.flatnonzero(is_dependent).tolist(), sources, strict=True)))

    def dropping(self, repeats: Mapping[int, Ints | list[int]]) -> "Terms":
        """Leaves out some parameters, each given by position with those that it repeats."""
        # With more terms than rows the lists are long, so they share one object for each term.
        terms = (self.standardizer.kept - 1).astype(object)
        dropped = self.dropped | {
            int(terms[at]): sorted(term for term in terms[sources] if term >= 0)
            for at, sources in repeats.items()
        }
        kept = np.delete(np.arange(len(terms)), list(repeats))
        return Terms(self.standardizer.only(kept), dict(sorted(dropped.items())))


@dataclass(frozen=True)
class Sample:
    design: Design
    gram: Floats
    """An estimate of `DesignStats.gram`."""
    standardised: Floats
    """The same for the standardised terms that vary."""

    @cached_property
    def has_full_rank(self) -> bool:
        return not dependent_in_gram(self.standardised).any()


class DesignStats:
    """Each pass over the rows is made only if something asks for its result, and only once."""

    def __init__(self, design: Design, *, intercept: bool, seed: int = 0, scores: int = 1) -> None:
        # A copy without `stats`, as a cycle would keep the rows alive until a collection.
        self.design = replace(design)
        self.intercept = intercept
        self.moments = totals = moments(design)
        self._seed = seed
        self._scores = scores

        # Centring is only a change of coordinates, so it costs sparse terms nothing either.
        center = totals.means if intercept else np.zeros(design.terms)
        spread = np.sqrt(totals.variances + (totals.means - center) ** 2)
        is_kept = (spread > 0) | design.is_sparse_term
        order = np.arange(design.terms) if design.preference is None else design.preference
        columns = 1 + order[is_kept[order]]
        standardizer = Standardizer(
            kept=np.append(0, columns) if intercept else columns,
            center=np.append(0, center),
            scale=np.append(1, np.where(spread > 0, spread, 1)),
            chunker=centering_chunker(design, totals) if intercept else Chunker.of(design),
        )
        self.varying = Terms(standardizer, dict.fromkeys(np.flatnonzero(~is_kept).tolist(), ()))
        """All but the constant terms; without an intercept, all but those that are 0.

        Sparse terms all stay, since a word that a fold lacks is not worth a warning.
        """
        self.units = np.append(1, totals.scales if design.standardize else np.ones(design.terms))
        """For each column, the size of the unit in which penalties see it."""

    @classmethod
    def of(cls, design: Design, *, intercept: bool, seed: int = 0, scores: int = 1) -> Self:
        """Shares the result among the fits of one design."""
        key = (cls, intercept, seed, scores)
        if key not in design.stats:
            design.stats[key] = cls(design, intercept=intercept, seed=seed, scores=scores)
        stats: Self = design.stats[key]
        return stats

    @property
    def is_short(self) -> bool:
        """Whether the terms are many, and more than the rows."""
        return self.design.terms > max(self.moments.rows, COSTLY_TERMS)

    @cached_property
    def gram(self) -> Floats:
        """XᵀWX / m of the chunks, for a `Standardizer` to project."""
        return self._mean(self.design, weighted_gram)[0]

    def check_width(self) -> None:
        """Refuses to form a square matrix of sparse terms, which no limit on terms has bounded."""
        design = self.design
        if design.sparse_terms and design.terms > MAX_HESSIAN:
            raise DataError(
                "too_wide",
                f"This fit needs a square matrix of all {design.terms:,} terms, and takes up to "
                f"{MAX_HESSIAN:,}. Use linear or logistic regression with `l2` and `solver: auto`.",
            )

    def _mean(self, design: Design, work: Callable[[Chunk], Sums]) -> Sums:
        self.check_width()
        sums = sum_chunks(design, self.varying.standardizer.chunker, work)
        return tuple(part / self.moments.weight for part in sums)

    @cached_property
    def sample(self) -> Sample | None:
        """Enough rows to estimate the Hessian, or None where that would save nothing."""
        parameters = self._scores * len(self.varying.standardizer)
        return self._draw(sample_size(self.design, self.moments.rows, parameters))

    @cached_property
    def pilot(self) -> Sample | None:
        """Enough rows to show that no term repeats others."""
        size = pilot_size(self.design, self.moments.rows)
        return self._draw(size) or self.sample

    def _draw(self, size: int) -> Sample | None:
        """A sample of about that size, or None if it misjudges a term's spread."""
        if not size or self.design.sparse_terms:
            return None
        design = sample(self.design, self.moments, size, self._seed)
        (gram,) = self._mean(design, weighted_gram)
        standardised = self.varying.standardizer.project_gram(gram)
        variances = np.diag(standardised)
        is_faithful = ((variances > 0.4) & (variances < 2.5)).all()
        return Sample(design, gram, standardised) if is_faithful else None

    @cached_property
    def is_nearly_uncorrelated(self) -> bool:
        """Whether the terms are many, and no combination of them varies much less than one does."""
        if self.pilot is None or not pilot_size(self.design, self.moments.rows):
            return False
        gram = self.pilot.standardised
        return cholesky(gram, shift=-LEAST_VARIANCE * np.diag(gram)) is not None

    @cached_property
    def independent(self) -> Terms:
        """The terms that are not combinations of earlier ones."""
        if self.pilot and self.pilot.has_full_rank:
            return self.varying
        gram = self.varying.standardizer.project_gram(self.gram)
        is_dependent = dependent_in_gram(gram)
        if not is_dependent.any():
            return self.varying
        return self.varying.without(is_dependent, regress_in_gram(gram, is_dependent))

    @cached_property
    def distinct(self) -> Terms:
        """The terms that are not one earlier term again, in whatever units. Sparse ones all stay.

        A penalty shares the effect among terms with a wider dependence, and dropping the last of
        them would make the model depend on their order, above all with more terms than rows.
        """
        design, varying = self.design, self.varying.standardizer
        compared = np.flatnonzero(varying.kept <= design.dense_terms + design.indicator_terms)
        if design.is_wide or self.is_short or design.sparse_terms:
            weight = self.moments.weight
            duplicates = duplicates_by_projection(design, varying.only(compared), weight)
        elif self.pilot and not duplicates_in_gram(self.pilot.standardised):
            duplicates = {}
        else:
            duplicates = duplicates_in_gram(varying.project_gram(self.gram))
        return self.varying.dropping(
            {int(compared[later]): [int(compared[first])] for later, first in duplicates.items()}
        )

    def largest_slope(self, errors: Callable[[Chunk], Floats]) -> float:
        """The steepest slope of the total loss along any term, in the units that penalties see.

        `errors` gives the loss's derivative by each score, as scores × rows.
        """
        standardizer = self.varying.standardizer
        with one_blas_thread():
            (sums,) = sum_chunks(self.design, standardizer.chunker, partial(_error_sums, errors))
        ratios = (standardizer.scale / self.units)[standardizer.kept]
        slopes = np.abs(standardizer.project(sums)) * ratios
        return float(slopes[:, standardizer.kept > 0].max(initial=0))

    def textbook_scaling(self, standardizer: Standardizer) -> Standardizer:
        """The coordinates in which a given learning rate applies."""
        is_centred = np.append(False, ~self.design.is_sparse_term) & self.design.standardize
        center = np.where(is_centred, standardizer.center, 0)
        return replace(standardizer, center=center, scale=self.units)

    def balanced_scaling(
        self, standardizer: Standardizer, penalty: Penalty, curvature: float = 1.0
    ) -> Standardizer:
        """Coordinates in which a loss of this curvature and the penalty together curve evenly."""
        ridge = self.units * np.sqrt(penalty.l2 / (self.moments.weight * curvature))
        scale = np.hypot(standardizer.scale, ridge)
        scale[0] = 1
        return replace(standardizer, scale=scale)

    def strengths(self, standardizer: Standardizer, penalty: Penalty) -> tuple[Floats, Floats]:
        """The L1 and L2 penalties on each parameter, in the mean cost."""
        kept = standardizer.kept
        ratios = np.where(kept > 0, (self.units / standardizer.scale)[kept], 0)
        weight = self.moments.weight
        return penalty.l1 / weight * ratios, penalty.l2 / weight * ratios**2


class LeastSquaresStats(DesignStats):
    """Adds the target's sums to the Gram matrix's pass. With both, a sample would save nothing."""

    @property
    def target_center(self) -> float:
        return self.moments.target_mean if self.intercept else 0.0

    @cached_property
    def gram(self) -> Floats:
        return self._products[0]

    @cached_property
    def target_sums(self) -> Floats:
        """XᵀW(y − `target_center`) / m of the chunks."""
        if self.design.is_wide:
            return self._mean(self.design, partial(_target_sums, self.target_center))[0].ravel()
        return self._products[1].ravel()

    @cached_property
    def _products(self) -> Sums:
        return self._mean(self.design, partial(_gram_and_target_sums, self.target_center))

    def _draw(self, size: int) -> None:
        return None


def _gram_and_target_sums(target_center: float, chunk: Chunk) -> Sums:
    return *weighted_gram(chunk), *_target_sums(target_center, chunk)


def _target_sums(target_center: float, chunk: Chunk) -> Sums:
    return (chunk.sums(chunk.weighted(chunk.target[None] - target_center)),)


def _error_sums(errors: Callable[[Chunk], Floats], chunk: Chunk) -> Sums:
    return (chunk.sums(chunk.weighted(errors(chunk))),)
