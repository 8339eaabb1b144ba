"""What a fit learns before it solves: the terms' scales, which add nothing, and a sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from models_core.arrays import Floats, Ints, Mask
from models_core.blocks import LocalBlocks, core_count, draws, one_blas_thread
from models_core.fit.design import Design, DesignBlock
from models_core.fit.factors import GRAM_RESOLUTION, cholesky, dependent_in_gram, regress_in_gram
from models_core.fit.matrix import Chunk, Chunker, Sums, sum_chunks, weighted_gram
from models_core.fit.moments import Moments, centering_chunker, moments
from models_core.fit.standardizer import Standardizer
from models_core.records import Penalty

MIN_ROWS = 20_000
ROWS_PER_PARAMETER = 30
MAX_CELLS = 1 << 24
ROWS_PER_LEVEL = 40
MANY_TERMS = 200
PILOT_ROWS_PER_TERM = 8
# With fewer rows than this many samples' worth, a sample saves nothing.
WORTHWHILE = 3

# Each projection confuses two unlike columns about once in a million times.
PROJECTIONS = 6

# A standardised term takes part in a dependence if its share is above this.
TAKES_PART = 1e-5
# In a pilot of uncorrelated terms, the least variance of any combination is about 0.42.
LEAST_VARIANCE = 1 / 3
# From here, a square matrix of the terms costs more than hundreds of passes over as many rows.
COSTLY_TERMS = 700


def sample_size(design: Design, rows: int, parameters: int) -> int:
    """How many rows estimate a Hessian well enough to guide the steps; 0 where that won't pay."""
    affordable = MAX_CELLS // (design.dense_terms + 16)
    size = min(max(MIN_ROWS, ROWS_PER_PARAMETER * parameters), affordable)
    return size if 10 * parameters <= size <= rows / WORTHWHILE else 0


def pilot_size(design: Design, rows: int) -> int:
    """A smaller sample, for terms so many that a Gram matrix is costly; otherwise 0."""
    size = PILOT_ROWS_PER_TERM * design.terms
    is_affordable = size <= rows / WORTHWHILE and size * design.dense_terms <= MAX_CELLS
    return size if design.dense_terms >= MANY_TERMS and is_affordable else 0


def sample(design: Design, totals: Moments, size: int, seed: int) -> Design:
    """Each row is weighted by one over its chance, so sums over the sample estimate the whole."""
    rows_per_weight = totals.rows / totals.weight
    class_rows = totals.class_weights * rows_per_weight
    level_rows = totals.means[design.dense_terms :] * totals.rows
    chance = size / totals.rows
    by_class = np.clip(size / (4 * len(class_rows)) / class_rows, chance, 1)
    by_level = ROWS_PER_LEVEL / np.maximum(level_rows, ROWS_PER_LEVEL)
    spikes = _Spikes.of(totals, size)
    work = partial(_draw, by_class, by_level if (by_level > chance).any() else None, spikes, seed)
    pieces = design.blocks.aggregate(work, add)
    # Few and equal blocks, as a pass over them is short.
    ends = np.linspace(0, len(pieces), min(core_count(), len(pieces)) + 1).astype(int)
    joined = [_join(pieces[ends[at] : ends[at + 1]]) for at in range(len(ends) - 1)]
    return replace(design, blocks=LocalBlocks([partial(replace, block) for block in joined]))


@dataclass(frozen=True)
class _Spikes:
    """Dense terms that owe their variance to a few rows, as a rare flag or a heavy tail does.

    A row's chance follows its share of that variance, which is what a rare level's rows get too.
    """

    terms: Ints
    means: Floats
    factors: Floats

    @classmethod
    def of(cls, totals: Moments, size: int) -> "_Spikes":
        variances = totals.variances[: len(totals.reaches)]
        is_spiky = (variances > 0) & (ROWS_PER_LEVEL * totals.reaches**2 > size * variances)
        terms = np.flatnonzero(is_spiky)
        # However many they are, they no more than double the sample.
        rows_each = min(ROWS_PER_LEVEL, size / max(len(terms), 1))
        return cls(terms, totals.means[terms], rows_each / (totals.weight * variances[terms]))

    def chances(self, block: DesignBlock) -> Floats:
        shares = (block.dense[:, self.terms] - self.means) ** 2 @ self.factors
        return np.minimum(shares if block.weight is None else shares * block.weight, 1)


def _draw(
    by_class: Floats, by_level: Floats | None, spikes: _Spikes, seed: int, block: DesignBlock
) -> list[DesignBlock]:
    chances = by_class.take(block.class_indices(len(by_class)))
    if len(spikes.terms):
        np.maximum(chances, spikes.chances(block), out=chances)
    if by_level is not None:
        # The added chance of 0 is found by −1, the code for no level.
        by_code = np.append(by_level, 0)
        for codes in block.indicators.T:
            np.maximum(chances, by_code.take(codes), out=chances)
    drawn = np.flatnonzero(draws(block.rows, seed) <= chances * 2.0**64)
    weight = (1 if block.weight is None else block.weight[drawn]) / chances[drawn]
    return [replace(block.take(drawn), weight=weight, clusters=None)]


def _join(blocks: list[DesignBlock]) -> DesignBlock:
    def joined(field: str) -> Any:
        parts = [getattr(block, field) for block in blocks]
        return None if parts[0] is None else np.concatenate(parts)

    fields = ("dense", "indicators", "target", "weight", "rows", "exposure")
    return DesignBlock(**{field: joined(field) for field in fields})


Duplicates = dict[int, int]
"""For each column that repeats another, the position of the earliest such one."""


def duplicates_in_gram(gram: Floats) -> Duplicates:
    """The columns that are perfectly correlated with an earlier one."""
    lengths = np.sqrt(np.abs(np.diag(gram)))
    is_perfect = np.triu(np.abs(gram) >= (1 - GRAM_RESOLUTION) * np.outer(lengths, lengths), 1)
    later = np.flatnonzero(is_perfect.any(axis=0))
    return {int(column): int(is_perfect[:, column].argmax()) for column in later}


def duplicates_by_projection(
    design: Design, standardizer: Standardizer, weight: float
) -> Duplicates:
    """The same with no Gram matrix: equal columns have equal sums against random normal vectors."""
    (sums,) = sum_chunks(design, standardizer.chunker, _random_sums)
    prints = standardizer.project(sums).T / np.sqrt(weight)
    # Unit columns whose correlation is 1 − r lie √(2r) apart, and their sums about as far.
    tolerance = np.sqrt(2 * GRAM_RESOLUTION)
    keys = np.abs(prints[:, 0])
    order = np.argsort(keys)
    duplicates: Duplicates = {}
    for near in np.split(order, 1 + np.flatnonzero(np.diff(keys[order]) > 5 * tolerance)):
        near = np.sort(near)
        while len(near) > 1:
            first, rest = near[0], near[1:]
            gaps = [np.mean((prints[rest] - s * prints[first]) ** 2, axis=1) for s in (1, -1)]
            is_same = np.minimum(*gaps) <= tolerance**2
            duplicates |= dict.fromkeys(rest[is_same].tolist(), int(first))
            near = rest[~is_same]
    return duplicates


def _random_sums(chunk: Chunk) -> Sums:
    bits = np.array([draws(chunk.block.rows, seed) for seed in range(PROJECTIONS)])
    normal = ndtri(((bits >> np.uint64(12)) + 0.5) / 2.0**52)
    return (chunk.sums(normal if chunk.weight is None else normal * np.sqrt(chunk.weight)),)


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
class DesignSample:
    """A weighted sample of the rows, whose sums estimate those of them all."""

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

        center = totals.means if intercept else np.zeros(design.terms)
        spread = np.sqrt(totals.variances + (totals.means - center) ** 2)
        is_kept = spread > 0
        order = np.arange(design.terms) if design.preference is None else design.preference
        columns = 1 + order[is_kept[order]]
        standardizer = Standardizer(
            kept=np.append(0, columns) if intercept else columns,
            center=np.append(0, center),
            scale=np.append(1, np.where(spread > 0, spread, 1)),
            chunker=centering_chunker(design, totals) if intercept else Chunker.of(design),
        )
        self.varying = Terms(standardizer, dict.fromkeys(np.flatnonzero(~is_kept).tolist(), ()))
        """All but the constant terms; without an intercept, all but those that are 0."""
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

    def _mean(self, design: Design, work: Callable[[Chunk], Sums]) -> Sums:
        sums = sum_chunks(design, self.varying.standardizer.chunker, work)
        return tuple(part / self.moments.weight for part in sums)

    @cached_property
    def sample(self) -> DesignSample | None:
        """Enough rows to estimate the Hessian, or None where that would save nothing."""
        parameters = self._scores * len(self.varying.standardizer)
        return self._draw(sample_size(self.design, self.moments.rows, parameters))

    @cached_property
    def pilot(self) -> DesignSample | None:
        """Enough rows to show that no term repeats others."""
        size = pilot_size(self.design, self.moments.rows)
        return self._draw(size) or self.sample

    def _draw(self, size: int) -> DesignSample | None:
        """A sample of about that size, or None if it misjudges a term's spread."""
        if not size:
            return None
        design = sample(self.design, self.moments, size, self._seed)
        (gram,) = self._mean(design, weighted_gram)
        standardised = self.varying.standardizer.project_gram(gram)
        variances = np.diag(standardised)
        is_faithful = ((variances > 0.4) & (variances < 2.5)).all()
        return DesignSample(design, gram, standardised) if is_faithful else None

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
        """The terms that are not one earlier term again, in whatever units.

        A penalty shares the effect among terms with a wider dependence, and dropping the last of
        them would make the model depend on their order, above all with more terms than rows.
        """
        design, varying = self.design, self.varying.standardizer
        if design.is_wide or self.is_short:
            duplicates = duplicates_by_projection(design, varying, self.moments.weight)
        elif self.pilot and not duplicates_in_gram(self.pilot.standardised):
            duplicates = {}
        else:
            duplicates = duplicates_in_gram(varying.project_gram(self.gram))
        return self.varying.dropping({later: [first] for later, first in duplicates.items()})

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
        center = standardizer.center if self.design.standardize else np.zeros(len(self.units))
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

    @property
    def target_spread(self) -> float:
        """The target's mean square about `target_center`."""
        return self.moments.target_variance + (self.moments.target_mean - self.target_center) ** 2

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
